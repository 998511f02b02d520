"""A table's columns, in terms that both formats, Spark and Arrow map onto."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import ConfigError, UnsupportedTableError, suggestion

ColumnPath = tuple[str, ...]

_PRIMITIVES = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.null(),
}
# Iceberg types that Arrow can hold and Spark cannot. Its schema shows them as binary.
_BEYOND_SPARK = {
    "time": pa.time64("us"),
    "timestamp_ns": pa.timestamp("ns"),
    "timestamptz_ns": pa.timestamp("ns", "UTC"),
    "geometry": pa.binary(),
    "geography": pa.binary(),
}


def primitive_type(kind: str) -> pa.DataType | None:
    if match := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", kind):
        return pa.decimal128(int(match[1]), int(match[2])) if 0 < int(match[1]) <= 38 else None
    if re.fullmatch(r"interval (year|month)( to month)?", kind):
        return pa.int32()
    if re.fullmatch(r"interval (day|hour|minute|second)( to (hour|minute|second))?", kind):
        return pa.duration("us")
    return _PRIMITIVES.get(kind, _BEYOND_SPARK.get(kind))


class Matching(Enum):
    """How a table's columns are found in its data files. After "or": in files without ids."""

    NAME = auto()
    ID = auto()
    ID_OR_NAME = auto()
    ID_OR_POSITION = auto()


class Derived(Enum):
    """The value of a column that comes from where its row is, rather than from what it holds."""

    PATH = auto()
    INPUT_FILE_NAME = auto()
    FILE_NAME = auto()
    FILE_SIZE = auto()
    FILE_NUMBER = auto()
    POSITION = auto()
    ROW_ID = auto()
    SEQUENCE_NUMBER = auto()
    STRUCT = auto()  # Of other derived columns.
    UNAVAILABLE = auto()  # A connector has it, and dv_spark does not.


@dataclass(frozen=True)
class Column:
    """A column or any part of one. An array has one child, and a map two: key and value."""

    name: str
    kind: str  # The type's name in Spark's JSON schema.
    nullable: bool = True
    children: tuple["Column", ...] = ()
    stored_names: tuple[str, ...] = ()  # What data files may call it.
    field_id: int | None = None
    constant_key: str | None = None  # Set where metadata may hold its value for a whole file.
    metadata: str = "{}"  # Spark's field metadata, as JSON.
    udt: str | None = None  # The Spark user-defined type that it stores, as JSON.
    collated: bool = False
    char_length: int | None = None
    holds_variant: bool = False  # Still true where it is shown as a struct.
    is_uuid: bool = False
    default: pa.Scalar | None = None  # Its value in files that lack it.
    derived: Derived | None = None

    @cached_property
    def arrow_type(self) -> pa.DataType:
        fields = [child.arrow_field for child in self.children]
        if self.kind in ("struct", "variant"):
            return pa.struct(fields)
        if self.kind == "array":
            return pa.list_(fields[0])
        if self.kind == "map":
            return pa.map_(fields[0].with_nullable(False), fields[1])
        return primitive_type(self.kind)

    @property
    def arrow_field(self) -> pa.Field:
        return pa.field(self.name, self.arrow_type, self.nullable)

    @property
    def is_primitive(self) -> bool:
        return self.kind not in ("struct", "variant", "array", "map")

    def walk(self) -> Iterator["Column"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def spark_field(self) -> dict[str, Any]:
        field = {"name": self.name, "type": self.spark_type(), "nullable": self.nullable}
        return {**field, "metadata": json.loads(self.metadata)}

    def spark_type(self) -> Any:
        if self.udt:
            return json.loads(self.udt)
        if self.kind == "struct":
            return spark_struct(self.children)
        if self.kind == "array":
            (item,) = self.children
            return {
                "type": "array",
                "elementType": item.spark_type(),
                "containsNull": item.nullable,
            }
        if self.kind == "map":
            key, value = self.children
            types = {"keyType": key.spark_type(), "valueType": value.spark_type()}
            return {"type": "map", **types, "valueContainsNull": value.nullable}
        return "binary" if self.kind in _BEYOND_SPARK else self.kind

    def narrowed_to(self, spark_type: Any) -> "Column":
        """This column with just the nested fields that Spark asks for, in Spark's order."""
        if self.udt:
            return self
        if self.kind == "struct":
            return replace(self, children=narrow(self.children, spark_type))
        if self.kind in ("array", "map"):
            parts = ("elementType",) if self.kind == "array" else ("keyType", "valueType")
            pairs = zip(self.children, parts, strict=True)
            return replace(self, children=tuple(c.narrowed_to(spark_type[p]) for c, p in pairs))
        return self


VARIANT_PARTS = tuple(Column(n, "binary", stored_names=(n,)) for n in ("value", "metadata"))


def without_variants(column: Column) -> Column:
    """Shows each variant as its struct of two binaries, for a Spark that has no such type."""
    kind = "struct" if column.kind == "variant" else column.kind
    return replace(column, kind=kind, children=tuple(map(without_variants, column.children)))


def spark_struct(columns: Sequence[Column]) -> dict[str, Any]:
    return {"type": "struct", "fields": [column.spark_field() for column in columns]}


def require_spark_types(columns: Sequence[Column]) -> None:
    for column in columns:
        for part in column.walk():
            if part.kind in _BEYOND_SPARK:
                raise UnsupportedTableError(
                    f"The column {column.name!r} holds the Iceberg type {part.kind}, which Spark "
                    "cannot represent. Leave it out, or read it with dv_spark.plan()."
                )


def arrow_schema(columns: Sequence[Column]) -> pa.Schema:
    return pa.schema([column.arrow_field for column in columns])


def narrow(columns: Sequence[Column], struct: dict[str, Any]) -> tuple[Column, ...]:
    return tuple(find(columns, f["name"]).narrowed_to(f["type"]) for f in struct["fields"])


def find(columns: Sequence[Column], name: str) -> Column:
    """An exact match, or else the only one that differs in case, as in Spark."""
    matches = [column for column in columns if column.name == name] or [
        column for column in columns if column.name.lower() == name.lower()
    ]
    if len(matches) != 1:
        known = [column.name for column in columns]
        raise ConfigError(f"The table has no column {name!r}. {suggestion(name, known)}")
    return matches[0]


@dataclass(frozen=True)
class Reference:
    """A column, or a field reached through structs: the chain from the top level down to it."""

    chain: tuple[Column, ...]

    @classmethod
    def to(cls, columns: Sequence[Column], path: Sequence[str]) -> "Reference":
        chain: list[Column] = []
        for name in path:
            if chain and chain[-1].kind != "struct":
                raise ConfigError(f"{chain[-1].name!r} is no struct, so it has no field {name!r}.")
            chain.append(find(chain[-1].children if chain else columns, name))
        return cls(tuple(chain))

    def __hash__(self) -> int:
        return hash(self.path)

    @property
    def leaf(self) -> Column:
        return self.chain[-1]

    @cached_property
    def path(self) -> ColumnPath:
        return tuple(column.name for column in self.chain)

    def as_column(self) -> Column:
        """The top-level column, with nothing in it but the way down."""
        column = self.leaf
        for parent in reversed(self.chain[:-1]):
            column = replace(parent, children=(column,))
        return column

    def descend(self, values: pa.Array) -> pa.Array:
        """The field's values within those of `as_column`, null where a struct above it is."""
        depth = len(self.chain) - 1
        return pc.struct_field(values, [0] * depth) if depth else values

    def __str__(self) -> str:
        return ".".join(self.path)
