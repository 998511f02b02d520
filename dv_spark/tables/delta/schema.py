"""Reads a Delta schema."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dv_spark.errors import UnsupportedTableError
from dv_spark.tables.schema import VARIANT_PARTS, Column, primitive_type

_CHAR_METADATA = "__CHAR_VARCHAR_TYPE_STRING"
# What delta-spark hides from the schema of a read.
_INTERNAL_METADATA = re.compile(
    r"delta\.(columnMapping\..*|typeChanges|generationExpression|identity\..*)"
)
_INTEGERS = ("byte", "short", "integer", "long")


def metadata_column() -> Column:
    """delta-spark's `_metadata`. Fields that could not match its values are refused."""
    fields = [
        ("file_path", "string", "input file name"),
        ("file_name", "string", "file name"),
        ("file_size", "long", "file size"),
        ("file_block_start", "long", "unavailable"),
        ("file_block_length", "long", "unavailable"),
        ("file_modification_time", "timestamp", "unavailable"),
        ("row_index", "long", "position"),
    ]
    children = tuple(Column(name, kind, False, lineage=lineage) for name, kind, lineage in fields)
    return Column("_metadata", "struct", False, children, lineage="struct")


def parse_columns(struct: Mapping[str, Any], mapped: bool) -> tuple[Column, ...]:
    return tuple(_parse_field(field, mapped) for field in struct["fields"])


def _parse_field(field: Mapping[str, Any], mapped: bool) -> Column:
    name, metadata = field["name"], dict(field.get("metadata") or {})
    for change in metadata.get("delta.typeChanges", ()):
        if not _is_widening(change["fromType"], change["toType"]):
            raise UnsupportedTableError(
                f"The column {name!r} changed from {change['fromType']} to {change['toType']}, "
                "which is not a supported widening. Read the table with the engine that did this."
            )
    kind = field["type"]
    if isinstance(kind, str) and re.fullmatch(r"(var)?char\(\d+\)", kind):
        metadata[_CHAR_METADATA], kind = kind, "string"
    char = re.fullmatch(r"char\((\d+)\)", metadata.get(_CHAR_METADATA, ""))
    shown = {key: value for key, value in metadata.items() if not _INTERNAL_METADATA.fullmatch(key)}
    return replace(
        _parse_type(name, kind, mapped),
        nullable=field.get("nullable", True),
        stored_names=(metadata["delta.columnMapping.physicalName"] if mapped else name,),
        field_id=metadata["delta.columnMapping.id"] if mapped else None,
        metadata=json.dumps(shown),
        collated="__COLLATIONS" in metadata,
        char_length=int(char[1]) if char else None,
    )


def _parse_type(name: str, kind: Any, mapped: bool) -> Column:
    parts = kind if isinstance(kind, dict) else {"type": kind}
    kind = parts["type"]
    if kind == "udt":
        return replace(_parse_type(name, parts["sqlType"], mapped=False), udt=json.dumps(parts))
    if kind == "struct":
        return Column(name, kind, children=parse_columns(parts, mapped))
    if kind == "array":
        element = _parse_type("element", parts["elementType"], mapped)
        return Column(name, kind, children=(replace(element, nullable=parts["containsNull"]),))
    if kind == "map":
        key, value = (_parse_type(part, parts[f"{part}Type"], mapped) for part in ("key", "value"))
        return Column(
            name, kind, children=(key, replace(value, nullable=parts["valueContainsNull"]))
        )
    if kind == "variant":
        return Column(name, kind, children=VARIANT_PARTS, holds_variant=True)
    if primitive_type(kind) is None:
        raise UnsupportedTableError(
            f"The column {name!r} has the unknown type {kind!r}. "
            "Upgrade dv_spark, or read the table with delta-spark."
        )
    return Column(name, kind.replace(", ", ","))


def _is_widening(old: str, new: str) -> bool:
    if (
        old == new
        or old == "void"
        or (old, new) in (("float", "double"), ("date", "timestamp_ntz"))
    ):
        return True
    if old in _INTEGERS and new in _INTEGERS:
        return _INTEGERS.index(old) < _INTEGERS.index(new)
    if new == "double":
        return old in _INTEGERS[:-1]
    if old in _INTEGERS:
        old = "decimal(20,0)" if old == "long" else "decimal(10,0)"
    narrow, wide = primitive_type(old), primitive_type(new)
    if not isinstance(narrow, pa.Decimal128Type) or not isinstance(wide, pa.Decimal128Type):
        return False
    return wide.precision - narrow.precision >= wide.scale - narrow.scale >= 0
