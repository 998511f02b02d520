"""Estimates of what a scan gives, from which Spark chooses its joins. No result depends on them."""

from collections import defaultdict
from math import prod
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model.column_kinds import INTEGERS, Kind
from dv_spark.model.predicates import (
    ABOVE,
    BELOW,
    AnyOf,
    Computed,
    Condition,
    Operator,
    Predicate,
    conjuncts,
    to_mask,
)
from dv_spark.model.schema import Reference
from dv_spark.planning.query import Query

# A guess may be this far too low and no further, so a table that is broadcast by it still fits.
_LEAST_SHARE = 0.1
# No guess could make a scan of more than this many bytes worth a broadcast.
_WORTH_GUESSING = 4 << 30
# The usual guesses of query planners, for a column of which nothing is known.
_SHARE_OF_A_VALUE, _SHARE_OF_A_RANGE = 0.1, 1 / 3
_FEW_ROWS = (Operator.STARTS_WITH, Operator.ENDS_WITH, Operator.HAS, Operator.IS_NULL)
_VARYING = (Kind.STRING, Kind.BINARY, Kind.ARRAY, Kind.MAP, Kind.VARIANT)


class Size(NamedTuple):
    rows: int
    bytes: int


class Span(NamedTuple):
    """Of integers or days, with both ends included."""

    lowest: int
    highest: int

    @property
    def width(self) -> int:
        return max(0, self.highest - self.lowest + 1)


def size_of(query: Query, row_bytes: int, table_row_bytes: int) -> Size | None:
    """The widths are Spark's, of a row of the scan and of the whole table."""
    if (rows := query.most_rows) is None:
        return None
    most = rows * row_bytes
    if any(part.kind in _VARYING for column in query.spec.columns for part in column.walk()):
        # Spark takes every string for 20 bytes, so the files' own size is the safer guess at times.
        most = max(most, query.stored_bytes)
    share = _share(query.spec.predicate, query) if most < _WORTH_GUESSING else 1
    # This is how Spark weighs plain files, and so how delta-spark does.
    as_files = query.file_bytes * (8 + row_bytes) / (8 + max(table_row_bytes, row_bytes))
    guess = max(most * _LEAST_SHARE, min(most * share, as_files))
    return Size(min(rows, round(rows * max(share, _LEAST_SHARE)) + 1), min(round(guess), 2**62))


def span_of(query: Query, reference: Reference) -> Span | None:
    """What the files' statistics and the filter's ranges leave of a column's values."""
    span = _stored_span(query, reference)
    return span and _within(span, _ranges(query.spec.predicate).get(reference, []))


def _stored_span(query: Query, reference: Reference) -> Span | None:
    if reference.leaf.kind not in (*INTEGERS, Kind.DATE):
        return None
    lower = upper = query.files.constants(reference.leaf.constant_key)
    if lower is None:
        bounds = query.view.snapshot.bounds(reference, query.selected_by)
        if bounds is None or (bounds.may_have_value & ~to_mask(bounds.lower.is_valid())).any():
            return None
        lower, upper = bounds.lower, bounds.upper
    lowest, highest = (
        end.value if end.type == pa.date32() else end.as_py()
        for end in (pc.min(lower), pc.max(upper))
    )
    return None if lowest is None or highest is None or lowest > highest else Span(lowest, highest)


def _ranges(predicate: Predicate) -> dict[Reference, list[Condition]]:
    ranges = defaultdict(list)
    for term in conjuncts(predicate):
        if isinstance(term, Condition) and term.operator in (*BELOW, *ABOVE):
            ranges[term.reference].append(term)
    return ranges


def _within(span: Span, ranges: list[Condition]) -> Span:
    lowest, highest = span
    for test in ranges:
        is_strict = test.operator in (Operator.LESS, Operator.GREATER)
        if test.operator in BELOW:
            highest = min(highest, int(test.number) - is_strict)
        else:
            lowest = max(lowest, int(test.number) + is_strict)
    return Span(lowest, highest)


def _share(predicate: Predicate, query: Query) -> float:
    """Of the rows, taking values to be spread evenly and columns to be independent."""
    if isinstance(predicate, AnyOf):
        return min(1, sum(_share(term, query) for term in predicate.terms))
    shares = [
        _share_of_values(term, query) if isinstance(term, Condition) else _share(term, query)
        for term in conjuncts(predicate)
        if not isinstance(term, Computed)
    ]
    for reference, tests in _ranges(predicate).items():
        span = _stored_span(query, reference)
        shares.append(_within(span, tests).width / span.width if span else _SHARE_OF_A_RANGE)
    return prod(shares)


def _share_of_values(test: Condition, query: Query) -> float:
    if test.values is None or test.operator not in (Operator.EQUAL, Operator.IN):
        return _SHARE_OF_A_VALUE if test.operator in _FEW_ROWS else 1
    span = _stored_span(query, test.reference)
    return min(1, len(test.values) * (1 / span.width if span else _SHARE_OF_A_VALUE))
