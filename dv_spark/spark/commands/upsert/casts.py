"""Casts a change's value to its column's type, or raises where that would alter it."""

from dataclasses import replace

from pyspark.sql import Column as SparkColumn
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dv_spark.errors import ConfigError
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column, backquoted, find, spark_struct

_FLOATS = T.FloatType | T.DoubleType
_TIMES = T.DateType | T.TimestampType | T.TimestampNTZType
# Spark would also take 19723 for a year and 12:30 for today, and drop nanoseconds and offsets.
_TIME = "^ *[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([ T]([0-9:]+([.][0-9]{0,6}0*)?)?(%s)?)? *$"
_ANY_ZONE, _UTC = " *[A-Z+-].*", " *(Z|UTC|[+-]00(:?00)?)"
_AFTER_MIDNIGHT = "[0-9][ T](?!12:00(:00)? ?AM)[0:.]*[1-9]"
_UUID = "(?i)^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_TIME_OF_DAY = "^ *([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9](?:[.][0-9]{1,6}0*)?))? *$"
_MICROSECONDS_A_DAY = 86_400_000_000


def spark_type(column: Column) -> T.DataType:
    """With every part nullable. Required ones are checked as they are written."""

    def relaxed(part: Column) -> Column:
        name = "long" if part.kind is Kind.TIME else part.type_name
        children = tuple(map(relaxed, part.children))
        return replace(part, type_name=name, nullable=True, metadata="{}", children=children)

    return T.StructType.fromJson(spark_struct([relaxed(column)]))[0].dataType


def fitted(field: T.StructField, column: Column, keeps_new_fields: bool = False) -> SparkColumn:
    """With `keeps_new_fields`, nested fields that the column lacks follow its own, unchanged."""
    value = F.expr(_converted(backquoted(field.name), field.dataType, column, keeps_new_fields))
    return value if keeps_new_fields else value.cast(spark_type(column))


def _converted(value: str, kind: T.DataType, column: Column, keeps: bool, depth: int = 0) -> str:
    """SQL for the value in the column's type, by name at every depth. It raises on a loss."""
    item, target = f"item{depth}", spark_type(column)
    is_checked = any(part.is_uuid or part.kind is Kind.TIME for part in column.walk())
    if isinstance(kind, T.NullType) or (
        kind.simpleString() == target.simpleString() and not is_checked
    ):
        return value

    def inner(part: str, part_kind: T.DataType, child: Column) -> str:
        return _converted(part, part_kind, child, keeps, depth + 1)

    if column.kind is Kind.STRUCT and isinstance(kind, T.StructType):
        known = {child.name.lower() for child in column.children}
        new = [backquoted(f.name) for f in kind if keeps and f.name.lower() not in known]
        fields = {
            find(column.children, f.name).name: f for f in kind if backquoted(f.name) not in new
        }
        if len(fields) == len(column.children) == len(kind) - len(new):
            parts = [
                inner(f"{value}.{backquoted(fields[c.name].name)}", fields[c.name].dataType, c)
                + f" AS {backquoted(c.name)}"
                for c in column.children
            ]
            parts += [f"{value}.{name} AS {name}" for name in new]
            return f"IF({value} IS NULL, NULL, struct({', '.join(parts)}))"
    elif column.kind is Kind.ARRAY and isinstance(kind, T.ArrayType):
        return f"transform({value}, {item} -> {inner(item, kind.elementType, column.children[0])})"
    elif column.kind is Kind.MAP and isinstance(kind, T.MapType):
        key = inner(f"{item}.key", kind.keyType, column.children[0])
        held = inner(f"{item}.value", kind.valueType, column.children[1])
        return f"map_from_entries(transform(map_entries({value}), {item} -> struct({key}, {held})))"
    elif column.kind in (Kind.STRUCT, Kind.ARRAY, Kind.MAP) and isinstance(kind, T.StringType):
        # A text file's column of nulls has no shape, so it arrives as text.
        return _checked(value, "NULL", "true", column, f"a nested {column.kind.value}")
    elif column.kind is Kind.TIME:
        if count := _microseconds(value, kind):
            is_lost = f"({count} BETWEEN 0 AND {_MICROSECONDS_A_DAY - 1}) IS NOT TRUE"
            return _checked(value, count, is_lost, column, "a time of day such as 12:30:01.5")
    elif column.is_uuid:
        if isinstance(kind, T.StringType):
            is_lost = f"length({value}) != 36 OR NOT {value} RLIKE '{_UUID}'"
            return _checked(value, f"lower({value})", is_lost, column, "uuid")
    elif column.is_primitive and _is_castable(kind, target):
        return _cast(value, kind, target, column)
    shown = "uuid" if column.is_uuid else "time" if column.kind is Kind.TIME else None
    raise ConfigError(
        f"The changes hold {column.name!r} as {kind.simpleString()}, and the table as "
        f"{shown or target.simpleString()}. Cast it."
    )


