"""Turns one file's decoded batches into a scan's rows: which survive, and their columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from dv_spark.errors import UnsupportedTableError
from dv_spark.execution.deletes.delete_loader import KeyDeletes
from dv_spark.execution.deletes.key_index import KeyIndex
from dv_spark.execution.deletes.masks import live_mask
from dv_spark.execution.deletes.selection import Selection
from dv_spark.execution.masked_rows import MaskedRows
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.parquet.decoder import side_by_side
from dv_spark.execution.parquet.projection import Getter, Projection
from dv_spark.model.files import FileEntry
from dv_spark.model.predicates import Mask, evaluate, references
from dv_spark.model.value_lists import from_numbers
from dv_spark.planning.spec import ScanSpec

# With no more survivors than this share, copying them costs less than converting the others.
SPARSE = 1 / 8

_Keys = list[tuple[list[Getter], KeyIndex]]


class RowSelector:
    """`early` are the fields that decide which rows survive, and `late` the others.

    A batch is None where no field is read. A value that cannot be converted does no harm in a row
    that nobody gets, so a step that fails is tried again without those rows.
    """

    def __init__(
        self,
        file: FileEntry,
        spec: ScanSpec,
        projection: Projection,
        selection: Selection,
        metrics: Metrics,
    ) -> None:
        self._file, self._predicate, self._metrics = file, spec.predicate, metrics
        self.dropped, self._required = selection.dropped, selection.required
        self._inputs = {
            reference: projection.reference_getter(reference, lean=True)
            for reference in references(spec.predicate)
        }
        self._keys = _bound(selection.by_key, projection)
        self._required_keys = _bound(self._required.by_key if self._required else (), projection)
        deciding = set(projection.leaves)
        self._outputs = [projection.getter(column, spec.lean) for column in spec.columns]
        self._needs_positions = projection.needs_positions
        self.coded_leaves = projection.coded_leaves if spec.settings.push_dictionaries else set()
        fields = projection.fields()
        # Equality deletes alone seldom leave a page without survivors.
        is_selective = bool(spec.predicate.terms or self._required)
        is_split = spec.settings.push_late_decoding and is_selective
        self.early = [f for f in fields if not is_split or not deciding.isdisjoint(f)]
        self.late = [f for f in fields if is_split and deciding.isdisjoint(f)]

    def survivors(self, batch: pa.RecordBatch | None, first_row: int, length: int) -> Mask | None:
        """None stands for all rows."""
        dropped = self.dropped.range_cardinality(first_row, first_row + length)
        keep = live_mask(self.dropped, first_row, length) if dropped else None
        if dropped == length or not (self._keys or self._required or self._predicate.terms):
            return keep
        batch = self._numbered(batch, first_row, length)
        try:
            keep, deleted = self._narrowed(batch, first_row, length, keep, eagerly=False)
        except UnsupportedTableError:
            keep, deleted = self._narrowed(batch, first_row, length, keep, eagerly=True)
        self._metrics.rows_deleted += deleted
        return keep

    def _narrowed(
        self,
        batch: pa.RecordBatch | None,
        first_row: int,
        length: int,
        keep: Mask | None,
        eagerly: bool,
    ) -> tuple[Mask | None, int]:
        """The survivors, and how many rows were deleted by key."""
        before = length if keep is None or not self._keys else int(np.count_nonzero(keep))
        if self._keys:
            keep = _passing(partial(self._lacks_keys, self._keys), batch, length, keep, eagerly)
        after = length if keep is None or not self._keys else int(np.count_nonzero(keep))
        if self._required:
            stays = live_mask(self._required.positions, first_row, length)
            stays = stays if keep is None else stays & keep
            test = partial(self._lacks_keys, self._required_keys)
            goes = ~_passing(test, batch, length, stays, eagerly)
            keep = goes if keep is None else keep & goes
        if self._predicate.terms:
            keep = _passing(self._matches, batch, length, keep, eagerly)
        return keep, before - after

    def _lacks_keys(self, deleted: _Keys, batch: pa.RecordBatch | None, length: int) -> Mask:
        keep = np.ones(length, np.bool_)
        for getters, index in deleted:
            keys = [get(batch, length) for get in getters]
            keep &= ~index.deleted(keys, self._file.sequence_number)
        return keep

    def _matches(self, batch: pa.RecordBatch | None, length: int) -> Mask:
        return evaluate(self._predicate, length, lambda each: self._inputs[each](batch, length))

    def rows(
        self, batch: pa.RecordBatch | None, first_row: int, length: int, keep: Mask | None
    ) -> MaskedRows | None:
        """The batch has every field by now."""
        kept = length if keep is None else int(np.count_nonzero(keep))
        if not kept:
            return None
        batch = self._numbered(batch, first_row, length)
        if keep is None or kept == length:
            return self._converted(batch, length, None, kept)
        if kept > SPARSE * length:
            with suppress(UnsupportedTableError):
                return self._converted(batch, length, keep, kept)
        return self._converted(_only(batch, keep), kept, None, kept)

    def _converted(
        self, batch: pa.RecordBatch | None, length: int, keep: Mask | None, kept: int
    ) -> MaskedRows:
        columns = [get(batch, length) for get in self._outputs]
        return MaskedRows(self._file, columns, length, keep, kept)

    def _numbered(
        self, batch: pa.RecordBatch | None, first_row: int, length: int
    ) -> pa.RecordBatch | None:
        if not self._needs_positions:
            return batch
        positions = pa.record_batch([np.arange(first_row, first_row + length)], [""])
        return positions if batch is None else side_by_side([batch, positions])


def _bound(deletes: Sequence[KeyDeletes], projection: Projection) -> _Keys:
    return [([projection.reference_getter(key) for key in keys], index) for keys, index in deletes]


def _passing(
    test: Callable[[pa.RecordBatch | None, int], Mask],
    batch: pa.RecordBatch | None,
    length: int,
    keep: Mask | None,
    eagerly: bool,
) -> Mask:
    """`eagerly` shows the test only the rows that are still kept."""
    if keep is None:
        return test(batch, length)
    if not eagerly:
        return keep & test(batch, length)
    passed = keep.copy()
    passed[keep] = test(_only(batch, keep), int(np.count_nonzero(keep)))
    return passed


def _only(batch: pa.RecordBatch | None, keep: Mask) -> pa.RecordBatch | None:
    return None if batch is None else batch.take(from_numbers(np.flatnonzero(keep)))
