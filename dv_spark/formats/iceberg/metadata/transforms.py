"""Partition transforms: of values, and of conditions such that no matching row is lost."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum

import mmh3
import numpy as np
import pyarrow as pa

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.iceberg.metadata.values import to_stored, unscaled
from dv_spark.model.predicates import ABOVE, BELOW, TRUE, AnyOf, Condition, Operator, Predicate
from dv_spark.model.schema import Column, Reference

_SIZED = re.compile(r"(bucket|truncate)\[([1-9]\d*)\]")
_NUMBER = Column("partition", "long")
# Buckets and truncations are taken value by value, and a longer list hits most of them anyway.
_LONGEST_LIST = 10_000
_INCLUSIVE = {
    **dict.fromkeys(BELOW, Operator.LESS_EQUAL),
    **dict.fromkeys(ABOVE, Operator.GREATER_EQUAL),
    **dict.fromkeys((Operator.EQUAL, Operator.IN), Operator.IN),
}


class TransformKind(Enum):
    IDENTITY = "identity"
    VOID = "void"
    YEAR = "year"
    MONTH = "month"
    DAY = "day"
    HOUR = "hour"
    BUCKET = "bucket"
    TRUNCATE = "truncate"
    UNKNOWN = ""  # It rules nothing out, and cannot be written.


# Each with numpy's name for it.
_TIME_UNITS = {
    TransformKind.YEAR: "Y",
    TransformKind.MONTH: "M",
    TransformKind.DAY: "D",
    TransformKind.HOUR: "h",
}
_UNSIZED = {kind.value: kind for kind in (TransformKind.IDENTITY, TransformKind.VOID, *_TIME_UNITS)}


@dataclass(frozen=True)
class Transform:
    text: str  # As a partition spec has it.
    kind: TransformKind
    size: int = 0  # The number of buckets, or the width that is kept.

    @classmethod
    def parse(cls, text: str) -> "Transform":
        text = text.lower()
        if match := _SIZED.fullmatch(text):
            return cls(text, TransformKind(match[1]), int(match[2]))
        return cls(text, _UNSIZED.get(text, TransformKind.UNKNOWN))


IDENTITY, VOID = Transform.parse("identity"), Transform.parse("void")


def result_column(source: Column | None, transform: Transform) -> Column:
    """The type of a partition field."""
    kind = transform.kind
    if kind in (*_TIME_UNITS, TransformKind.BUCKET):
        return Column("partition", "date" if kind is TransformKind.DAY else "integer")
    if kind is TransformKind.VOID:
        return source or Column("partition", "integer")
    if source is None or kind is TransformKind.UNKNOWN:
        raise _unknown(transform)
    return source


def transformed(values: pa.Array, transform: Transform) -> list[object]:
    """Each value's partition, in the form that `values.to_stored` gives."""
    if transform in (IDENTITY, VOID):
        return to_stored(values) if transform == IDENTITY else [None] * len(values)
    kind, size, present = transform.kind, transform.size, values.drop_null()
    if kind is TransformKind.UNKNOWN:
        raise _unknown(transform)
    if kind in _TIME_UNITS:
        moments = present.to_numpy(zero_copy_only=False)
        found = moments.astype(f"datetime64[{_TIME_UNITS[kind]}]").astype(np.int64).tolist()
    elif kind is TransformKind.BUCKET:
        found = [(mmh3.hash(data) & 0x7FFFFFFF) % size for data in _hashed_bytes(present)]
    else:
        found = [v // size * size if isinstance(v, int) else v[:size] for v in to_stored(present)]
        if pa.types.is_integer(values.type):  # The lowest numbers wrap round, as in Java.
            half = 1 << (values.type.bit_width - 1)
            found = [(number + half) % (2 * half) - half for number in found]
    results = iter(found)
    return [next(results) if is_valid else None for is_valid in values.is_valid().to_pylist()]


def _unknown(transform: Transform) -> UnsupportedTableError:
    return UnsupportedTableError(
        f"dv_spark cannot write the transform {transform.text!r}. Use the Iceberg Spark runtime."
    )


def project(condition: Condition, transform: Transform) -> Predicate:
    """A predicate on the partition value, whose conditions give that value's type."""
    source, values = condition.reference.leaf, condition.values
    kind, size = transform.kind, transform.size
    if kind is TransformKind.IDENTITY:
        return condition
    if kind in (TransformKind.VOID, TransformKind.UNKNOWN) or source.is_uuid:
        return TRUE
    target = Reference((source if kind is TransformKind.TRUNCATE else _NUMBER,))
    if values is None:
        return Condition(target, condition.operator)
    if condition.operator is Operator.STARTS_WITH and kind is TransformKind.TRUNCATE:
        return Condition(target, Operator.STARTS_WITH, pa.array([values[0].as_py()[:size]]))
    operator = _INCLUSIVE.get(condition.operator)
    if operator is None or (len(values) > _LONGEST_LIST and kind not in _TIME_UNITS):
        return TRUE
    try:
        if kind is TransformKind.BUCKET:
            if operator is not Operator.IN:
                return Condition(target, Operator.IS_NOT_NULL)
            return Condition(target, Operator.IN, pa.array(transformed(values, transform)))
        if kind is TransformKind.TRUNCATE:
            return _truncated(Condition(target, operator, values), size)
        return _in_time_unit(Condition(target, operator, values), _TIME_UNITS[kind])
    except (TypeError, ValueError, OverflowError):
        return TRUE


def _hashed_bytes(values: pa.Array) -> list[bytes]:
    kind = values.type
    if kind in (pa.string(), pa.binary()):
        return list(values.cast(pa.binary()).to_pylist())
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
    wrapped = Condition(condition.reference, Operator.GREATER, pa.array([2**31 - 1 - width], kind))
    projected = with_each(lambda value: value // width * width)
    return AnyOf((projected, wrapped)) if condition.operator is Operator.LESS_EQUAL else projected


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
    values = {
        Operator.GREATER_EQUAL: ordinals,
        Operator.LESS_EQUAL: too_high,
        Operator.IN: np.union1d(ordinals, too_high),
    }
    return replace(condition, values=pa.array(values[condition.operator]))
