"""Converts a primitive column from the type in a file to the table's, never changing a value."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from dv_spark.execution.parquet.calendars import gregorian_dates, gregorian_timestamps
from dv_spark.model import decimals
from dv_spark.model.column_kinds import Kind
from dv_spark.model.lean import in_full
from dv_spark.model.schema import Column
from dv_spark.model.times import MICROS_PER_DAY
from dv_spark.model.uuids import format_uuids
from dv_spark.planning.calendar_rules import Calendar

Conversion = Callable[[pa.Array], pa.Array]

_INT96 = np.dtype([("nanos", "<i8"), ("julian_day", "<i4")])
_JULIAN_DAY_OF_1970 = 2_440_588


def conversion(stored: pa.DataType, column: Column, calendar: Calendar) -> Conversion | None:
    """None where the types do not fit. The conversion raises ValueError where a value does not."""
    target = column.arrow_type
    if types.is_null(stored) or types.is_null(target):
        return lambda values: pa.nulls(len(values), target)
    if column.is_uuid and stored == pa.binary(16):
        return _uuid_text
    if types.is_time(stored) and types.is_time(target):
        return lambda values: values.cast(target)
    if types.is_timestamp(stored) and types.is_timestamp(target) and target.unit == "ns":
        return lambda values: values.cast(pa.timestamp("ns", stored.tz)).view(target)
    if types.is_date(stored) and stored == target:
        return lambda values: gregorian_dates(values, calendar.mode)
    if types.is_date(stored) and column.kind in (Kind.DATE, Kind.TIMESTAMP_NTZ, Kind.TIMESTAMP_NS):
        return lambda values: gregorian_dates(values, calendar.mode).cast(target)
    if types.is_timestamp(stored) and types.is_timestamp(target):
        calendar = calendar if target.tz else Calendar()
        return lambda values: gregorian_timestamps(
            _to_micros(values, target), calendar, int96=False
        )
    if stored == target:
        return lambda values: values
    if _is_bytes(stored) and _is_bytes(target):
        # Spark does not require its strings to be valid UTF-8 either.
        return lambda values: values.cast(pa.binary()).view(target)
    if _widens(stored, target):
        return lambda values: values.cast(target)
    return None


def unscaled_conversion(stored: pa.DataType, column: Column, lean: bool) -> Conversion | None:
    """The same for a decimal that comes as its unscaled integers."""
    target = column.arrow_type
    is_compact = decimals.is_compact(target)
    if (
        lean
        and is_compact
        and stored.scale == target.scale
        and stored.precision <= target.precision
    ):
        kind = decimals.unscaled_type(target)
        return lambda values: values if values.type == kind else values.cast(kind)
    convert = conversion(stored, column, Calendar())
    return convert and (lambda values: convert(in_full(values, stored)))


def int96_conversion(column: Column, calendar: Calendar) -> Conversion | None:
    """The same for INT96, which comes as its twelve bytes."""
    target = column.arrow_type
    if types.is_null(target):
        return lambda values: pa.nulls(len(values))
    if not types.is_timestamp(target):
        return None
    if target.unit == "ns":
        return lambda values: _int96_nanos(values).view(target)
    calendar = calendar if target.tz else Calendar()
    return lambda values: gregorian_timestamps(
        _int96_micros(values).view(target), calendar, int96=True
    )


def _int96_parts(values: pa.Array) -> NDArray[np.void]:
    parts = np.frombuffer(values.buffers()[1] or b"", _INT96, values.offset + len(values))
    return parts[values.offset :]


def _int96_micros(values: pa.Array) -> pa.Array:
    """Signed and wrapping, like Spark's arithmetic, which so undoes what its writer did."""
    parts = _int96_parts(values)
    # Arrow's pool reuses its memory, where numpy would have new pages mapped for each batch.
    micros, days = (np.frombuffer(pa.allocate_buffer(8 * len(values)), np.int64) for _ in range(2))
    micros[:] = parts["nanos"]
    if micros.min(initial=0) < 0:
        micros[micros < 0] += 999  # Java divides towards zero.
    micros //= 1000
    np.subtract(parts["julian_day"], _JULIAN_DAY_OF_1970, out=days, dtype=np.int32)
    days *= MICROS_PER_DAY
    micros += days
    validity = values.is_valid().buffers()[1] if values.null_count else None
    return pa.Array.from_buffers(pa.int64(), len(values), [validity, pa.py_buffer(micros)])


def _int96_nanos(values: pa.Array) -> pa.Array:
    rest = np.fmod(_int96_parts(values)["nanos"], 1000)
    return pc.add_checked(pc.multiply_checked(_int96_micros(values), 1000), rest)


def _is_bytes(kind: pa.DataType) -> bool:
    return types.is_fixed_size_binary(kind) or kind in (pa.string(), pa.binary())


def _widens(stored: pa.DataType, target: pa.DataType) -> bool:
    widens: bool
    if types.is_duration(target):
        widens = stored == pa.int64()
    elif types.is_integer(stored):
        widens = types.is_integer(target) or types.is_decimal(target) or target == pa.float64()
    elif types.is_decimal(stored):
        widens = types.is_decimal(target)
    else:
        widens = stored == pa.float32() and target == pa.float64()
    return widens


def _to_micros(values: pa.Array, target: pa.DataType) -> pa.Array:
    """The zone is a label, and never a reason to shift."""
    if values.type.unit != "ns":
        return values.cast(pa.timestamp("us", values.type.tz)).view(target)
    micros = np.asarray(values.view(pa.int64()).fill_null(0)) // 1000
    return pc.if_else(values.is_valid(), micros, None).view(target)


def _uuid_text(values: pa.Array) -> pa.Array:
    data = memoryview(values.buffers()[1] or b"")[16 * values.offset :][: 16 * len(values)]
    return pc.if_else(values.is_valid(), format_uuids(data), None)
