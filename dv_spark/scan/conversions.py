"""Converts a primitive column from the type in a file to the table's, never changing a value."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from dv_spark.scan import calendars
from dv_spark.tables.schema import Column
from dv_spark.tables.uuids import format_uuids

Conversion = Callable[[pa.Array], pa.Array]


def conversion(stored: pa.DataType, column: Column, legacy_calendar: bool) -> Conversion | None:
    """None where the types do not fit. The conversion raises ValueError where a value does not."""
    target = column.arrow_type
    if types.is_dictionary(stored):
        convert = conversion(stored.value_type, column, legacy_calendar)
        return convert and (lambda values: convert(values.dictionary_decode()))
    if types.is_null(stored) or types.is_null(target):
        return lambda values: pa.nulls(len(values), target)
    if column.is_uuid and stored == pa.binary(16):
        return _uuid_text
    if types.is_time(stored) and types.is_time(target):
        return lambda values: values.cast(target)
    if types.is_timestamp(stored) and types.is_timestamp(target) and target.unit == "ns":
        return lambda values: values.cast(pa.timestamp("ns", stored.tz)).view(target)
    if types.is_date(stored) and column.kind in ("date", "timestamp_ntz", "timestamp_ns"):
        if legacy_calendar:
            return lambda values: calendars.rebase_dates(values.cast(pa.date32())).cast(target)
        return lambda values: values.cast(target)
    if types.is_timestamp(stored) and types.is_timestamp(target):
        if legacy_calendar and target.tz:
            return lambda values: calendars.require_modern(_to_micros(values, target))
        return lambda values: _to_micros(values, target)
    if stored == target:
        return lambda values: values
    if _is_bytes(stored) and _is_bytes(target):
        # Spark does not require its strings to be valid UTF-8 either.
        return lambda values: values.cast(pa.binary()).view(target)
    if _widens(stored, target):
        return lambda values: values.cast(target)
    return None


def _is_bytes(kind: pa.DataType) -> bool:
    return types.is_fixed_size_binary(kind) or kind in (
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.binary(), pa.large_binary(), pa.binary_view()),
    )


def _widens(stored: pa.DataType, target: pa.DataType) -> bool:
    if types.is_duration(target):
        return stored == pa.int64() or types.is_duration(stored)
    if types.is_integer(stored):
        return types.is_integer(target) or types.is_decimal(target) or target == pa.float64()
    if types.is_decimal(stored):
        return types.is_decimal(target)
    return stored == pa.float32() and target == pa.float64()


def _to_micros(values: pa.Array, target: pa.DataType) -> pa.Array:
    """The zone is a label, and never a reason to shift."""
    if values.type.unit != "ns":
        return values.cast(pa.timestamp("us", values.type.tz)).view(target)
    micros = np.asarray(values.view(pa.int64()).fill_null(0)) // 1000
    return pc.if_else(values.is_valid(), micros, None).view(target)


def _uuid_text(values: pa.Array) -> pa.Array:
    data = memoryview(values.buffers()[1] or b"")[16 * values.offset :][: 16 * len(values)]
    return pc.if_else(values.is_valid(), format_uuids(data), None)
