"""The Arrow schema and the options with which pyarrow writes Parquet."""

from collections.abc import Sequence

import pyarrow as pa

from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column

# Iceberg's vectorised reader fails on the encodings of version 2 pages.
WRITER_OPTIONS = {
    "compression": "zstd",
    "data_page_version": "1.0",
    "store_decimal_as_integer": True,
    "store_schema": False,
    "write_page_checksum": True,
}


def with_field_ids(columns: Sequence[Column]) -> pa.Schema:
    return pa.schema(map(_field, columns))


def _field(column: Column) -> pa.Field:
    kind, children = column.arrow_type, list(map(_field, column.children))
    if column.kind is Kind.STRUCT:
        kind = pa.struct(children)
    elif column.kind is Kind.ARRAY:
        kind = pa.list_(children[0])
    elif column.kind is Kind.MAP:
        kind = pa.map_(*children)
    return pa.field(column.name, kind, column.nullable, {"PARQUET:field_id": str(column.field_id)})


def conformed(values: pa.Array, field: pa.Field) -> pa.Array:
    """In the field's type. pyarrow refuses a required field's nulls even below a null struct."""
    kind = field.type
    if pa.types.is_struct(kind):
        children = [conformed(values.field(index), child) for index, child in enumerate(kind)]
        mask = values.is_null() if field.nullable else None
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    if kind.num_fields:
        buffers, items = values.buffers()[:2], [conformed(values.values, kind.field(0))]
    else:
        values = values.cast(kind)
        buffers, items = values.buffers(), None
    buffers[0] = buffers[0] if field.nullable else None
    return pa.Array.from_buffers(kind, len(values), buffers, offset=values.offset, children=items)
