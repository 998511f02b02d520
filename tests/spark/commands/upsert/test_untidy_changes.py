"""Changes as they really arrive: twice, late, and with new columns."""

import json
import logging
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import pytest
from pyspark.errors import AnalysisException

import dv_spark
from dv_spark import ConfigError, MissingFileError
from dv_spark.spark.commands.upsert import conditions
from tests.support.delta import DeltaTable, field, struct
from tests.support.iceberg import IcebergTable, column
from tests.support.reading import read_all
from tests.support.writing import CHANGES, CatalogTable, FolderTable, listing

KINDS = {"delta": FolderTable, "iceberg": CatalogTable}
PLAIN = {"order_by": None, "deleted": None}


@pytest.fixture(params=KINDS)
def table(request, spark, tmp_path):
    return KINDS[request.param](spark, tmp_path)


def dicts(table):
    return read_all(table.name, catalog=table.catalog).sort_by("id").to_pylist()


def test_a_redelivered_change_is_one_change(table):
    once = [(1, "a", 1, 5, "U"), (2, "a", 1, None, "U"), (3, "a", 1, 5, "D")]
    older = [(1, "a", 8, 4, "U"), (1, "a", 9, 4, "U")]
    assert table.upsert(once * 3 + older).rows_added == 2
    assert table.upsert([(2, None, 2, 1, "U")] * 2, order_by=None).rows_added == 1
    assert table.values() == {1: 1, 2: 2}
    for other in [(7, "a", None, 5, "U"), (7, "a", 1, 5, "D"), (7, "a", 1, None, "U")]:
        with pytest.raises(ConfigError, match="The key id=7 changes more than once"):
            table.upsert([(7, "a", 1, 5, "U"), other, (7, "a", 1, 5, "U")])


def test_ties_are_compared_inside_maps(table):
    upsert = partial(table.upsert, schema="id long, m array<struct<s: map<string, int>>>", **PLAIN)
    upsert([(1, [({"a": 1, "b": 2},)]), (1, [({"b": 2, "a": 1},)])])
    assert len(dicts(table)) == 1
    for other in ([({"a": 2},)], [(None,)], [None]):
        with pytest.raises(ConfigError, match="The key id=1 changes more than once"):
            upsert([(1, [({"a": 1},)]), (1, other)])


@pytest.mark.parametrize("kind, mode", [("delta", "dv"), *(("iceberg", m) for m in ("dv", "eq"))])
def test_only_newer(spark, tmp_path, kind, mode):
    table = KINDS[kind](spark, tmp_path)
    table.upsert(
        [*((n, "a", 0, 5, "I") for n in (1, 2, 3, 4, 5, None)), (6, "a", 0, None, "I")], mode
    )
    stale = [(1, "a", 1, 4, "U"), (2, "a", 1, 5, "U"), (3, "a", 1, 4, "D"), (None, "a", 1, 0, "U")]
    fresh = [(4, "b", 1, 6, "U"), (5, "a", 1, 6, "D"), (6, "a", 1, 0, "U"), (7, "a", 1, 0, "I")]
    result = table.upsert(stale + fresh, mode, only_newer=True)
    assert (result.skipped, result.rows_added) == (4, 3)
    expected = {1: 0, 2: 0, 3: 0, None: 0, 4: 1, 6: 1, 7: 1}
    assert table.values() == expected
    before = listing(tmp_path)
    result = table.upsert(stale, mode, only_newer=True)
    assert (result.skipped, result.version, listing(tmp_path)) == (4, None, before)
    # Nothing remembers a deleted key.
    assert table.upsert([(5, "a", 9, 1, "U")], mode, only_newer=True).skipped == 0
    assert table.values() == expected | {5: 9}


def test_only_newer_needs_something_to_compare(table):
    table.upsert([(1, 1)], schema="id long, v long", **PLAIN)
    upsert = partial(
        table.upsert, schema="id long, v long, lsn long", deleted=None, only_newer=True
    )
    with pytest.raises(ConfigError, match="only_newer needs order_by"):
        upsert([(1, 2, 1)], order_by=None)
    with pytest.raises(ConfigError, match="the table has no such column"):
        upsert([(1, 2, 1)])
    with pytest.raises(ConfigError, match="id=1 has a null in order_by"):
        upsert([(1, 2, None)], merge_schema=True)
    assert upsert([(1, 2, 1)], merge_schema=True).skipped == 0
    assert dicts(table) == [{"id": 1, "v": 2, "lsn": 1}]


