import pyspark
import pytest

from tests.support.delta import DeltaTable, ids
from tests.support.environment import run_python


@pytest.mark.skipif(pyspark.__version__ < "4", reason="pyspark 3.5 has no Connect server")
@pytest.mark.on_spark
def test_spark_connect_on_the_simpler_path(tmp_path):
    table = DeltaTable(tmp_path / "t")
    found = run_python(
        """
        import json, sys, warnings, dv_spark
        from pyspark.sql import SparkSession
        conf = {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.ui.enabled": "false"}
        spark = SparkSession.builder.remote("local[2]").config(map=conf).getOrCreate()
        with warnings.catch_warnings(record=True) as caught:
            frames = [dv_spark.read(spark, sys.argv[1], filters=[("id", ">", n)]) for n in (0, 2)]
        print(json.dumps([
            [[row.id for row in frame.collect()] for frame in frames],
            sum("without automatic pushdown" in str(each.message) for each in caught),
            dv_spark.verify(spark, sys.argv[1]).ok,
        ]))
        spark.stop()
        """,
        table.commit(table.file(ids(5), {1, 4})),
        cwd=tmp_path,
    )
    assert found == [[[2, 3], [3]], 1, True]
