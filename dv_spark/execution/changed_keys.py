"""Sums up an upsert's keys as a filter, by which the scan drops other rows before Spark does."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.execution.join_keys import NOT_KNOWN, DistinctKeys, key_filter
from dv_spark.model.predicates import TRUE, AnyOf, Condition, Operator, Predicate, all_of
from dv_spark.model.schema import Column, Reference


class KeySummary(NamedTuple):
    """Of one key column in one task."""

    listed: bytes
    ends: pa.Array  # The lowest value and the highest, which are null if all are.
    has_null: bool
    is_valid: bool  # Spark allows text that is no UTF-8, which no filter can hold.


def summarise(
    keys: Sequence[Column], share: float, batches: Iterable[pa.RecordBatch]
) -> Iterator[list[KeySummary]]:
    distinct = [DistinctKeys(key.arrow_type, share) for key in keys]
    ends, has_null = [pa.nulls(2, key.arrow_type) for key in keys], [False] * len(keys)
    is_valid = [True] * len(keys)
    for batch in batches:
        for index, key in enumerate(keys):
            values = batch[index].cast(key.arrow_type)
            distinct[index].add(values)
            ends[index] = _ends([ends[index], values])
            has_null[index] |= values.null_count > 0
            is_valid[index] &= _is_valid(values)
    yield list(map(KeySummary, (each.packed() for each in distinct), ends, has_null, is_valid))


def filter_for(key: Column, summaries: Sequence[KeySummary]) -> Predicate:
    """Every row that has one of the values passes it. Where they are many, other rows do too."""
    if not all(each.is_valid for each in summaries):
        return TRUE
    reference, pieces = Reference((key,)), [each.listed for each in summaries]
    terms = [] if NOT_KNOWN in pieces else [key_filter(reference, [pieces])]
    ends = _ends([pa.nulls(0, key.arrow_type), *(each.ends for each in summaries)])
    if not ends.null_count and not (terms and isinstance(terms[0], Condition)):
        terms = [
            Condition(reference, Operator.GREATER_EQUAL, ends[:1]),
            Condition(reference, Operator.LESS_EQUAL, ends[1:]),
        ]
    if any(each.has_null for each in summaries):
        return AnyOf((all_of(terms), Condition(reference, Operator.IS_NULL)))
    return all_of(terms)


def _is_valid(values: pa.Array) -> bool:
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _ends(values: Sequence[pa.Array]) -> pa.Array:
    found = pc.min_max(pa.chunked_array(values))
    return pa.concat_arrays([pa.repeat(side, 1) for side in found.values()])
