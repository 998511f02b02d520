"""A purge from a Spark Connect client, and as a job."""

import pyspark
import pytest

from tests.cli.test_commands import submit
from tests.support.delta import DeltaTable, ids
from tests.support.environment import run_python
from tests.support.reading import live_ids

pytestmark = [pytest.mark.on_spark, pytest.mark.long]


@pytest.fixture
def table(tmp_path):
    built = DeltaTable(tmp_path / "t")
    return built.commit(built.file(ids(5), {1, 4}, stats=None))


@pytest.mark.skipif(pyspark.__version__ < "4", reason="pyspark 3.5 has no Connect server")
def test_over_spark_connect(table, tmp_path):
    script = """
        import sys, dv_spark
        from pyspark.sql import SparkSession
        conf = {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.ui.enabled": "false"}
        spark = SparkSession.builder.remote("local[2]").config(map=conf).getOrCreate()
        print(dv_spark.purge(spark, sys.argv[1]).rows_purged)
        spark.stop()
        """
    assert run_python(script, table, cwd=tmp_path) == 2
    assert live_ids(table) == [0, 2, 3]


def test_under_spark_submit(table, tmp_path):
    result, status = submit("purge.py", tmp_path, table)
    assert (result["version"], result["rows_purged"], status) == (1, 2, 0)
    assert live_ids(table) == [0, 2, 3]
