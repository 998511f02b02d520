"""Turns a checkpoint's `stats_parsed` back into the `stats` of an add action.

Other readers take these bounds as they stand, so one that cannot be written safely is left out.
"""

from collections.abc import Mapping, Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.formats.delta.metadata.action_columns import child
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column

_MS_PER_DAY = 86_400_000
_PER_MS = {"ms": 1, "us": 10**3, "ns": 10**6}
# An earlier value may be in the legacy calendar.
TRUSTED_FROM = date(1900, 1, 1)
TRUSTED_FROM_DAY = (TRUSTED_FROM - date(1970, 1, 1)).days
_TRUSTED_FROM_MS = TRUSTED_FROM_DAY * _MS_PER_DAY
_TRUSTED_UNTIL_MS = ((date.max - date(1970, 1, 1)).days + 1) * _MS_PER_DAY - 1


def stats_texts(adds: pa.Array, columns: Sequence[Column]) -> pa.Array:
    """Each add's own `stats`, or else those that its `stats_parsed` give."""
    texts, parsed = child(adds, "stats").cast(pa.string()), child(adds, "stats_parsed")
    if parsed.null_count == len(parsed):
        return texts
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    if not texts.null_count:
        return texts
    return pc.coalesce(texts, _texts(parsed, columns, child(adds, "deletionVector").is_valid()))


def _texts(parsed: pa.Array, columns: Sequence[Column], has_vector: pa.Array) -> pa.Array:
    # Absent means tight, but the checkpoint's writer may just have had no such column.
    is_tight = child(parsed, "tightBounds").cast(pa.bool_())
    members = {
        "numRecords": _counts(child(parsed, "numRecords")),
        "minValues": _bounds(child(parsed, "minValues"), columns, is_upper=False),
        "maxValues": _bounds(child(parsed, "maxValues"), columns, is_upper=True),
        "nullCount": _counts(child(parsed, "nullCount")),
        "tightBounds": pc.coalesce(is_tight, pc.if_else(has_vector, False, None)).cast(pa.string()),
    }
    return pc.if_else(parsed.is_valid(), _objects(members, len(parsed)), None)


def _objects(members: Mapping[str, pa.Array], count: int) -> pa.Array:
    """Null where there is no member."""
    names = _strings(pa.array(list(members), pa.string())).to_pylist()
    pairs = (
        _joined(f",{name}:", texts).fill_null("")
        for name, texts in zip(names, members.values(), strict=True)
    )
    body = _joined(pa.repeat("", count), *pairs)
    whole = _joined("{", pc.binary_replace_slice(body, 0, 1, ""), "}")
    return pc.if_else(pc.equal(body, ""), None, whole)


def _counts(values: pa.Array) -> pa.Array:
    if pa.types.is_struct(values.type):
        return _objects({f.name: _counts(child(values, f.name)) for f in values.type}, len(values))
    return values.cast(pa.string()) if pa.types.is_integer(values.type) else _unknown(values)


def _bounds(values: pa.Array, columns: Sequence[Column], is_upper: bool) -> pa.Array:
    by_name = {column.stored_names[0]: column for column in columns}
    stored = [field.name for field in values.type] if pa.types.is_struct(values.type) else []
    members = {n: _bound(child(values, n), by_name[n], is_upper) for n in stored if n in by_name}
    return _objects(members, len(values))


def _bound(values: pa.Array, column: Column, is_upper: bool) -> pa.Array:
    if column.kind is Kind.STRUCT:
        return _bounds(values, column.children, is_upper)
    if not column.is_primitive or column.kind in (Kind.BINARY, Kind.INTERVAL):
        return _unknown(values)
    if column.kind in (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMP_NTZ):
        return _times(values, column.kind, is_upper)
    if column.kind is Kind.STRING:
        try:
            return _strings(values.cast(pa.binary()).cast(pa.string()))
        except pa.ArrowInvalid:
            return _unknown(values)  # Some are not UTF-8.
    return _floats(values) if pa.types.is_floating(values.type) else values.cast(pa.string())


def _floats(values: pa.Array) -> pa.Array:
    # A float is written as the double that it equals, so it stays right if the column widens.
    doubles = values.cast(pa.float64())
    infinity = pc.if_else(pc.greater(doubles, 0), '"Infinity"', '"-Infinity"')
    names = pc.if_else(pc.is_nan(doubles), '"NaN"', infinity)
    return pc.if_else(pc.is_finite(doubles), doubles.cast(pa.string()), names)


def _times(values: pa.Array, kind: Kind, is_upper: bool) -> pa.Array:
    """The column decides on the zone, as INT96 does not say that it is in UTC."""
    if pa.types.is_date32(values.type):
        millis = pc.multiply(values.view(pa.int32()).cast(pa.int64()), _MS_PER_DAY)
    elif pa.types.is_timestamp(values.type) and kind is not Kind.DATE:
        # Arrow's own rounding wraps around at the ends of the range.
        ticks, per_ms = values.view(pa.int64()), _PER_MS[values.type.unit]
        millis = pc.divide(ticks, per_ms)
        rest = pc.sign(pc.subtract(ticks, pc.multiply(millis, per_ms)))
        outwards = pc.max_element_wise if is_upper else pc.min_element_wise
        millis = pc.add(millis, outwards(rest, 0))
    else:
        return _unknown(values)
    if is_upper:
        millis = pc.max_element_wise(millis, _TRUSTED_FROM_MS, skip_nulls=False)
    is_trusted = pc.and_(
        pc.greater_equal(millis, _TRUSTED_FROM_MS), pc.less_equal(millis, _TRUSTED_UNTIL_MS)
    )
    moments = pc.if_else(is_trusted, millis, None).view(pa.timestamp("ms"))
    texts = (moments.cast(pa.date32()) if kind is Kind.DATE else moments).cast(pa.string())
    ending = 'Z"' if kind is Kind.TIMESTAMP else '"'
    return _joined('"', pc.replace_substring(texts, " ", "T"), ending)


def _strings(texts: pa.Array) -> pa.Array:
    for special in '\\"':
        texts = pc.replace_substring(texts, special, f"\\{special}")
    if pc.match_substring_regex(texts, r"[\x00-\x1f]").true_count:
        for code in range(0x20):
            texts = pc.replace_substring(texts, chr(code), f"\\u{code:04x}")
    return _joined('"', texts, '"')


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _unknown(values: pa.Array) -> pa.Array:
    return pa.nulls(len(values), pa.string())
