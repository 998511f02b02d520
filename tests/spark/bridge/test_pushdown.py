"""Aggregates, statistics and runtime filters: the traps, and that each one is really pushed."""

import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import dv_spark
from dv_spark.spark.bridge.query_metrics import scan_metrics
from tests.support.delta import DeltaTable, ids, struct
from tests.support.iceberg import IcebergTable, column, rows
from tests.support.reading import physical_plan, spark_ids

LONGEST = 2**63 - 1


@pytest.fixture
def frame_of(spark, tmp_path):
    """A table of the values, with a deleted copy of the first in front."""

    def build(kind, values, **metadata):
        table = DeltaTable(tmp_path, struct({**struct(v=kind)["fields"][0], "metadata": metadata}))
        table.commit(table.file(pa.table({"v": pa.concat_arrays([values[:1], values])}), {0}))
        return dv_spark.read(spark, table)

    return build


def answer(frame, *expressions, pushed=True):
    result = frame.selectExpr(*expressions)
    assert ("PushedAggregates" in physical_plan(result)) == pushed
    return tuple(result.collect()[0])


@pytest.mark.parametrize("ansi", ["true", "false"])
def test_a_decimal_sum_outgrows_its_column(frame_of, configured, ansi):
    frame = frame_of("decimal(3,1)", pa.array([Decimal("-99.9")] * 70_000 + [Decimal("-0.1")]))
    with configured({"spark.sql.ansi.enabled": ansi}):
        assert answer(frame, "sum(v)", "count(v)") == (Decimal("-6993000.1"), 70_001)
        assert answer(frame, "avg(v)") == (Decimal("-99.89857"),)


def test_overflow_is_left_to_spark(frame_of, configured):
    frame = frame_of("long", pa.array([LONGEST, LONGEST]))
    with configured({"spark.sql.ansi.enabled": "false"}):
        assert answer(frame, "sum(v)") == (-2,)
        assert answer(frame, "avg(v)", "count(*)") == (float(LONGEST), 2)
    with configured({"spark.sql.ansi.enabled": "true"}):
        assert answer(frame, "try_sum(v)") == (None,)
        with pytest.raises(Exception, match="ARITHMETIC_OVERFLOW"):
            answer(frame, "sum(v)")


@pytest.mark.parametrize("highest", [5, 2**53])
def test_integers_are_averaged_as_integers_where_that_is_exact(spark, tmp_path, highest):
    table = DeltaTable(tmp_path)
    stats = {"minValues": {"id": 0}, "maxValues": {"id": highest}}
    frame = dv_spark.read(spark, table.commit(table.file(ids(6), {0}, stats=stats)))
    assert answer(frame, "avg(id)") == (3.0,)
    assert ("AS DOUBLE" in physical_plan(frame.selectExpr("avg(id)"))) == (highest != 5)


def test_nan_is_highest_and_the_first_zero_wins(frame_of):
    lowest, highest = answer(
        frame_of("double", pa.array([0.0, -0.0, math.nan])), "min(v)", "max(v)"
    )
    assert repr((lowest, highest)) == "(0.0, nan)"


def test_floats_are_added_in_row_order(frame_of):
    values = np.random.default_rng(0).normal(size=150_000)
    frame = frame_of("double", pa.array(values))
    assert answer(frame, "sum(v)") == (values.cumsum()[-1],) != (values.sum(),)


def test_no_rows_still_give_a_count(frame_of):
    frame = frame_of("integer", pa.array([1, 5], pa.int32()))
    for nothing in (frame.where("v = 3"), frame.where("v > 9")):
        assert answer(nothing, "count(*)", "count(v)", "sum(v)", "avg(v)") == (0, 0, None, None)
        assert nothing.groupBy().sum().count() == 1
        assert nothing.groupBy("v").count().collect() == []


def test_a_collation_is_left_to_spark(spark, frame_of):
    if spark.version < "4":
        pytest.skip("Spark 3.5 has no collations")
    frame = frame_of("string", pa.array(["a", "B"]), __COLLATIONS={"v": "spark.UTF8_LCASE"})
    assert answer(frame, "max(v)", pushed=False) == ("B",)


def test_very_many_groups(frame_of):
    groups = frame_of("long", pa.array(np.arange(1_500_000) % 750_000 * 7)).groupBy("v").count()
    assert "PushedGroupBy: [v]" in physical_plan(groups)
    assert groups.groupBy("count").agg({"v": "count"}).collect() == [(2, 750_000)]


def test_each_pushdown_has_its_switch(spark, configured, frame_of):
    frame = frame_of("long", pa.array([1, 2, 3]))
    for kind, query, mark in [
        ("filters", lambda: frame.where("v > 1"), "v > 1]"),
        ("limit", lambda: frame.limit(2), "PushedLimit"),
        ("aggregates", lambda: frame.groupBy().max(), "PushedAggregates"),
        ("statistics", lambda: spark.range(10**9).toDF("v").join(frame, "v"), "BroadcastHashJoin"),
    ]:
        assert mark in physical_plan(query())
        with configured({f"spark.dv.pushdown.{kind}": "false"}):
            assert mark not in physical_plan(query())


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_star_join_prunes_partitions(spark, configured, tmp_path, kind):
    parts = {p: range(10 * p, 10 * p + 10) for p in range(6)}
    if kind == "delta":
        table = DeltaTable(tmp_path, struct(id="long", **{"p.q": "long"}), ["p.q"])
        table.commit(
            *(table.file(ids(r.start, r.stop), {0}, {"p.q": str(p)}) for p, r in parts.items())
        )
    else:
        columns = [column(1, "id", "long"), column(2, "p.q", "long")]
        table = IcebergTable(tmp_path, columns, (2, "identity", "long"))
        files = [table.data(rows(id_1=r), partition={"p": p}) for p, r in parts.items()]
        table.commit(*files, *table.vectors(*((file, {0}) for file in files)))
    names = spark.createDataFrame([(p, f"n{p % 3}") for p in parts], "key long, name string")

    def joined(name):
        facts = dv_spark.read(spark, table)
        chosen = names.where(names.name == name).hint("broadcast")
        return facts.join(chosen, facts["`p.q`"] == names.key).select("id")

    expected = [*range(11, 20), *range(41, 50)]
    for enabled, files_read in (("true", 2), ("false", 6)):
        with configured({"spark.dv.pushdown.runtimeFilters": enabled}):
            frame = joined("n1")
            assert spark_ids(frame) == expected
            assert scan_metrics(frame)["files_read"] == files_read
    assert spark_ids(joined("none")) == []
    assert spark_ids(joined("n1").union(joined("n2"))) == sorted(
        expected + [id + 10 for id in expected]
    )
