"""Rules out manifests by their partition summaries, and files by partition and bounds."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.formats.iceberg.metadata import values
from dv_spark.formats.iceberg.metadata.entry_columns import statistics_columns
from dv_spark.formats.iceberg.metadata.shapes import ManifestFile, PartitionSummary
from dv_spark.formats.iceberg.metadata.table import PartitionField
from dv_spark.formats.iceberg.metadata.transforms import IDENTITY, project
from dv_spark.model.bounds import Bounds, may_hold, may_match
from dv_spark.model.pending_change import Partition
from dv_spark.model.predicates import Condition, Mask, Predicate, evaluate, fold, to_mask
from dv_spark.model.schema import Reference

Spec = Sequence[PartitionField]


def _by_partition(
    condition: Condition, spec: Spec, length: int, test: Callable[[int, Predicate], Mask]
) -> Mask:
    """`test` gets the index of each partition field on the column, and its projected predicate."""
    possible = np.ones(length, np.bool_)
    for index, field in enumerate(spec):
        if field.source_id is not None and field.source_id == condition.reference.leaf.field_id:
            possible &= test(index, project(condition, field.transform))
    return possible


def manifests_that_may_match(
    predicate: Predicate, spec: Spec, listed: Sequence[ManifestFile]
) -> Mask:
    count = len(listed)

    def bounds(index: int, reference: Reference) -> Bounds:
        unknown = [PartitionSummary()] * len(spec)
        summaries = [(row.get("partitions") or unknown)[index] for row in listed]
        lower = pa.array([summary.get("lower_bound") for summary in summaries], pa.binary())
        upper = pa.array([summary.get("upper_bound") for summary in summaries], pa.binary())
        return Bounds(
            *values.from_bounds(lower, upper, reference.leaf),
            may_have_null=np.array([s.get("contains_null", True) for s in summaries], np.bool_),
            may_have_value=np.ones(count, np.bool_),
        )

    def test(index: int, projected: Predicate) -> Mask:
        return may_match(projected, count, partial(bounds, index))

    return fold(predicate, count, lambda leaf: _by_partition(leaf, spec, count, test))


def _constant_fields(spec: Spec) -> set[int | None]:
    return {field.source_id for field in spec if field.transform == IDENTITY}


def telling_fields(predicate: Predicate, spec: Spec) -> list[int]:
    """The fields whose statistics may rule out a file."""
    found: set[int | None] = set()

    def note(condition: Condition) -> Mask:
        found.add(statistics_field(condition.reference))
        return np.ones(0, np.bool_)

    fold(predicate, 0, note)
    return sorted(each for each in found - _constant_fields(spec) if each is not None)


def statistics_field(reference: Reference) -> int | None:
    column = reference.leaf
    return column.field_id if column.is_primitive and not column.derived else None


def files_that_may_match(
    predicate: Predicate, spec: Spec, entries: pa.Table, partitions: Sequence[Partition]
) -> Mask:
    """`entries` has the statistics of `telling_fields`, and points into `partitions`."""
    count, partition_of = entries.num_rows, np.asarray(entries["partition"])
    constant = _constant_fields(spec)
    bounds_of = cache(partial(file_bounds, entries))

    def by_value(index: int, projected: Predicate) -> Mask:
        stored = [partition[index] for partition in partitions]
        try:
            return evaluate(projected, len(stored), lambda r: values.from_partition(stored, r.leaf))
        except pa.ArrowInvalid:  # Truncating a decimal can add a digit.
            return np.ones(len(stored), np.bool_)

    def test(condition: Condition) -> Mask:
        possible: Mask = _by_partition(condition, spec, len(partitions), by_value)[partition_of]
        if condition.reference.leaf.field_id in constant:
            return possible
        return possible & may_hold(condition, bounds_of(condition.reference), count)

    return fold(predicate, count, test)


def file_bounds(entries: pa.Table, reference: Reference) -> Bounds | None:
    if (field_id := statistics_field(reference)) is None:
        return None
    nulls, nans, lower, upper = (entries[n].combine_chunks() for n in statistics_columns(field_id))
    # Some writers do not count a field as null where its struct is.
    is_nested = len(reference.chain) > 1
    return Bounds(
        *values.from_bounds(lower, upper, reference.leaf),
        may_have_null=to_mask(pc.not_equal(nulls, 0), unknown=True) | is_nested,
        may_have_value=to_mask(pc.not_equal(nulls, entries["record_count"]), unknown=True),
        may_have_nan=to_mask(pc.not_equal(nans, 0), unknown=True),
    )
