"""Each test has a process of its own, with no connector jar, that must also exit by itself."""

import pytest

from tests.support.delta import DeltaTable, ids
from tests.support.environment import run_python


@pytest.mark.on_spark
def test_restart_then_separate_executors_then_a_clean_exit(tmp_path):
    table = DeltaTable(tmp_path / "t")
    table.commit(*(table.file(ids(n, n + 10), {0}) for n in range(0, 400, 10)))
    (tmp_path / "tmp").mkdir()
    totals = run_python(
        """
        import json, sys, warnings, dv_spark
        from pyspark.sql import SparkSession
        warnings.simplefilter("error", RuntimeWarning)
        builder = SparkSession.builder.config("spark.ui.enabled", False)
        totals, spark = [], None
        for master in ("local[1]", "local[2]", "local-cluster[2,1,1024]"):
            spark and spark.stop()
            spark = builder.master(master).getOrCreate()
            dv_spark.install(spark)
            for frame in (dv_spark.read(spark, sys.argv[1]), spark.table(f"dv.`{sys.argv[1]}`")):
                totals.append([sum(row.id for row in frame.collect()), frame.count()])
        print(json.dumps(totals))
        """,
        table,
        cwd=tmp_path,
        TMPDIR=str(tmp_path / "tmp"),
        SPARK_SCALA_VERSION="2.13",
    )
    assert totals == [[sum(id for id in range(400) if id % 10), 360]] * 6
    assert not list((tmp_path / "tmp").glob("dv-spark-*"))


@pytest.mark.every_spark
def test_planning_needs_no_spark(tmp_path):
    table = DeltaTable(tmp_path)
    script = """
        import sys, dv_spark
        rows = dv_spark.plan(sys.argv[1]).batches().read_all().num_rows
        print([rows, int("pyspark" in sys.modules)])
    """
    assert run_python(script, table.commit(table.file(ids(3), {0}))) == [2, 0]
