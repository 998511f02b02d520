"""In local mode, the tasks of a job share objects that each would have to itself on a cluster."""

import pytest
from pyspark import TaskContext

import dv_spark
from tests.support.delta import DeltaTable, ids


@pytest.mark.on_spark
def test_a_scan_leaves_the_tasks_properties_alone(spark, tmp_path):
    """Spark sends a worker their count and then the entries, so a new key can hang that worker."""
    table = DeltaTable(tmp_path / "t")
    table.commit(table.file(ids(3), {0}))

    def describe(rows):
        yield len(list(rows)), sorted(TaskContext.get()._localProperties)

    # With more tasks than cores, the last starts after the first has scanned.
    scans = [dv_spark.read(spark, table.root).rdd] * (spark.sparkContext.defaultParallelism + 1)
    tasks = spark.sparkContext.union(scans).mapPartitions(describe).collect()
    assert tasks == [(2, tasks[0][1])] * len(scans)
