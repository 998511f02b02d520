"""Turns `filters=`, in pyarrow's list-of-tuples form, into a predicate."""

import math
from collections.abc import Collection, Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from dv_spark.errors import ConfigError, suggestion
from dv_spark.model import times
from dv_spark.model.predicates import (
    ABOVE,
    BELOW,
    COMPARISONS,
    FALSE,
    TRUE,
    AnyOf,
    Condition,
    Operator,
    Predicate,
    all_of,
)
from dv_spark.model.schema import Column, Reference

Filters = Sequence[Sequence[Any]]

_OPERATORS = {
    **{operator.value: operator for operator in COMPARISONS},
    "==": Operator.EQUAL,
    "in": Operator.IN,
    "not in": Operator.NOT_IN,
    "is": Operator.IS_NULL,
    "is not": Operator.IS_NOT_NULL,
}
_FORM = 'Give filters as a list such as [("id", ">", 5)], or as a list of such lists for OR.'


def parse_filters(filters: Filters | None, columns: Sequence[Column], time_zone: str) -> Predicate:
    if filters is None:
        return TRUE
    if not isinstance(filters, list | tuple) or not all(_is_filled_list(f) for f in filters):
        raise ConfigError(_FORM)
    if not filters:
        return TRUE
    groups = [filters] if isinstance(filters[0][0], str) else filters
    return AnyOf(
        tuple(all_of(_parse_term(term, columns, time_zone) for term in group) for group in groups)
    )


def _is_filled_list(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0


def _parse_term(term: Any, columns: Sequence[Column], time_zone: str) -> Predicate:
    if not _is_filled_list(term) or len(term) != 3 or not isinstance(term[0], str):
        raise ConfigError(_FORM)
    name, typed, value = term
    if not isinstance(typed, str) or typed not in _OPERATORS:
        raise ConfigError(f"Unknown operator {typed!r}. {suggestion(str(typed), _OPERATORS)}")
    operator = _OPERATORS[typed]
    is_top_level = any(column.name.lower() == name.lower() for column in columns)
    reference = Reference.to(columns, [name] if is_top_level else name.split("."))
    if operator in (Operator.IS_NULL, Operator.IS_NOT_NULL):
        if value is not None:
            raise ConfigError(f"{typed!r} takes only None. Use = or != for {value!r}.")
        return Condition(reference, operator)
    if reference.leaf.collated or not reference.leaf.is_primitive:
        raise ConfigError(
            f"filters= cannot compare {name!r}, which is nested or has a collation. "
            "Filter the DataFrame with where() instead."
        )
    takes_list = operator in (Operator.IN, Operator.NOT_IN)
    try:
        if takes_list:
            return _membership(reference, operator, value, time_zone)
        return _comparison(reference, operator, value, time_zone)
    except (TypeError, ValueError, ArithmeticError):
        raise ConfigError(
            f"Cannot apply {typed!r} to the {reference.leaf.type_name} column {name!r} and "
            f"{value!r}. Give {'a list of values' if takes_list else 'a value'} of its type."
        ) from None


def _membership(reference: Reference, operator: Operator, values: Any, time_zone: str) -> Predicate:
    if isinstance(values, str | bytes) or not isinstance(values, Collection | pa.Array):
        raise TypeError
    values = [_plain(value) for value in values]
    if operator is Operator.NOT_IN and any(value is None for value in values):
        return FALSE
    if not values:
        return FALSE if operator is Operator.IN else TRUE
    tests = [_comparison(reference, Operator.EQUAL, value, time_zone) for value in values]
    storable = [test.values for test in tests if isinstance(test, Condition)]
    if not storable:
        return FALSE if operator is Operator.IN else Condition(reference, Operator.IS_NOT_NULL)
    return Condition(reference, operator, pa.concat_arrays(storable))


def _plain(value: Any) -> Any:
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if isinstance(value, np.datetime64):
        micros = value.astype("datetime64[us]")
        if micros != value:
            raise ValueError
        return micros.item()
    return value.item() if isinstance(value, np.generic) else value


def _comparison(reference: Reference, operator: Operator, value: Any, time_zone: str) -> Predicate:
    value, kind = _plain(value), reference.leaf.arrow_type
    if value is None or pa.types.is_null(kind):
        return FALSE
    if isinstance(value, bool) != pa.types.is_boolean(kind):
        raise TypeError
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return _exact_comparison(reference, operator, value)
    if pa.types.is_floating(kind):
        if not isinstance(value, Real | Decimal | str):
            raise TypeError
        return Condition(reference, operator, pa.array([float(value)], pa.float64()))
    if pa.types.is_timestamp(kind):
        moment = times.to_datetime(value)
        if (moment.tzinfo and not kind.tz) or bool(getattr(moment, "nanosecond", None)):
            raise ValueError
        value = times.to_micros(moment, time_zone if kind.tz else "UTC")
        value *= 1000 if kind.unit == "ns" else 1
    if pa.types.is_date(kind):
        moment = times.to_datetime(value)
        value = moment.date()
        if moment != datetime(value.year, value.month, value.day):
            raise ValueError
    return Condition(reference, operator, pa.array([value], kind))


def _exact_comparison(reference: Reference, operator: Operator, value: Any) -> Predicate:
    """Compares whole numbers and decimals, also with a value that the column cannot hold."""
    kind = reference.leaf.arrow_type
    if pa.types.is_decimal(kind):
        scale, highest = kind.scale, 10**kind.precision - 1
        lowest = -highest
    else:
        scale, highest = 0, 2 ** (kind.bit_width - 1) - 1
        lowest = -highest - 1
    number = Decimal(str(value))
    if number.is_finite():
        unscaled = Fraction(number) * 10**scale
    else:
        unscaled = Fraction(lowest - 1 if number == -math.inf else highest + 1)

    always = Condition(reference, Operator.IS_NOT_NULL)
    if unscaled > highest:
        return always if operator in (*BELOW, Operator.NOT_EQUAL) else FALSE
    if unscaled < lowest:
        return always if operator in (*ABOVE, Operator.NOT_EQUAL) else FALSE
    if unscaled.denominator != 1:
        if operator in (Operator.EQUAL, Operator.NOT_EQUAL):
            return always if operator is Operator.NOT_EQUAL else FALSE
        operator = Operator.LESS_EQUAL if operator in BELOW else Operator.GREATER
    whole = math.floor(unscaled)
    literal = Decimal(f"{whole}e-{scale}") if pa.types.is_decimal(kind) else whole
    return Condition(reference, operator, pa.array([literal], kind))
