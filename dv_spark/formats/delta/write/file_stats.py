"""The `stats` of a new file. A bound that a reader could misread is left out."""

import math
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from dv_spark.formats.delta.metadata.json_values import dumps
from dv_spark.model import times
from dv_spark.model.column_kinds import FLOATS, INTEGERS, Kind
from dv_spark.model.pending_change import NewFile, Statistics
from dv_spark.model.schema import Reference

_DAY_MS = times.MICROS_PER_DAY // 1000
# The years 1900 to 9999, on which all calendars and parsers agree.
_PLAIN_MS = range(-25_567 * _DAY_MS, 2_932_897 * _DAY_MS)


def stats_of(file: NewFile, fields: Sequence[Reference]) -> str:
    sides: dict[str, dict[str, Any]] = {"minValues": {}, "maxValues": {}, "nullCount": {}}
    for field in fields:
        if (found := file.statistics.get(field.path)) is None:
            continue
        values = (*_bounds(found, field.leaf.kind), found.nulls)
        *above, name = (column.stored_names[0] for column in field.chain)
        for side, value in zip(sides.values(), values, strict=True):
            if value is not None:
                _below(side, above)[name] = value
    filled = {name: side for name, side in sides.items() if side}
    return dumps({"numRecords": file.num_rows, **filled, "tightBounds": True})


def _below(values: dict[str, Any], path: Sequence[str]) -> dict[str, Any]:
    for name in path:
        values = values.setdefault(name, {})
    return values


def _bounds(found: Statistics, kind: Kind) -> tuple[object, object]:
    """NaN is the highest value in Spark and outside the order elsewhere, so it allows none."""
    low, high = _json_value(found.low, kind), _json_value(found.high, kind)
    return (None, None) if found.nans or low is None or high is None else (low, high)


def _json_value(bound: pa.Scalar | None, kind: Kind) -> object:
    if bound is None or not bound.is_valid:
        return None
    if kind in INTEGERS or kind is Kind.DECIMAL:
        return bound.as_py()
    if kind in FLOATS:
        return bound.as_py() if math.isfinite(bound.as_py()) else None
    if kind is Kind.STRING:
        try:
            return bound.as_buffer().to_pybytes().decode()
        except UnicodeError:
            return None
    if kind not in (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMP_NTZ):
        return None
    # The protocol cuts times to milliseconds, the highest too.
    millis = bound.value * _DAY_MS if kind is Kind.DATE else bound.value // 1000
    if millis not in _PLAIN_MS:
        return None
    text = times.format_millis(millis)
    return text[:10] if kind is Kind.DATE else text if kind is Kind.TIMESTAMP else text[:-1]
