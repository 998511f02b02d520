"""Comet runs the rest of a query over a served Delta table, with no setting of its own for that."""

import json

import pytest

from tests.support import jars
from tests.support.environment import run_python

_JOB = """
import json, sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[2]").config(map=json.loads(sys.argv[1])).getOrCreate()
spark.sql('''CREATE TABLE t USING delta TBLPROPERTIES ('delta.enableDeletionVectors' = true) AS
    SELECT id, concat('k', id % 3) k, CAST(id AS DECIMAL(9, 2)) price,
        IF(id = 998, 9223372036854775807, 1) n FROM range(1000)''')
spark.sql("DELETE FROM t WHERE id % 2 = 1")

def outcome(query):
    frame = spark.sql(query)
    rows = [list(map(str, row)) for row in frame.collect()]
    plan = frame._jdf.queryExecution().executedPlan().toString().split("== Initial")[0]
    return [sorted(rows), "DvScan" in plan, "CometSparkColumnarToColumnar" in plan]

joined = "SELECT a.k, b.price FROM t a JOIN t b ON a.id = b.id + 2 WHERE a.id < 6"
doubted = "SELECT k, sum(price * n) FROM t WHERE id > 994 GROUP BY k"
found = [outcome(joined), outcome(doubted)]
spark.conf.set("spark.comet.sparkToColumnar.enabled", "false")
print(json.dumps([*found, outcome(joined)]))
"""


@pytest.mark.oracle
@pytest.mark.on_spark
def test_comet_takes_the_batches(oracle_conf, tmp_path):
    settings = {
        **oracle_conf,
        "spark.driver.extraClassPath": jars.class_path([*jars.DELTA, *jars.ICEBERG, jars.COMET]),
        **jars.COMET_CONF,
        "spark.dv.enabled": "true",
        "spark.sql.shuffle.partitions": "2",
        "spark.ui.enabled": "false",
    }
    joined = [["k1", "2.00"], ["k2", "0.00"]]
    assert run_python(_JOB, json.dumps(settings), cwd=tmp_path) == [
        [joined, True, True],
        [[["k0", "996.00"], ["k2", f"{998 * (2**63 - 1)}.00"]], True, True],
        [joined, True, False],
    ]
