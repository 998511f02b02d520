"""File statistics. Only the columns that a filter names are ever parsed.

Writers round, truncate and mistype these values, so each bound is widened until it is safe.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.formats.delta.metadata.action_columns import child, parse_json_lines
from dv_spark.formats.delta.metadata.parsed_stats import TRUSTED_FROM_DAY
from dv_spark.model import times
from dv_spark.model.bounds import Bounds
from dv_spark.model.column_kinds import Kind
from dv_spark.model.predicates import to_mask
from dv_spark.model.schema import Reference

# Spark ends a truncated string with a high character, or the `?` of half a surrogate pair.
# U+FFFD may also stand for bytes that were not UTF-8.
_INEXACT_TAIL = "(?s)[\x7f\U0010ffff?]*(\ufffd.*)?$"
# Covers a float that was printed short and whose column is now a double.
_FLOAT_SLACK = 1e-6
# Covers a decimal that was written, or is compared here, as a double.
_DECIMAL_SLACK = 1e-13
# Earlier bounds may have lost the seconds of their zone offset.
_WHOLE_MINUTE_ZONES_FROM = 1096 * times.MICROS_PER_DAY  # 1973-01-01
_LEADING_COUNT = r'^\{ *"numRecords" *: *(?P<n>\d{1,18}) *[,}]'

# A value's path in the statistics, and the type to read it as.
Wanted = tuple[Sequence[str], pa.DataType]


def count_rows(texts: pa.Array, parsed: pa.Array) -> pa.Array:
    counts = child(pc.extract_regex(texts, _LEADING_COUNT), "n").cast(pa.int64())
    if counts.null_count > texts.null_count:
        (counts,) = from_json(texts, [(("numRecords",), pa.int64())])
    return pc.coalesce(counts, cast_or_nulls(child(parsed, "numRecords"), pa.int64()))


def has_bounds(reference: Reference) -> bool:
    # Writers disagree on what the null count of a nested value counts.
    return reference.leaf.is_primitive and not reference.leaf.derived


class FileStats(NamedTuple):
    texts: pa.Array
    parsed: pa.Array
    num_rows: pa.Array

    def bounds(self, references: Sequence[Reference]) -> list[Bounds]:
        """The texts are parsed once for all the columns."""
        requests = [_wanted_for(reference) for reference in references]
        wanted = [each for request in requests for each in request]
        found = (
            pc.coalesce(values, cast_or_nulls(_descend(self.parsed, path), kind))
            for values, (path, kind) in zip(from_json(self.texts, wanted), wanted, strict=True)
        )
        return [
            self._bounds(reference.leaf.arrow_type, *islice(found, len(request)))
            for reference, request in zip(references, requests, strict=True)
        ]

    def _bounds(self, kind: pa.DataType, nulls: pa.Array, *sides: pa.Array) -> Bounds:
        lower, upper = _widen(kind, *sides) if sides else (pa.nulls(len(nulls)),) * 2
        return Bounds(
            lower,
            upper,
            may_have_null=to_mask(pc.not_equal(nulls, 0), unknown=True),
            may_have_value=to_mask(pc.not_equal(nulls, self.num_rows), unknown=True),
        )


def _wanted_for(reference: Reference) -> list[Wanted]:
    leaf, path = reference.leaf, [column.stored_names[0] for column in reference.chain]
    bound_type = None if leaf.kind is Kind.INTERVAL else _bound_type(leaf.arrow_type)
    sides = () if bound_type is None else ("minValues", "maxValues")
    return [(("nullCount", *path), pa.int64()), *(((side, *path), bound_type) for side in sides)]


def _bound_type(kind: pa.DataType) -> pa.DataType | None:
    if pa.types.is_integer(kind):
        return pa.int64()
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pa.float64()
    if pa.types.is_string(kind) or pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return kind
    return None


def _descend(values: pa.Array, path: Sequence[str]) -> pa.Array:
    for name in path:
        values = child(values, name)
    return values


def cast_or_nulls(values: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return values.cast(kind)
    except pa.ArrowException:
        return pa.nulls(len(values), kind)


def from_json(texts: pa.Array, wanted: Sequence[Wanted]) -> list[pa.Array]:
    """One array for each path."""
    if texts.null_count == len(texts):
        return [pa.nulls(len(texts), kind) for _, kind in wanted]
    written = [(path, pa.string() if pa.types.is_temporal(k) else k) for path, k in wanted]
    try:
        found = _parse_in_arrow(texts, written)
    except pa.ArrowException:
        # Such as "NaN" where a number belongs. One odd file must not cost the others their bounds.
        documents = [_loads_or_none(text) for text in texts.to_pylist()]
        found = [pa.array([_pick(d, path, k) for d in documents], k) for path, k in written]
    return [cast_or_nulls(values, kind) for values, (_, kind) in zip(found, wanted, strict=True)]


def _fields(wanted: Sequence[Wanted]) -> dict[str, pa.DataType]:
    below = defaultdict(list)
    for (name, *rest), kind in wanted:
        below[name].append((rest, kind))
    return {
        name: pa.struct(_fields(inner)) if inner[0][0] else inner[0][1]
        for name, inner in below.items()
    }


def _parse_in_arrow(texts: pa.Array, wanted: Sequence[Wanted]) -> list[pa.Array]:
    # Anything but one object to a line would give files each other's bounds.
    is_object = pc.match_substring_regex(texts, r"^\{.*\}$").fill_null(False)
    if pc.sum(is_object).as_py() != len(texts) - texts.null_count:
        raise pa.ArrowInvalid
    everything = pa.LargeListArray.from_arrays([0, len(texts)], texts.fill_null("{}"))
    lines = pc.binary_join(everything, pa.scalar("\n", pa.large_string()))[0].as_buffer()
    table = parse_json_lines(lines, pa.schema(_fields(wanted)))
    if table.num_rows != len(texts):
        raise pa.ArrowInvalid
    return [_descend(table[path[0]].combine_chunks(), path[1:]) for path, _ in wanted]


def _loads_or_none(text: str | None) -> Any:
    try:
        return json.loads(text or "", parse_float=Decimal, parse_constant=str)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def _pick(value: Any, path: Sequence[str], kind: pa.DataType) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    if kind == pa.string():
        return value.encode(errors="replace") if isinstance(value, str) else None
    is_long = type(value) is int and abs(value) < 1 << 63
    if kind == pa.float64():
        is_number = is_long or type(value) is Decimal or value in ("NaN", "Infinity", "-Infinity")
        return float(value) if is_number else None
    if isinstance(kind, pa.Decimal128Type) and type(value) in (int, Decimal):
        number = Decimal(value)
        has_room = number.adjusted() < kind.precision - kind.scale
        return number if has_room and -int(number.as_tuple().exponent) <= kind.scale else None
    return value if is_long and kind == pa.int64() else None


def _widen(kind: pa.DataType, lower: pa.Array, upper: pa.Array) -> tuple[pa.Array, pa.Array]:
    if pa.types.is_string(kind):
        lower, upper = (
            pc.replace_substring_regex(side, _INEXACT_TAIL, "").cast(pa.binary())
            for side in (lower, upper)
        )
        return lower, pc.binary_join_element_wise(upper, b"\xff", b"")
    if pa.types.is_integer(kind):
        return lower, upper
    if pa.types.is_temporal(kind):
        return _widen_times(kind, lower, upper)
    slack = _DECIMAL_SLACK if pa.types.is_decimal(kind) else _FLOAT_SLACK
    low, high = (side.to_numpy(zero_copy_only=False) for side in (lower, upper))
    # A NaN on one side may have spoilt the other.
    unsound = to_mask(pc.or_kleene(pc.is_nan(lower), pc.is_nan(upper)))
    tiny = float(np.finfo(np.float32).tiny)
    with np.errstate(all="ignore"):
        low, high = low - abs(low) * slack - tiny, high + abs(high) * slack + tiny
    return (
        pa.array(low, mask=unsound | np.isnan(low)),
        pa.array(high, mask=unsound | np.isnan(high)),
    )


def _widen_times(kind: pa.DataType, lower: pa.Array, upper: pa.Array) -> tuple[pa.Array, pa.Array]:
    is_date = pa.types.is_date(kind)
    number = pa.int32() if is_date else pa.int64()
    low, high = lower.view(number), upper.view(number)
    trusted_from = pa.scalar(TRUSTED_FROM_DAY * (1 if is_date else times.MICROS_PER_DAY), number)
    if not is_date:
        minute = 60_000_000
        low = pc.subtract(low, pc.if_else(pc.less(low, _WHOLE_MINUTE_ZONES_FROM), minute, 0))
        # Timestamps are cut to milliseconds.
        high = pc.add(high, pc.if_else(pc.less(high, _WHOLE_MINUTE_ZONES_FROM), minute, 1000))
    low = pc.if_else(pc.less(low, trusted_from), None, low)
    high = pc.max_element_wise(high, trusted_from, skip_nulls=False)
    return low.view(kind), high.view(kind)
