"""The types that a column can have."""

import re
from enum import Enum

import pyarrow as pa


class Kind(Enum):
    """A type without its parameters. The values begin the names of Spark's JSON schema."""

    BOOLEAN = "boolean"
    BYTE = "byte"
    SHORT = "short"
    INTEGER = "integer"
    LONG = "long"
    FLOAT = "float"
    DOUBLE = "double"
    DECIMAL = "decimal"
    STRING = "string"
    BINARY = "binary"
    DATE = "date"
    TIMESTAMP = "timestamp"
    TIMESTAMP_NTZ = "timestamp_ntz"
    INTERVAL = "interval"
    VOID = "void"
    STRUCT = "struct"
    ARRAY = "array"
    MAP = "map"
    VARIANT = "variant"
    TIME = "time"
    TIMESTAMP_NS = "timestamp_ns"
    TIMESTAMPTZ_NS = "timestamptz_ns"
    GEOMETRY = "geometry"
    GEOGRAPHY = "geography"

    @classmethod
    def of(cls, type_name: str) -> "Kind":
        return cls(type_name.partition("(")[0].partition(" ")[0])


INTEGERS = (Kind.BYTE, Kind.SHORT, Kind.INTEGER, Kind.LONG)
FLOATS = (Kind.FLOAT, Kind.DOUBLE)

_PRIMITIVES = {
    Kind.BOOLEAN: pa.bool_(),
    Kind.BYTE: pa.int8(),
    Kind.SHORT: pa.int16(),
    Kind.INTEGER: pa.int32(),
    Kind.LONG: pa.int64(),
    Kind.FLOAT: pa.float32(),
    Kind.DOUBLE: pa.float64(),
    Kind.STRING: pa.string(),
    Kind.BINARY: pa.binary(),
    Kind.DATE: pa.date32(),
    Kind.TIMESTAMP: pa.timestamp("us", "UTC"),
    Kind.TIMESTAMP_NTZ: pa.timestamp("us"),
    Kind.VOID: pa.null(),
}
# Iceberg types that Arrow can hold and Spark cannot. Its schema shows them as binary.
BEYOND_SPARK = {
    Kind.TIME: pa.time64("us"),
    Kind.TIMESTAMP_NS: pa.timestamp("ns"),
    Kind.TIMESTAMPTZ_NS: pa.timestamp("ns", "UTC"),
    Kind.GEOMETRY: pa.binary(),
    Kind.GEOGRAPHY: pa.binary(),
}
_BY_NAME = {kind.value: arrow for kind, arrow in (_PRIMITIVES | BEYOND_SPARK).items()}


def primitive_type(type_name: str) -> pa.DataType | None:
    if match := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", type_name):
        return pa.decimal128(int(match[1]), int(match[2])) if 0 < int(match[1]) <= 38 else None
    if re.fullmatch(r"interval (year|month)( to month)?", type_name):
        return pa.int32()
    if re.fullmatch(r"interval (day|hour|minute|second)( to (hour|minute|second))?", type_name):
        return pa.duration("us")
    return _BY_NAME.get(type_name)
