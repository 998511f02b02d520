"""Translates the expressions that Spark pushes, where the scan gives exactly Spark's answer."""

import base64
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from dv_spark.errors import ConfigError
from dv_spark.model.column_kinds import FLOATS, Kind
from dv_spark.model.predicates import (
    FALSE,
    TEXT_MATCHES,
    TRUE,
    AllOf,
    AnyOf,
    Condition,
    Operator,
    Predicate,
)
from dv_spark.model.schema import Column, Reference


class Expression(TypedDict, total=False):
    """A column, a call or a literal, as Expressions.java or Offers.java writes it."""

    column: list[str]
    function: str  # By Spark's name, of which each version has more.
    arguments: list["Expression"]
    distinct: bool
    numbers: str  # All the values of a long IN list, as big-endian longs in Base64.
    escape: str
    zone_seconds: int
    type: str | dict[str, Any]
    value: str | int | bool | None


_MIRRORED = {
    Operator.EQUAL: Operator.EQUAL,
    Operator.NOT_EQUAL: Operator.NOT_EQUAL,
    Operator.LESS: Operator.GREATER,
    Operator.LESS_EQUAL: Operator.GREATER_EQUAL,
    Operator.GREATER: Operator.LESS,
    Operator.GREATER_EQUAL: Operator.LESS_EQUAL,
}
_OPERATORS = {
    **{operator.value: operator for operator in _MIRRORED},
    "<>": Operator.NOT_EQUAL,
    "<=>": Operator.EQUAL,
    "IN": Operator.IN,
    "STARTS_WITH": Operator.STARTS_WITH,
    "ENDS_WITH": Operator.ENDS_WITH,
    "CONTAINS": Operator.HAS,
}


class Inexact(Exception):
    """The expression must be left to Spark."""


def to_reference(expression: Expression, columns: Sequence[Column]) -> Reference:
    if "column" not in expression:
        raise Inexact
    try:
        return Reference.to(columns, expression["column"])
    except ConfigError:
        raise Inexact from None


def to_predicate(
    expression: Expression, columns: Sequence[Column], negated: bool = False
) -> Predicate:
    function, arguments = expression.get("function"), expression.get("arguments", [])
    if function == "NOT":
        return to_predicate(arguments[0], columns, not negated)
    if function in ("AND", "OR"):
        terms = tuple(to_predicate(argument, columns, negated) for argument in arguments)
        return AllOf(terms) if (function == "AND") != negated else AnyOf(terms)
    if function in ("ALWAYS_TRUE", "ALWAYS_FALSE"):
        return TRUE if (function == "ALWAYS_TRUE") != negated else FALSE
    if function in ("IS_NULL", "IS_NOT_NULL"):
        is_null = (function == "IS_NULL") != negated
        return Condition(
            to_reference(arguments[0], columns),
            Operator.IS_NULL if is_null else Operator.IS_NOT_NULL,
        )
    if function == "BOOLEAN_EXPRESSION":
        return to_predicate(arguments[0], columns, negated)
    if "numbers" in expression:
        reference = to_reference(arguments[0], columns)
        kind = _literals(arguments[1:], reference.leaf).type
        numbers = np.frombuffer(base64.b64decode(expression["numbers"]), ">i8")
        values = pa.array(np.sort(numbers).astype(f"i{kind.byte_width}")).view(kind)
        return Condition(reference, Operator.NOT_IN if negated else Operator.IN, values)
    if function in _OPERATORS:
        return _comparison(function, arguments, columns, negated)
    return _comparison("=", [expression, {"type": "boolean", "value": True}], columns, negated)


def _comparison(
    function: str, arguments: Sequence[Expression], columns: Sequence[Column], negated: bool
) -> Predicate:
    operator = _OPERATORS[function]
    if operator in _MIRRORED and "column" in arguments[1]:
        operator, arguments = _MIRRORED[operator], arguments[::-1]
    reference = to_reference(arguments[0], columns)
    leaf = reference.leaf
    # Spark pads CHAR by settings of its own, and its long IN lists tell -0.0 from 0.0.
    if leaf.collated or leaf.char_length or (operator is Operator.IN and leaf.kind in FLOATS):
        raise Inexact
    if operator in TEXT_MATCHES and leaf.kind is not Kind.STRING:
        raise Inexact
    values = _literals(arguments[1:], leaf)
    if leaf.kind is Kind.BINARY and values.null_count:
        raise Inexact  # Spark 4.1 crashes when it logs such a filter as pushed.
    if function == "<=>" and values.null_count:
        return Condition(reference, Operator.IS_NOT_NULL if negated else Operator.IS_NULL)
    if not len(values) and negated:
        raise Inexact
    if values.null_count == len(values) or (negated and values.null_count):
        return FALSE
    condition = Condition(reference, operator.opposite if negated else operator, values.drop_null())
    if function == "<=>" and negated:
        return AnyOf((condition, Condition(reference, Operator.IS_NULL)))
    return condition


def _literals(expressions: Sequence[Expression], column: Column) -> pa.Array:
    kind = column.arrow_type
    if not column.is_primitive or any(e.get("type") != column.type_name for e in expressions):
        raise Inexact
    values = [expression["value"] for expression in expressions]

    def convert(function: Callable[[Any], object]) -> list[object]:
        return [None if value is None else function(value) for value in values]

    try:
        if pa.types.is_floating(kind):
            return pa.array(convert(float.fromhex), pa.float64())
        if pa.types.is_decimal(kind):
            return pa.array(convert(Decimal), kind)
        if column.kind in (Kind.STRING, Kind.BINARY):
            return pa.array(convert(base64.b64decode), pa.binary()).cast(kind)
        return pa.array(values, kind)
    except ValueError:
        raise Inexact from None
