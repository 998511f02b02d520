"""The Arrow schema and the options with which pyarrow writes Parquet."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import ConfigError, UnsupportedTableError
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column
from dv_spark.model.uuids import parse_uuids

# Iceberg's vectorised reader fails on the encodings of version 2 pages.
WRITER_OPTIONS = {
    "compression": "zstd",
    "data_page_version": "1.0",
    "store_decimal_as_integer": True,
    "store_schema": False,
    "write_page_checksum": True,
}
# Only a version of 3 or more tells Spark that early dates are Gregorian. Without one, it goes by
# the reading session's settings, and may shift or refuse them.
KEY_VALUES = {"org.apache.spark.version": "3.5.0"}


def is_stored(column: Column) -> bool:
    """Both formats leave void out of their files."""
    return column.kind is not Kind.VOID


def with_field_ids(columns: Sequence[Column], uses_stored_names: bool = False) -> pa.Schema:
    return pa.schema(_fields(columns, uses_stored_names, "The table"))


def _fields(columns: Sequence[Column], uses_stored_names: bool, owner: str) -> list[pa.Field]:
    fields = [_field(column, uses_stored_names) for column in filter(is_stored, columns)]
    if not fields:
        raise UnsupportedTableError(
            f"{owner} has no field that a Parquet file can hold. Add one that is neither void "
            "nor a partition column."
        )
    return fields


def _field(column: Column, uses_stored_names: bool) -> pa.Field:
    kind = column.arrow_type
    if column.children or column.kind is Kind.STRUCT:
        kind = _nested_type(column, uses_stored_names)
    elif column.is_uuid:
        kind = pa.uuid()
    elif column.fixed_length is not None:
        kind = pa.binary(column.fixed_length)
    name = column.stored_names[0] if uses_stored_names and column.stored_names else column.name
    metadata = None if column.field_id is None else {"PARQUET:field_id": str(column.field_id)}
    return pa.field(name, kind, column.nullable, metadata)


def _nested_type(column: Column, uses_stored_names: bool) -> pa.DataType:
    if column.kind in (Kind.ARRAY, Kind.MAP) and not all(map(is_stored, column.children)):
        raise UnsupportedTableError(
            f"The {column.type_name} {column.name!r} holds void, which a Parquet file cannot. "
            "Give it another type."
        )
    children = _fields(column.children, uses_stored_names, f"The struct {column.name!r}")
    if column.kind is Kind.ARRAY:
        return pa.list_(children[0])
    if column.kind is Kind.MAP:
        return pa.map_(children[0].with_nullable(False), children[1])
    if column.holds_variant:  # Spark reads no variant whose parts are optional.
        return pa.struct(child.with_nullable(False) for child in children)
    return pa.struct(children)


def conformed(values: pa.Array, column: Column, field: pa.Field) -> pa.Array:
    """In the field's type. pyarrow refuses a required field's nulls even below a null struct."""
    kind = field.type
    if pa.types.is_struct(kind):
        stored = [(n, child) for n, child in enumerate(column.children) if is_stored(child)]
        parts = values.flatten()  # What lies below a null is no value, and needs no check.
        children = [
            conformed(parts[index], child, part)
            for (index, child), part in zip(stored, kind, strict=True)
        ]
        mask = values.is_null() if field.nullable else None
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    if kind.num_fields:
        # A map's items are structs of its two children.
        item = column if column.kind is Kind.MAP else column.children[0]
        buffers, items = values.buffers()[:2], [conformed(values.values, item, kind.field(0))]
    else:
        values = _primitive(values, column, kind)
        buffers, items = values.buffers(), None
    buffers[0] = buffers[0] if field.nullable else None
    return pa.Array.from_buffers(kind, len(values), buffers, offset=values.offset, children=items)


def _primitive(values: pa.Array, column: Column, kind: pa.DataType) -> pa.Array:
    if column.is_uuid:
        return parse_uuids(values, column.name)
    if column.fixed_length is not None:
        lengths = pc.binary_length(values.cast(pa.large_binary()))
        if len(wrong := lengths.filter(pc.not_equal(lengths, column.fixed_length))):
            raise ConfigError(
                f"The column {column.name!r} takes exactly {column.fixed_length} bytes, and a "
                f"value has {wrong[0]}. Give every value that length."
            )
    return values.cast(kind)
