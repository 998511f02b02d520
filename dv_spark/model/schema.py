"""A table's columns, in terms that both formats, Spark and Arrow map onto."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import ConfigError, UnsupportedTableError, suggestion
from dv_spark.model.column_kinds import BEYOND_SPARK, Kind, primitive_type

ColumnPath = tuple[str, ...]


class Matching(Enum):
    """How a table's columns are found in its data files. After "or": in files without ids."""

    NAME = auto()  # In any letter case, if none matches exactly.
    EXACT_NAME = auto()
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
    type_name: str  # As in Spark's JSON schema, such as "long" or "decimal(9,2)".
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
    fixed_length: int | None = None  # Of a binary column whose values all have that many bytes.
    default: pa.Scalar | None = None  # Its value in files that lack it.
    derived: Derived | None = None

    @cached_property
    def kind(self) -> Kind:
        return Kind.of(self.type_name)

    @cached_property
    def arrow_type(self) -> pa.DataType:
        fields = [child.arrow_field for child in self.children]
        if self.kind in (Kind.STRUCT, Kind.VARIANT):
            return pa.struct(fields)
        if self.kind is Kind.ARRAY:
            return pa.list_(fields[0])
        if self.kind is Kind.MAP:
            return pa.map_(fields[0].with_nullable(False), fields[1])
        return primitive_type(self.type_name)

    @property
    def arrow_field(self) -> pa.Field:
        return pa.field(self.name, self.arrow_type, self.nullable)

    @property
    def is_primitive(self) -> bool:
        return self.kind not in (Kind.STRUCT, Kind.VARIANT, Kind.ARRAY, Kind.MAP)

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
        if self.kind is Kind.STRUCT:
            return spark_struct(self.children)
        if self.kind is Kind.ARRAY:
            (item,) = self.children
            return {
                "type": "array",
                "elementType": item.spark_type(),
                "containsNull": item.nullable,
            }
        if self.kind is Kind.MAP:
            key, value = self.children
            types = {"keyType": key.spark_type(), "valueType": value.spark_type()}
            return {"type": "map", **types, "valueContainsNull": value.nullable}
        return "binary" if self.kind in BEYOND_SPARK else self.type_name

    def narrowed_to(self, spark_type: Any) -> "Column":
        """This column with just the nested fields that Spark asks for, in Spark's order."""
        if self.udt:
            return self
        if self.kind is Kind.STRUCT:
            return replace(self, children=narrow(self.children, spark_type))
        if self.kind in (Kind.ARRAY, Kind.MAP):
            parts = ("elementType",) if self.kind is Kind.ARRAY else ("keyType", "valueType")
            pairs = zip(self.children, parts, strict=True)
            return replace(self, children=tuple(c.narrowed_to(spark_type[p]) for c, p in pairs))
        return self


VARIANT_PARTS = tuple(Column(n, "binary", stored_names=(n,)) for n in ("value", "metadata"))


def without_variants(column: Column) -> Column:
    """Shows each variant as its struct of two binaries, for a Spark that has no such type."""
    name = "struct" if column.kind is Kind.VARIANT else column.type_name
    return replace(column, type_name=name, children=tuple(map(without_variants, column.children)))


def spark_struct(columns: Sequence[Column]) -> dict[str, Any]:
    return {"type": "struct", "fields": [column.spark_field() for column in columns]}


def require_spark_types(columns: Sequence[Column]) -> None:
    for column in columns:
        for part in column.walk():
            if part.kind in BEYOND_SPARK:
                raise UnsupportedTableError(
                    f"The column {column.name!r} holds the Iceberg type {part.type_name}, which "
                    "Spark cannot represent. Leave it out, or read it with dv_spark.plan()."
                )


def arrow_schema(columns: Sequence[Column]) -> pa.Schema:
    return pa.schema([column.arrow_field for column in columns])


def narrow(columns: Sequence[Column], struct: dict[str, Any]) -> tuple[Column, ...]:
    return tuple(find(columns, f["name"]).narrowed_to(f["type"]) for f in struct["fields"])


def backquoted(name: str) -> str:
    """For Spark, which would take a dot in it for a step into a struct."""
    return "`" + name.replace("`", "``") + "`"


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
            if chain and chain[-1].kind is not Kind.STRUCT:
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
