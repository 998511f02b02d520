"""The Parquet writer, read back with pyarrow. Statistics are compared with plain Python's."""

import errno
import io
import math
import pickle
import random
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dv_spark.errors import ConfigError, DvError, UnsupportedTableError
from dv_spark.execution.write.data_files import Layout, write_files
from dv_spark.execution.write.delete_files import Destination
from dv_spark.model.schema import VARIANT_PARTS, Column, arrow_schema
from dv_spark.model.transaction import DeleteEncoding, NewFileRules
from dv_spark.storage.store import Store

RULES = NewFileRules(1 << 30, 8, ())


@pytest.fixture
def write(tmp_path):
    def written(columns, *parts, **rules):
        to = Destination(Store("file"), str(tmp_path), DeleteEncoding.FRAMES, False)
        layout = Layout(to, tuple(columns), replace(RULES, **rules))
        batches = [pa.record_batch(part, schema=arrow_schema(columns)) for part in parts]
        (file,) = pickle.loads(pickle.dumps(list(write_files(layout, batches))))
        return file

    return written


def struct(name, *children, **rest):
    return Column(name, "struct", children=children, **rest)


def summary(statistics):
    bounds = (None if side is None else side.as_py() for side in (statistics.low, statistics.high))
    return statistics.nulls, statistics.nans, *bounds


def test_stored_names_and_ids_are_written_at_every_depth(write):
    inner = Column("x", "long", stored_names=("col-x",), field_id=3)
    pairs = (Column("key", "string"), struct("value", inner))
    columns = [
        Column("day", "long", stored_names=("col-day",), field_id=1),
        Column("m", "map", children=pairs, stored_names=("col-m",), field_id=2),
        Column("_change_type", "string"),
    ]
    rows = [[1], [[("a", {"x": 5})]], ["insert"]]
    file = write(columns, rows, uses_stored_names=True, omitted={"day"}, compression="snappy")
    found = pq.ParquetFile(file.path)
    assert found.read().to_pylist() == [{"col-m": [("a", {"col-x": 5})], "_change_type": "insert"}]
    assert [(f.metadata or {}).get(b"PARQUET:field_id") for f in found.schema_arrow] == [b"2", None]
    assert "field_id=3 col-x" in str(found.schema)
    assert found.metadata.row_group(0).column(0).compression == "SNAPPY"
    assert found.metadata.metadata[b"org.apache.spark.version"] >= b"3.1.0"
    assert set(file.statistics) == {("_change_type",)}


def test_an_omitted_column_is_still_required(write):
    with pytest.raises(ConfigError, match="'day' is required"):
        write([Column("day", "long", False), Column("x", "long")], [[None], [1]], omitted={"day"})


def test_void_is_left_out_and_a_variant_has_required_parts(write):
    columns = [
        Column("nothing", "void"),
        struct("s", Column("nothing", "void"), Column("x", "long")),
        Column("v", "variant", children=VARIANT_PARTS, holds_variant=True),
        Column("last", "long"),
    ]
    variant = {"value": b"\0", "metadata": b"\1\0\0"}
    file = write(columns, [[None] * 2, [{"x": 1}, None], [None, variant], [7, 8]])
    found = pq.read_table(file.path)
    assert found.to_pydict() == {"s": [{"x": 1}, None], "v": [None, variant], "last": [7, 8]}
    assert not any(part.nullable for part in found.schema.field("v").type)
    assert {path: summary(each) for path, each in file.statistics.items()} == {
        ("s", "x"): (1, 0, 1, 1),
        ("last",): (0, 0, 7, 8),
    }


@pytest.mark.parametrize(
    "column",
    [
        Column("a", "void"),
        struct("a"),
        struct("a", Column("b", "void")),
        Column("a", "array", children=(Column("element", "void"),)),
    ],
)
def test_what_parquet_cannot_hold_is_refused(write, column):
    with pytest.raises(UnsupportedTableError, match="Parquet file"):
        write([column])


def test_statistics_of_nested_fields_pass_over_what_a_null_struct_hides(write):
    inner = Column("n", "long", False), Column("f", "double"), Column("skipped", "long")
    columns = [Column("a", "array", children=(Column("element", "long"),)), struct("s", *inner)]
    children = [pa.array([1, 99, 3]), pa.array([math.nan, math.nan, 0.0]), pa.array([1, 2, 3])]
    mask = pa.array([False, True, False])
    values = pa.StructArray.from_arrays(children, fields=list(columns[1].arrow_type), mask=mask)
    file = write(columns, [[[], None, [1]], values], measured={("s", "n"), ("s", "f")})
    assert {path: summary(each) for path, each in file.statistics.items()} == {
        ("s", "n"): (1, 0, 1, 3),
        ("s", "f"): (1, 1, 0, 0),
    }


