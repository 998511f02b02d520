"""What a table's schema lacks to take rows of another shape.

A path names the parts of `Column.children`, so it passes "element", "key" and "value" on its way
through arrays and maps.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from dv_spark.errors import ConfigError
from dv_spark.model.column_kinds import Kind, primitive_type
from dv_spark.model.schema import Column, ColumnPath, find

_PARTS = {Kind.ARRAY: ("elementType",), Kind.MAP: ("keyType", "valueType")}
_MOST_DIGITS = 38


@dataclass(frozen=True)
class AddedField:
    """It goes last in its struct. It and all its parts are optional."""

    parent: ColumnPath  # Empty at the top level.
    name: str
    spark_type: Any  # In Spark's JSON form.


@dataclass(frozen=True)
class Widened:
    path: ColumnPath
    type_name: str


SchemaChange = AddedField | Widened
CanWiden = Callable[[ColumnPath, str], bool]


def changes_to_hold(
    columns: Sequence[Column],
    fields: Sequence[Mapping[str, Any]],
    can_widen: CanWiden,
    parent: ColumnPath = (),
) -> Iterator[SchemaChange]:
    """`fields` are in Spark's JSON form. Any other difference is left to a cast of the values."""
    known, added = {column.name.lower() for column in columns}, set()
    for field in fields:
        name = field["name"]
        if name.lower() in known:
            column = find(columns, name)
            yield from _within(column, field["type"], can_widen, (*parent, column.name))
        elif name.lower() in added:
            raise ConfigError(f"The changes have two new columns called {name!r}. Rename one.")
        elif field["type"] != Kind.VOID.value:  # It has no type yet, and no value to lose.
            added.add(name.lower())
            yield AddedField(parent, name, field["type"])


def _within(
    column: Column, kind: Any, can_widen: CanWiden, path: ColumnPath
) -> Iterator[SchemaChange]:
    if isinstance(kind, str):
        wider = _holding_both(column, kind) if column.is_primitive else None
        if wider and wider != column.type_name and can_widen(path, wider):
            yield Widened(path, wider)
    elif kind["type"] == column.type_name and not column.udt:
        if column.kind is Kind.STRUCT:
            yield from changes_to_hold(column.children, kind["fields"], can_widen, path)
        for child, part in zip(column.children, _PARTS.get(column.kind, ()), strict=False):
            yield from _within(child, kind[part], can_widen, (*path, child.name))


def _holding_both(column: Column, type_name: str) -> str | None:
    """Of two decimals, one may have more digits before the point and the other after it."""
    ours, theirs = column.arrow_type, primitive_type(type_name)
    if theirs is None:
        return None
    if not (pa.types.is_decimal(ours) and pa.types.is_decimal(theirs)):
        return type_name
    scale = max(ours.scale, theirs.scale)
    precision = scale + max(kind.precision - kind.scale for kind in (ours, theirs))
    return f"decimal({precision},{scale})" if precision <= _MOST_DIGITS else None
