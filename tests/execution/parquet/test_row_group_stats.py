"""Which statistics of a footer may rule out a row group."""

from decimal import Decimal

import pyarrow as pa
import pytest
from thrift.Thrift import TType

from tests.support.delta import DeltaTable, struct
from tests.support.footers import chunks, edited_footer
from tests.support.reading import scan_tasks

OLD_MR = "parquet-mr version 1.8.1 (build 4aba4dae7bb0d4edbcf7923ae1339f28fd3f7fcf)"
NEW_MR = "parquet-mr version 1.13.1 (build db4183109d5b734ec5930d870cdae161e408ddba)"
PRICES = pa.array(map(Decimal, ["0.05", "1.50", "3.00"]), pa.decimal128(9, 2))


def table_of(folder, kind, values, created_by, order, bounds=None, nulls=None):
    """Without an `order`, the bounds go into the fields that are older than column orders."""
    table = DeltaTable(folder, struct(x=kind))
    table.commit(table.file(pa.table({"x": values}), name="f.parquet", data_page_version="1.0"))
    with edited_footer(folder / "f.parquet") as footer:
        stats = chunks(footer)[0][12]
        stats.kinds |= dict.fromkeys([1, 2, 5, 6], TType.STRING)
        low, high = bounds or (stats[6], stats[5])
        stats |= {6: low, 5: high, 2: low, 1: high, 3: stats[3] if nulls is None else nulls}
        if order is None:
            del footer[7], stats[5], stats[6]
        elif order == "unknown":
            footer[7][0].kinds[99], footer[7][0][99] = TType.STRUCT, footer[7][0].pop(1)
        if created_by is None:
            del footer[6]
        else:
            footer[6] = created_by.encode()
    return table


def matches(table, *condition):
    rows, metrics = scan_tasks(table, filters=[("x", *condition)])
    return rows["x"].to_pylist(), metrics.row_groups_skipped


@pytest.mark.parametrize("created_by", [OLD_MR, NEW_MR, None, "impala version 2.6.0", "?"])
@pytest.mark.parametrize(
    ("kind", "values", "signed_bounds"),
    [
        ("decimal(9,2)", PRICES, (b"\0\0\0\x96", b"\0\0\1\x2c")),
        ("string", pa.array(["aa", "aé", "b"]), ("aé".encode(), b"b")),
    ],
)
def test_bytes_were_compared_as_signed(tmp_path, kind, values, signed_bounds, created_by):
    table = table_of(tmp_path, kind, values, created_by, None, signed_bounds)
    assert matches(table, "=", values[0].as_py()) == ([values[0].as_py()], 0)


def test_unsigned_numbers_were_compared_as_signed(tmp_path):
    values = pa.array([1, 2**32 - 1], pa.uint32())
    table = table_of(tmp_path, "long", values, None, None, (b"\xff" * 4, b"\1\0\0\0"))
    assert matches(table, ">", 5) == ([2**32 - 1], 0)


def test_an_unknown_order_gives_no_bounds(tmp_path):
    bounds = b"\2\0\0\0", b"\3\0\0\0"
    table = table_of(tmp_path, "integer", pa.array([1, 2, 3], "int32"), NEW_MR, "unknown", bounds)
    assert matches(table, "=", 1) == ([1], 0)


@pytest.mark.parametrize("writer", ["cpp version 1.5.1-SNAPSHOT", "cpp-arrow version 10.0.1"])
def test_old_arrow_miscounted_bytes(tmp_path, writer):
    old = f"parquet-{writer}", "by type"
    prices = table_of(tmp_path / "p", "decimal(9,2)", PRICES, *old, (b"\0\0\0\x96", b"\0\0\1\x2c"))
    assert matches(prices, "<", 1) == ([Decimal("0.05")], 0)
    names = table_of(tmp_path / "n", "string", ["a", None], *old, nulls=0)
    assert matches(names, "is", None) == ([None], 0)


@pytest.mark.parametrize(
    ("kind", "values", "created_by", "order", "absent"),
    [
        ("decimal(9,2)", PRICES, NEW_MR, "by type", 4),
        ("string", ["a", "é"], "parquet-cpp-arrow version 11.0.0", "by type", "A"),
        ("long", [-1, 2], OLD_MR, None, 3),
        ("long", [-1, 2], "parquet-cpp version 1.5.1-SNAPSHOT", "by type", 3),
        ("double", [-1.0, 2.0], None, None, 3.0),
    ],
)
def test_sound_statistics_are_used(tmp_path, kind, values, created_by, order, absent):
    table = table_of(tmp_path, kind, values, created_by, order)
    assert matches(table, "=", absent) == matches(table, "is", None) == ([], 1)


def test_a_bound_that_looks_like_a_key_of_the_footer(tmp_path):
    table = DeltaTable(tmp_path, struct(x="string"))
    table.commit(table.file(pa.table({"x": ["ARROW:schema", "ARROW:a"]}), store_schema=False))
    assert matches(table, ">", "ARROW:schema") == ([], 1)
