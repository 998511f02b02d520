import json
from dataclasses import astuple

import pyarrow as pa
import pytest
from deltalake import DeltaTable as Deltalake

import dv_spark
from dv_spark import ConfigError, CorruptVectorError, UnsupportedTableError
from tests.support.delta import DeltaTable, flip_bit, ids, inline, struct, with_vector
from tests.support.iceberg import IcebergTable, rows
from tests.support.reading import live_ids
from tests.support.writing import CatalogTable, listing


def actions(table, version):
    return [json.loads(line) for line in table.commit_file(version).read_text().splitlines()]


def test_three_deletes_on_one_file_in_an_odd_partition(spark, tmp_path):
    table = DeltaTable(tmp_path, struct(id="long", p="string"), ["p"])
    add = table.file(ids(10), partition={"p": "a b"}, name="p=a b/x%y+.parquet", stats=None)
    table.commit(with_vector(add, inline({9})), table.file(ids(20, 22), partition={"p": "c"}))
    results = [dv_spark.delete(spark, table, f"id = {n} AND p = 'a b'") for n in (1, 3, 5)]
    assert [astuple(result) for result in results] == [(v, 1, 0, 0, 0, 1, 1, 0) for v in (1, 2, 3)]
    (file,) = (file for file in dv_spark.plan(table).files if file.dv)
    assert list(dv_spark.plan(table).load_vector(file)) == [1, 3, 5, 9]
    assert {a[kind]["path"] for a in actions(table, 3)[1:] for kind in a} == {add["add"]["path"]}
    theirs = pa.table(Deltalake(str(table)).scan())
    assert sorted(theirs["id"].to_pylist()) == live_ids(table) == [0, 2, 4, 6, 7, 8, 20, 21]


def test_no_match_a_dry_run_and_a_whole_file(spark, tmp_path):
    table = DeltaTable(tmp_path)
    table.commit(table.file(ids(4), {0}), table.file(ids(4, 8)), table.file(ids(8, 12)))
    before = listing(tmp_path)
    assert astuple(dv_spark.delete(spark, table, "id = 0 OR NULL")) == (None, 0, 0, 0, 0, 0, 0, 0)
    predicate, counts = "id < 10 AND id != 5", (8, 0, 0, 1, 2, 1, 0)
    assert astuple(dv_spark.delete(spark, table, predicate, dry_run=True)) == (None, *counts)
    assert listing(tmp_path) == before
    assert astuple(dv_spark.delete(spark, table, predicate)) == (1, *counts)
    assert live_ids(table) == [5, 10, 11] and len(dv_spark.plan(table).files) == 2
    assert sorted(path.suffix for path in listing(tmp_path) - before) == [".bin", ".json"]


def test_statistics_are_widened_and_keep_their_digits(spark, tmp_path):
    table = DeltaTable(tmp_path, struct(id="long", gone="long"))
    add = table.file(ids(5), {0})
    add["add"]["stats"] = (
        '{"numRecords":5,"maxValues":{"m":0.12345678901234567890123},"nullCount":{"id":0,"gone":4}}'
    )
    dv_spark.delete(spark, table.commit(add), "id = 1")
    assert actions(table, 1)[2]["add"]["stats"] == add["add"]["stats"].replace(
        "4}}", '5},"tightBounds":false}'
    )


def test_a_split_file_gets_one_vector(spark, configured, tmp_path):
    table = DeltaTable(tmp_path)
    table.commit(table.file(ids(20_000), row_group_size=1000))
    with configured({"spark.dv.taskBytes": "100k"}):
        result = dv_spark.delete(spark, table, "id % 1000 > 0")
    assert (result.vectors_added, live_ids(table)) == (1, list(range(0, 20_000, 1000)))


def test_what_delta_delete_refuses(spark, configured, tmp_path):
    def table_with(name, features=(), **properties):
        table = DeltaTable(
            tmp_path / name, properties={"delta.enableDeletionVectors": "true", **properties}
        )
        table.protocol["writerFeatures"] = ["deletionVectors", *features]
        return table.commit(table.file(ids(3), {0}))

    drafts, damaged = table_with("drafts"), table_with("damaged")
    (drafts.log / ".tmp").mkdir()
    (drafts.log / ".tmp" / "0.json.x").touch()
    flip_bit(damaged.last_vector_file, -6)
    cases = [
        (
            table_with("off", **{"delta.enableDeletionVectors": "false"}),
            ConfigError,
            "lose the table.*upgrade=True",
        ),
        (table_with("append", **{"delta.appendOnly": "true"}), ConfigError, "append-only"),
        (table_with("unknown", ["icebergCompatV2"]), UnsupportedTableError, "icebergCompatV2"),
        (drafts, UnsupportedTableError, "DynamoDB"),
        (damaged, Exception, CorruptVectorError.__name__),
    ]
    plain = table_with("plain")
    before = listing(tmp_path)
    for table, error, message in cases:
        with pytest.raises(error, match=message):
            dv_spark.delete(spark, table, "id = 1")
    store = {"spark.delta.logStore.class": "io.delta.storage.S3DynamoDBLogStore"}
    with configured(store), pytest.raises(UnsupportedTableError, match="DynamoDB"):
        dv_spark.delete(spark, plain, "id = 1")
    with pytest.raises(UnsupportedTableError, match="needs Iceberg"):
        dv_spark.migrate(spark, plain)
    assert listing(tmp_path) == before


