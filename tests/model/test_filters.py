import math
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import dv_spark
from tests.support.delta import DeltaTable, field, ids, struct
from tests.support.reading import live_ids, read_all

NAN = math.nan


def one_file(root, kind, values, low=None, high=None, nulls=None, **metadata):
    table = DeltaTable(root, struct(field("x", kind, **metadata), id="long"))
    sides = {"minValues": low, "maxValues": high, "nullCount": nulls}
    stats = {side: {"x": value} for side, value in sides.items() if value is not None}
    rows = pa.table({"x": values, "id": range(len(values))})
    return table.commit(table.file(rows, stats=stats, row_group_size=2))


@pytest.mark.parametrize(
    ("operator", "value", "expected"),
    [
        ("=", 2, [1]),
        ("!=", 2, [0, 3]),
        ("<", 2.5, [0, 1]),
        (">=", 2.5, [3]),
        ("=", 2.5, []),
        ("<", 1000, [0, 1, 3]),
        (">", -math.inf, [0, 1, 3]),
        ("=", None, []),
        ("in", [1, None, 999, 2.5], [0]),
        ("in", [], []),
        ("not in", {1}, [1, 3]),
        ("not in", [1, None], []),
        ("is", None, [2]),
        ("is not", None, [0, 1, 3]),
    ],
)
def test_sql_rules_for_whole_numbers(tmp_path, operator, value, expected):
    table = one_file(tmp_path, "byte", pa.array([1, 2, None, 127], pa.int8()), 1, 127, 1)
    assert live_ids(table, filters=[("X", operator, value)], columns=["id"]) == expected


@pytest.mark.parametrize(("low", "high"), [(-0.0, 1.0), (0.0, "NaN"), ("NaN", "NaN")])
@pytest.mark.parametrize(
    ("operator", "value", "expected"),
    [(">", 5, [1]), ("=", NAN, [1]), ("<", NAN, [0, 2]), ("=", 0.0, [0]), ("in", [0, NAN], [0, 1])],
)
def test_nan_is_highest_whatever_the_statistics_say(tmp_path, low, high, operator, value, expected):
    table = one_file(tmp_path, "double", [-0.0, NAN, 1.0, None], low, high)
    assert live_ids(table, filters=[("x", operator, value)]) == expected


MOMENT = datetime(2024, 1, 1, 0, 0, 0, 999, timezone.utc)
LONG_DECIMAL = Decimal("12345678901234567890.1")


@pytest.mark.parametrize(
    ("kind", "values", "low", "high", "miss"),
    [
        ("long", [2**62 + 1], 2**62 + 1, 2**62 + 1, 2**62),
        ("string", ["abcz"], "abc", "abc", "abd"),
        ("string", ["ab\U0001f600"], "ab?", "ab\ufffd", "b"),
        ("timestamp", [MOMENT], *["2024-01-01T01:00:00.000+01:00"] * 2, "2024-01-01 00:00:01"),
        ("timestamp_ntz", [datetime(2024, 1, 1)], "2024-01-01", "2024-01-01", "2023-12-31"),
        ("date", [date(2024, 1, 1)], "2024-01-01", "2024-01-01", "2024-01-02"),
        ("double", pa.array([1.1], pa.float32()), 1.1, 1.1, 1.2),
        ("decimal(21,1)", [LONG_DECIMAL], 1.2345678901234567e19, 1.2345678901234567e19, 5),
    ],
)
def test_imprecise_bounds_keep_their_file_and_still_prune(tmp_path, kind, values, low, high, miss):
    table = one_file(tmp_path, kind, values, low, high, 0)
    value = read_all(table)["x"][0].as_py()
    for operator in ("=", "<=", ">="):
        assert live_ids(table, filters=[("x", operator, value)]) == [0]
    for ruled_out in (("x", "=", miss), ("x", "is", None)):
        assert len(dv_spark.plan(table, filters=[ruled_out]).files) == 0


