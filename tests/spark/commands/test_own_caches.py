"""What the session has cached of dv_spark's own reads, after a write."""

import dv_spark
from tests.support.delta import DeltaTable, ids
from tests.support.reading import physical_plan, spark_ids


def test_only_a_dataframe_of_read_stays_on_its_snapshot(spark, configured, tmp_path):
    table = DeltaTable(tmp_path)
    table.commit(table.file(ids(3)))
    with configured({"spark.dv.enabled": "true", "spark.dv.minScanBytes": "0"}):
        flagged = spark.read.format("delta").load(str(table)).cache()
    pinned = dv_spark.read(spark, table).cache()
    spark.sql(f"CACHE TABLE by_sql AS SELECT * FROM dv.`{table}`")
    try:
        assert flagged.count() == pinned.count() == 3
        dv_spark.delete(spark, table, "id = 1")
        assert spark_ids(flagged.select("id")) == spark_ids(spark.table("by_sql")) == [0, 2]
        assert spark_ids(dv_spark.read(spark, table)) == [0, 2]
        assert spark_ids(pinned.select("id")) == [0, 1, 2]
        assert "InMemoryTableScan" in physical_plan(flagged.select("id"))
    finally:
        spark.catalog.clearCache()
        spark.catalog.dropTempView("by_sql")
