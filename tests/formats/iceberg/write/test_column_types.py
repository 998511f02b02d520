"""The types that Spark has no word for, and the table's wishes for its files."""

import datetime
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.conversions import from_bytes
from pyiceberg.expressions import EqualTo
from pyiceberg.table import StaticTable
from pyiceberg.transforms import BucketTransform, IdentityTransform
from pyiceberg.types import FixedType, TimeType, UUIDType

from dv_spark import ConfigError, UnsupportedTableError
from tests.support.delta import struct
from tests.support.iceberg import IcebergTable, column, rows
from tests.support.iceberg_changes import Writer
from tests.support.writing import CatalogTable, listing, sql_catalog

LOW, HIGH = str(uuid.UUID(int=0xAB)), str(uuid.UUID(int=2**127 + 0xCD))
NOON, MIDNIGHT = datetime.time(12, 30, 1, 500_000), datetime.time(0)
ROWS = [
    {"id": 1, "u": LOW, "f": b"abc", "t": MIDNIGHT},
    {"id": 2, "u": HIGH, "f": b"\xff\x00\x01", "t": NOON},
    {"id": 3, "u": None, "f": None, "t": None},
]
TYPES = {"u": ("uuid", UUIDType()), "f": ("fixed[3]", FixedType(3)), "t": ("time", TimeType())}


def table_of(folder, partition=None, more=()):
    odd = [column(n, name, kind) for n, (name, (kind, _)) in enumerate(TYPES.items(), 2)]
    columns = [column(1, "id", "long"), *odd, *more]
    built = IcebergTable(folder / "t", columns, partition, **{"format-version": 2})
    return Writer("db.t", "pos", catalog=CatalogTable(None, folder).register(built).catalog)


def by_pyiceberg(table):
    return table.options["catalog"].load_table("db.t")


def test_logical_types_and_bounds(tmp_path):
    table = table_of(tmp_path)
    (file,) = table.append(ROWS).lands().change.files
    stored = list(pq.read_metadata(file.path).schema)[1:]
    assert [(each.logical_type.type, each.length) for each in stored[:2]] == [
        ("UUID", 16),
        ("NONE", 3),
    ]
    assert "isAdjustedToUTC=false, timeUnit=microseconds" in str(stored[2].logical_type)
    theirs = by_pyiceberg(table)
    found = [
        row | {"u": row["u"] and str(row["u"])} for row in theirs.scan().to_arrow().to_pylist()
    ]
    assert found == ROWS
    (task,) = theirs.scan().plan_files()
    lower, upper = task.file.lower_bounds, task.file.upper_bounds
    assert (lower[3], upper[3]) == (b"abc", b"\xff\x00\x01")
    assert [from_bytes(TimeType(), side[4]) for side in (lower, upper)] == [0, 45_001_500_000]
    assert 2 not in lower and pq.read_metadata(file.path).row_group(0).column(1).statistics is None


@pytest.mark.parametrize("transform", ["identity", "bucket[1000]"])
@pytest.mark.parametrize("name", TYPES)
def test_as_partitions_and_keys(tmp_path, name, transform):
    table = table_of(tmp_path, (list(TYPES).index(name) + 2, transform, "int"))
    table.append(ROWS).lands()
    value = uuid.UUID(HIGH) if name == "u" else ROWS[1][name]
    tasks = by_pyiceberg(table).scan(EqualTo("id", 2)).plan_files()
    function = IdentityTransform() if transform == "identity" else BucketTransform(1000)
    stored = 45_001_500_000 if name == "t" else value
    assert [t.file.partition[0] for t in tasks] == [function.transform(TYPES[name][1])(stored)]
    keys = ["u" if name == "f" else name]
    table.append([{**ROWS[1], "id": 4, "u": HIGH.upper()}, {"id": 5}], keys=keys).lands()
    expected = [(1, ROWS[0][name]), (4, ROWS[1][name]), (5, None)]
    assert table.rows("id", name) == expected
    table.purge(holding=4).lands()
    assert table.rows("id", name) == expected


@pytest.mark.parametrize(("uuids", "has_bounds"), [([LOW, None], True), ([LOW, HIGH], False)])
def test_uuid_partitions_have_bounds_only_in_an_order_that_all_share(tmp_path, uuids, has_bounds):
    table = table_of(tmp_path, (2, "identity", "int"))
    table.append([{"id": n, "u": each} for n, each in enumerate(uuids)]).lands()
    (listed,) = table.find().manifest_list.rows
    assert (listed["partitions"] is not None) == has_bounds


