"""Reads one data file: checks its deletes, picks its row groups, and decodes them."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from dv_spark.errors import UnsupportedTableError
from dv_spark.execution.deletes.delete_loader import DeleteLoader, KeyDeletes
from dv_spark.execution.deletes.masks import live_mask
from dv_spark.execution.deletes.vector_loader import PendingVector
from dv_spark.execution.masked_rows import MaskedRows, to_arrow_mask
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.parquet.projection import Projection
from dv_spark.execution.parquet.row_group_stats import row_group_bounds
from dv_spark.execution.parquet.source import Held, ParquetSource, TailGuess
from dv_spark.model.bounds import may_match
from dv_spark.model.files import FileEntry
from dv_spark.model.predicates import Mask, evaluate, references
from dv_spark.planning.spec import ScanSpec


class FileReader:
    def __init__(
        self,
        file: FileEntry,
        spec: ScanSpec,
        metrics: Metrics,
        vector: PendingVector | None = None,
        delete_files: DeleteLoader | None = None,
        tail: TailGuess | None = None,
    ) -> None:
        self.file, self.spec, self.metrics = file, spec, metrics
        self.source = ParquetSource(spec.store, file.path, file.size, metrics, tail or TailGuess())
        self.cost = self.source.cost + (file.dv.size if file.dv else 0)
        self._vector, self._delete_files = vector, delete_files

    def start(self) -> None:
        if self._vector:
            self._vector.start()
        self.source.start()

    def cancel(self) -> None:
        if self._vector:
            self._vector.cancel()
        self.source.cancel()

    def load_deletes(self, num_rows: int) -> None:
        self.deleted = self._vector.load(num_rows) if self._vector else BitMap64()
        self._key_deletes: list[KeyDeletes] = []
        if self._delete_files and self.file.scopes:
            positions, self._key_deletes = self._delete_files.load(self.file, num_rows)
            self.deleted = self.deleted | positions

    def row_groups(self) -> Iterator["RowGroupReader"]:
        """The row groups that may have wanted rows. The vector is checked before the first."""
        file, spec, source = self.file, self.spec, self.source
        source.open()
        metadata = source.metadata
        lengths = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
        total = sum(lengths)
        if total != metadata.num_rows or file.num_rows not in (None, total):
            recorded = metadata.num_rows if file.num_rows is None else file.num_rows
            raise source.damaged(f"expected {recorded} rows, found {total}")
        self.load_deletes(total)
        self.metrics.files_read += file.first_part == 0 and not spec.reads_deletes
        if not total:
            return

        projection = Projection(source, spec, file)
        self._outputs = [projection.getter(column, spec.lean) for column in spec.columns]
        self._inputs = {
            reference: projection.reference_getter(reference, lean=True)
            for reference in references(spec.predicate)
        }
        self._keys = [
            ([projection.reference_getter(key) for key in keys], index)
            for keys, index in self._key_deletes
        ]
        self._needs_positions = projection.needs_positions
        self.leaves = sorted(projection.leaves)
        self.coded_leaves = projection.coded_leaves if spec.settings.push_dictionaries else set()
        wanted = may_match(
            spec.predicate, len(lengths), partial(row_group_bounds, source.footer, projection)
        )
        end = 0
        for index, length in enumerate(lengths):
            start, end = end, end + length
            # Shares go by rows, so they tile the file whatever size was recorded for it.
            part = (start + length // 2) * file.parts // total
            if not length or not file.first_part <= part <= file.last_part:
                continue
            deleted = self.deleted.range_cardinality(start, end)
            self.metrics.rows_deleted += deleted
            if wanted[index] and deleted < length:
                yield RowGroupReader(self, index, start, end)
            else:
                self.metrics.row_groups_skipped += 1

    def rows(self) -> Iterator[MaskedRows]:
        """Fetches one row group at a time, where `scan` would run ahead."""
        for group in self.row_groups():
            group.start()
            yield from group.rows()

    def select(
        self, batch: pa.RecordBatch | None, first_row: int, length: int
    ) -> MaskedRows | None:
        deleted = self.deleted.range_cardinality(first_row, first_row + length)
        if deleted == length:
            return None
        keep = live_mask(self.deleted, first_row, length) if deleted else None
        if self._needs_positions:
            positions = pa.array(np.arange(first_row, first_row + length))
            named = (
                {} if batch is None else dict(zip(batch.schema.names, batch.columns, strict=True))
            )
            batch = pa.record_batch([*named.values(), positions], [*named, ""])
        try:
            return self._project(batch, length, keep, eagerly=False)
        except UnsupportedTableError:
            # A value that cannot be converted does no harm in a row that nobody gets.
            return self._project(batch, length, keep, eagerly=True)

    def _project(
        self, batch: pa.RecordBatch | None, length: int, keep: Mask | None, eagerly: bool
    ) -> MaskedRows | None:
        def drop_masked_rows() -> None:
            nonlocal batch, length, keep
            if eagerly and keep is not None and batch is not None:
                batch = batch.filter(to_arrow_mask(keep))
                length, keep = batch.num_rows, None

        drop_masked_rows()
        for getters, index in self._keys:
            deleted = index.deleted(
                [get(batch, length) for get in getters], self.file.sequence_number
            )
            if keep is not None:
                deleted &= keep
            if not eagerly:
                self.metrics.rows_deleted += int(np.count_nonzero(deleted))
            keep = ~deleted if keep is None else keep ^ deleted
        drop_masked_rows()
        if self.spec.predicate.terms:
            passed = evaluate(self.spec.predicate, length, lambda r: self._inputs[r](batch, length))
            keep = passed if keep is None else keep & passed
        drop_masked_rows()
        kept = length if keep is None else int(np.count_nonzero(keep))
        if not kept:
            return None
        columns = [get(batch, length) for get in self._outputs]
        return MaskedRows(self.file, columns, length, None if kept == length else keep, kept)


class RowGroupReader:
    def __init__(self, file: FileReader, index: int, start: int, end: int) -> None:
        self._file, self._index, self._start, self._end = file, index, start, end
        self._spans = file.source.spans(index, file.leaves)
        chunk_bytes = sum(span.end - span.start for span in self._spans)
        self._streamed = chunk_bytes > file.spec.settings.prefetch_bytes
        self._held: list[Held] = []
        self.cost = file.cost + chunk_bytes

    def start(self) -> None:
        if not self._streamed:
            self._held = [Held(span, self._file.source.fetch(*span)) for span in self._spans]

    def cancel(self) -> None:
        for held in self._held:
            held.fetch.cancel()

    def rows(self) -> Iterator[MaskedRows]:
        position = self._start
        for batch, length in self._batches():
            if position + length > self._end:
                break
            if rows := self._file.select(batch, position, length):
                yield rows
            position += length
        self._held = []
        if position != self._end:
            # Otherwise every later position would name the wrong row.
            raise self._file.source.damaged(
                f"row group {self._index} does not have the {self._end - self._start} rows that "
                "the footer gives it"
            )

    def _batches(self) -> Iterator[tuple[pa.RecordBatch | None, int]]:
        file, length = self._file, self._end - self._start
        batch_rows = file.spec.settings.batch_rows
        if not file.leaves:
            for start in range(0, length, batch_rows):
                yield None, min(batch_rows, length - start)
            return
        held = None if self._streamed else self._held
        batches = file.source.batches(self._index, file.leaves, batch_rows, held, file.coded_leaves)
        for batch in batches:
            yield batch, batch.num_rows
