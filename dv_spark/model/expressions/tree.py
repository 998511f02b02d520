"""The nodes of an expression. Each has the type that Spark gives it."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import pyarrow as pa

from dv_spark.errors import DvError, UnsupportedTableError
from dv_spark.model.column_kinds import Kind, primitive_type
from dv_spark.model.schema import Reference

# Dates are days here, timestamps microseconds, and decimals their unscaled 64-bit integers.
Values = pa.Array | pa.Scalar


class Doubt(Exception):
    """Some row's value cannot be had exactly, as on overflow. Spark must evaluate such rows.

    So the scan never needs to know whether Spark would wrap, give null or raise.
    """

    def unforeseen(self) -> DvError:
        """For an expression that was taken from Spark as one that raises no doubt."""
        return UnsupportedTableError(
            "dv_spark cannot evaluate an expression of this query on the table's values. "
            "Set spark.dv.pushdown.expressions to false."
        )


class Op(Enum):
    AND = auto()
    OR = auto()
    NOT = auto()
    CASE = auto()  # Conditions and values in turn, and then the value where no condition holds.
    COALESCE = auto()
    IS_NULL = auto()
    EQUAL = auto()
    SAME = auto()  # Equal, or both null.
    LESS = auto()
    IN = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    REMAINDER = auto()
    POSITIVE_REMAINDER = auto()
    NEGATE = auto()
    ABS = auto()
    CAST = auto()
    UNSCALED = auto()
    LIKE = auto()
    SUBSTRING = auto()
    LENGTH = auto()
    YEAR = auto()
    QUARTER = auto()
    MONTH = auto()
    DAY_OF_MONTH = auto()
    DAY_OF_YEAR = auto()
    DAY_OF_WEEK = auto()
    DATE_OF = auto()  # Of a timestamp, in a zone that is a fixed number of seconds ahead of UTC.


class _Typed:
    type_name: str

    @cached_property
    def kind(self) -> Kind:
        return Kind.of(self.type_name)

    @cached_property
    def arrow_type(self) -> pa.DataType:
        return primitive_type(self.type_name)

    @cached_property
    def computed_type(self) -> pa.DataType:
        """That of its `Values`."""
        if self.kind is Kind.DATE:
            return pa.int32()
        is_long = self.kind in (Kind.DECIMAL, Kind.TIMESTAMP, Kind.TIMESTAMP_NTZ)
        return pa.int64() if is_long else self.arrow_type

    @property
    def scale(self) -> int:
        return int(self.arrow_type.scale) if self.kind is Kind.DECIMAL else 0


@dataclass(frozen=True)
class Field(_Typed):
    reference: Reference

    @property
    def type_name(self) -> str:  # type: ignore[override]
        return self.reference.leaf.type_name


@dataclass(frozen=True)
class Literal(_Typed):
    type_name: str
    # A float is in hexadecimal, which keeps -0.0 apart from 0.0.
    value: int | bytes | str | None


@dataclass(frozen=True)
class Call(_Typed):
    op: Op
    type_name: str
    arguments: tuple["Expression", ...]

    def __hash__(self) -> int:
        return hash((self.op, self.arguments[0], self.arguments[-1]))  # A list may be long.


Expression = Field | Literal | Call


def nodes(expression: Expression) -> Iterator[Expression]:
    yield expression
    for argument in expression.arguments if isinstance(expression, Call) else ():
        yield from nodes(argument)


def fields_of(expression: Expression) -> list[Reference]:
    return [node.reference for node in nodes(expression) if isinstance(node, Field)]
