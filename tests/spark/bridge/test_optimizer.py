"""What the optimizer rule pushes: that it is really pushed, its switches, and the traps."""

from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import dv_spark
from dv_spark.execution import join_keys as key_limits
from dv_spark.spark.bridge import join_keys, optimizer_rule
from dv_spark.spark.bridge.query_metrics import scan_metrics
from tests.support.delta import DeltaTable, struct
from tests.support.reading import physical_plan

LONGEST = 2**63 - 1
ANSI = "spark.sql.ansi.enabled"


@pytest.fixture(autouse=True)
def whole_plans(configured, monkeypatch):
    monkeypatch.setattr(join_keys, "LARGE_ROWS", 1000)
    with configured({"spark.sql.maxMetadataStringLength": "9999"}):
        yield


@pytest.fixture
def view(spark, tmp_path):
    """Makes a view of one file. A column is its type and its values."""

    def build(name, deleted=(), /, **columns):
        table = DeltaTable(tmp_path / name, struct(**{n: k for n, (k, _) in columns.items()}))
        rows = pa.table({n: values for n, (_, values) in columns.items()})
        dv_spark.read(spark, table.commit(table.file(rows, set(deleted)))).createOrReplaceTempView(
            name
        )

    return build


def rows_of(spark, query, *marks):
    frame = spark.sql(query)
    plan = physical_plan(frame)
    assert [mark for mark in marks if mark not in plan] == [], plan
    return sorted(map(tuple, frame.collect()), key=repr)


def test_no_expression_fails_on_a_row_that_is_deleted_or_filtered_out(spark, configured, view):
    view("t", {0}, a=("long", [LONGEST, 6, 8, LONGEST]), b=("long", [0, 3, 0, 2]))
    with configured({ANSI: "true"}):
        for query, expected in [
            ("SELECT sum(a * 2) FROM t WHERE a < 9", 28),
            ("SELECT sum(a DIV b) FROM t WHERE b != 0 AND a % b = 0", 2),
            ("SELECT sum(IF(a < 9, a * a, 1)) FROM t", 101),
            ("SELECT count(*) FROM t WHERE b = 0 OR a DIV b = 2", 2),
        ]:
            frame = spark.sql(query)
            assert "PushedAggregates" in physical_plan(frame)
            assert frame.collect() == [(expected,)]
            assert scan_metrics(frame)["rows_in_doubt"] == 0


def test_a_doubt_gets_sparks_own_answer_or_error(spark, configured, view):
    view("t", a=("long", [1, LONGEST]), b=("long", [1, 0]))
    queries = {
        "SELECT sum(a * 2) FROM t": ([(0,)], "ARITHMETIC_OVERFLOW"),
        "SELECT a DIV b, count(*) FROM t GROUP BY 1": ([(1, 1), (None, 1)], "DIVIDE_BY_ZERO"),
        "SELECT count(*) FROM t WHERE CAST(a AS INT) < 0": ([(1,)], "CAST_OVERFLOW"),
        "SELECT b FROM t WHERE a + a > b": ([(1,)], "ARITHMETIC_OVERFLOW"),
    }
    for query, (expected, error) in queries.items():
        with configured({ANSI: "false"}):
            assert rows_of(spark, query, "Pushed") == expected
        with configured({ANSI: "true"}), pytest.raises(Exception, match=error):
            spark.sql(query).collect()
    exact = spark.sql("SELECT sum(CAST(a AS DECIMAL(19, 0)) * 10) FROM t")
    assert exact.collect() == [(Decimal(10 * 2**63),)]
    assert scan_metrics(exact)["rows_in_doubt"] == 2


def test_a_guard_stays_before_what_it_guards(spark, configured, view):
    view("t", a=("long", [1, 6, 8, 2**40]), b=("long", [1, 3, 0, 2]), s=("string", list("7x9y")))
    digit, large = "s RLIKE '[0-9]'", "CAST(s AS INT) > 8"
    with configured({ANSI: "true"}):
        for condition, expected in {
            "try_divide(a, b) > 0 AND a / b > 1": [2, 3],
            "try_cast(a AS INT) > 0 AND CAST(a AS INT) % 2 = 0": [0, 3],
            "s RLIKE '[0-9]' AND (CAST(s AS INT) > 8 OR a < b)": [0],
            f"({digit} OR a < 0) AND CAST(s AS INT) > 0 AND ({digit} OR a > b)": [0, 1],
            f"{digit} AND (a < b OR CAST(s AS INT) > 8) AND (upper(s) > '0' OR a < b)": [0],
            "(b = 0 OR a / b > 1) AND try_divide(a, b) > 0 AND a / b > 1": [2, 3],
            f"(s RLIKE '[a-z]' OR {large}) AND {digit} AND {large}": [0],
            f"(a < b OR s RLIKE '[a-z]' OR {large}) AND {digit} AND ({large} OR a < b)": [0],
            f"(b > 1 OR {large}) AND {digit} AND (NOT b > 1 OR {large})": [0],
            "(a DIV b) IS NOT NULL AND CAST(a AS DECIMAL(20, 0)) * b * 100000000 > 0": [1, 2, 3],
        }.items():
            query = f"SELECT b FROM t WHERE {condition}"
            assert rows_of(spark, query) == [(b,) for b in expected]
            assert rows_of(spark, f"SELECT sum(b) FROM t WHERE {condition}") == [(sum(expected),)]
            assert rows_of(spark, f"SELECT (SELECT sum(b) FROM ({query}))") == [(sum(expected),)]