def test_new_columns_come_with_their_rows(table):
    old = "id long, s struct<a: int>, l array<struct<a: int>>, m map<string, struct<a: int>>"
    table.upsert([(n, (1,), [(2,)], {"k": (3,)}) for n in (1, 2)], schema=old, **PLAIN)
    new = (
        old.replace("a: int", "b: date, A: int") + ", note string, unknown void, lsn int, op string"
    )
    day = date(2020, 1, 2)
    changes = [(2, (day, 4), [(day, 5)], {"k": (day, 6)}, "hi", None, 1, "U")]
    with pytest.raises(ConfigError, match="merge_schema=True"):
        table.upsert(changes, schema=new)
    with pytest.raises(ConfigError, match=r"no column 's\.b'.*merge_schema=True"):
        table.upsert([], schema=old.replace("a: int", "a: int, b: date", 1), **PLAIN)
    assert table.upsert(changes, schema=new, merge_schema=True, dry_run=True).rows_added == 1
    assert list(dicts(table)[0]) == ["id", "s", "l", "m"]
    table.upsert(changes, schema=new, merge_schema=True)

    def row(id, a, b, note):
        s, item, value = ({"a": a + n, "b": b} for n in range(3))
        return {"id": id, "s": s, "l": [item], "m": [("k", value)], "note": note}

    assert dicts(table) == [row(1, 1, None, None), row(2, 4, day, "hi")]


@pytest.mark.parametrize("mode", ["dv", "eq"])
def test_a_key_that_partitions_is_widened(spark, tmp_path, mode):
    table = CatalogTable(spark, tmp_path)
    narrow, wide = "id int, d decimal(5,2), f float", "id long, d decimal(7,1), f double"
    rows = [(n, Decimal("1.25"), 0.5) for n in (1, 2)]
    table.upsert(rows, mode, narrow, partition_by="id", **PLAIN)
    rows = [(n, Decimal("123456.5"), 0.1) for n in (2, 2**40)]
    table.upsert(rows, mode, wide, merge_schema=True, **PLAIN)
    assert table.rows("id", "d", "f") == dict.fromkeys([(1, Decimal("1.25"), 0.5), *rows], 1)
    assert len(table.metadata["snapshots"]) == 2


def test_a_first_upsert_that_fails_leaves_no_table(table):
    changes = table.spark.sql("SELECT 1 id, 1 v, 'a' part, 1 lsn, 'I' op")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dv_spark.spark.commands.upsert.planner.collected", None)
        with pytest.raises(TypeError):
            table.upsert(changes)
    assert table.upsert(changes, dry_run=True).rows_added == 1
    with pytest.raises(MissingFileError):
        table.rows()
    table.upsert([(1, "a", 2, 1, "I")])
    assert table.values() == {1: 2}


def test_an_empty_first_batch_creates_the_table(table):
    table.upsert([])
    assert table.values() == {}
    table.upsert([(1, "a", 2, 1, "I")])
    assert table.values() == {1: 2}


def test_no_error_is_logged_on_the_way(table, caplog, monkeypatch):
    # Spark 4 fails on a logger of these names that is not of its own class.
    has_class = find_spec("pyspark.logger") is not None
    loggers = import_module("pyspark.logger").PySparkLogger if has_class else logging
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        monkeypatch.setattr(loggers.getLogger(name), "propagate", True)
    table.upsert([(1, 1)], schema="id long, v long", **PLAIN)
    table.upsert([(1, 2, 1, "U")], schema="id long, v long, lsn long, op string")
    assert "UNRESOLVED_COLUMN" not in caplog.text
    assert table.values() == {1: 2}


@pytest.mark.parametrize("has_parser", [True, False])
def test_the_columns_of_a_condition(spark, monkeypatch, has_parser):
    monkeypatch.setattr(conditions, "has_jvm", lambda _: has_parser)
    sql = """lower(Op) = 'v' /* note */ OR `a ``b`.field > date'2020-01-01'
        OR exists(tags, x -> x = kind) OR EXISTS (SELECT 1 FROM gone WHERE gone.id = key)"""
    found = conditions.names_in(sql, spark)
    assert {"op", "a `b", "tags", "kind", "key"} <= found
    assert not {"lower", "v", "note", "field", "date"} & found
    qualified = conditions.names_in("db.`T`.Op = s.kind", spark, ["op", "s", "kind"])
    assert qualified == {"op", "s"}


