"""Reads an Iceberg schema."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pyarrow as pa

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.iceberg.metadata.shapes import (
    FieldType,
    SchemaField,
    TableSchema,
)
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.metadata.transforms import IDENTITY
from dv_spark.formats.metadata_limits import require_shallow
from dv_spark.model.column_kinds import Kind, primitive_type
from dv_spark.model.schema import VARIANT_PARTS, Column, Derived, Reference

_KINDS = {
    "int": "integer",
    "timestamp": "timestamp_ntz",
    "timestamptz": "timestamp",
    "unknown": "void",
    "uuid": "string",
}

NAME_MAPPING = "schema.name-mapping.default"
PLACE_COLUMNS = (
    Column("_file", "string", False, derived=Derived.INPUT_FILE_NAME),
    Column("_pos", "long", False, derived=Derived.POSITION),
)
LINEAGE_COLUMNS = tuple(
    Column(name, "long", stored_names=(name,), field_id=field_id, derived=derived)
    for name, field_id, derived in (
        ("_row_id", 2147483540, Derived.ROW_ID),
        ("_last_updated_sequence_number", 2147483539, Derived.SEQUENCE_NUMBER),
    )
)


class SchemaReader:
    def __init__(self, metadata: TableMetadata) -> None:
        self._metadata = metadata
        for schema in metadata.schemas.values():
            require_shallow(schema)
        mapping = metadata.properties.get(NAME_MAPPING)
        self.has_name_mapping = mapping is not None
        self._mapped_names = dict(_mapped_names(json.loads(mapping or "[]")))
        self._partition_sources: Collection[int | None] = {
            field.source_id
            for spec in metadata.specs.values()
            for field in spec
            if field.transform == IDENTITY
        }

    def columns(self, struct: Mapping[str, Any]) -> tuple[Column, ...]:
        return tuple(map(self._field, struct["fields"]))

    def references(self, schema: TableSchema) -> dict[int, Reference]:
        """Every field that the table ever had, by id: a dropped one may still be a delete key."""
        found: dict[int, Reference] = {}
        for each in (*(s for _, s in sorted(self._metadata.schemas.items())), schema):
            found.update(_references(self.columns(each), ()))
        return found

    def current_references(self) -> dict[int, Reference]:
        return dict(_references(self.columns(self._metadata.schema), ()))

    def _field(self, field: SchemaField) -> Column:
        column = self._type(field["name"], field["id"], field["type"], field["required"])
        return replace(
            column,
            constant_key=str(field["id"]) if field["id"] in self._partition_sources else None,
            metadata=json.dumps({"comment": field["doc"]} if field.get("doc") is not None else {}),
            default=_default(column, field.get("initial-default")),
        )

    def _type(self, name: str, field_id: int, kind: FieldType, required: bool) -> Column:
        names = self._mapped_names.get(field_id, ()) if self.has_name_mapping else (name,)
        column = Column(name, "struct", not required, stored_names=names, field_id=field_id)
        if isinstance(kind, str):
            return _with_kind(column, kind.lower().replace(" ", ""))
        if kind["type"] == "struct":
            return replace(column, children=self.columns(kind))
        parts = ("element",) if kind["type"] == "list" else ("key", "value")
        children = tuple(
            self._type(part, kind[f"{part}-id"], kind[part], kind.get(f"{part}-required", True))
            for part in parts
        )
        return replace(
            column, type_name="array" if kind["type"] == "list" else "map", children=children
        )


def walk(kind: FieldType) -> Iterator[tuple[int, FieldType]]:
    """The id and the type, in its JSON form, of all that a schema or a type holds at any depth."""
    if isinstance(kind, str):
        return
    parts = [(field["id"], field["type"]) for field in kind.get("fields", ())]
    parts += [(kind[f"{p}-id"], kind[p]) for p in ("element", "key", "value") if p in kind]
    for field_id, inner in parts:
        yield field_id, inner
        yield from walk(inner)


def _with_kind(column: Column, kind: str) -> Column:
    if kind == "variant":
        return replace(column, type_name=kind, children=VARIANT_PARTS, holds_variant=True)
    if fixed := re.fullmatch(r"fixed\[(\d+)\]", kind):
        return replace(column, type_name="binary", fixed_length=int(fixed[1]))
    if kind.startswith(("geometry", "geography")):
        kind = kind.partition("(")[0]
    if primitive_type(_KINDS.get(kind, kind)) is None:
        raise UnsupportedTableError(
            f"The column {column.name!r} has the unknown type {kind!r}. "
            "Upgrade dv_spark, or use the Iceberg Spark runtime."
        )
    return replace(column, type_name=_KINDS.get(kind, kind), is_uuid=kind == "uuid")


def _default(column: Column, value: Any) -> pa.Scalar | None:
    return None if value is None else pa.scalar(_from_json(column, value), column.arrow_type)


def _from_json(column: Column, value: Any) -> Any:
    kind = column.arrow_type
    if value is None:
        return None
    if column.kind is Kind.STRUCT:
        return {
            child.name: _from_json(child, value[str(child.field_id)])
            if str(child.field_id) in value
            else child.default
            for child in column.children
        }
    if column.kind is Kind.ARRAY:
        return [_from_json(column.children[0], item) for item in value]
    if column.kind is Kind.MAP:
        pairs = zip(value["keys"], value["values"], strict=True)
        return [tuple(map(_from_json, column.children, pair)) for pair in pairs]
    if pa.types.is_time(kind):
        return pa.scalar(f"1970-01-01T{value}").cast(pa.timestamp("us")).value
    if pa.types.is_temporal(kind):
        return pa.scalar(value).cast(kind).value
    if pa.types.is_decimal(kind):
        return Decimal(str(value))
    if pa.types.is_floating(kind):
        return float(value)
    return bytes.fromhex(value) if column.kind is Kind.BINARY else value


def _mapped_names(fields: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, tuple[str, ...]]]:
    for field in fields:
        if field.get("field-id") is not None:
            yield field["field-id"], tuple(field["names"])
        yield from _mapped_names(field.get("fields") or ())


def _references(
    columns: Sequence[Column], parents: tuple[Column, ...]
) -> Iterator[tuple[int, Reference]]:
    for column in columns:
        assert column.field_id is not None
        yield column.field_id, Reference((*parents, column))
        if column.kind is Kind.STRUCT:
            yield from _references(column.children, (*parents, column))