def test_a_guard_stays_before_a_contradiction_that_spark_folds(spark, configured, view):
    view("t", a=("long", [1, 6, 8, 5]), b=("long", [1, 3, 0, 2]))
    query = "SELECT b FROM t WHERE try_divide(a, b) <= 0 AND a / b <= 1 AND a / b > 1"
    with configured({ANSI: "true"}):
        assert rows_of(spark, query) == []


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("wholeStage", "false"),
        ("factoryMode", "NO_CODEGEN"),
        ("maxFields", "1"),
        ("hugeMethodLimit", "10"),
    ],
)
def test_a_null_test_guards_in_its_place_without_generated_code(
    spark, configured, view, setting, value
):
    view("t", a=("long", [1, 6, 8, 5]), b=("long", [1, 3, 0, 2]))
    query = "SELECT sum(b) FROM t WHERE try_divide(a, b) IS NOT NULL AND a / b > 1"
    with configured({ANSI: "true", f"spark.sql.codegen.{setting}": value}):
        assert rows_of(spark, query) == [(5,)]


def test_a_doubt_deep_in_branches_ends(spark, configured, view):
    view("t", k=("long", np.arange(400) % 50), b=("long", np.arange(400) % 7))
    nested = "k / b"
    for depth in range(30):
        nested = f"IF(k = {depth}, {depth}D, {nested})"
    with configured({ANSI: "false"}):
        assert rows_of(spark, f"SELECT max({nested}) FROM t", "PushedAggregates") == [(49.0,)]


def test_a_huge_pattern_is_left_to_spark(spark, view):
    view("t", s=("string", ["ab", "x"]))
    assert rows_of(spark, f"SELECT * FROM t WHERE s LIKE '%{'ab' * 400_000}%x'") == []


def test_an_average_keeps_the_mode_of_its_view(spark, configured, view):
    view("t", m=("decimal(38,0)", pa.array([Decimal("9e37")] * 2, pa.decimal128(38, 0))))
    with configured({ANSI: "false"}):
        spark.sql("CREATE OR REPLACE TEMP VIEW v AS SELECT avg(m) FROM t")
    with configured({ANSI: "true"}):
        assert rows_of(spark, "SELECT * FROM v") == [(None,)]


def test_a_decimal_sum_outgrows_a_long(spark, configured, view):
    largest = Decimal("9999999999999999.99")
    view("t", a=("decimal(18,2)", pa.array([largest] * 1000, pa.decimal128(18, 2))))
    for batch_rows in ("4", "65536"):
        with configured({"spark.dv.batchRows": batch_rows}):
            found = rows_of(spark, "SELECT sum(-a), avg(-a) FROM t", "PushedAggregates")
        assert found == [(largest * -1000, -largest)]


def test_broken_text_is_counted_as_spark_counts_it(spark, view):
    texts = [b"a\xe2\x82b", b"\xffab", "aéb".encode(), b"a\xc3"]
    view("t", s=("string", pa.array(texts).view(pa.string())))
    listed = ", ".join(f"CAST(X'{text.hex()}' AS STRING)" for text in texts)
    spark.sql(f"SELECT * FROM VALUES {listed} AS v(s)").createOrReplaceTempView("plain")
    for query in (
        "SELECT count(*) FROM {} WHERE s LIKE 'a_b'",
        "SELECT count(*) FROM {} WHERE s LIKE '%a%b%'",
        "SELECT sum(length(s)) FROM {}",
    ):
        assert rows_of(spark, query.format("t"), "Pushed") == rows_of(spark, query.format("plain"))


def test_dates_beyond_arrows_calendar(spark, view):
    view("t", d=("date", pa.array([0, 2**31 - 1], pa.int32()).view(pa.date32())))
    assert rows_of(spark, "SELECT max(year(d)) FROM t", "PushedAggregates") == [(5881580,)]


@pytest.fixture
def star(view):
    """Sale n has the item n % 100, which is of the kind n % 10. The first 100 sales are deleted."""
    sales = np.arange(3000)
    view("sales", range(100), item=("long", sales % 100), amount=("long", sales))
    items = pa.array(range(100), pa.int32())
    view("items", {13}, item=("integer", items), kind=("long", np.arange(100) % 10))
    view("kinds", kind=("long", range(10)), name=("string", [f"k{n}" for n in range(10)]))