@pytest.mark.parametrize(
    ("values", "low"), [([1.0, 0.0, None, -math.nan], "0.0"), ([0.0, -0.0, 0.0, 1.0], "-0.0")]
)
def test_the_lowest_zero_has_the_sign_that_the_file_holds(write, values, low):
    assert repr(write([Column("f", "double")], [values]).statistics["f",].low.as_py()) == low


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [
        ("boolean", False, True),
        ("byte", -128, 127),
        ("float", -math.inf, 1.5),
        ("decimal(9,2)", Decimal("-1.25"), Decimal("7.00")),
        ("decimal(38,10)", Decimal("-" + "9" * 28 + "." + "9" * 10), Decimal(1)),
        ("date", -1_000_000, 3_000_000),
        ("timestamp", -(2**62), 2**62),
        ("interval day to second", -5, 5),
        ("string", "", "é"),
        ("binary", b"\x01", b"\xff"),
    ],
)
def test_bounds_span_the_row_groups(write, monkeypatch, kind, low, high):
    monkeypatch.setattr("dv_spark.execution.write.data_files._ROW_GROUP_BYTES", 1)
    column = Column("c", kind)
    file = write([column], [[high]], [[None]], [[low]])
    assert pq.read_metadata(file.path).num_row_groups == 3
    found, expected = file.statistics["c",], pa.array([low, high], column.arrow_type)
    assert found.nulls == 1
    assert found.low.equals(expected[0])
    assert found.high.equals(expected[1])


def test_no_bounds_where_there_is_no_value_or_none_are_wanted(write):
    floats = [Column("f", "double")]
    assert summary(write(floats, [[math.nan, None]]).statistics["f",]) == (1, 1, None, None)
    assert summary(write(floats, [[1.0]], longest_bound=None).statistics["f",])[2:] == (None, None)


@pytest.mark.parametrize("kind", ["string", "binary"])
def test_cut_text_is_still_a_bound(write, kind):
    choose, bounded = random.Random(1), 0
    letters = [c.encode() for c in "a\x7f\u07ff\ud7ff\U0010ffff"] + [b"\xff"]
    for _ in range(200):
        lengths = choose.choices([1, 3, 9, 5000], k=3)
        texts = [b"".join(choose.choices(letters, k=length)) for length in lengths]
        column = Column("c", kind)
        file = write([column], [pa.array(texts).view(column.arrow_type)])
        low, high = summary(file.statistics["c",])[2:]
        if low is not None:
            low, high = (side.encode() if kind == "string" else side for side in (low, high))
            assert low <= min(texts) <= max(texts) <= high
            assert max(len(low), len(high)) <= RULES.longest_bound
            bounded += 1
    assert bounded > 50


def test_text_that_is_too_long_for_the_footer_has_bounds(write):
    file = write([Column("c", "string")], [["a" * 5000, "m", "y" * 5000]])
    assert summary(file.statistics["c",])[2:] == ("a" * 8, "y" * 7 + "z")


def test_only_values_that_never_repeat_go_without_a_dictionary(write):
    items = Column("value", "array", children=(struct("item", Column("x.y", "long")),))
    columns = [
        Column("unique", "long"),
        Column("few", "string"),
        Column("m", "map", children=(Column("key", "string"), items)),
    ]
    file = write(columns, [range(100), ["a", "b"] * 50, [[("k", [{"x.y": 1}])]] * 100])
    group = pq.read_metadata(file.path).row_group(0)
    assert [group.column(n).has_dictionary_page for n in range(4)] == [False, True, True, True]


def test_floats_have_no_bounds_in_the_file_and_other_columns_have_a_page_index(write):
    file = write([Column("f", "double"), Column("n", "long")], [[1.0, math.nan], [1, 2]])
    floats, numbers = map(pq.read_metadata(file.path).row_group(0).column, range(2))
    assert (floats.is_stats_set, floats.has_column_index) == (False, False)
    assert (numbers.is_stats_set, numbers.has_column_index) == (True, True)
    assert summary(file.statistics["f",]) == (0, 1, 1, 1)


def test_a_full_temporary_folder_is_explained(write, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tempfile.NamedTemporaryFile", lambda **_: Full())
    with pytest.raises(DvError, match="TMPDIR"):
        write([Column("n", "long")], [[1]])
