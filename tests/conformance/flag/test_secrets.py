"""Credentials reach the store, and appear in no event log, plan or log line."""

import json
import sys
from contextlib import ExitStack

import pytest

from tests.support.delta import DeltaTable, ids
from tests.support.environment import run
from tests.support.rest_catalog import rest_catalog, s3_properties
from tests.support.s3 import KEY, SECRET

_JOB = """
import json, logging, sys, dv_spark
from pyspark.sql import SparkSession
settings, options, url, folder = map(json.loads, sys.argv[1:])
logging.getLogger("dv_spark").setLevel(logging.DEBUG)
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
spark.sparkContext.setLogLevel("INFO")
spark.sql("SELECT 'a query that the log must show'").collect()
arguments = {"key": options["fs.s3a.access.key"], "secret": options["fs.s3a.secret.key"]}
arguments["endpoint_url"] = options["fs.s3a.endpoint"]
frames = [
    dv_spark.read(spark, url, storage_options=arguments),
    spark.read.options(**options).load(url, "dv"),
    spark.read.options(**options).load(folder or url, "delta"),
]
if "spark.sql.catalog.rest" in settings:
    spark.sql("CREATE NAMESPACE rest.db")
    spark.sql("CREATE TABLE rest.db.t TBLPROPERTIES ('format-version' = '3', "
        "'write.delete.mode' = 'merge-on-read') AS SELECT * FROM range(0, 4, 1, 1)")
    spark.sql("DELETE FROM rest.db.t WHERE id = 1")
    frames.append(spark.table("rest.db.t"))
for number, frame in enumerate(frames):
    frame.createOrReplaceTempView("v")
    spark.sql("CACHE TABLE c AS SELECT * FROM v WHERE id IN (SELECT id FROM v)")
    frame.write.parquet(f"out{number}")
    for mode in ("extended", "formatted", "cost"):
        frame.explain(mode)
    is_served = "DvScan" in frame._jdf.queryExecution().executedPlan().toString()
    print("rows", sorted(row.id for row in spark.table("c").collect()), is_served)
    spark.sql("DROP VIEW c")
spark.stop()
"""


@pytest.mark.on_spark
@pytest.mark.parametrize(
    "has_connectors",
    [pytest.param(False, marks=pytest.mark.long), pytest.param(True, marks=pytest.mark.oracle)],
    ids=["alone", "beside"],
)
def test_no_secret_reaches_the_event_log(real_s3, request, tmp_path, has_connectors):
    table = DeltaTable(tmp_path / "t")
    table.commit(table.file(ids(4), {1}))
    endpoint, events = f"http://127.0.0.1:{real_s3.port}", tmp_path / "events"
    events.mkdir()
    options = {"fs.s3a.access.key": KEY, "fs.s3a.secret.key": SECRET, "fs.s3a.endpoint": endpoint}
    settings = {
        "spark.dv.enabled": "true",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": str(events),
        "spark.sql.maxMetadataStringLength": "10000",
        "spark.sql.shuffle.partitions": "2",
        "spark.ui.enabled": "false",
    }
    with ExitStack() as servers:
        if has_connectors:
            uri = servers.enter_context(rest_catalog(real_s3, tmp_path))
            settings |= request.getfixturevalue("oracle_conf")
            settings["spark.sql.catalog.rest"] = "org.apache.iceberg.spark.SparkCatalog"
            for key, value in {"type": "rest", "uri": uri, **s3_properties(endpoint)}.items():
                settings[f"spark.sql.catalog.rest.{key}"] = value
        given = settings, options, real_s3.upload(table.root), has_connectors and str(table)
        result = run(sys.executable, "-c", _JOB, *map(json.dumps, given), cwd=tmp_path)
    assert result.stdout.count("rows [0, 2, 3] True") == 3 + has_connectors
    log = "".join(file.read_text("latin-1") for file in events.rglob("*") if file.is_file())
    assert "a query that the log must show" in log and "DvScan" in log
    for text in (log, result.stdout, result.stderr):
        assert SECRET not in text and KEY not in text
