"""The Avro schemas of the manifests and manifest lists that are written here."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from dv_spark.formats.iceberg.metadata.avro import Schema
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column

Fields = Sequence[tuple[int, str, Any]]

_PLAIN_TYPES = {Kind.INTEGER: "int", Kind.BINARY: "bytes", Kind.VOID: "int"}
_LOGICAL_TYPES = {
    Kind.DATE: {"type": "int", "logicalType": "date"},
    Kind.TIME: {"type": "long", "logicalType": "time-micros"},
    Kind.TIMESTAMP: {"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": True},
    Kind.TIMESTAMP_NTZ: {"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": False},
    Kind.TIMESTAMPTZ_NS: {"type": "long", "logicalType": "timestamp-nanos", "adjust-to-utc": True},
    Kind.TIMESTAMP_NS: {"type": "long", "logicalType": "timestamp-nanos", "adjust-to-utc": False},
}


def _record(name: str, required: Fields, optional: Fields = ()) -> Schema:
    fields = [{"name": n, "type": kind, "field-id": i} for i, n, kind in required]
    fields += [
        {"name": n, "type": ["null", k], "default": None, "field-id": i} for i, n, k in optional
    ]
    return {"type": "record", "name": name, "fields": fields}


def _map(key_id: int, kind: str) -> Schema:
    pair = _record(
        f"k{key_id}_v{key_id + 1}", [(key_id, "key", "int"), (key_id + 1, "value", kind)]
    )
    return {"type": "array", "logicalType": "map", "items": pair}


def _list(element_id: int, kind: Any) -> Schema:
    return {"type": "array", "items": kind, "element-id": element_id}


def decimal_bytes(kind: pa.Decimal128Type) -> int:
    return int(10**kind.precision - 1).bit_length() // 8 + 1


def _partition_type(field_id: int, column: Column) -> Any:
    """A fixed column's values go as bytes, since Iceberg's Java library misreads Avro's fixed."""
    kind, fixed = column.arrow_type, {"type": "fixed", "name": f"fixed_{field_id}"}
    if column.is_uuid:
        return {**fixed, "size": 16, "logicalType": "uuid"}
    if pa.types.is_decimal(kind):
        digits = {"precision": kind.precision, "scale": kind.scale}
        return {**fixed, "size": decimal_bytes(kind), "logicalType": "decimal", **digits}
    return _LOGICAL_TYPES.get(column.kind) or _PLAIN_TYPES.get(column.kind, column.type_name)


def avro_name(name: str) -> str:
    """Escaped as Iceberg's Java library does it, since some readers find a partition by name."""
    escaped = re.sub(r"\W", lambda match: f"_x{ord(match[0]):X}", name)
    return f"_{escaped}" if escaped[:1].isdigit() else escaped


def entry_schema(version: int, partition: Sequence[tuple[int, Column]]) -> Schema:
    tuples = [(i, column.name, _partition_type(i, column)) for i, column in partition]
    required = [
        (134, "content", "int"),
        (100, "file_path", "string"),
        (101, "file_format", "string"),
        (102, "partition", _record("r102", [], tuples)),
        (103, "record_count", "long"),
        (104, "file_size_in_bytes", "long"),
    ]
    optional = [
        (108, "column_sizes", _map(117, "long")),
        (109, "value_counts", _map(119, "long")),
        (110, "null_value_counts", _map(121, "long")),
        (137, "nan_value_counts", _map(138, "long")),
        (125, "lower_bounds", _map(126, "bytes")),
        (128, "upper_bounds", _map(129, "bytes")),
        (131, "key_metadata", "bytes"),
        (132, "split_offsets", _list(133, "long")),
        (135, "equality_ids", _list(136, "int")),
        (140, "sort_order_id", "int"),
        (143, "referenced_data_file", "string"),
    ]
    if version >= 3:
        names = {142: "first_row_id", 144: "content_offset", 145: "content_size_in_bytes"}
        optional += [(field_id, name, "long") for field_id, name in names.items()]
    numbers = {1: "snapshot_id", 3: "sequence_number", 4: "file_sequence_number"}
    entry = _record(
        "manifest_entry", [(0, "status", "int")], [(*n, "long") for n in numbers.items()]
    )
    entry["fields"].append(
        {"name": "data_file", "type": _record("r2", required, optional), "field-id": 2}
    )
    return entry


def list_schema(version: int) -> Schema:
    summary = _record(
        "r508",
        [(509, "contains_null", "boolean")],
        [
            (518, "contains_nan", "boolean"),
            (510, "lower_bound", "bytes"),
            (511, "upper_bound", "bytes"),
        ],
    )
    required = [
        (500, "manifest_path", "string"),
        (501, "manifest_length", "long"),
        (502, "partition_spec_id", "int"),
        (517, "content", "int"),
        (515, "sequence_number", "long"),
        (516, "min_sequence_number", "long"),
        (503, "added_snapshot_id", "long"),
    ]
    for first_id, unit, kind in ((504, "files", "int"), (512, "rows", "long")):
        states = enumerate(("added", "existing", "deleted"), first_id)
        required += [(field_id, f"{state}_{unit}_count", kind) for field_id, state in states]
    optional = [(507, "partitions", _list(508, summary)), (519, "key_metadata", "bytes")]
    return _record(
        "manifest_file", required, optional + [(520, "first_row_id", "long")] * (version >= 3)
    )
