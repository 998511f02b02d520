"""Seeded random queries, with pushdown on and off, against Spark's own scan of the live rows."""

import math
import os
import random
import re
from datetime import date, datetime, timezone
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dv_spark
from dv_spark.spark.bridge import join_keys
from tests.support import random_sql
from tests.support.delta import DeltaTable, struct
from tests.support.reading import canonical, physical_plan

# For a longer search, such as DV_SPARK_SEEDS=50.
SEEDS = int(os.environ.get("DV_SPARK_SEEDS", "0"))
UTC = timezone.utc
FLOATS = [math.nan, -math.inf, -1.5, -0.0, 0.0, 0.5, 2.0, math.inf]


def decimals(text):
    return list(map(Decimal, text.split()))


COLUMNS = {
    "b": ("boolean", pa.bool_(), [False, True]),
    "y": ("byte", pa.int8(), [-128, 0, 1, 127]),
    "i": ("integer", pa.int32(), [-(2**31), -1, 0, 3, 7, 2**31 - 1]),
    "l": ("long", pa.int64(), [-(2**53) - 1, -2, 0, 5, 2**53 + 1]),
    "f": ("float", pa.float32(), FLOATS),
    "d": ("double", pa.float64(), FLOATS),
    "m": (
        "decimal(7,2)",
        pa.decimal128(7, 2),
        list(map(Decimal, ["-99999.99", "0.00", "0.01", "99999.99"])),
    ),
    "k": (
        "decimal(16,3)",
        pa.decimal128(16, 3),
        list(map(Decimal, ["-7777777777777.777", "0.001", "9999999999999.999"])),
    ),
    "w": ("decimal(25,3)", pa.decimal128(25, 3), list(map(Decimal, ["-1e20", "0.001", "9e21"]))),
    "s": ("string", pa.string(), ["", "A", "a", "a ", "ab", "b%", "é", "\uffff", "\U0001f600"]),
    "x": ("binary", pa.binary(), [b"", b"\x00", b"\x7f", b"\x80", b"\xff\x01"]),
    "day": ("date", pa.date32(), [date(1600, 1, 1), date(1969, 12, 31), date(2024, 2, 29)]),
    "ts": (
        "timestamp",
        pa.timestamp("us", "UTC"),
        [datetime(1969, 12, 31, 23, 59, 59, 999999, UTC), datetime(2024, 3, 10, 10, 0, 0, 1, UTC)],
    ),
    "p": ("integer", pa.int32(), [0, 1, 2]),
    # With these, most arithmetic stays within what the scan computes itself.
    "t": ("short", pa.int16(), [-7, -1, 0, 1, 2, 3, 12]),
    "q": ("decimal(15,2)", pa.decimal128(15, 2), decimals("-0.05 0.00 0.15 2.50 -104.45 901.99")),
    "r": ("decimal(30,4)", pa.decimal128(30, 4), decimals("-0.0005 0.4999 0.5000 3.0000 -99.9950")),
    "z": ("string", pa.string(), ["aab", "ba", "a\nb", "aé", "éa_", "a.b", "b%", "%", "aba"]),
}
KINDS = ("filters", "limit", "aggregates", "statistics", "runtimeFilters")
PUSHDOWN_OFF = {f"spark.dv.pushdown.{kind}": "false" for kind in KINDS}


def literal(rng, name):
    kind, _, values = COLUMNS[name]
    value = rng.choice([*values, *values, None])
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    return f"CAST({'NULL' if value is None else chr(39) + str(value) + chr(39)} AS {kind})"


def condition(rng, depth=2):
    if depth and rng.random() < 0.6:
        joined = (
            f"({condition(rng, depth - 1)} {rng.choice(['AND', 'OR'])} {condition(rng, depth - 1)})"
        )
        return rng.choice(["", "NOT "]) + joined
    name = rng.choice(list(COLUMNS))
    column = "n.i" if name == "i" and rng.random() < 0.5 else name
    operator = rng.choice(["=", "!=", "<", "<=", ">", ">=", "<=>"])
    listed = ", ".join(literal(rng, name) for _ in range(rng.choice([2, 3, 14])))
    return rng.choice(
        [
            f"{column} {operator} {literal(rng, name)}",
            f"{literal(rng, name)} {operator} {column}",
            f"{column} {rng.choice(['IN', 'NOT IN'])} ({listed})",
            f"{rng.choice([column, 'n'])} IS {rng.choice(['', 'NOT'])} NULL",
            rng.choice(
                ["b", "NOT b", "s LIKE 'a%'", "s NOT LIKE '%b'", "s LIKE '%a%'", "i > y", "y > 0.5"]
            ),
        ]
    )


