"""Iceberg's Java library declares a partition value as Avro's fixed, and writes it as bytes.

A length then comes before each value. Read as declared, such a manifest may still decode, with
wrong partitions and row counts. Nothing in its header tells it from one that keeps to Avro.
"""

import copy
import json
from collections.abc import Mapping
from typing import Any

from dv_spark.formats.failures import Damage
from dv_spark.formats.iceberg.metadata.avro import AvroFile, Schema, field_type, not_null
from dv_spark.formats.iceberg.metadata.shapes import ManifestFile, Status


def true_schema(file: AvroFile, data: bytes, listed: ManifestFile) -> str | None:
    """None unless the manifest proves to have such lengths."""
    sizes = _fixed_sizes(file.schema)
    counts: list[Any] = [listed.get(f"{status.name.lower()}_rows_count") for status in Status]
    if not sizes or None in counts:
        return None
    schema = copy.deepcopy(file.schema)
    for field in _partition_fields(schema):
        if field["name"] in sizes:
            field["type"] = _as_bytes(field["type"])
    text = json.dumps(schema)
    return text if _rows(AvroFile(data, text, text), sizes) == sum(counts) else None


def _partition_fields(schema: Schema) -> list[Schema]:
    return list(field_type(field_type(schema, "data_file"), "partition")["fields"])


def _fixed_sizes(schema: Schema) -> dict[str, int]:
    """By field. Decimals and UUIDs are written as declared."""
    by_type, by_field = {}, {}
    for field in _partition_fields(schema):
        kind = not_null(field["type"])
        if isinstance(kind, dict) and kind["type"] == "fixed" and "logicalType" not in kind:
            by_field[field["name"]] = by_type[kind["name"]] = kind["size"]
        elif isinstance(kind, str) and kind in by_type:
            by_field[field["name"]] = by_type[kind]
    return by_field


def _as_bytes(kind: Any) -> Any:
    if isinstance(kind, list):
        return list(map(_as_bytes, kind))
    return kind if kind == "null" else "bytes"


def _rows(file: AvroFile, sizes: Mapping[str, int]) -> int | None:
    """Those that all the entries count, or None if the records do not fit the file's schema."""
    rows = 0
    try:
        for described in (entry["data_file"] for block in file.records() for entry in block):
            values = ((described["partition"][name], size) for name, size in sizes.items())
            if any(value is not None and len(value) != size for value, size in values):
                return None
            rows += described["record_count"]
    except Damage:
        return None
    return rows
