"""Lets Spark group by any column, so that two values fall together only if they are the same.

Spark cannot group by maps or variants, takes -0.0 for 0.0, and may compare strings by a collation.
"""

from dataclasses import replace

from pyspark.sql import Column as Expression
from pyspark.sql import functions as F

from dv_spark.errors import UnsupportedTableError
from dv_spark.model.column_kinds import BEYOND_SPARK, FLOATS, Kind
from dv_spark.model.schema import Column, without_variants


class Compared:
    """A column under the plain `name`.

    It is read as `scanned`, extended by `derived`, and grouped by `groups` with `aggregates`. From
    these the SQL `value` gives it back.
    """

    def __init__(self, column: Column, name: str) -> None:
        _require_comparable(column)
        self.column, self.scanned, self.value = column, {name: column}, name
        self.derived: dict[str, Expression] = {}
        self.groups, self.aggregates, exact = [name], list[str](), f"{name}_exact"
        if column.kind in FLOATS and not column.udt:
            # It stays a group, so that a filter on it can go below the shuffle.
            self.derived[exact] = F.expr(f"IF({name} = 0, string({name}), NULL)")
            self.groups.append(exact)
            self.value = f"coalesce({column.type_name}({exact}), {name})"
        elif (is_opaque := _is_opaque(column)) or _is_inexact(column):
            stored, plain = f"{name}_stored" if is_opaque else name, _as_stored(column)
            self.scanned.setdefault(stored, replace(plain, name=f"_change_{stored}"))
            self.derived[exact] = _exact(F.col(stored), plain)
            self.groups, self.aggregates = [exact], [f"first({name}) AS {name}"]


def _is_opaque(column: Column) -> bool:
    return any(part.udt or part.collated or part.holds_variant for part in column.walk())


def _is_inexact(column: Column) -> bool:
    return any(part.kind in (*FLOATS, Kind.MAP) for part in column.walk())


def _as_stored(column: Column) -> Column:
    children = tuple(map(_as_stored, column.children))
    plain = replace(column, children=children, udt=None, collated=False, metadata="{}")
    return without_variants(plain)


def _exact(value: Expression, column: Column) -> Expression:
    if not _is_inexact(column):
        return value
    if column.kind in FLOATS:
        return value.cast("string")
    if column.kind is Kind.ARRAY:
        return F.transform(value, lambda item: _exact(item, column.children[0]))
    if column.kind is Kind.MAP:
        entry = replace(column, type_name=Kind.STRUCT.value)
        return F.sort_array(F.transform(F.map_entries(value), lambda pair: _fields(pair, entry)))
    return F.when(value.isNotNull(), _fields(value, column))


def _fields(value: Expression, struct: Column) -> Expression:
    return F.struct(*(_exact(value.getField(child.name), child) for child in struct.children))


def _require_comparable(column: Column) -> None:
    for part in column.walk():
        if part.kind in BEYOND_SPARK:
            raise UnsupportedTableError(
                f"A commit of this range both deletes and inserts rows, so whole rows must be "
                f"compared, and Spark cannot represent the type {part.type_name} of the column "
                f"{column.name!r}. Choose a range without such a commit."
            )
