"""Partition transforms: of values, and of conditions such that no matching row is lost."""

import re
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from typing import Any

import mmh3
import numpy as np
import pyarrow as pa

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.iceberg.metadata.values import to_stored, unscaled
from dv_spark.model.predicates import TRUE, AnyOf, Condition, Predicate
from dv_spark.model.schema import Column, Reference

_TIME_UNITS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}
_INCLUSIVE = {"<": "<=", "<=": "<=", ">": ">=", ">=": ">=", "=": "in", "in": "in"}
_TRANSFORM = re.compile(r"(year|month|day|hour)|(bucket|truncate)\[([1-9]\d*)\]")
_NUMBER = Column("partition", "long")


def result_column(source: Column | None, transform: str) -> Column:
    """The type of a partition field."""
    if transform in ("year", "month", "day", "hour") or transform.startswith("bucket["):
        return Column("partition", "date" if transform == "day" else "integer")
    if transform == "void":
        return source or Column("partition", "integer")
    if source is None or not (transform == "identity" or _TRANSFORM.fullmatch(transform)):
        raise _unknown(transform)
    return source


def transformed(values: pa.Array, transform: str) -> list[Any]:
    """Each value's partition, in the form that `values.to_stored` gives."""
    if transform in ("identity", "void"):
        return to_stored(values) if transform == "identity" else [None] * len(values)
    match, present = _TRANSFORM.fullmatch(transform), values.drop_null()
    if match is None:
        raise _unknown(transform)
    size = int(match[3] or 0)
    if match[1]:
        moments = present.to_numpy(zero_copy_only=False)
        found = moments.astype(f"datetime64[{_TIME_UNITS[match[1]]}]").astype(np.int64).tolist()
    elif match[2] == "bucket":
        found = [(mmh3.hash(data) & 0x7FFFFFFF) % size for data in _hashed_bytes(present)]
    else:
        found = [v // size * size if isinstance(v, int) else v[:size] for v in to_stored(present)]
        if pa.types.is_integer(values.type):  # The lowest numbers wrap round, as in Java.
            half = 1 << (values.type.bit_width - 1)
            found = [(number + half) % (2 * half) - half for number in found]
    results = iter(found)
    return [next(results) if is_valid else None for is_valid in values.is_valid().to_pylist()]


def _unknown(transform: str) -> UnsupportedTableError:
    return UnsupportedTableError(
        f"dv_spark cannot write the transform {transform!r}. Use the Iceberg Spark runtime."
    )


def project(condition: Condition, transform: str) -> Predicate:
    """A predicate on the partition value, whose conditions give that value's type."""
    source, values = condition.reference.leaf, condition.values
    if transform == "identity":
        return condition
    match = _TRANSFORM.fullmatch(transform)
    if match is None or source.is_uuid:
        return TRUE
    name, size = match[1] or match[2], int(match[3] or 0)
    target = Reference((source if name == "truncate" else _NUMBER,))
    if values is None:
        return Condition(target, condition.operator)
    if condition.operator == "starts with" and name == "truncate":
        return Condition(target, "starts with", pa.array([values[0].as_py()[:size]]))
    operator = _INCLUSIVE.get(condition.operator)
    if operator is None:
        return TRUE
    try:
        if name == "bucket":
            if operator != "in":
                return Condition(target, "is not null")
            return Condition(target, "in", pa.array(transformed(values, transform)))
        if name == "truncate":
            return _truncated(Condition(target, operator, values), size)
        return _in_time_unit(Condition(target, operator, values), _TIME_UNITS[name])
    except (TypeError, ValueError, OverflowError):
        return TRUE


def _hashed_bytes(values: pa.Array) -> list[bytes]:
    kind = values.type
    if kind in (pa.string(), pa.binary()):
        return values.cast(pa.binary()).to_pylist()
    if pa.types.is_decimal(kind):
        numbers = map(unscaled, values.to_pylist())
        return [n.to_bytes(max(n, ~n).bit_length() // 8 + 1, "big", signed=True) for n in numbers]
    if not pa.types.is_integer(kind) and not pa.types.is_temporal(kind):
        raise TypeError(kind)
    per_micro = 1000 if getattr(kind, "unit", None) == "ns" else 1
    numbers = values.view(pa.int32() if kind.bit_width == 32 else pa.int64()).to_pylist()
    return [(number // per_micro).to_bytes(8, "little", signed=True) for number in numbers]


def _truncated(condition: Condition, width: int) -> Predicate:
    assert condition.values is not None
    kind, values = condition.values.type, condition.values.to_pylist()

    def with_each(function: Callable[..., object]) -> Condition:
        return replace(condition, values=pa.array(map(function, values), kind, size=len(values)))

    if kind in (pa.string(), pa.binary()):
        return with_each(lambda value: value[:width])
    if pa.types.is_decimal(kind):
        return with_each(lambda value: Decimal(f"{unscaled(value) // width * width}e-{kind.scale}"))
    # Truncating the lowest numbers wraps round to the highest, also before a promotion to long.
    if min(values) < -(2**31) + width:
        return TRUE
    wrapped = Condition(condition.reference, ">", pa.array([2**31 - 1 - width], kind))
    projected = with_each(lambda value: value // width * width)
    return AnyOf((projected, wrapped)) if condition.operator == "<=" else projected


def _in_time_unit(condition: Condition, unit: str) -> Predicate:
    assert condition.values is not None
    if not pa.types.is_date(condition.values.type) and not pa.types.is_timestamp(
        condition.values.type
    ):
        return TRUE
    moments = condition.values.to_numpy(zero_copy_only=False)
    ordinals = moments.astype(f"datetime64[{unit}]").astype(np.int64)
    # Iceberg before 0.11 rounded times before 1970 towards it, and so wrote one too many.
    too_high = ordinals + (ordinals < 0)
    values = {">=": ordinals, "<=": too_high, "in": np.union1d(ordinals, too_high)}
    return replace(condition, values=pa.array(values[condition.operator]))
