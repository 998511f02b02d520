"""Upserts into tables that delta-spark gave rules for their values, and a change feed."""

from collections import Counter
from datetime import date, datetime
from functools import partial

import pytest
from pyspark.sql import types as T

import dv_spark
from dv_spark import ConfigError, UnsupportedTableError
from tests.support.writing import listing

pytestmark = pytest.mark.oracle

VECTORS = "'delta.enableDeletionVectors' = 'true'"


def upsert(spark, path, schema, rows, **options):
    return dv_spark.upsert(spark, path, spark.createDataFrame(rows, schema), keys="id", **options)


def rows_of(spark, query):
    return Counter(map(tuple, spark.sql(query).collect()))


def test_constraints_and_generated_columns(oracle, tmp_path):
    table, delta = f"delta.`{tmp_path}`", oracle._jvm.io.delta.tables.DeltaTable
    made = delta.create(oracle._jsparkSession).location(str(tmp_path))
    made = made.addColumn("id", "long").addColumn("n", "int", False).addColumn("at", "timestamp")
    for name, kind, sql in [("day", "date", "CAST(at AS DATE)"), ("share", "double", "12 / n")]:
        made = made.addColumn(
            delta.columnBuilder(name).dataType(kind).generatedAlwaysAs(sql).build()
        )
    made = made.partitionedBy(oracle._jvm.PythonUtils.toSeq(["day"]))
    made.property("delta.enableDeletionVectors", "true").execute()
    oracle.sql(f"ALTER TABLE {table} ADD CONSTRAINT early CHECK (year(at) < 2030)")
    noon, day = datetime(2020, 1, 2, 12), date(2020, 1, 2)
    short = partial(
        upsert, oracle, tmp_path, "id long, n int, at timestamp, op string", deleted="op = 'D'"
    )
    full = partial(upsert, oracle, tmp_path, "id long, n int, at timestamp, day date, share double")
    short([(1, 2, noon, "I"), (2, 3, noon, "I")])
    full([(3, 4, noon, day, 3.0)])
    before = listing(tmp_path)
    for write, row, message in [
        (short, (1, None, noon, "U"), "'n' is required"),
        (short, (1, 1, datetime(2031, 1, 1), "U"), "constraint 'early'"),
        (short, (1, 1, None, "U"), "constraint 'early'"),
        (full, (1, 4, noon, None, 3.0), "generated column 'day'"),
        (full, (1, 4, noon, day, 3.5), "generated column 'share'"),
    ]:
        with pytest.raises(ConfigError, match=f"id=1 .*{message}"):
            write([row])
    assert listing(tmp_path) == before
    short([(1, 6, noon, "U"), (2, 0, None, "D")])
    query = f"SELECT id, day, share FROM {table} WHERE at > '2020-01-02' AND at < '2020-01-03'"
    assert rows_of(oracle, query) == {(1, day, 2.0): 1, (3, day, 3.0): 1}


def test_invariants(oracle, tmp_path):
    rule = {"delta.invariants": '{"expression": {"expression": "s.n > 0"}}'}
    inner = T.StructType().add("n", "integer", metadata=rule)
    schema = T.StructType().add("id", "long").add("s", inner)
    oracle.createDataFrame([(1, (1,))], schema).write.format("delta").save(str(tmp_path))
    write = partial(upsert, oracle, tmp_path, "id long, s struct<n: int>", upgrade=True)
    with pytest.raises(ConfigError, match=r"invariant of 's\.n'"):
        write([(1, (0,))])
    write([(1, (2,))])
    assert rows_of(oracle, f"SELECT s.n FROM delta.`{tmp_path}`") == {(2,): 1}


def test_char_and_varchar(oracle, tmp_path):
    flat, nested = (f"delta.`{tmp_path / name}`" for name in ("flat", "nested"))
    oracle.sql(
        f"CREATE TABLE {flat} (id CHAR(3), v VARCHAR(2)) USING delta TBLPROPERTIES ({VECTORS})"
    )
    oracle.sql(f"INSERT INTO {flat} VALUES ('a', 'x'), ('b', 'x')")
    write = partial(upsert, oracle, tmp_path / "flat", "id string, v string")
    assert write([("a", "é   "), ("b    ", "y")]).rows_deleted == 2
    assert rows_of(oracle, f"SELECT * FROM {flat}") == {("a  ", "é "): 1, ("b  ", "y"): 1}
    for row in [("abcd", "x"), ("a", "xyz")]:
        with pytest.raises(ConfigError, match="holds at most"):
            write([row])
    oracle.sql(
        f"CREATE TABLE {nested} (id INT, v ARRAY<CHAR(2)>) USING delta TBLPROPERTIES ({VECTORS})"
    )
    with pytest.raises(UnsupportedTableError, match="CHAR or VARCHAR inside"):
        upsert(oracle, tmp_path / "nested", "id int, v array<string>", [(1, ["xyz"])])


def test_the_feed_of_repeated_keys_late_changes_and_a_wider_schema(oracle, tmp_path):
    table = f"delta.`{tmp_path}`"
    features = ("enableChangeDataFeed", "enableTypeWidening", "enableRowTracking")
    properties = ", ".join([VECTORS, *(f"'delta.{name}' = 'true'" for name in features)])
    oracle.sql(
        f"CREATE TABLE {table} USING delta PARTITIONED BY (p) TBLPROPERTIES ({properties}) AS "
        "SELECT /*+ COALESCE(1) */ * FROM VALUES (1, 'a', 1), (1, 'a', 2), (2, 'a', 1), "
        "(3, 'a', 9), (NULL, NULL, 1) AS t(id, p, lsn)"
    )
    changes = [(1, "b"), (2, None), (3, "b"), (None, "b"), (2**40, "b")]
    result = upsert(
        oracle,
        tmp_path,
        "id long, p string, lsn int, note string",
        [(*change, 5, "new") for change in changes],
        order_by="lsn",
        deleted="p IS NULL",
        only_newer=True,
        merge_schema=True,
    )
    assert (result.skipped, result.rows_deleted, result.rows_added) == (1, 4, 3)
    feed = f"SELECT id, p, lsn, note, _change_type FROM table_changes_by_path('{tmp_path}', 1)"
    assert rows_of(oracle, feed) == Counter(
        [
            (1, "a", 1, None, "update_preimage"),
            (1, "a", 2, None, "delete"),
            (1, "b", 5, "new", "update_postimage"),
            (2, "a", 1, None, "delete"),
            (None, None, 1, None, "update_preimage"),
            (None, "b", 5, "new", "update_postimage"),
            (2**40, "b", 5, "new", "insert"),
        ]
    )
