"""One Hive metastore, written by a job with the connectors and then read by a job without."""

import json

import pytest

from tests.support import jars
from tests.support.delta import DeltaTable, ids
from tests.support.environment import run_python, unavailable

pytestmark = pytest.mark.on_spark

_START = """
    import json, sys
    from pyspark.sql import SparkSession
    settings = {"spark.dv.enabled": "true", "spark.ui.enabled": "false", **json.loads(sys.argv[1])}
    settings["spark.sql.shuffle.partitions"] = "2"
    builder = SparkSession.builder.master("local[2]").config(map=settings)
    spark = builder.enableHiveSupport().getOrCreate()
    seen = {}

    def see(name, make):
        try:
            frame = spark.sql(make) if isinstance(make, str) else make()
            rows = sorted(row[0] for row in frame.collect())
            is_served = "DvScan" in frame._jdf.queryExecution().executedPlan().toString()
            seen[name] = rows if is_served else ["native", *rows]
        except Exception as error:
            seen[name] = f"{type(error).__name__}: {error}"[:600]
"""
_WITH_CONNECTORS = """
    import dv_spark
    tables = {"d": "delta TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')"}
    if "spark.sql.catalog.hive" in settings:
        properties = "'format-version' = '3', 'write.delete.mode' = 'merge-on-read'"
        iceberg = f"iceberg TBLPROPERTIES ({properties})"
        spark.sql("CREATE NAMESPACE files.db")
        tables |= {"hive.default.i": iceberg, "files.db.i": iceberg}
    for name, kind in tables.items():
        spark.sql(f"CREATE TABLE {name} USING {kind} AS SELECT * FROM range(0, 5, 1, 1)")
        spark.sql(f"DELETE FROM {name} WHERE id = 1")
        see(name, lambda: spark.table(name))
        if name == "files.db.i":
            spark.sql(f"ALTER TABLE {name} CREATE BRANCH early")
            spark.sql(f"DELETE FROM {name} WHERE id = 2")
        if name == "hive.default.i":
            see("read by name", lambda: dv_spark.read(spark, "i"))
    spark.sql("CREATE VIEW lasting AS SELECT id + 10 id FROM d")
    see("view", "SELECT * FROM lasting")
    print(json.dumps(seen))
"""
_WITHOUT_CONNECTORS = """
    import os, dv_spark
    folder = os.path.abspath("spark-warehouse/d")
    see("table", lambda: spark.table("d"))
    see("view", "SELECT * FROM lasting")
    see("past", "SELECT * FROM default.d VERSION AS OF 0")
    see("option", lambda: spark.read.option("versionAsOf", 0).table("d"))
    see("changes", lambda: spark.read.option("readChangeFeed", True).table("d"))
    see("path", f"SELECT * FROM delta.`{folder}`")
    see("absent", "SELECT * FROM nothing")
    see("absent path", lambda: spark.read.format("DELTA").load(folder + "x"))
    see("insert", "INSERT INTO d VALUES (9)")
    see("create", "CREATE TABLE made USING delta AS SELECT 1 id")
    spark.sql(f"-- it's a name\\nCREATE TABLE again USING delta LOCATION '{folder}'")
    spark.sql("CREATE TABLE plain USING parquet AS SELECT 7 id")
    overwriting = lambda frame: frame.write.mode("overwrite")
    see("replace", "CREATE OR REPLACE TABLE plain USING delta AS SELECT 1 id")
    see("save as", lambda: overwriting(spark.range(1)).saveAsTable("plain", "delta"))
    see("save over", lambda: overwriting(spark.table("d")).saveAsTable("d"))
    see("like", "CREATE TABLE alike LIKE plain USING delta")
    spelt = "IDENTIFIER('d')" if spark.version >= "4.1" else "default . `D`"
    see("save over, spelt otherwise", lambda: overwriting(spark.table("d")).saveAsTable(spelt))
    spark.range(1).write.mode("ignore").saveAsTable("d")
    spark.range(1).write.saveAsTable("d", mode="ignore")
    see("replace by another", "CREATE OR REPLACE TABLE d USING noop AS SELECT * FROM d")
    see("schema", lambda: spark.read.schema("id long").load(folder, "delta"))
    see("still there", "SELECT * FROM d")
    see("plain", "SELECT * FROM plain")
    spark.sql("CACHE TABLE again")
    dv_spark.delete(spark, "again", "id = 4")
    see("after a delete", "SELECT * FROM again")
    spark.sql("DROP TABLE again")
    seen["tables"] = sorted(row.tableName for row in spark.sql("SHOW TABLES").collect())
    if "spark.sql.catalog.files" in settings:
        see("iceberg", "SELECT * FROM files.db.i")
        see("iceberg branch", "SELECT * FROM files.db.i.branch_early")
        see("iceberg version", "SELECT * FROM files.db.i VERSION AS OF 'early'")
        see("iceberg option", lambda: spark.read.option("branch", "early").table("files.db.i"))
        see("iceberg absent", "SELECT * FROM files.db.nothing")
        see("iceberg read", lambda: dv_spark.read(spark, "files.db.i"))
    spark.conf.set("spark.dv.enabled", False)
    see("off", lambda: spark.table("d"))
    seen["catalog"] = spark.conf.get("spark.sql.catalog.files", None)
    print(json.dumps(seen))
"""
_SPARK_CATALOG = "org.apache.iceberg.spark.SparkCatalog"