@pytest.fixture(scope="module")
def views(spark, tmp_path_factory):
    """`ours` is a table with vectors, and `theirs` a plain Parquet file of its live rows."""
    rng, root = random.Random(1), tmp_path_factory.mktemp("differential")
    kinds = {name: kind for name, (kind, _, _) in COLUMNS.items()}
    table = DeltaTable(root / "t", struct(id="long", n=struct(i="integer"), **kinds), ["p"])
    adds, live = [], []
    for index, partition in enumerate([0, 1, 2, None, 0, 1]):
        rows = {"id": range(60 * index, 60 * index + 60)}
        for name, (_, kind, values) in COLUMNS.items():
            # Few values to a row group, so that its statistics rule things out.
            pools = [rng.sample([*values, None], rng.randint(1, 3)) for _ in range(6)]
            rows[name] = pa.array([rng.choice(pools[row // 10]) for row in range(60)], kind)
        rows["n"] = pa.StructArray.from_arrays([rows["i"][::-1]], ["i"], mask=rows["y"].is_null())
        rows["p"] = pa.array([partition] * 60, pa.int32())
        rows, deleted = pa.table(rows), set(rng.sample(range(60), 10 * index))
        value = {"p": None if partition is None else str(partition)}
        adds.append(table.file(rows.drop_columns("p"), deleted, value, row_group_size=10))
        live.append(rows.take([row for row in range(60) if row not in deleted]))
    pq.write_table(pa.concat_tables(live), root / "live.parquet", write_statistics=False)
    dv_spark.read(spark, table.commit(*adds)).createOrReplaceTempView("ours")
    spark.read.parquet(str(root / "live.parquet")).createOrReplaceTempView("theirs")
    small = DeltaTable(root / "small", struct(id="long", n=struct(i="integer"), **kinds))
    small.commit(small.file(pa.concat_tables(live).take(list(range(0, 210, 4)))))
    dv_spark.read(spark, small).createOrReplaceTempView("ours_small")
    plain = spark.read.parquet(*map(str, (root / "small").glob("*.parquet")))
    plain.createOrReplaceTempView("theirs_small")


def assert_agree(spark, configured, queries, also_unpushed=True):
    def answer(view):
        parts = (
            f"SELECT {n} AS n, to_json(struct(*)) FROM ({q.format(view)})"
            for n, q in enumerate(queries)
        )
        rows = spark.sql(" UNION ALL ".join(parts)).collect()
        return {query: canonical(r[1] for r in rows if r.n == n) for n, query in enumerate(queries)}

    # Parquet's own filters treat NaN and -0.0 differently from Spark's rules.
    with configured({"spark.sql.parquet.filterPushdown": "false"}):
        expected = answer("theirs")
    assert any(expected.values())
    assert answer("ours") == expected
    if also_unpushed:
        with configured(PUSHDOWN_OFF):
            assert answer("ours") == expected


@pytest.mark.parametrize("seed", range(8))
def test_filters(spark, configured, views, seed):
    rng = random.Random(seed)
    queries = [f"SELECT id FROM {{}} WHERE {condition(rng)}" for _ in range(20)]
    with configured({"spark.sql.session.timeZone": ["UTC", "America/Los_Angeles"][seed % 2]}):
        assert_agree(spark, configured, queries)


def aggregate(rng):
    ordered = [name for name in [*COLUMNS, "n.i"] if name not in ("f", "d")]
    return rng.choice(
        [
            "count(*)",
            f"count({rng.choice([*COLUMNS, 'n.i'])})",
            f"{rng.choice(['min', 'max'])}({rng.choice(ordered)})",
            # Which zero comes first depends on the order of files, in Spark too.
            f"{rng.choice(['min', 'max'])}({rng.choice('fd')}) + 0.0",
            f"sum({rng.choice([*'yilfdmmkk', 'n.i'])})",
            f"avg({rng.choice('yidk')})",
            rng.choice(["sum(w)", "avg(m)", "sum(DISTINCT y)", "sum(y * 2)", "max(m)", "sum(m)"]),
        ]
    )


@pytest.mark.parametrize("seed", range(6))
def test_aggregates(spark, configured, views, seed):
    rng, queries = random.Random(seed), []
    for _ in range(14):
        keys = rng.sample([*COLUMNS, "n.i", "y", "p"], rng.choice([0, 0, 1, 1, 2]))
        values = [aggregate(rng) for _ in range(rng.randint(not keys, 3))]
        listed = ", ".join(f"{value} AS c{n}" for n, value in enumerate(keys + values))
        where = rng.choice(["true", "true", condition(rng, 1), "id < 0", "id = 7"])
        queries.append(f"SELECT {listed} FROM {{}} WHERE {where} GROUP BY ALL")
    plans = [physical_plan(spark.sql(query.format("ours"))) for query in queries]
    assert sum("PushedAggregates" in plan for plan in plans) >= 5
    settings = {"spark.sql.ansi.enabled": str(seed % 2 == 0).lower()}
    settings["spark.sql.session.timeZone"] = ["UTC", "UTC", "Asia/Kolkata"][seed % 3]
    with configured(settings):
        assert_agree(spark, configured, queries)


def computing(rng):
    """A query that shows an expression's value for each row, or its total, or filters by it."""
    kind = rng.choice([*random_sql.KINDS, "decimal", "whole"])
    value, truth = random_sql.expression(rng, kind), random_sql.expression(rng, "truth", 2)
    shapes = [f"SELECT id, max({value}) c FROM {{0}} GROUP BY id"] * 3
    shapes.append(f"SELECT id FROM {{0}} WHERE {random_sql.expression(rng, 'truth')}")
    shapes.append(f"SELECT {value} c, count(*) n FROM {{0}} WHERE {truth} GROUP BY 1")
    if kind in ("whole", "decimal"):
        shapes.append(f"SELECT z, sum({value}) c FROM {{0}} WHERE {truth} GROUP BY z")
        shapes.append(f"SELECT count({value}) FILTER (WHERE {truth}) c FROM {{0}}")
    if kind == "decimal":
        shapes.append(f"SELECT p, avg(CAST({value} AS DECIMAL(20, 3))) c FROM {{0}} GROUP BY p")
    return rng.choice(shapes)


@pytest.mark.parametrize("seed", range(SEEDS or 3))
def test_expressions(spark, configured, views, seed):
    rng = random.Random(seed)
    queries = [computing(rng) for _ in range(20)]
    settings = {"spark.sql.ansi.enabled": "false"}
    settings["spark.sql.session.timeZone"] = ["UTC", "-08:00", "Asia/Kolkata"][seed % 3]
    settings["spark.sql.decimalOperations.allowPrecisionLoss"] = str(seed % 4 != 2).lower()
    with configured(settings):
        plans = [physical_plan(spark.sql(query.format("ours"))) for query in queries]
        assert sum(bool(re.search("Pushed(Aggregates|Expressions)", p)) for p in plans) >= 12
        assert_agree(spark, configured, queries, also_unpushed=False)


@pytest.mark.parametrize("seed", range(100, 100 + (SEEDS or 1)))
def test_expressions_fail_where_sparks_do(spark, configured, views, seed):
    def outcome(query):
        try:
            return canonical(
                r[0] for r in spark.sql(query).selectExpr("to_json(struct(*))").collect()
            )
        except Exception as error:
            # Of several faults, the one that is met first depends on the order of the files.
            assert re.search(r"OVERFLOW|BY_ZERO|OUT_OF_RANGE|overflow", str(error)), query
            return "error"

    rng, outcomes = random.Random(seed), []
    settings = {"spark.sql.ansi.enabled": "true", "spark.sql.parquet.filterPushdown": "false"}
    with configured(settings):
        for _ in range(24):
            value = random_sql.expression(rng, rng.choice(["whole", "decimal", "truth"]), 2)
            rows = f"id BETWEEN {(first := rng.randrange(150))} AND {first + rng.choice([9, 40])}"
            query = f"SELECT id, max({value}) c FROM {{0}} WHERE {rows} GROUP BY id"
            outcomes.append(outcome(query.format("theirs")))
            assert outcome(query.format("ours")) == outcomes[-1], query
    assert SEEDS or 0 < outcomes.count("error") < 12


@pytest.mark.parametrize("seed", range(SEEDS or 2))
def test_joins(spark, configured, views, monkeypatch, seed):
    monkeypatch.setattr(join_keys, "LARGE_ROWS", 100)
    rng = random.Random(seed)
    queries = [random_sql.joins(rng) for _ in range(12)]
    settings = {"spark.sql.adaptive.enabled": str(seed % 2 == 0).lower()}
    settings["spark.sql.maxMetadataStringLength"] = "9999"
    with configured(settings):
        plans = "".join(physical_plan(spark.sql(query.format("ours"))) for query in queries)
        assert SEEDS or ("JoinKeys" in plans and "partial" in plans)
        assert_agree(spark, configured, queries, also_unpushed=False)


ON_NO_ROWS = [
    *("count(*)", "count(id) + 1", "coalesce(sum(y), -1)", "avg(y)", "max(s) IS NULL"),
    *("count(i) = 0", "sum(y) + count(*)", "CASE WHEN count(*) = 0 THEN 7 END"),
]
CORRELATED = [
    "SELECT o, (SELECT {value} FROM {{0}} WHERE {key} = o) AS c FROM {outer}",
    "SELECT o, (SELECT c FROM (SELECT {value} c FROM {{0}} WHERE {key} = o)) AS c FROM {outer}",
    "SELECT o, (SELECT {value} FROM {{0}} WHERE {key} = o HAVING count(*) < 2) AS c FROM {outer}",
    "SELECT o, (SELECT {value} FROM {{0}} WHERE {key} = o GROUP BY {key}) AS c FROM {outer}",
    "SELECT o FROM {outer} WHERE (SELECT {value} FROM {{0}} WHERE {key} = o) IS NULL",
    "SELECT o, c FROM {outer}, LATERAL (SELECT {value} AS c FROM {{0}} WHERE {key} = o)",
    "SELECT o FROM {outer} WHERE 0 IN (SELECT count(*) FROM {{0}} WHERE {key} = o)",
    "SELECT o FROM {outer} WHERE EXISTS (SELECT 1 FROM {{0}} WHERE {key} = o HAVING count(*) = 0)",
    "SELECT o FROM {outer} WHERE NOT EXISTS (SELECT 1 FROM {{0}} WHERE {key} = o)",
]
OUTER = "VALUES (1), (9), (999), (NULL) AS v(o)"


def test_a_correlated_count_of_no_rows_is_zero(spark, views):
    counts = (f"(SELECT {value} FROM ours WHERE id = o)" for value in ON_NO_ROWS[:2])
    query = f"SELECT o, {', '.join(counts)} FROM VALUES (9L), (999L) AS v(o) ORDER BY o"
    assert list(map(tuple, spark.sql(query).collect())) == [(9, 1, 2), (999, 0, 1)]


def test_correlated_subqueries(spark, configured, views):
    rng = random.Random(0)
    shapes = [(CORRELATED[0], value) for value in ON_NO_ROWS]
    shapes += [(shape, rng.choice(ON_NO_ROWS[:2])) for shape in CORRELATED[1:]]
    queries = [
        shape.format(value=value, key=rng.choice(["id", "p", "y"]), outer=OUTER)
        for shape, value in shapes
    ]
    assert_agree(spark, configured, queries)
    grouped = spark.sql("SELECT y, count(*) FROM ours GROUP BY y")
    assert "PushedAggregates" in physical_plan(grouped)
