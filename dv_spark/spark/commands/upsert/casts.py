"""Casts a change's value to its column's type, or raises where that would alter it."""

from dataclasses import replace

from pyspark.sql import Column as SparkColumn
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dv_spark.errors import ConfigError
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column, find, spark_struct

_FLOATS = T.FloatType | T.DoubleType
_TIMES = T.DateType | T.TimestampType | T.TimestampNTZType
# Spark would also take 19723 for a year and 12:30 for today, and drop nanoseconds and offsets.
_TIME = "^ *[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([ T]([0-9:]+([.][0-9]{0,6}0*)?)?(%s)?)? *$"
_ANY_ZONE, _UTC = " *[A-Z+-].*", " *(Z|UTC|[+-]00(:?00)?)"


def spark_type(column: Column) -> T.DataType:
    """With every part nullable. Required ones are checked as they are written."""

    def relaxed(part: Column) -> Column:
        return replace(
            part, nullable=True, metadata="{}", children=tuple(map(relaxed, part.children))
        )

    return T.StructType.fromJson(spark_struct([relaxed(column)]))[0].dataType


def fitted(field: T.StructField, column: Column) -> SparkColumn:
    source, target = "`" + field.name.replace("`", "``") + "`", spark_type(column)
    return F.expr(_converted(source, field.dataType, column, 0)).cast(target)


def _converted(value: str, kind: T.DataType, column: Column, depth: int) -> str:
    """SQL for the value in the column's type, by name at every depth. It raises on a loss."""
    item = f"item{depth}"
    if isinstance(kind, T.NullType):
        return value
    if column.kind is Kind.STRUCT and isinstance(kind, T.StructType):
        fields = {find(column.children, field.name).name: field for field in kind}
        if len(fields) == len(column.children) == len(kind):
            parts = [
                _converted(
                    f"{value}.`{fields[c.name].name.replace('`', '``')}`",
                    fields[c.name].dataType,
                    c,
                    depth,
                )
                for c in column.children
            ]
            return f"IF({value} IS NULL, NULL, struct({', '.join(parts)}))"
    elif column.kind is Kind.ARRAY and isinstance(kind, T.ArrayType):
        element = _converted(item, kind.elementType, column.children[0], depth + 1)
        return f"transform({value}, {item} -> {element})"
    elif column.kind is Kind.MAP and isinstance(kind, T.MapType):
        key = _converted(f"{item}.key", kind.keyType, column.children[0], depth + 1)
        held = _converted(f"{item}.value", kind.valueType, column.children[1], depth + 1)
        return f"map_from_entries(transform(map_entries({value}), {item} -> struct({key}, {held})))"
    elif column.is_primitive and _is_castable(kind, spark_type(column)):
        return _cast(value, kind, column)
    raise ConfigError(
        f"The changes hold {column.name!r} as {kind.simpleString()}, and the table as "
        f"{spark_type(column).simpleString()}. Cast it."
    )


def _cast(value: str, kind: T.DataType, column: Column) -> str:
    target = spark_type(column)
    if kind == target:
        return value
    if isinstance(kind, T.StringType) and isinstance(target, T.IntegralType):
        # pandas writes 5.0 in a column with nulls. Longer numbers it may have rounded.
        value = f"regexp_replace({value}, '^(-?[0-9]{{1,15}})[.]0+$', '$1')"
    cast = f"try_cast({value} AS {target.simpleString()})"
    is_lost = f"{cast} IS NULL OR {_is_altered(value, cast, kind, target)}"
    # As hex, a name cannot end the literal.
    name = f"string(X'{repr(column.name).encode().hex()}')"
    message = (
        f"concat('ConfigError: The value ', string({value}), ' does not fit the column ', {name}, "
        f"', which is {target.simpleString()}. Correct it, or cast it first.')"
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
            return f"({differs} OR NOT {value} RLIKE '{_TIME % zone}')"
        return differs
    if isinstance(target, T.StringType):
        return "false"
    return f"NOT try_cast({cast} AS {kind.simpleString()}) <=> {value}"
