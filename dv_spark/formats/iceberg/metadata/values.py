"""Partition values and bounds, which keep the type that their column had when they were written."""

import math
import struct
import uuid
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import UnsupportedTableError
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column
from dv_spark.model.times import MICROS_PER_DAY


class Days(int):
    """A partition value that was stored as a date."""


def from_partition(values: Sequence[Any], column: Column) -> pa.Array:
    """Takes values as Avro stores them, except that a decimal is its unscaled integer."""
    kind = column.arrow_type
    if pa.types.is_timestamp(kind) and any(isinstance(value, Days) for value in values):
        raise UnsupportedTableError(
            f"The partition column {column.name!r} changed from date to timestamp, which the "
            "Iceberg spec forbids. Change it back, or rewrite the table."
        )
    if column.is_uuid:
        values = [str(uuid.UUID(bytes=v)) if isinstance(v, bytes) else v for v in values]
    elif pa.types.is_decimal(kind):
        values = [None if v is None else Decimal(f"{v}e-{kind.scale}") for v in values]
    return pa.array(values, kind)


def from_bounds(lower: pa.Array, upper: pa.Array, column: Column) -> tuple[pa.Array, pa.Array]:
    """Bounds in Iceberg's binary form, as `Bounds` wants them. What cannot be read is unknown."""
    kind = column.arrow_type
    try:
        # Java orders UUIDs by signed halves, and their text is not in that order.
        if column.kind in (Kind.STRING, Kind.BINARY) and not column.is_uuid:
            return lower, upper
        is_whole = pa.types.is_integer(kind) or pa.types.is_temporal(kind)
        if is_whole and _have_width(kind.byte_width, lower, upper):
            return _as_stored(lower, kind), _as_stored(upper, kind)
        if pa.types.is_floating(kind):
            low, high = ([_float(v) for v in side.to_pylist()] for side in (lower, upper))
            sound = [a == a and b == b for a, b in zip(low, high, strict=True)]
            mask = pa.array([not each for each in sound], pa.bool_())
            return pa.array(low, pa.float64(), mask=mask), pa.array(high, pa.float64(), mask=mask)
        if is_whole or pa.types.is_decimal(kind):
            least, most = ([_integer(v, kind) for v in side.to_pylist()] for side in (lower, upper))
            return from_partition(least, column), from_partition(most, column)
    except (ValueError, OverflowError):
        pass
    return pa.nulls(len(lower)), pa.nulls(len(lower))


def _have_width(width: int, *sides: pa.Array) -> bool:
    return all(pc.all(pc.equal(pc.binary_length(side), width)).as_py() for side in sides)


def _as_stored(side: pa.Array, kind: pa.DataType) -> pa.Array:
    """Iceberg's bytes for a number are Arrow's too. The copy aligns them."""
    fixed = pa.concat_arrays([side.fill_null(bytes(kind.byte_width))]).cast(
        pa.binary(kind.byte_width)
    )
    return pc.if_else(side.is_valid(), fixed.view(kind), None)


def _float(data: bytes | None) -> float | None:
    layout = {4: "<f", 8: "<d"}.get(len(data or b""))
    return struct.unpack(layout, data)[0] if data and layout else None


def _integer(data: bytes | None, kind: pa.DataType) -> int | None:
    if not data:
        return None
    if isinstance(kind, pa.Decimal128Type):
        return int.from_bytes(data, "big", signed=True)
    if len(data) not in (4, 8):
        return None
    value = int.from_bytes(data, "little", signed=True)
    if len(data) == 4 and isinstance(kind, pa.TimestampType):  # It was a date.
        return value * MICROS_PER_DAY * (1000 if kind.unit == "ns" else 1)
    return value


def to_stored(values: pa.Array) -> list[Any]:
    """The reverse of `from_partition`."""
    kind = values.type
    if pa.types.is_decimal(kind):
        return [None if value is None else unscaled(value) for value in values.to_pylist()]
    if pa.types.is_temporal(kind):
        values = values.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    return list(values.to_pylist())


def unscaled(value: Decimal) -> int:
    sign, digits, _ = value.as_tuple()
    return int(Decimal((sign, digits, 0)))


def to_bound(stored: Any, column: Column) -> bytes:
    kind = column.arrow_type
    if column.is_uuid and isinstance(stored, str):
        return uuid.UUID(stored).bytes
    if isinstance(stored, str | bytes):
        return stored.encode() if isinstance(stored, str) else stored
    if pa.types.is_decimal(kind):
        return int(stored).to_bytes(max(stored, ~stored).bit_length() // 8 + 1, "big", signed=True)
    if pa.types.is_floating(kind):
        return struct.pack("<f" if kind.bit_width == 32 else "<d", stored)
    return int(stored).to_bytes(max(1, kind.bit_width // 8), "little", signed=True)


def java_order(column: Column) -> Callable[[Any], Any]:
    """A sort key for stored values. Java puts -0.0 below 0.0, and orders UUIDs by signed halves."""
    if column.is_uuid:
        return lambda value: struct.unpack(">qq", to_bound(value, column))
    if pa.types.is_floating(column.arrow_type):
        return lambda value: (value, math.copysign(1, value))
    return lambda value: value
