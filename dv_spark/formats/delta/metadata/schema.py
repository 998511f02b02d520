"""Reads a Delta schema."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.delta.metadata.protocol import ColumnMapping, column_mapping_mode
from dv_spark.formats.delta.metadata.shapes import MetadataAction, ProtocolAction
from dv_spark.formats.delta.metadata.type_changes import is_readable_change
from dv_spark.formats.failures import Damage
from dv_spark.formats.metadata_limits import require_shallow, too_deep
from dv_spark.model.column_kinds import Kind, primitive_type
from dv_spark.model.schema import VARIANT_PARTS, Column, Derived, Reference

_CHAR_METADATA = "__CHAR_VARCHAR_TYPE_STRING"
_BOUNDED_TEXT = re.compile(r"(var)?char\(\d+\)")
# What delta-spark hides from the schema of a read.
_INTERNAL_METADATA = re.compile(
    r"delta\.(columnMapping\..*|typeChanges|generationExpression|identity\..*)"
)


def metadata_column() -> Column:
    """delta-spark's `_metadata`. Fields that could not match its values are refused."""
    fields = [
        ("file_path", "string", Derived.INPUT_FILE_NAME),
        ("file_name", "string", Derived.FILE_NAME),
        ("file_size", "long", Derived.FILE_SIZE),
        ("file_block_start", "long", Derived.UNAVAILABLE),
        ("file_block_length", "long", Derived.UNAVAILABLE),
        ("file_modification_time", "timestamp", Derived.UNAVAILABLE),
        ("row_index", "long", Derived.POSITION),
    ]
    children = tuple(Column(name, kind, False, derived=derived) for name, kind, derived in fields)
    return Column("_metadata", "struct", False, children, derived=Derived.STRUCT)


def table_columns(
    root: str,
    protocol: ProtocolAction,
    metadata: MetadataAction,
    properties: Mapping[str, str],
) -> tuple[Column, ...]:
    try:
        struct = json.loads(metadata["schemaString"])
        require_shallow(struct)
        mode = column_mapping_mode(root, protocol, properties)
        columns = _parse_columns(struct, mode is not ColumnMapping.NONE)
    except RecursionError:
        raise too_deep() from None
    partitions = set(metadata.get("partitionColumns") or ())
    for name in partitions - {column.name for column in columns}:
        raise Damage(f"its schema lacks the partition column {name!r}")
    return tuple(
        replace(c, constant_key=c.stored_names[0]) if c.name in partitions else c for c in columns
    )


def _parse_columns(struct: Mapping[str, Any], mapped: bool) -> tuple[Column, ...]:
    return tuple(_parse_field(field, mapped) for field in struct["fields"])


def _parse_field(field: Mapping[str, Any], mapped: bool) -> Column:
    name, metadata = field["name"], dict(field.get("metadata") or {})
    for change in metadata.get("delta.typeChanges", ()):
        if not is_readable_change(change["fromType"], change["toType"]):
            raise UnsupportedTableError(
                f"The column {name!r} changed from {change['fromType']} to {change['toType']}, "
                "which is not a supported widening. Read the table with the engine that did this."
            )
    kind = field["type"]
    if isinstance(kind, str) and _BOUNDED_TEXT.fullmatch(kind):
        metadata[_CHAR_METADATA] = kind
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
        return Column(name, kind, children=_parse_columns(parts, mapped))
    if kind == "array":
        element = _parse_type("element", parts["elementType"], mapped)
        return Column(name, kind, children=(replace(element, nullable=parts["containsNull"]),))
    if kind == "map":
        key, value = (_parse_type(part, parts[f"{part}Type"], mapped) for part in ("key", "value"))
        return Column(
            name, kind, children=(key, replace(value, nullable=parts["valueContainsNull"]))
        )
    if _BOUNDED_TEXT.fullmatch(kind):
        return Column(name, "string")
    if kind == "variant":
        return Column(name, kind, children=VARIANT_PARTS, holds_variant=True)
    if primitive_type(kind) is None:
        raise UnsupportedTableError(
            f"The column {name!r} has the unknown type {kind!r}. "
            "Upgrade dv_spark, or read the table with delta-spark."
        )
    return Column(name, kind.replace(", ", ","))


def leaves(columns: Sequence[Column], above: tuple[Column, ...] = ()) -> Iterator[Reference]:
    """What statistics count as columns: no partition column, and for a struct its fields."""
    for column in (each for each in columns if each.constant_key is None):
        if column.kind is Kind.STRUCT and not column.udt:
            yield from leaves(column.children, (*above, column))
        else:
            yield Reference((*above, column))