def _microseconds(value: str, kind: T.DataType) -> str | None:
    """SQL for a time of day's distance from midnight, if the type can hold one."""
    if isinstance(kind, T.LongType):
        return value
    if isinstance(kind, T.DayTimeIntervalType):
        seconds = f"CAST(CAST({value} AS INTERVAL SECOND) AS DECIMAL(20, 6))"
    elif isinstance(kind, T.StringType) or kind.simpleString().startswith("time("):
        hour, minute, second = (
            f"regexp_extract(string({value}), '{_TIME_OF_DAY}', {group})" for group in (1, 2, 3)
        )
        minutes = f"try_cast({hour} AS INT) * 60 + try_cast({minute} AS INT)"
        seconds = f"({minutes}) * 60 + CAST(concat('0', {second}) AS DECIMAL(8, 6))"
    else:
        return None
    return f"try_cast(({seconds}) * 1000000 AS BIGINT)"


def _cast(value: str, kind: T.DataType, target: T.DataType, column: Column) -> str:
    if isinstance(kind, T.StringType) and isinstance(target, T.IntegralType):
        # pandas writes 5.0 in a column with nulls. Longer numbers it may have rounded.
        value = f"regexp_replace({value}, '^(-?[0-9]{{1,15}})[.]0+$', '$1')"
    cast = f"try_cast({value} AS {target.simpleString()})"
    is_lost = f"{cast} IS NULL OR {_is_altered(value, cast, kind, target)}"
    return _checked(value, cast, is_lost, column, target.simpleString())


def _checked(value: str, cast: str, is_lost: str, column: Column, type_name: str) -> str:
    # As hex, a name cannot end the literal.
    name = f"string(X'{repr(column.name).encode().hex()}')"
    message = (
        f"concat('ConfigError: The value ', string({value}), ' does not fit the column ', {name}, "
        f"', which is {type_name}. Correct it, or cast it first.')"
    )
    return f"IF({value} IS NOT NULL AND ({is_lost}), raise_error({message}), {cast})"


def _is_castable(kind: T.DataType, target: T.DataType) -> bool:
    """Spark would also take a number for a boolean, or for seconds since 1970."""
    if isinstance(kind, T.StringType) or isinstance(target, T.StringType):
        return isinstance(kind, T.AtomicType)
    families = (T.NumericType, _TIMES)
    return kind == target or any(isinstance(kind, f) and isinstance(target, f) for f in families)


def _is_altered(value: str, cast: str, kind: T.DataType, target: T.DataType) -> str:
    if isinstance(target, _FLOATS) and not isinstance(kind, T.IntegralType):
        # Rounding a fraction is what a float is for. Overflow is not.
        infinity = "double('inf')"
        return f"(abs({cast}) = {infinity} AND NOT string({value}) RLIKE '(?i)inf')"
    if isinstance(kind, T.StringType):
        wider = {T.DecimalType: "DOUBLE", T.DateType: "TIMESTAMP_NTZ"}.get(type(target))
        differs = f"CAST({cast} AS {wider}) != try_cast({value} AS {wider})" if wider else "false"
        if isinstance(target, T.DecimalType):
            # A double holds too few digits to show every loss.
            return f"({differs} OR {value} RLIKE '[.][0-9]{{{target.scale},}}[1-9][0-9]* *$')"
        if isinstance(target, _TIMES):
            zone = _UTC if isinstance(target, T.TimestampNTZType) else _ANY_ZONE
            # A date's cast drops any time, also one that the wider cast cannot read.
            differs = f"coalesce({differs}, {value} RLIKE '{_AFTER_MIDNIGHT}')"
            return f"({differs} OR NOT {value} RLIKE '{_TIME % zone}')"
        return differs
    if isinstance(target, T.StringType):
        return "false"
    return f"NOT try_cast({cast} AS {kind.simpleString()}) <=> {value}"