JOINED = "sales JOIN items USING (item) JOIN kinds USING (kind)"
OF_KIND_3 = [n for n in range(100, 3000) if n % 10 == 3 and n % 100 != 13]


def scanned_rows(frame):
    """How many rows each scan has given to Spark, from the largest down."""
    leaves = frame._jdf.queryExecution().executedPlan().collectLeaves()
    counts = (leaves.apply(n).metrics().apply("numOutputRows") for n in range(leaves.size()))
    return sorted((count.value() for count in counts), reverse=True)


def test_keys_pass_along_a_chain_of_joins(spark, configured, star, monkeypatch):
    def largest_scan():
        frame = spark.sql(f"SELECT amount FROM {JOINED} WHERE name LIKE '_3'")
        assert sorted(row.amount for row in frame.collect()) == OF_KIND_3
        return scanned_rows(frame)[0]

    with configured({"spark.sql.adaptive.enabled": "false"}):
        assert largest_scan() == len(OF_KIND_3)
        with configured({"spark.dv.pushdown.joinKeys": "false"}):
            assert largest_scan() == 2900
        monkeypatch.setattr(key_limits, "_MOST_NUMBERS", 5)
        assert largest_scan() == 2900


def test_keys_reach_a_table_that_is_joined_with_itself(spark, star):
    query = f"""
        SELECT amount FROM {JOINED} WHERE name = 'k3' AND amount > item
        AND NOT EXISTS (SELECT 1 FROM sales s WHERE s.amount = sales.amount AND s.item > 50)
    """
    found = rows_of(spark, query, "JoinKeys: amount IN amount")
    assert sorted(amount for (amount,) in found) == [n for n in OF_KIND_3 if n % 100 <= 50]


def test_explaining_reads_no_keys(spark, star, monkeypatch):
    monkeypatch.setattr(join_keys, "read_keys", None)
    query = spark.sql(f"SELECT amount FROM {JOINED} WHERE name = 'k3'")
    assert "JoinKeys: item IN item" in physical_plan(query)


def test_a_damaged_vector_of_the_keys_table_is_an_error(spark, star, tmp_path):
    (vector,) = (tmp_path / "items").rglob("*.bin")
    vector.write_bytes(vector.read_bytes()[:-1] + b"\xa5")
    with pytest.raises(Exception, match="CorruptVectorError"):
        spark.sql(f"SELECT amount FROM {JOINED} WHERE name = 'k3'").collect()


@pytest.mark.parametrize("adaptive", ["true", "false"])
def test_the_keys_of_any_broadcast_skip_row_groups(spark, configured, tmp_path, adaptive):
    table = DeltaTable(tmp_path, struct(day="date"))
    days = pa.array(np.arange(2000, dtype=np.int32)).view(pa.date32())
    table.commit(table.file(pa.table({"day": days}), {0}, row_group_size=100))
    calendar = [(day, day.month) for day in days.to_pylist() if day.year == 1970]
    chosen = spark.createDataFrame(calendar, "day date, month int").where("month = 1")
    with configured({"spark.sql.adaptive.enabled": adaptive}):
        frame = dv_spark.read(spark, table).join(chosen.hint("broadcast"), "day")
        assert sorted(r.day for r in frame.collect()) == [date(1970, 1, n) for n in range(2, 32)]
        total = frame.groupBy("month").count()
        assert "PushedAggregates" in physical_plan(total)
        assert total.collect() == [(1, 30)]
    assert [scan_metrics(each)["row_groups_skipped"] for each in (frame, total)] == [19, 19]


def test_an_aggregate_begins_below_its_joins(spark, configured, star):
    query = f"SELECT name, sum(amount * 2), count(*), max(items.item) FROM {JOINED} GROUP BY name"
    expected = ("k3", 2 * sum(OF_KIND_3), len(OF_KIND_3), 93)
    with configured({"spark.sql.adaptive.enabled": "false"}):
        frame = spark.sql(query)
        assert expected in map(tuple, frame.collect())
        assert scanned_rows(frame)[0] == 100
    padded = "SELECT item, count(amount), count(*) FROM range(99, 101) r(item) LEFT JOIN sales"
    assert rows_of(spark, f"{padded} USING (item) GROUP BY item") == [(100, 0, 1), (99, 29, 29)]


def test_no_rows_make_no_group(spark, star):
    empty = "FROM sales WHERE amount % 3000 > 3000"
    assert rows_of(spark, f"SELECT count(*), avg(amount + 1) {empty}", "Pushed") == [(0, None)]
    assert rows_of(spark, f"SELECT count(*) {empty} GROUP BY 'constant'") == []
    crossed = f"SELECT name, count(*) FROM (SELECT * {empty}), kinds GROUP BY name"
    assert rows_of(spark, crossed, "PushedAggregates") == []


