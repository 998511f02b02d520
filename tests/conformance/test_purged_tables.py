"""Tables that the real connectors wrote, as they see them before and after our purge."""

import os

import pytest
from pyspark.ml.linalg import Vectors

import dv_spark
from dv_spark.spark.commands.purge.rewrite import Rewrite
from tests.conformance import test_delta_spark as delta
from tests.conformance import test_iceberg_spark as iceberg
from tests.support.iceberg import rows
from tests.support.reading import canonical, spark_ids
from tests.support.samples import ROWS

pytestmark = pytest.mark.oracle


@pytest.fixture(scope="module")
def catalog(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("purged")
    iceberg.add_catalog(oracle, "purged", {"type": "hadoop", "warehouse": str(folder)})
    return "purged"


def seen(spark, query):
    return canonical(spark.sql(query).collect())


def is_clean(table, **options):
    return not any(file.has_deletes for file in dv_spark.plan(table, **options).files)


def once_rewritten(monkeypatch, action):
    """Runs `action` between the rewrite and the commit. A second rewrite would run it again."""
    original = Rewrite.change
    monkeypatch.setattr(Rewrite, "change", lambda self: (action(), original(self))[1])


def streamed_ids(spark, source, folder):
    stream = source.select("id").writeStream.trigger(availableNow=True)
    stream.option("checkpointLocation", f"{folder}/state").start(f"{folder}/out").awaitTermination()
    return spark_ids(spark.read.schema("id long").parquet(f"{folder}/out"))


def test_delta_beside_an_append_and_a_delete(oracle, tmp_path, monkeypatch):
    properties = dict.fromkeys(("enableRowTracking", "enableChangeDataFeed"), "true")
    table = delta.create(oracle, tmp_path, "SELECT id FROM range(0, 40, 1, 2)", **properties)
    query = f"SELECT id, _metadata.row_id, _metadata.row_commit_version FROM {table}"
    dv_spark.delete(oracle, tmp_path, "id % 4 = 0")

    def rivals():
        oracle.sql(f"INSERT INTO {table} VALUES ({100 + len(expected)})")
        oracle.sql(f"DELETE FROM {table} WHERE id = 21")
        expected.append(seen(oracle, query))

    expected = []
    once_rewritten(monkeypatch, rivals)
    version = dv_spark.purge(oracle, tmp_path).version
    assert [seen(oracle, query)] == expected
    assert seen(oracle, f"SELECT * FROM table_changes_by_path('{tmp_path}', {version})") == []


@pytest.mark.long
def test_delta_keeps_rows_and_lineage_and_feeds_see_nothing(oracle, tmp_path, monkeypatch):
    path = tmp_path / "t"
    properties = dict.fromkeys(("enableRowTracking", "enableTypeWidening"), "true")
    properties |= {"columnMapping.mode": "id"}
    table = delta.create(oracle, path, ROWS.format(0, 300), "PARTITIONED BY (part)", **properties)
    for statement in (
        "UPDATE {} SET text = 'new' WHERE id % 10 = 1",
        "ALTER TABLE {} DROP COLUMN single",
        "ALTER TABLE {} RENAME COLUMN nest.b.c TO renamed",
        "ALTER TABLE {} ALTER COLUMN tiny TYPE INT",
        "ALTER TABLE {} SET TBLPROPERTIES (delta.enableChangeDataFeed = true)",
        "DELETE FROM {} WHERE id % 7 = 0",
    ):
        oracle.sql(statement.format(table))
    query = f"SELECT *, _metadata.row_id, _metadata.row_commit_version FROM {table}"
    before = seen(oracle, query)
    version = dv_spark.purge(oracle, path).version
    assert is_clean(path)
    assert seen(oracle, query) == before
    assert seen(oracle, f"SELECT * FROM table_changes_by_path('{path}', {version})") == []
    reader = oracle.readStream.format("delta").option("startingVersion", version)
    assert streamed_ids(oracle, reader.load(str(path)), tmp_path) == []

    def rivals():
        oracle.sql(f"INSERT INTO {table} (id, part) VALUES (1000 + {len(expected)}, 1)")
        oracle.sql(f"DELETE FROM {table} WHERE id % 5 = 0 AND id < 1000")
        expected.append(seen(oracle, query))

    expected = []
    oracle.sql(f"DELETE FROM {table} WHERE id % 4 = 0")
    once_rewritten(monkeypatch, rivals)
    result = dv_spark.purge(oracle, path)
    assert [seen(oracle, query)] == expected
    assert result.vectors_added == 3
    assert seen(oracle, f"SELECT * FROM table_changes_by_path('{path}', {result.version})") == []
    assert oracle.sql(f"SELECT id FROM {table} WHERE nest.b.d = 4 AND text = 'é2'").count() == 1
    oracle.sql(f"REORG TABLE {table} APPLY (PURGE)")
    assert [seen(oracle, query)] == expected


def test_delta_with_old_calendars_variants_and_user_types(oracle, configured, tmp_path):
    vectors = [(0, Vectors.dense(1.0)), (1, Vectors.sparse(3, [1], [2.0])), (2, None), (3, None)]
    oracle.createDataFrame(vectors, ["id", "u"]).coalesce(1).createOrReplaceTempView("purged_rows")
    query = """SELECT *, DATE '1000-01-03' AS day, TIMESTAMP '0900-05-05 01:02:03' AS moment,
      IF(id = 2, NULL, parse_json('{"a": 1}')) AS v FROM purged_rows"""

    def modes(direction, mode):
        kinds = ("datetime", "int96")
        return {f"spark.sql.parquet.{kind}RebaseModeIn{direction}": mode for kind in kinds}

    with configured(modes("Write", "LEGACY")):
        table = delta.create(oracle, tmp_path, query)
    oracle.sql(f"DELETE FROM {table} WHERE id = 3")
    query = f"SELECT id, u, string(day), string(moment), to_json(v) FROM {table} ORDER BY id"
    before = oracle.sql(query).collect()
    assert dv_spark.purge(oracle, tmp_path).rows_purged == 1
    assert "part-" not in "".join(oracle.table(table).inputFiles())
    for mode in ("LEGACY", "EXCEPTION"):
        with configured(modes("Read", mode)):
            assert oracle.sql(query).collect() == before


def test_iceberg_keeps_rows_and_lineage(oracle, catalog, tmp_path, monkeypatch):
    query = ROWS.format(0, 300)
    name = iceberg.create(oracle, query, "part, bucket(2, id)", catalog=catalog)
    created = iceberg.java_table(oracle, name).currentSnapshot().timestampMillis()
    iceberg.java_table(oracle, name).updateSpec().removeField("id_bucket").commit()
    for statement in (
        "UPDATE {} SET text = 'new' WHERE id % 10 = 1",
        "ALTER TABLE {} DROP COLUMN even",
        "ALTER TABLE {} ALTER COLUMN single TYPE DOUBLE",
        "DELETE FROM {} WHERE id % 7 = 0",
    ):
        oracle.sql(statement.format(name))
    table, types = iceberg.java_table(oracle, name), oracle._jvm.org.apache.iceberg
    default = types.expressions.Expressions.lit(7)
    kind = types.types.Types.IntegerType.get()
    table.updateSchema().addColumn(None, "later", kind, None, default).commit()
    oracle.catalog.refreshTable(name)
    query = f"SELECT *, _row_id, _last_updated_sequence_number FROM {name}"
    before, start = seen(oracle, query), table.currentSnapshot().snapshotId()
    version = dv_spark.purge(oracle, name).version
    assert seen(oracle, query) == before
    assert {row.later for row in oracle.table(name).select("later").collect()} == {7}
    assert oracle.table(f"{name}.delete_files").count() == 0
    last = oracle.table(f"{name}.snapshots").where(f"snapshot_id = {version}").first()
    assert last.operation == "replace"
    changes = oracle.read.option("start-snapshot-id", start).table(f"{name}.changes")
    assert changes.count() == 0
    skips = {f"streaming-skip-{kind}-snapshots": "true" for kind in ("overwrite", "delete")}
    reader = oracle.readStream.options(**skips, **{"stream-from-timestamp": created + 1})
    assert streamed_ids(oracle, reader.table(name), tmp_path) == []

    def rivals():
        oracle.sql(f"INSERT INTO {name} (id, part) VALUES (1000 + {len(expected)}, 1)")
        oracle.sql(f"DELETE FROM {name} WHERE id % 5 = 0 AND id < 1000")
        expected.append(seen(oracle, query))

    expected = []
    oracle.sql(f"DELETE FROM {name} WHERE id % 4 = 0")
    once_rewritten(monkeypatch, rivals)
    assert dv_spark.purge(oracle, name).vectors_added > 0
    assert [seen(oracle, query)] == expected
    assert oracle.sql(f"SELECT id FROM {name} WHERE nest.b.d = 4 AND ratio < 1").count() == 1
    options = "options => map('rewrite-all', 'true')"
    oracle.sql(f"CALL {catalog}.system.rewrite_data_files('{name.partition('.')[2]}', {options})")
    assert [seen(oracle, query)] == expected


def test_iceberg_version_2_beside_position_and_equality_deletes(oracle, catalog, monkeypatch):
    name = iceberg.create(oracle, "SELECT id FROM range(0, 40, 1, 2)", version=2, catalog=catalog)
    oracle.sql(f"DELETE FROM {name} WHERE id % 10 = 0")
    iceberg.delete_keys(oracle, name, rows(id_1=[1]))

    def rivals():
        iceberg.delete_keys(oracle, name, rows(id_1=[2]))
        oracle.sql(f"DELETE FROM {name} WHERE id = 23")

    once_rewritten(monkeypatch, rivals)
    assert dv_spark.purge(oracle, name).rows_purged == 5
    live = [id for id in range(40) if id % 10 and id not in (1, 2, 23)]
    assert spark_ids(oracle.table(name)) == live
    monkeypatch.undo()
    assert dv_spark.purge(oracle, name).rows_purged == 2
    assert oracle.table(f"{name}.delete_files").count() == 0
    assert spark_ids(oracle.table(name)) == live


@pytest.mark.long
def test_caches_move_to_the_new_files_and_the_lowest_value_stays(oracle, catalog, tmp_path):
    query = "SELECT id, double(id) AS x FROM range(0, 4, 1, 1)"
    for table, file in (
        (delta.create(oracle, tmp_path, query), "_metadata.file_path"),
        (iceberg.create(oracle, query, catalog=catalog), "_file"),
    ):
        oracle.sql(f"DELETE FROM {table} WHERE id = 1")
        cached = oracle.sql(f"SELECT id, {file} AS file FROM {table}").cache()
        (old,) = {row.file for row in cached.collect()}
        dv_spark.purge(oracle, table)
        os.remove(old.removeprefix("file:"))
        assert spark_ids(cached.where(cached.file != old)) == [0, 2, 3]
        cached.unpersist()
        assert spark_ids(oracle.table(table)) == [0, 2, 3]
        assert repr(oracle.sql(f"SELECT min(x) FROM {table}").first()[0]) == "0.0"


def test_filters_still_find_nan(oracle, catalog, tmp_path):
    query = """SELECT id, x, named_struct('y', float(x)) AS s
      FROM (SELECT id, IF(id = 3, double('NaN'), id) AS x FROM range(0, 9, 1, 1))"""
    for table in (
        delta.create(oracle, tmp_path, query),
        iceberg.create(oracle, query, catalog=catalog),
    ):
        dv_spark.delete(oracle, table, "id = 0")
        conditions = ("x > 100", "x = 'NaN'", "s.y >= float(100)", "x < 2 OR x IS NULL")
        queries = [f"SELECT id FROM {table} WHERE {condition}" for condition in conditions]
        before = [seen(oracle, query) for query in queries]
        assert dv_spark.purge(oracle, table).rows_purged == 1
        assert [seen(oracle, query) for query in queries] == before