def test_names_are_served_with_and_without_the_connectors(oracle_conf, tmp_path):
    if isinstance(oracle_conf, str):
        unavailable(oracle_conf)
    files = {"": _SPARK_CATALOG, ".type": "jdbc", ".uri": f"jdbc:sqlite:{tmp_path}/catalog.db"}
    files[".warehouse"] = str(tmp_path / "files")
    files = {f"spark.sql.catalog.files{key}": value for key, value in files.items()}
    hive = {"spark.sql.catalog.hive": _SPARK_CATALOG, "spark.sql.catalog.hive.type": "hive"}
    hive["spark.hadoop.iceberg.engine.hive.lock-enabled"] = "false"
    if not jars.ICEBERG:
        files = hive = {}

    seen = run_python(
        _START + _WITH_CONNECTORS, json.dumps(oracle_conf | files | hive), cwd=tmp_path
    )
    assert seen.pop("view") == [10, 12, 13, 14]
    names = ["d", *(["hive.default.i", "files.db.i", "read by name"] if hive else [])]
    assert seen == {name: [0, 2, 3, 4] for name in names}

    seen = run_python(_START + _WITHOUT_CONNECTORS, json.dumps(files), cwd=tmp_path)
    errors = {
        "changes": "no option 'readChangeFeed'",
        "absent": "TABLE_OR_VIEW_NOT_FOUND",
        "absent path": "MissingFileError: '",
        "insert": "only reads",
        "create": "Add the delta connector's jar",
        "replace": "DATA_SOURCE_NOT_FOUND",
        "save as": "UnsupportedTableError: DataFrameWriter.saveAsTable is a stream or a write",
        "save over": "UnsupportedTableError: DataFrameWriter.saveAsTable would change 'd'",
        "save over, spelt otherwise": "saveAsTable would change",
        "like": "DATA_SOURCE_NOT_FOUND",
        "replace by another": "serves only reads",
        "schema": "UnsupportedTableError: A table has a schema of its own",
        "off": "DATA_SOURCE_NOT_FOUND",
        **({"iceberg absent": "TABLE_OR_VIEW_NOT_FOUND"} if files else {}),
    }
    for name, message in errors.items():
        assert message in seen.pop(name), name
    of_iceberg = {
        **{name: [0, 3, 4] for name in ("iceberg", "iceberg read")},
        **{f"iceberg {name}": [0, 2, 3, 4] for name in ("branch", "version", "option")},
    }
    assert seen == {
        **{name: [0, 2, 3, 4] for name in ("table", "path", "still there")},
        **{name: [0, 1, 2, 3, 4] for name in ("past", "option")},
        "view": [10, 12, 13, 14],
        "plain": ["native", 7],
        "after a delete": [0, 2, 3],
        "tables": ["d", *["i"] * bool(hive), "lasting", "plain"],
        "catalog": _SPARK_CATALOG if files else None,
        **(of_iceberg if files else {}),
    }


@pytest.mark.long
@pytest.mark.oracle
def test_a_session_that_is_set_up_by_halves(tmp_path):
    """It has Delta's jar without its extension, or Iceberg's alone with a catalog set late."""
    table = DeltaTable(tmp_path / "t")
    table.commit(table.file(ids(3), {1}))
    settings = {"spark.driver.extraClassPath": jars.class_path(jars.DELTA)}
    script = """
    see("load", lambda: spark.read.format("delta").load(sys.argv[2]))
    whole = spark.newSession()
    whole.conf.set("spark.sql.catalog.spark_catalog", sys.argv[3])
    whole.conf.set("spark.databricks.delta.requiredSparkConfsCheck.enabled", False)
    spark._jvm.org.apache.spark.sql.SparkSession.setActiveSession(whole._jsparkSession)
    whole.sql("CREATE TABLE d USING delta AS SELECT 7 id")
    spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
    spark._jvm.org.apache.spark.sql.SparkSession.setActiveSession(spark._jsparkSession)
    managed = lambda: spark.read.format("delta").load(sys.argv[4])
    see("save over", lambda: managed().write.saveAsTable("d", "delta", "overwrite"))
    see("still there", managed)
    print(json.dumps(seen))
    """
    arguments = table, jars.CONNECTOR_CONF["spark.sql.catalog.spark_catalog"]
    arguments += (tmp_path / "spark-warehouse/d",)
    seen = run_python(_START + script, json.dumps(settings), *arguments, cwd=tmp_path)
    assert "saveAsTable would change 'd'" in seen.pop("save over")
    assert seen == {"load": [0, 2], "still there": [7]}

    settings = {"spark.driver.extraClassPath": jars.class_path(jars.ICEBERG)}
    script = """
    spark.catalog.currentCatalog()
    late = {".type": "hadoop", ".warehouse": sys.argv[2]}
    for key, value in {**late, "": "org.apache.iceberg.spark.SparkSessionCatalog"}.items():
        spark.conf.set(f"spark.sql.catalog.spark_catalog{key}", value)
    spark.sql("CREATE TABLE default.late USING iceberg AS SELECT 7 id")
    see("late", "SELECT * FROM default.late")
    print(json.dumps(seen))
    """
    seen = run_python(_START + script, json.dumps(settings), tmp_path / "w", cwd=tmp_path)
    assert seen == {"late": ["native", 7]}
