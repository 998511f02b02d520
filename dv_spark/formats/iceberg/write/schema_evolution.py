"""Adds and widens fields, in ways that leave every file of the table readable."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, pairwise
from typing import Any

import pyarrow as pa

from dv_spark.errors import ConfigError
from dv_spark.formats.iceberg.metadata.schema import LINEAGE_COLUMNS, NAME_MAPPING, PLACE_COLUMNS
from dv_spark.formats.iceberg.metadata.shapes import FieldType, TableSchema
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.write.new_table import iceberg_type
from dv_spark.model.column_kinds import Kind, primitive_type
from dv_spark.model.schema import Column, ColumnPath, find
from dv_spark.model.schema_changes import AddedField, SchemaChange

# Version 3 also lets a date become a timestamp, which Iceberg's Java library then cannot read.
_PROMOTIONS = {("integer", "long"), ("float", "double")}
# Iceberg's Spark runtime refuses to read a table's own column that has one of these names.
_RESERVED = {column.name for column in (*PLACE_COLUMNS, *LINEAGE_COLUMNS)}
_RESERVED |= {"_deleted", "_partition", "_spec_id"}
_PARTS = ("element", "key", "value")

Mapped = dict[str, Any]  # One field of a name mapping.


def can_widen(columns: Sequence[Column], path: ColumnPath, type_name: str) -> bool:
    """None of these changes a value's partition, and readers know a bound by its length."""
    chain = _chain(columns, path)
    if _is_in_key(chain):
        return False
    old, new = chain[-1].arrow_type, primitive_type(type_name)
    if isinstance(old, pa.Decimal128Type) and isinstance(new, pa.Decimal128Type):
        return bool(new.scale == old.scale and new.precision > old.precision)
    return (chain[-1].type_name, type_name) in _PROMOTIONS


def evolved(
    metadata: TableMetadata, columns: Sequence[Column], changes: Sequence[SchemaChange]
) -> TableSchema:
    """With the id that a catalog will give it: that of an equal schema, or else the next."""
    schema = json.loads(json.dumps(metadata.schema))
    ids = count(metadata.content["last-column-id"] + 1)
    for change in changes:
        if isinstance(change, AddedField):
            parents = _chain(columns, change.parent)
            fields = _type_at(schema, parents)["fields"]
            _require_addable(metadata, parents, fields, change)
            new = {"id": next(ids), "name": change.name, "required": False}
            fields.append({**new, "type": iceberg_type(change.spark_type, ids)})
        elif can_widen(columns, change.path, change.type_name):
            *parents, leaf = _chain(columns, change.path)
            holder, key = _slot(_type_at(schema, parents), leaf.name)
            if holder[key] == "float":
                holder |= _exact_defaults(holder)
            holder[key] = iceberg_type(change.type_name, ids)
        else:
            raise ConfigError(
                f"Iceberg cannot change {'.'.join(change.path)!r} to {change.type_name}. "
                "Cast the column to the table's type."
            )
    known = (n for n, each in metadata.schemas.items() if _is_same(each, schema))
    schema["schema-id"] = next(known, max(metadata.schemas) + 1)
    result: TableSchema = schema
    return result


def _exact_defaults(field: Mapping[str, Any]) -> dict[str, float]:
    """The digits that stand for a float would be another number as a double."""
    keys = (key for key in ("initial-default", "write-default") if field.get(key) is not None)
    return {key: pa.scalar(float(field[key]), pa.float32()).as_py() for key in keys}


def mapping_properties(metadata: TableMetadata, schema: TableSchema) -> dict[str, str]:
    """The table's name mapping, if it has one, with the fields that `schema` adds."""
    if NAME_MAPPING not in metadata.properties:
        return {}
    mapping = json.loads(metadata.properties[NAME_MAPPING])
    extended = _extended(mapping, schema, metadata.content["last-column-id"])
    return {} if extended == mapping else {NAME_MAPPING: json.dumps(extended)}


def _extended(mapping: Sequence[Mapped], kind: FieldType, last_old_id: int) -> list[Mapped]:
    """A name passes to the new field from one that was dropped or renamed."""
    parts = {field_id: (name, inner) for field_id, name, inner in _parts(kind)}
    added = {field_id: name for field_id, (name, _) in parts.items() if field_id > last_old_id}
    kept = [{**m, "names": [n for n in m["names"] if n not in added.values()]} for m in mapping]
    fields = [*kept, *({"field-id": field_id, "names": [n]} for field_id, n in added.items())]
    for field in fields:
        if (part := parts.get(field.get("field-id", -1))) and (
            below := _extended(field.get("fields") or (), part[1], last_old_id)
        ):
            field["fields"] = below
    return fields


def _parts(kind: FieldType) -> Iterator[tuple[int, str, FieldType]]:
    if not isinstance(kind, str):
        yield from ((f["id"], f["name"], f["type"]) for f in kind.get("fields", ()))
        yield from ((kind[f"{part}-id"], part, kind[part]) for part in _PARTS if part in kind)


def _require_addable(
    metadata: TableMetadata,
    parents: Sequence[Column],
    siblings: Sequence[Mapping[str, Any]],
    change: AddedField,
) -> None:
    specs = metadata.content["partition-specs"]
    if _is_in_key(parents):
        problem = "the keys of a map cannot change"
    elif change.name.lower() in (field["name"].lower() for field in siblings):
        problem = "the table has that name already"
    elif not parents and change.name.lower() in _RESERVED:
        problem = "Iceberg has a hidden column of that name"
    elif not parents and any(f["name"] == change.name for s in specs for f in s["fields"]):
        problem = "a partition field has that name"
    else:
        return
    raise ConfigError(
        f"Cannot add {'.'.join((*change.parent, change.name))!r} to {metadata.location!r}, "
        f"because {problem}. Rename it, or leave it out."
    )


def _chain(columns: Sequence[Column], path: ColumnPath) -> list[Column]:
    chain: list[Column] = []
    for name in path:
        chain.append(find(chain[-1].children if chain else columns, name))
    return chain


def _is_in_key(chain: Sequence[Column]) -> bool:
    return any(above.kind is Kind.MAP and part.name == "key" for above, part in pairwise(chain))


def _type_at(kind: Any, chain: Sequence[Column]) -> Any:
    for column in chain:
        holder, key = _slot(kind, column.name)
        kind = holder[key]
    return kind


def _slot(kind: Any, name: str) -> tuple[dict[str, Any], str]:
    """Where the type of one part is written: an object, and its key."""
    if kind["type"] == "struct":
        return next(field for field in kind["fields"] if field["name"] == name), "type"
    return kind, name


def _is_same(first: TableSchema, second: TableSchema) -> bool:
    """Writers differ in the space after a decimal's comma."""
    texts = (json.dumps({**each, "schema-id": 0}, sort_keys=True) for each in (first, second))
    return len({re.sub(r"(decimal\(\d+,) ", r"\1", text) for text in texts}) == 1