def test_equality_deletes_by_a_fixed_key_are_refused(tmp_path):
    table = table_of(tmp_path)
    before = listing(tmp_path)
    with pytest.raises(UnsupportedTableError, match=r"'f' has the type fixed.*delete_mode"):
        table.append(ROWS, keys=["id", "f"]).commit()
    assert listing(tmp_path) == before


def test_inside_other_types(tmp_path):
    required = [column(6, "u", "uuid", required=True), column(7, "f", "fixed[2]", required=True)]
    items = {"type": "list", "element-id": 9, "element": "uuid", "element-required": False}
    more = [column(5, "s", {"type": "struct", "fields": required}), column(8, "l", items)]
    table = table_of(tmp_path, more=more)
    given = [(1, {"u": LOW, "f": b"ab"}, [HIGH, None]), (2, None, None), (3, None, [])]
    table.append([dict(zip(("id", "s", "l"), row, strict=True)) for row in given]).lands()
    table.delete(3).lands()
    table.purge().lands()
    assert table.rows("id", "s", "l") == given[:2]


@pytest.mark.parametrize(
    "wrong", [{"u": LOW[1:]}, {"u": LOW + "\n"}, {"u": LOW.replace("0", "g")}, {"f": b"ab"}]
)
def test_a_value_that_does_not_fit_is_named(tmp_path, wrong):
    with pytest.raises(ConfigError, match=r"is no uuid.*'u'|'f' takes exactly 3 bytes.* has 2"):
        table_of(tmp_path).append([ROWS[0], {"id": 4, **wrong}])


def test_a_purge_copies_nanoseconds_and_unknown(tmp_path):
    columns = [column(1, "id", "long"), column(2, "at", "timestamp_ns"), column(3, "x", "unknown")]
    built, outside = IcebergTable(tmp_path / "t", columns), CatalogTable(None, tmp_path)
    data = built.data(rows(id_1=[1, 2], at_2=pa.array([1, 10**18 + 1], pa.timestamp("ns"))))
    built.commit(data, *built.vectors((data, {0})))
    Writer("db.t", catalog=outside.register(built).catalog).purge().lands()
    theirs = StaticTable.from_metadata(str(outside.metadata_file))
    found = theirs.scan(selected_fields=("at",)).to_arrow()["at"]
    assert found.cast(pa.int64()).to_pylist() == [10**18 + 1]


@pytest.mark.parametrize(
    ("modes", "counted", "upper"),
    [
        ({}, {2, 4}, {2: b"a" * 20, 4: b"b" * 63 + b"c"}),
        ({"default": "none", "column.s.b": "full"}, {4}, {4: b"b" * 100}),
        ({"default": "counts"}, {2, 4}, {}),
        ({"default": "truncate(4)", "column.a": "counts"}, {2, 4}, {4: b"bbbc"}),
        ({"column.a": "truncate(4)", "column.s.b": "nonsense"}, {2, 4}, {4: b"b" * 63 + b"c"}),
        ({"max-inferred-column-defaults": "2"}, {2}, {2: b"a" * 20}),
    ],
)
def test_metrics_modes(tmp_path, modes, counted, upper):
    catalog = sql_catalog(tmp_path)
    catalog.properties |= {f"table-default.write.metadata.metrics.{k}": v for k, v in modes.items()}
    table = Writer("db.t", "pos", catalog=catalog)
    columns = struct(id="long", a="string", s=struct(b="string"))
    table.append([{"a": "a" * 20, "s": {"b": "b" * 100}}], columns=columns).lands()
    (task,) = by_pyiceberg(table).scan().plan_files()
    assert task.file.null_value_counts.keys() - {1} == counted
    assert dict(task.file.upper_bounds) == upper and task.file.lower_bounds.keys() == upper.keys()


@pytest.mark.parametrize("codec", ["gzip", "Snappy", "uncompressed"])
def test_the_tables_compression(tmp_path, codec):
    catalog = sql_catalog(tmp_path)
    catalog.properties["table-default.write.parquet.compression-codec"] = codec
    (file,) = Writer("db.t", catalog=catalog).append([1]).change.files
    footer = pq.read_metadata(file.path.removeprefix("file://"))
    assert footer.row_group(0).column(0).compression == codec.upper()
