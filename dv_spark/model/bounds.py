"""Rules out files and row groups by their bounds. What is unknown never rules anything out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model import value_lists
from dv_spark.model.predicates import (
    ABOVE,
    BELOW,
    COMPARISONS,
    Condition,
    Mask,
    Operator,
    Predicate,
    fold,
    to_mask,
)
from dv_spark.model.schema import Reference

# Longer lists are searched if they are whole numbers, and else tested by their range alone.
_LONGEST_LIST = 64


@dataclass(frozen=True)
class Bounds:
    """What is known about one column, for each of many files or row groups.

    `lower` and `upper` are inclusive, null where unknown, and say nothing about NaN. Their type
    is any that the column's values can be cast to in order; strings are best given as binary.
    """

    lower: pa.Array
    upper: pa.Array
    may_have_null: Mask
    may_have_value: Mask
    may_have_nan: Mask | bool = True

    def take(self, numbers: np.ndarray) -> "Bounds":
        lower, upper, nan = self.lower.take(numbers), self.upper.take(numbers), self.may_have_nan
        masks = self.may_have_null[numbers], self.may_have_value[numbers]
        return Bounds(lower, upper, *masks, nan if isinstance(nan, bool) else nan[numbers])

    @staticmethod
    def concat(pieces: Sequence["Bounds"]) -> "Bounds":
        if len(pieces) == 1:
            return pieces[0]
        return Bounds(
            pa.concat_arrays([each.lower for each in pieces]),
            pa.concat_arrays([each.upper for each in pieces]),
            np.concatenate([each.may_have_null for each in pieces]),
            np.concatenate([each.may_have_value for each in pieces]),
            np.concatenate([np.broadcast_to(p.may_have_nan, len(p.lower)) for p in pieces]),
        )


def may_match(
    predicate: Predicate, length: int, bounds_of: Callable[[Reference], Bounds | None]
) -> Mask:
    cached = cache(bounds_of)
    return fold(predicate, length, lambda leaf: may_hold(leaf, cached(leaf.reference), length))


def may_hold(condition: Condition, bounds: Bounds | None, length: int) -> Mask:
    if bounds is None:
        return np.ones(length, np.bool_)
    if condition.operator is Operator.IS_NULL:
        return bounds.may_have_null
    leaf = condition.reference.leaf
    if condition.values is None or leaf.collated or leaf.char_length:
        return bounds.may_have_value
    if pa.types.is_null(bounds.lower.type):
        return bounds.may_have_value
    values = condition.values.cast(bounds.lower.type)
    possible = _may_compare(condition.operator, values, bounds)
    # Crossed bounds are wrong bounds.
    crossed = to_mask(pc.greater(bounds.lower, bounds.upper))
    return bounds.may_have_value & (possible | crossed)


def _may_compare(operator: Operator, values: pa.Array, bounds: Bounds) -> Mask:
    def lower(function: str, value: pa.Scalar) -> Mask:
        return to_mask(pc.call_function(function, [bounds.lower, value]), unknown=True)

    def upper(function: str, value: pa.Scalar) -> Mask:
        return to_mask(pc.call_function(function, [bounds.upper, value]), unknown=True)

    def overlaps(low: pa.Scalar, high: pa.Scalar) -> Mask:
        return lower("less_equal", high) & upper("greater_equal", low)

    anything = np.ones(len(bounds.lower), np.bool_)
    floating = pa.types.is_floating(values.type)
    if floating and any(math.isnan(value) for value in values.to_pylist()):
        return anything
    nan = bounds.may_have_nan if floating else False
    if operator in (Operator.EQUAL, Operator.IN):
        if len(values) > _LONGEST_LIST and value_lists.is_whole(values.type):
            return _holds_any(values, bounds)
        if len(values) > _LONGEST_LIST:
            ordered = values.sort()
            return overlaps(ordered[0], ordered[-1])
        return reduce(np.logical_or, (overlaps(value, value) for value in values))
    if operator in BELOW:
        return lower(COMPARISONS[operator], values[0])
    if operator in ABOVE:
        return upper(COMPARISONS[operator], values[0]) | nan
    if operator is Operator.NOT_EQUAL and not floating:
        return lower("not_equal", values[0]) | upper("not_equal", values[0])
    if operator is Operator.STARTS_WITH and pa.types.is_binary(values.type):
        # No UTF-8 text holds the byte 0xFF, so this is above every string with the prefix.
        return overlaps(values[0], pa.scalar(values[0].as_py() + b"\xff"))
    return anything


def _holds_any(values: pa.Array, bounds: Bounds) -> Mask:
    def numbers(array: pa.Array, unknown: int = 0) -> np.ndarray:
        plain = array.cast(pa.int32()) if array.type == pa.date32() else array
        return np.asarray(plain.cast(pa.int64()).fill_null(unknown))

    listed = numbers(values)
    listed = listed if (listed[1:] >= listed[:-1]).all() else np.sort(listed)
    before = listed.searchsorted(numbers(bounds.lower, -(2**63)), "left")
    return before < listed.searchsorted(numbers(bounds.upper, 2**63 - 1), "right")
