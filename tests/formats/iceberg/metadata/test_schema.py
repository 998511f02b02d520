import json
import struct
from datetime import date, datetime, time, timezone
from decimal import Decimal

import pyarrow as pa
import pytest

import dv_spark
from tests.support.iceberg import IcebergTable, bounds, column, field, rows
from tests.support.reading import live_ids, read_all

ID = column(1, "id", "long")


def with_default(field_id, name, kind, value):
    return column(field_id, name, kind, **{"initial-default": value, "write-default": None})


@pytest.mark.parametrize(
    ("kind", "stored", "value"),
    [
        ("decimal(5, 2)", "14.2", Decimal("14.20")),
        ("date", "2017-11-16", date(2017, 11, 16)),
        ("time", "22:31:08.123456", time(22, 31, 8, 123456)),
        ("timestamp", "2017-11-16T22:31:08", datetime(2017, 11, 16, 22, 31, 8)),
        (
            "timestamptz",
            "2017-11-16T22:31:08+00:00",
            datetime(2017, 11, 16, 22, 31, 8, 0, timezone.utc),
        ),
        ("fixed[2]", "00ff", b"\0\xff"),
        ("boolean", False, False),
        (
            {"type": "struct", "fields": [with_default(3, "a", "int", 4), column(4, "b", "int")]},
            {},
            {"a": 4, "b": None},
        ),
    ],
)
def test_a_default_fills_a_missing_column_and_never_a_null(tmp_path, kind, stored, value):
    table = IcebergTable(tmp_path, [ID, with_default(2, "x", kind, stored)])
    table.commit(table.data(rows(id_1=[0])), table.data(rows(id_1=[1], x_2=[None])))
    assert read_all(table)["x"].to_pylist() == [value, None]
    if not isinstance(value, dict):
        assert live_ids(table, filters=[("x", "=", value)]) == [0]
    else:
        assert live_ids(table, filters=[("x.a", "=", 4)]) == [0]


def test_ids_bind_at_every_depth_and_a_readded_name_is_new(tmp_path):
    item = {"type": "struct", "fields": [column(5, "b", "long"), column(9, "a", "long")]}
    items = {"type": "list", "element-id": 3, "element": item, "element-required": False}
    table = IcebergTable(tmp_path, [column(8, "id", "long"), column(2, "renamed", items)])
    stored = pa.list_(
        field(3, "element", pa.struct([field(4, "b", pa.int32()), field(5, "a", pa.int32())]))
    )
    table.commit(table.data(rows(id_1=[1], l_2=pa.array([[{"b": 4, "a": 5}]], stored))))
    assert read_all(table).to_pylist() == [{"id": None, "renamed": [{"b": 5, "a": None}]}]


def test_files_without_ids_go_by_the_name_mapping_or_else_by_order(tmp_path):
    nested = {"type": "struct", "fields": [column(3, "n", "long")]}
    table = IcebergTable(tmp_path, [ID, column(2, "s", nested)])
    table.commit(table.data(pa.table({"a.b": [1], "t": [{"n": 2, "m": 3}], "id": [4]})))
    assert read_all(table).to_pylist() == [{"id": 1, "s": {"n": 2}}]
    inner = [{"field-id": 3, "names": ["m"]}]
    mapping = [
        {"field-id": 1, "names": ["old", "id"]},
        {"field-id": 2, "names": ["t"], "fields": inner},
    ]
    table.metadata["properties"]["schema.name-mapping.default"] = json.dumps(mapping)
    table.commit(table.data(rows(id_7=[5], other_1=[6])))
    assert read_all(table).to_pylist() == [{"id": 4, "s": {"n": 3}}, {"id": 6, "s": None}]


def test_a_partition_constant_wins_in_the_files_that_have_one(tmp_path):
    table = IcebergTable(tmp_path, [ID, column(2, "p", "long")], (2, "identity", "int"))
    stale = bounds(2, struct.pack("<i", 9), struct.pack("<i", 9))
    table.commit(
        table.data(rows(id_1=[0], p_2=[9]), partition={"p": 5}, **stale),
        table.data(rows(id_1=[1, 2], p_2=[5, 6])),
    )
    assert live_ids(table, filters=[("p", "=", 5)]) == [0, 1]
    assert len(dv_spark.plan(table, filters=[("p", "=", 6)]).files) == 1


@pytest.mark.parametrize(
    ("kind", "stored", "bound", "miss"),
    [
        ("long", pa.array([-3], pa.int32()), struct.pack("<i", -3), 0),
        ("double", pa.array([1.1], pa.float32()), struct.pack("<f", 1.1), 1.1),
        ("timestamp", pa.array([date(1970, 1, 3)]), struct.pack("<i", 2), "1970-01-01"),
        ("decimal(20,1)", pa.array([Decimal("-0.1")]), b"\xff", 25.5),
    ],
)
def test_old_bounds_keep_their_old_width(tmp_path, kind, stored, bound, miss):
    table = IcebergTable(tmp_path, [ID, column(2, "x", kind)])
    table.commit(table.data(rows(id_1=[0], x_2=stored), **bounds(2, bound, bound)))
    assert live_ids(table, filters=[("x", "=", read_all(table)["x"][0].as_py())]) == [0]
    assert len(dv_spark.plan(table, filters=[("x", "=", miss)]).files) == 0


