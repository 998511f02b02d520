"""After a write of ours, the session's connectors see it as they would one of their own."""

import shutil

import pytest

import dv_spark
from tests.conformance.test_delta_spark import native
from tests.conformance.test_iceberg_spark import add_catalog
from tests.support.delta import DeltaTable, ids
from tests.support.reading import physical_plan, spark_ids
from tests.support.writing import sql_catalog

pytestmark = pytest.mark.oracle


@pytest.fixture(autouse=True)
def no_caches_left(oracle):
    yield
    oracle.catalog.clearCache()
    oracle.catalog.dropTempView("kept")


def cached_uses(spark, table):
    """Cached plans that read the table directly, through another cache, and only in a subquery."""
    frame = spark.table(table).where("id >= 0").cache()
    inner = spark.sql(f"SELECT id FROM range(9) WHERE id IN (SELECT id FROM {table})").cache()
    on_both = frame.where("id < 9").join(inner, "id").cache()
    spark.sql(f"CACHE TABLE kept AS SELECT id FROM {table} WHERE id < 99")
    return [frame, inner, on_both, spark.table("kept")]


def assert_all_see(frames, expected):
    # A DataFrame keeps the physical plan of its first action, so each look is a new query.
    assert [spark_ids(frame.select("id")) for frame in frames] == [expected] * len(frames)


def four_rows(path):
    table = DeltaTable(path)
    return f"delta.`{table.commit(table.file(ids(4)))}`"


def test_delta_by_name_and_by_path(oracle, tmp_path):
    path, link = tmp_path / "a b", tmp_path / "link"
    by_path = four_rows(path)
    link.symlink_to(path)
    oracle.sql(f"CREATE TABLE named USING delta LOCATION '{path}'")
    try:
        frames = cached_uses(oracle, by_path)
        for table in ("named", by_path):
            oracle.sql(f"CACHE TABLE {table}")
        assert_all_see(frames[2:3], [0, 1, 2, 3])
        dv_spark.delete(oracle, link, "id = 0")
        tables = [oracle.table("named"), oracle.table(by_path), native(oracle, path)]
        assert_all_see([*frames, *tables], [1, 2, 3])
        assert "InMemoryRelation" in physical_plan(oracle.table("named"))
    finally:
        oracle.sql("DROP TABLE named")


def test_a_delta_log_that_may_be_stale(oracle, configured, tmp_path):
    table = four_rows(tmp_path)
    with configured({"spark.databricks.delta.stalenessLimit": "1h"}):
        assert spark_ids(oracle.table(table)) == [0, 1, 2, 3]
        dv_spark.delete(oracle, tmp_path, "id = 1")
        assert spark_ids(oracle.table(table)) == [0, 2, 3]


def test_a_cached_plan_that_cannot_be_built_again_is_dropped(oracle, tmp_path):
    table = DeltaTable(tmp_path / "old", properties={"delta.appendOnly": "false"})
    table.protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
    name = f"delta.`{table.commit(table.file(ids(4)))}`"
    oracle.sql(f"CACHE TABLE {name}")
    dv_spark.delete(oracle, table, "id = 0", upgrade=True)
    assert spark_ids(oracle.table(name)) == [1, 2, 3]

    oracle.table(name).join(oracle.table(four_rows(tmp_path / "other")), "id").cache()
    shutil.rmtree(tmp_path / "other")
    assert dv_spark.delete(oracle, table, "id = 1").rows_deleted == 1


def test_iceberg_in_every_catalog_that_has_loaded_it(oracle, tmp_path):
    catalog = sql_catalog(tmp_path)
    settings = {"type": "jdbc", "uri": f"jdbc:sqlite:{tmp_path}/catalog.db"}
    add_catalog(oracle, "tests", {**settings, "warehouse": str(tmp_path)})
    add_catalog(oracle, "never_loaded", {"type": "no such kind"})
    name = "tests.db.t"
    dv_spark.upsert(oracle, name, oracle.range(4), keys="id")
    earlier = oracle.table(name)
    assert spark_ids(earlier) == [0, 1, 2, 3]
    assert oracle.table(f"{name}.snapshots").count() == 1
    dv_spark.delete(oracle, name, "id = 0")
    assert_all_see([oracle.table(name), earlier], [1, 2, 3])
    assert oracle.table(f"{name}.snapshots").count() == 2

    frames = cached_uses(oracle, name)
    assert_all_see(frames, [1, 2, 3])
    changes = oracle.range(3, 5)
    dv_spark.upsert(oracle, "db.t", changes, keys="id", deleted="id = 3", catalog=catalog)
    assert_all_see([*frames, oracle.table(name)], [1, 2, 4])
    oracle.catalog.clearCache()
    oracle.catalog.dropTempView("kept")

    catalog.drop_table("db.t")
    dv_spark.upsert(oracle, name, oracle.range(7, 8), keys="id")
    assert spark_ids(oracle.table(name)) == [7]

    # Another session appends, and a subquery must not judge that row by what this one has loaded.
    dv_spark.upsert(oracle.newSession(), "db.t", oracle.range(8, 9), keys="id", catalog=catalog)
    assert spark_ids(oracle.table(name)) == [7]
    dv_spark.delete(oracle, name, f"id != (SELECT max(id) FROM {name})")
    assert spark_ids(oracle.table(name)) == [8]