def test_a_correlated_aggregate_is_pushed(spark, star):
    count = "SELECT count(*) FROM sales WHERE item = o"
    query = f"SELECT o, ({count}) FROM VALUES (9L), (999L) AS v(o)"
    assert rows_of(spark, query, "PushedAggregates") == [(9, 29), (999, 0)]


def test_a_recursive_query(spark, star):
    if spark.version < "4.1":
        pytest.skip("Recursion came with Spark 4.1")
    step = "SELECT amount + 40 FROM r JOIN sales ON n = amount WHERE n < 200"
    query = f"WITH RECURSIVE r(n) AS (SELECT 101L UNION ALL {step}) SELECT * FROM r"
    assert rows_of(spark, query) == [(101,), (141,), (181,), (221,)]


def test_a_streams_aggregate_keeps_its_state(spark, star, tmp_path):
    spark.range(3).toDF("item").write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema("item long").parquet(str(tmp_path / "in"))
    totals = stream.join(spark.table("sales"), "item").groupBy("item").count()
    writer = totals.writeStream.format("memory").queryName("totals").outputMode("complete")
    query = writer.trigger(availableNow=True).start()
    query.awaitTermination()
    assert sorted(map(tuple, spark.table("totals").collect())) == [(0, 29), (1, 29), (2, 29)]
    assert "PushedAggregates" not in query._jsq.explainInternal(False)


@pytest.mark.parametrize(
    ("switch", "query", "mark"),
    [
        ("expressions", "SELECT * FROM sales WHERE amount % 2 = item", "PushedExpressions"),
        ("filters", "SELECT * FROM sales WHERE amount % 2 = item", "PushedExpressions"),
        ("expressions", "SELECT sum(amount * item) FROM sales", "PushedAggregates"),
        ("aggregates", "SELECT sum(amount * item) FROM sales", "PushedAggregates"),
        ("aggregatesBelowJoins", f"SELECT sum(amount) FROM {JOINED}", "PushedAggregates"),
        ("runtimeFilters", f"SELECT * FROM {JOINED} WHERE name = 'k3'", "JoinKeys"),
    ],
)
def test_each_has_its_switch(spark, configured, star, switch, query, mark):
    assert mark in physical_plan(spark.sql(query))
    with configured({f"spark.dv.pushdown.{switch}": "false"}):
        assert mark not in physical_plan(spark.sql(query))


def test_statistics_follow_the_filter(spark, configured, tmp_path):
    table = DeltaTable(tmp_path)
    stats = {"minValues": {"id": 0}, "maxValues": {"id": 9999}}
    frame = dv_spark.read(
        spark, table.commit(table.file(pa.table({"id": range(10_000)}), (), stats=stats))
    )

    def estimate(condition):
        leaves = frame.where(condition)._jdf.queryExecution().optimizedPlan().collectLeaves()
        return leaves.apply(0).stats()

    with configured({"spark.sql.cbo.enabled": "true"}):
        third = estimate("id >= 2000 AND id < 5000")
        assert third.rowCount().get() == 3001
        assert "Some(3000),Some(2000),Some(4999)" in third.attributeStats().toString()
        # However few rows a filter seems to keep, it may keep many.
        assert estimate("id = 5").rowCount().get() == 1001


@pytest.mark.parametrize("keys", [1000, 400_000, 3_000_000])
def test_totals_that_outgrow_a_tasks_memory_are_sent_and_merged(spark, view, keys):
    rows = np.arange(3_000_000)
    key, live = rows // 2 * 7919 % keys * 1000, rows % 10 != 0
    view("t", rows[~live].tolist(), k=("long", key), a=("long", rows))
    totals = "SELECT k, sum(a * 2) s, count(*) n, max(a) m FROM t GROUP BY k"
    query = f"SELECT count(*), sum(s % 1009), max(n), sum(m) FROM ({totals})"
    grouped = pa.table({"k": key[live], "a": rows[live]}).group_by("k")
    _, sums, counts, most = grouped.aggregate([("a", f) for f in ("sum", "count", "max")]).columns
    expected = len(sums), np.sum(np.array(sums) * 2 % 1009), np.max(counts), np.sum(most)
    assert rows_of(spark, query, "PushedAggregates") == [expected]


def test_a_rule_that_cannot_be_installed_is_warned_of(spark, view, monkeypatch):
    monkeypatch.setattr(optimizer_rule, "java_session", lambda _: "no session")
    with pytest.warns(RuntimeWarning, match="pushes no expressions"):
        view("t", {0}, a=("long", [1, 2]))
    assert rows_of(spark, "SELECT a FROM t") == [(2,)]