@pytest.mark.parametrize(
    ("kind", "transform", "avro", "value", "partition"),
    [
        # The hashes are the spec's test values.
        ("long", "bucket[1000]", "int", 34, 2017239379 % 1000),
        ("string", "bucket[1000]", "int", "iceberg", 1210000089 % 1000),
        ("decimal(4,2)", "bucket[1000]", "int", Decimal("14.20"), (-500754589 & 0x7FFFFFFF) % 1000),
        ("date", "bucket[1000]", "int", date(2017, 11, 16), (-653330422 & 0x7FFFFFFF) % 1000),
        ("long", "truncate[10]", "long", -1, -10),
        ("timestamp", "hour", "int", datetime(1969, 12, 31, 23, 59), -1),
        ("date", "month", "int", date(1969, 11, 30), -1),  # As Iceberg 0.10 wrote it.
        ("date", "year", "int", date(2000, 12, 31), 30),
    ],
)
def test_transforms_prune(tmp_path, kind, transform, avro, value, partition):
    table = IcebergTable(tmp_path, [ID, column(2, "x", kind)], (2, transform, avro))
    for stored in (partition, partition + 20, None):
        table.commit(table.data(rows(id_1=[0], x_2=[value]), partition={"p": stored}))
    counts = [
        len(dv_spark.plan(table, filters=[("x", op, value)]).files) for op in ("=", "<=", ">=")
    ]
    assert counts == ([1, 2, 2] if "bucket" in transform else [1, 1, 2])


def test_an_unknown_transform_prunes_nothing(tmp_path):
    table = IcebergTable(tmp_path, partition=(1, "zorder", "int"))
    table.commit(table.data(rows(id_1=[3]), partition={"p": None}))
    assert live_ids(table, filters=[("id", "=", 3)]) == [3]


def test_row_lineage_on_request(tmp_path, spark):
    table = IcebergTable(tmp_path)
    first = table.data(rows(id_1=[0, 1, 2]))
    table.commit(first)
    stored = {
        "_row_id_2147483540": [1, None],
        "_last_updated_sequence_number_2147483539": [1, None],
    }
    table.commit(table.data(rows(id_1=[1, 3], **stored)), *table.vectors((first, {1})))
    names = ["id", "_row_id", "_last_updated_sequence_number"]
    frame = dv_spark.read(spark, table)
    assert frame.columns == ["id"]
    assert sorted(frame.select(*names).collect()) == [(0, 0, 1), (1, 1, 1), (2, 2, 1), (3, 4, 2)]
    assert live_ids(table, filters=[("_row_id", ">", 1)]) == [2, 3]
    assert sorted(read_all(table, columns=["_row_id"])["_row_id"].to_pylist()) == [0, 1, 2, 4]


def test_a_type_beyond_spark_fails_only_the_queries_that_need_it(tmp_path, spark):
    table = IcebergTable(tmp_path, [ID, column(2, "t", "time"), column(3, "n", "timestamp_ns")])
    nanos = pa.array([1001], pa.timestamp("ns"))
    table.commit(table.data(rows(id_1=[1], t_2=[time(1, 2)], n_3=nanos)))
    assert read_all(table)["n"].chunk(0) == nanos
    frame = dv_spark.read(spark, table)
    assert (frame.count(), frame.select("id").first().id) == (1, 1)
    for query in (frame.select("t"), frame.where("n = X'01'").select("id")):
        with pytest.raises(Exception, match="Spark cannot represent"):
            query.collect()


def test_odd_partition_values(tmp_path):
    def table_of(name, kind, source, transform, avro, value):
        table = IcebergTable(tmp_path / name, [ID, column(2, "x", kind)], (source, transform, avro))
        return table.commit(table.data(rows(id_1=[0]), partition={"p": value}))

    day = {"type": "int", "logicalType": "date"}
    with pytest.raises(dv_spark.UnsupportedTableError, match="from date to timestamp"):
        read_all(table_of("promoted", "timestamp", 2, "identity", day, 19723))
    nest = {"type": "struct", "fields": [column(3, "y", "long")]}
    nested = table_of("nested", nest, 3, "identity", "long", 7)
    assert read_all(nested, filters=[("x.y", "=", 7)])["x"].to_pylist() == [{"y": 7}]
    money = {"type": "bytes", "logicalType": "decimal", "precision": 4}
    longer = table_of("longer", "decimal(3,0)", 2, "truncate[10]", money, Decimal(-1000))
    assert len(dv_spark.plan(longer, filters=[("x", "<", 0)]).files) == 1
