"""Parses partition values, which the log holds as text."""

import re
from datetime import timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import UnsupportedTableError
from dv_spark.model import times
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column

_INTERVAL = re.compile(r"INTERVAL '(-?)([0-9 :.-]+)' ([A-Z]+)( TO [A-Z]+)?", re.IGNORECASE)
_MONTHS_IN = {"year": 12, "month": 1}
_SECONDS_IN = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


def parse_partition_values(texts: pa.Array, column: Column, time_zone: str) -> pa.Array:
    distinct = pc.dictionary_encode(pc.if_else(pc.equal(texts, ""), None, texts))
    try:
        return _parse(distinct.dictionary, column, time_zone).take(distinct.indices)
    except (ValueError, ArithmeticError, pa.ArrowException) as error:
        raise UnsupportedTableError(
            f"A value of the partition column {column.name!r} cannot be read as "
            f"{column.type_name} ({error}). Repair the log entry, or read the table with the "
            "engine that wrote it."
        ) from None


def _parse(texts: pa.Array, column: Column, time_zone: str) -> pa.Array:
    kind = column.arrow_type
    values: list[Any]
    if pa.types.is_null(kind):
        return pa.nulls(len(texts))
    if pa.types.is_timestamp(kind):
        zone = time_zone if kind.tz else None
        values = [times.stored_text_to_micros(text, zone) for text in texts.to_pylist()]
    elif pa.types.is_date(kind):
        micros = (times.stored_text_to_micros(text, None) for text in texts.to_pylist())
        values = [moment // times.MICROS_PER_DAY for moment in micros]
    elif pa.types.is_decimal(kind):
        unit, context = Decimal(f"1e-{kind.scale}"), Context(kind.precision, ROUND_HALF_UP)
        values = [Decimal(text).quantize(unit, context=context) for text in texts.to_pylist()]
    elif column.kind is Kind.INTERVAL:
        values = [_parse_interval(text) for text in texts.to_pylist()]
    else:
        return texts.cast(kind)
    return pa.array(values, kind)


def _parse_interval(text: str) -> int | timedelta:
    match = _INTERVAL.fullmatch(text)
    first_unit = match[3].lower() if match else ""
    units = _MONTHS_IN if first_unit in _MONTHS_IN else _SECONDS_IN
    if not match or first_unit not in units:
        raise ValueError(f"{text!r} is no interval")
    weights = list(units.values())[list(units).index(first_unit) :]
    parts = zip(re.split("[ :-]", match[2]), weights, strict=False)
    total = sum(Decimal(part) * weight for part, weight in parts) * (-1 if match[1] else 1)
    return int(total) if units is _MONTHS_IN else timedelta(microseconds=int(total * 1_000_000))