def test_a_condition_may_qualify_its_columns(spark, tmp_path):
    table = CatalogTable(spark, tmp_path)
    table.upsert([(1, 1), (2, 1)], schema="id long, v long", **PLAIN)
    changes = spark.sql("SELECT 1L id, 2L v, 'D' op").alias("new")
    with pytest.raises(AnalysisException, match="opp"):
        table.upsert(changes, order_by=None, deleted="opp = 'D'")
    table.upsert(changes, order_by=None, deleted="new.op = 'D'")
    assert table.values() == {2: 1}


def test_a_new_column_is_kept_when_a_subquery_has_one_of_its_name(spark, tmp_path):
    table = CatalogTable(spark, tmp_path)
    table.upsert([(1, 1), (2, 1)], schema="id long, v long", **PLAIN)
    changes = spark.sql(
        "FROM VALUES (1L, 2L, 'D', 'a'), (2L, 2L, 'U', 'b') t(id, v, op, why) SELECT *"
    )
    deleted = "EXISTS (SELECT 1 FROM VALUES ('D', 'x') s(code, why) WHERE code = op AND why = 'x')"
    table.upsert(changes, order_by=None, deleted=deleted, merge_schema=True)
    assert dicts(table) == [{"id": 2, "v": 2, "why": "b"}]


def test_keys_of_every_kind_find_their_rows(table):
    schema = "t string, d decimal(9,2), at timestamp, day date, b binary, yes boolean, v long"
    keys = [
        ("é" * 99, Decimal("-0.01"), datetime(1970, 1, 1), date(1, 1, 1), b"\xff", True),
        ("", Decimal("7"), datetime(2020, 1, 1, 0, 0, 0, 1), date(2020, 1, 1), b"", False),
        (None,) * 6,
        ("a", None, None, None, None, None),
    ]
    options = {"schema": schema, "keys": ["t", "d", "at", "day", "b", "yes"], **PLAIN}
    table.upsert([(*key, 0) for key in keys], **options)
    assert table.upsert([(*key, 1) for key in keys[:3]], **options).rows_deleted == 3
    assert table.upsert([(*keys[2], 2)], **options).rows_deleted == 1
    assert table.rows("v") == {(0,): 1, (1,): 2, (2,): 1}


def test_a_key_that_is_no_utf8_finds_its_row(spark, tmp_path):
    table = CatalogTable(spark, tmp_path)
    for value in (0, 1):
        table.upsert(spark.sql(f"SELECT string(unhex('FF41')) id, {value} v"), **PLAIN)
    assert table.rows("v") == {(1,): 1}