def test_odd_statistics_never_shift_onto_another_file(tmp_path):
    table = DeltaTable(tmp_path)
    texts = ["", "{}{}", "null", "[1", '{"minValues":{"id":"x"}}', '{\n"maxValues":{"id":5}}']
    adds = [table.file(ids(n, n + 1)) for n in range(len(texts))]
    for add, text in zip(adds, texts, strict=True):
        add["add"]["stats"] = text
    table.commit(*adds)
    assert [live_ids(table, filters=[("id", "=", n)]) for n in range(6)] == [[n] for n in range(6)]
    assert len(dv_spark.plan(table, filters=[("id", ">", 5)]).files) == 5


def test_char_is_compared_padded(tmp_path):
    char = {"__CHAR_VARCHAR_TYPE_STRING": "char(4)"}
    table = one_file(tmp_path, "string", ["ab  ", "ab"], "ab", "ab  ", **char)
    for literal in ("ab", "ab      "):
        assert live_ids(table, filters=[("x", "=", literal)]) == [0, 1]


def test_a_collated_column_is_left_to_spark(tmp_path, spark):
    collation = {"__COLLATIONS": {"x": "spark.UTF8_LCASE"}}
    table = one_file(tmp_path, "string", ["ABC"], "ABC", "ABC", **collation)
    with pytest.raises(dv_spark.ConfigError, match="collation"):
        dv_spark.plan(table, filters=[("x", "=", "abc")])
    matches = dv_spark.read(spark, table).where("x = 'abc'").count()
    assert matches == (0 if spark.version.startswith("3.") else 1)


def test_or_of_partition_and_nested_filters(tmp_path):
    table = DeltaTable(tmp_path, struct(id="long", s=struct(a="long"), p="integer"), ["p"])
    rows = pa.table({"id": [0, 1, 2], "s": [{"a": 5}, None, {"a": 7}]})
    stats = {"maxValues": {"s": {"a": 7}}}
    table.commit(*(table.file(rows, partition={"p": str(p)}, stats=stats) for p in range(3)))
    either = [[("p", "=", 0), ("s.a", "is", None)], [("p", ">", 1), ("s.a", "=", 7)]]
    assert read_all(table, filters=either, columns=["p", "id"]).to_pydict() == {
        "p": [0, 2],
        "id": [1, 2],
    }
    assert len(dv_spark.plan(table, filters=either).files) == 2
    assert len(dv_spark.plan(table, filters=[("s.a", ">", 7)]).files) == 0


def test_literals_without_a_zone_are_in_the_given_one(tmp_path):
    table = one_file(tmp_path, "timestamp", [MOMENT])
    filters = [("x", "=", datetime(2024, 1, 1, 5, 30, 0, 999))]
    assert live_ids(table, filters=filters, time_zone="+05:30") == [0]
    assert live_ids(table, filters=filters) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["idd"]}, "Did you mean 'id'"),
        ({"columns": "id"}, "list of names"),
        ({"filters": "id > 1"}, "as a list"),
        ({"filters": ("id", ">", 1)}, "as a list"),
        ({"filters": [("id", "like", 1)]}, "Unknown operator"),
        ({"filters": [("id", "=", "one")]}, "long column 'id'"),
        ({"filters": [("id", "in", 1)]}, "a list of values"),
        ({"time_zone": "Mars"}, "Unknown time zone"),
    ],
)
def test_wrong_arguments(tmp_path, options, message):
    with pytest.raises(dv_spark.ConfigError, match=message):
        dv_spark.plan(DeltaTable(tmp_path).commit(), **options)


def test_bounds_of_text_that_is_not_utf8(tmp_path):
    table = one_file(tmp_path, "string", [b"a\xffz"], "a\ufffdz", "a\ufffdz")
    assert live_ids(table, filters=[("x", ">", "a\U0001f600")]) == [0]


def test_a_literal_finer_than_the_column_is_refused(tmp_path):
    table = one_file(tmp_path, "timestamp", [MOMENT])
    with pytest.raises(dv_spark.ConfigError, match="timestamp column"):
        dv_spark.plan(table, filters=[("x", ">=", np.datetime64("2024-01-01T00:00:00.000999500"))])


def test_a_long_list_of_intervals(tmp_path):
    table = one_file(tmp_path, "interval day to second", [5, 500])
    assert live_ids(table, filters=[("x", "in", [timedelta(0, 0, n) for n in range(99)])]) == [0]