def test_position_files_are_kept_in_a_new_vector_after_an_upgrade(spark, tmp_path):
    built = IcebergTable(tmp_path / "t", **{"format-version": 2})
    files = [built.data(rows(id_1=range(n, n + 4))) for n in (0, 10, 20)]
    own = built.positions((files[0], 1), referenced_data_file=files[0]["file_path"])
    built.commit(*files).commit(built.positions((files[0], 0), (files[1], 0)), own)
    table = CatalogTable(spark, tmp_path).register(built)
    with pytest.raises(UnsupportedTableError, match="only through its catalog"):
        dv_spark.delete(spark, built, "id = 2", upgrade=True)
    with pytest.raises(ConfigError, match=r"one-way: readers without version 3.*upgrade=True"):
        table.delete("id = 2")
    assert table.metadata["format-version"] == 2
    assert astuple(table.delete("id IN (2, 21)", upgrade=True))[1:] == (2, 0, 0, 0, 2, 0, 0)
    assert table.live_files() == {"data": 3, "dv": 2, "pos": 1}
    assert astuple(table.delete("id IN (3, 22)"))[1:] == (2, 0, 0, 1, 1, 2, 0)
    assert sorted(table.rows("id")) == [(11,), (12,), (13,), (20,), (23,)]
    assert table.live_files() == {"data": 2, "dv": 1, "pos": 1}


def test_the_commands(cli, spark, configured, tmp_path):
    table = DeltaTable(tmp_path / "t")
    table.commit(table.file(ids(4)))
    assert "rows deleted: 2" in cli("delete", table, "id < 2", "--dry-run").stdout
    assert json.loads(cli("delete", table, "id < 2", "--json").stdout)["version"] == 1
    assert cli("delete", table, "idd < 2").exit_code == 2
    iceberg = CatalogTable(spark, tmp_path)
    iceberg.upsert([(7, "a", 1, 1, "I")], "eq")
    (tmp_path / "changes.csv").write_text("ID,part,v,lsn,op\n7,007,2,9,U\n7,007,3,10,U\n")
    conf = {
        "": "org.apache.iceberg.spark.SparkCatalog",
        ".type": "jdbc",
        ".uri": f"jdbc:sqlite:{tmp_path}/catalog.db",
    }
    with configured({f"spark.sql.catalog.tests{key}": value for key, value in conf.items()}):
        options = ("--key=id", "--order-by=lsn", "--delete-mode=eq")
        assert cli("upsert", "tests.db.t", tmp_path / "changes.csv", *options).exit_code == 0
        assert cli("migrate", "db.t", "--catalog=tests").exit_code == 2
        assert "Committed" in cli("migrate", "db.t", "--catalog=tests", "--upgrade").stdout
    assert (iceberg.rows("part", "v"), iceberg.live_files()) == ({("007", 3): 1}, {"data": 1})


def test_the_predicate_calls_the_table_t(spark, tmp_path):
    table = DeltaTable(tmp_path)
    table.commit(table.file(ids(10)))
    spark.range(2, 4).createOrReplaceTempView("erase")
    spark.catalog.dropTempView("t")
    views = spark.catalog.listTables()
    dv_spark.delete(spark, table, "EXISTS (SELECT 1 FROM erase e WHERE e.id = t.id)")
    dv_spark.delete(spark, table, "T.id = (SELECT max(id) FROM `T`) AND '{}' != '' -- the newest")
    dv_spark.delete(spark, table, "(id + 7) IN (SELECT * FROM t)")
    dv_spark.delete(spark, table, "t._metadata.row_index = 5")
    with pytest.raises(Exception, match="PARSE_SYNTAX_ERROR"):
        dv_spark.delete(spark, table, "id IN (SELECT id FROM t WHERE false)) OR (true")
    assert (live_ids(table), spark.catalog.listTables()) == ([4, 6, 7, 8], views)


def test_what_is_already_called_t_keeps_the_name(spark, tmp_path):
    table = DeltaTable(tmp_path / "nested", struct(id="long", t=struct(id="long")))
    table.commit(table.file(pa.table({"id": [1, 2], "t": [{"id": 2}, {"id": 1}]})))
    dv_spark.delete(spark, table, "t.id = 1")
    assert live_ids(table) == [1]

    table = DeltaTable(tmp_path / "plain")
    table.commit(table.file(ids(3)))
    spark.range(1).createOrReplaceTempView("t")
    try:
        dv_spark.delete(spark, table, "t.id IN (SELECT id FROM t)")
    finally:
        spark.catalog.dropTempView("t")
    assert live_ids(table) == [1, 2]
