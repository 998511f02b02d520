"""Decimals as unscaled integers, and strings as dictionary arrays."""

from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pytest

from dv_spark import UnsupportedTableError
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.scan import scan
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.lean import in_full
from dv_spark.options import Settings
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import open_table
from dv_spark.planning.tasks import unpack_tasks
from tests.execution.parquet.test_large_values import LARGEST_BATCH, late
from tests.support.delta import DeltaTable, struct
from tests.support.reading import read_all, scan_tasks

CODED = pa.dictionary(pa.int32(), pa.string())
AMOUNTS = [Decimal("-99.99"), None, Decimal("0.00"), Decimal("12.50")]


def table_of(folder, kind, values, **options):
    table = DeltaTable(folder, struct(x=kind))
    return table.commit(table.file(pa.table({"x": values}), **options))


def lean_columns(table, **settings):
    query = Query.of(open_table(TableRequest(table)), Settings(**settings))
    scanned = scan(replace(query.spec, lean=True), unpack_tasks(query.tasks(1)), Metrics())
    return [rows.compacted().columns[0] for rows in scanned]


@pytest.mark.parametrize(
    ("stored", "wanted", "form"),
    [
        ((9, 2), (9, 2), pa.int32()),
        ((18, 2), (18, 2), pa.int64()),
        ((4, 2), (12, 2), pa.int64()),
        ((4, 2), (12, 4), pa.decimal128(12, 4)),
        ((12, 2), (19, 2), pa.decimal128(19, 2)),
        ((12, 2), (4, 2), pa.decimal128(4, 2)),
        ((20, 2), (20, 2), pa.decimal128(20, 2)),
    ],
)
def test_decimals(tmp_path, stored, wanted, form):
    values = pa.array(AMOUNTS, pa.decimal128(*stored))
    options = {"store_decimal_as_integer": True, "row_group_size": 2}
    table = table_of(tmp_path, "decimal({},{})".format(*wanted), values, **options)
    columns = lean_columns(table)
    assert {column.type for column in columns} == {form}
    assert [v.as_py() for c in columns for v in in_full(c, pa.decimal128(*wanted))] == AMOUNTS
    assert read_all(table)["x"].to_pylist() == AMOUNTS
    rows, metrics = scan_tasks(table, filters=[("x", ">", Decimal("12.49"))])
    assert (rows["x"].to_pylist(), metrics.row_groups_skipped) == (AMOUNTS[3:], 1)


def test_a_decimal_is_never_taken_for_an_integer(tmp_path):
    values = pa.array(AMOUNTS, pa.decimal128(12, 2))
    table = table_of(tmp_path, "long", values, store_decimal_as_integer=True)
    with pytest.raises(UnsupportedTableError, match="as decimal128"):
        lean_columns(table)


def test_an_integer_widened_to_a_decimal_is_scaled(tmp_path):
    table = table_of(tmp_path, "decimal(12,2)", pa.array([7], pa.int32()))
    assert in_full(lean_columns(table)[0], pa.decimal128(12, 2)).to_pylist() == [7]


@pytest.mark.parametrize("version", ["1.0", "2.6"])
@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
def test_only_chunks_of_codes_keep_their_dictionary(tmp_path, version, page_version):
    values = ["a", None, "bb", ""] * 250 + ["a"] * 500 + [f"value {n}" for n in range(500)]
    options = {"row_group_size": 1000, "dictionary_pagesize_limit": 100, "write_batch_size": 50}
    options |= {"version": version, "data_page_version": page_version}
    table = table_of(tmp_path, "string", values, **options)
    columns = lean_columns(table)
    assert [column.type for column in columns] == [CODED, pa.string()]
    assert [value for column in columns for value in column.to_pylist()] == values
    assert lean_columns(table, push_dictionaries=False)[0].type == pa.string()
    assert read_all(table, filters=[("x", "=", "bb")])["x"].to_pylist() == ["bb"] * 250


def test_a_dictionary_that_repeats_an_entry(tmp_path):
    options = {"compression": "none", "write_statistics": False}
    table = table_of(tmp_path, "string", ["one", "two", "six", "ten"] * 10, **options)
    (path,) = tmp_path.glob("*.parquet")
    path.write_bytes(path.read_bytes().replace(b"two", b"one"))
    assert lean_columns(table)[0].to_pylist() == ["one", "one", "six", "ten"] * 10


def test_a_code_beyond_the_dictionary(tmp_path):
    options = {"compression": "none", "write_statistics": False}
    table = table_of(tmp_path, "string", ["a"] * 20 + ["b"] * 20 + ["c"] * 20, **options)
    (path,) = tmp_path.glob("*.parquet")
    data = path.read_bytes()
    assert data.count(b"\x28\x02") == 1  # A run of twenty times the code 2.
    path.write_bytes(data.replace(b"\x28\x02", b"\x28\x03"))
    with pytest.raises(UnsupportedTableError, match="could not decode"):
        lean_columns(table)


@pytest.mark.parametrize("length", [1000, 10_000])
def test_batches_stay_small_once_they_are_spelled_out(tmp_path, length):
    table = table_of(tmp_path, "string", late(300, 60_000, length), store_schema=False)
    sizes = [in_full(column, pa.string()).nbytes for column in lean_columns(table)]
    assert max(sizes) < LARGEST_BATCH < 60_000 * length <= sum(sizes)
