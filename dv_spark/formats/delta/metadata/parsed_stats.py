"""Turns a checkpoint's `stats_parsed` back into the `stats` of an add action.

Other readers take these bounds as they stand, so one that cannot be written safely is left out.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

from dv_spark.formats.delta.metadata.json_values import dumps, to_json
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column

_EPOCH = datetime(1970, 1, 1)
# An earlier value may be in the legacy calendar.
_TRUSTED_FROM_MS = (datetime(1900, 1, 1) - _EPOCH) // timedelta(milliseconds=1)
_TRUSTED_UNTIL_MS = (datetime.max - _EPOCH) // timedelta(milliseconds=1)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MS_PER_DAY = 86_400_000


def stats_text(parsed: pa.Scalar, columns: Sequence[Column], has_vector: bool) -> str:
    stats = {}
    for name, value in parsed.items():
        is_bound = name in ("minValues", "maxValues")
        found = _bounds(value, columns, name == "maxValues") if is_bound else to_json(value)
        if found not in (None, {}):
            stats[name] = found
    if has_vector:
        # Absent means tight, but the checkpoint's writer may just have had no such column.
        stats.setdefault("tightBounds", False)
    return dumps(stats)


def _bounds(values: pa.Scalar, columns: Sequence[Column], is_upper: bool) -> dict[str, Any]:
    if not values.is_valid or not pa.types.is_struct(values.type):
        return {}
    by_name = {column.stored_names[0]: column for column in columns}
    found = {n: _bound(v, by_name[n], is_upper) for n, v in values.items() if n in by_name}
    return {name: bound for name, bound in found.items() if bound not in (None, {})}


def _bound(value: pa.Scalar, column: Column, is_upper: bool) -> Any:
    kind = value.type
    if column.kind is Kind.STRUCT:
        return _bounds(value, column.children, is_upper)
    if not value.is_valid or not column.is_primitive:
        return None
    if column.kind in (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMP_NTZ):
        return _time_bound(value, column, is_upper)
    if column.kind in (Kind.BINARY, Kind.INTERVAL):
        return None
    if pa.types.is_decimal(kind):
        return value.as_py()
    if column.kind is Kind.STRING:
        try:
            return value.cast(pa.binary()).as_py().decode()
        except UnicodeDecodeError:
            return None
    # A float is written as the double that it equals, so it stays right if the column widens.
    return to_json(value)


def _time_bound(value: pa.Scalar, column: Column, is_upper: bool) -> str | None:
    """The column decides on the zone, as INT96 does not say that it is in UTC."""
    if pa.types.is_date32(value.type):
        millis = value.value * _MS_PER_DAY
    elif pa.types.is_timestamp(value.type) and column.kind is not Kind.DATE:
        millis, rest = divmod(value.value * 1000, _PER_SECOND[value.type.unit])
        millis += is_upper and rest > 0
    else:
        return None
    if is_upper:
        millis = max(millis, _TRUSTED_FROM_MS)
    if not _TRUSTED_FROM_MS <= millis <= _TRUSTED_UNTIL_MS:
        return None
    moment = _EPOCH + timedelta(milliseconds=millis)
    if column.kind is Kind.DATE:
        return moment.date().isoformat()
    zone = "Z" if column.kind is Kind.TIMESTAMP else ""
    return moment.isoformat(timespec="milliseconds") + zone