def test_the_format_of_a_new_table(spark, tmp_path, configured, monkeypatch):
    changes = spark.createDataFrame([(1, "a", 1, 1, "I")], CHANGES)
    upsert = partial(dv_spark.upsert, spark, changes=changes, keys="id")
    monkeypatch.chdir(tmp_path)
    for place, options, message in [
        ("db.t", {"catalog": CatalogTable(spark, tmp_path).catalog, "format": "delta"}, "be Delta"),
        (tmp_path / "t", {"format": "iceberg"}, "needs a catalog"),
        (tmp_path / "t", {"format": "hudi"}, "Unknown format"),
        (tmp_path / "t", {"delete_mode": "eq"}, "Delta"),
        ("my-db.t", {}, "is not a table"),
    ]:
        with pytest.raises(dv_spark.DvError, match=message):
            upsert(place, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["catalog.db"]
    catalog = {
        "": "org.apache.iceberg.spark.SparkCatalog",
        ".type": "hadoop",
        ".warehouse": tmp_path,
    }
    with configured({f"spark.sql.catalog.new{k}": str(v) for k, v in catalog.items()}):
        upsert(tmp_path / "db" / "t", format="ICEBERG")
        assert upsert(tmp_path / "db" / "t", format="delta").rows_deleted == 1
    assert (tmp_path / "db" / "t" / "metadata").is_dir()


def test_the_command_line(cli, tmp_path):
    def upsert(text, *options):
        (tmp_path / "changes.csv").write_text(text)
        arguments = (tmp_path / "t", tmp_path / "changes.csv", "--key=id", "--order-by=lsn")
        return json.loads(cli("upsert", *arguments, "--json", *options).stdout)

    assert upsert("id,lsn\n1,5\n2,5\n")["version"] == 0
    assert upsert("id,lsn,n\n1,4,7\n2,6,7\n", "--merge-schema", "--only-newer")["skipped"] == 1
    assert read_all(tmp_path / "t").sort_by("id")["n"].to_pylist() == [None, 7]


@pytest.mark.parametrize(
    "kind, empty", [("string", ""), pytest.param("binary", b"", marks=pytest.mark.long)]
)
def test_an_empty_delta_partition_is_the_null_key(spark, tmp_path, kind, empty):
    table = FolderTable(spark, tmp_path)
    options = {"schema": f"id long, p {kind}, v long", "keys": ["id", "p"], **PLAIN}
    upsert = partial(table.upsert, partition_by="p", **options)
    upsert([(1, empty, 1)])
    assert upsert([(1, empty, 2), (1, None, 2)]).rows_deleted == 1
    assert table.rows("id", "p", "v") == {(1, None, 2): 1}


@pytest.mark.long
def test_empty_delta_partitions_that_are_generated_or_required(spark, tmp_path):
    table = FolderTable(spark, tmp_path)
    initial = field("initial", "string", **{"delta.generationExpression": "left(name, 1)"})
    required = {**field("p", "string"), "nullable": False}
    DeltaTable(table.name, struct(initial, required, name="string"), ["initial", "p"]).commit()
    upsert = partial(table.upsert, schema="name string, p string", keys="initial", **PLAIN)
    with pytest.raises(ConfigError, match="'p' is required, and an empty partition value"):
        upsert([("a", "")])
    upsert([("", "a")])
    upsert([("", "b", "")], schema="name string, p string, initial string")
    assert table.rows("initial", "p") == {(None, "b"): 1}


def test_a_time_of_day_is_not_compared_with_stored_rows(spark, tmp_path):
    table = CatalogTable(spark, tmp_path)
    table.register(IcebergTable(tmp_path / "t", [column(1, "id", "long"), column(2, "t", "time")]))
    upsert = partial(table.upsert, schema="id long, t string", deleted=None, order_by="t")
    for mode, options in [
        ("dv", {"keys": "t"}),
        ("eq", {"keys": "t", "order_by": "id", "only_newer": True}),
        ("dv", {"only_newer": True}),
    ]:
        with pytest.raises(ConfigError, match=r"Spark cannot read the time .* 't'"):
            upsert([(1, "12:30")], mode, **options)
    upsert([(1, "12:30"), (1, "9:30")])
    upsert([(2, "12:30:00")], "eq", keys="t")
    assert table.rows("id", "t") == {(2, time(12, 30)): 1}


@pytest.mark.parametrize("name", ["_change_type", "_Commit_Version", "_commit_timestamp"])
def test_a_change_feed_keeps_its_own_names(spark, tmp_path, configured, name):
    table = FolderTable(spark, tmp_path)
    upsert = partial(table.upsert, [(1, 1)], schema=f"id long, {name} long", **PLAIN)
    default = {"spark.databricks.delta.properties.defaults.enableChangeDataFeed": "true"}
    with configured(default), pytest.raises(ConfigError, match=f"its own column '{name}'"):
        upsert()
    assert not listing(tmp_path)
    properties = {"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"}
    built = DeltaTable(table.name, properties=properties)
    built.protocol["writerFeatures"] = ["deletionVectors", "changeDataFeed"]
    before = listing(built.commit())
    with pytest.raises(ConfigError, match=f"its own column '{name}'"):
        upsert(merge_schema=True)
    assert listing(tmp_path) == before


def test_a_delta_log_gets_only_batches_that_it_can_hold(spark, tmp_path):
    upsert = partial(FolderTable(spark, tmp_path).upsert, [(1, "a", 1, 1, "I")])
    with pytest.raises(ConfigError, match="app_id must be text"):
        upsert(app_id=7, batch_id=1)
    with pytest.raises(ConfigError, match=r"below 2\*\*63"):
        upsert(app_id="app", batch_id=2**63)
    upsert(app_id="app", batch_id=True)
    assert '"appId":"app","version":1,' in (tmp_path / "t/_delta_log" / f"{0:020}.json").read_text()
