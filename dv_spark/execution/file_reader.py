"""Reads one data file: checks its deletes, and picks its row groups."""

from collections.abc import Iterator
from functools import partial

from pyroaring import BitMap64

from dv_spark.execution.deletes.selection import PendingSelection, Selection
from dv_spark.execution.masked_rows import MaskedRows
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.parquet.bloom_filters import is_ruled_out
from dv_spark.execution.parquet.index_reader import IndexReader
from dv_spark.execution.parquet.page_index import rows_that_may_match
from dv_spark.execution.parquet.projection import Projection
from dv_spark.execution.parquet.row_group_fetch import RowGroupFetch
from dv_spark.execution.parquet.row_group_stats import row_group_bounds
from dv_spark.execution.parquet.source import ParquetSource, TailGuess
from dv_spark.execution.row_group_reader import RowGroupReader
from dv_spark.execution.row_selector import RowSelector
from dv_spark.model.bounds import may_match
from dv_spark.model.files import FileEntry
from dv_spark.planning.spec import ScanSpec
from dv_spark.storage.ranges import Range

# A row group of this many rows may be shared between tasks.
_LONG_ROW_GROUP = 1 << 20


class FileReader:
    def __init__(
        self,
        file: FileEntry,
        spec: ScanSpec,
        metrics: Metrics,
        selection: PendingSelection | None = None,
        tail: TailGuess | None = None,
    ) -> None:
        self.file, self.spec, self.metrics = file, spec, metrics
        self.source = ParquetSource(spec.store, file.path, file.size, metrics, tail or TailGuess())
        self.cost = self.source.cost + file.vector_bytes
        self._selection = selection

    def start(self) -> None:
        if self._selection:
            self._selection.start()
        self.source.start()

    def cancel(self) -> None:
        if self._selection:
            self._selection.cancel()
        self.source.cancel()

    def load_selection(self, num_rows: int) -> Selection:
        return self._selection.load(num_rows) if self._selection else Selection(BitMap64())

    def row_groups(self) -> Iterator[RowGroupReader]:
        """The row groups that may have wanted rows. The vector is checked before the first."""
        file, spec, source = self.file, self.spec, self.source
        source.open()
        metadata = source.metadata
        lengths = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
        total = sum(lengths)
        for recorded in (file.num_rows, metadata.num_rows):
            if recorded not in (None, total):
                raise source.damaged(f"expected {recorded} rows, found {total}")
        selection = self.load_selection(total)
        self.metrics.files_read += file.first_part == 0 and not spec.reads_deletes
        if not total:
            return

        projection = Projection(source, spec, file)
        selector = RowSelector(file, spec, projection, selection, self.metrics)
        wanted = may_match(
            spec.predicate, len(lengths), partial(row_group_bounds, source.footer, projection)
        )
        end = 0
        for index, length in enumerate(lengths):
            start, end = end, end + length
            first, last = own = self._own_rows(start, length, total)
            if first >= last:
                continue
            dropped = selection.dropped.range_cardinality(start + first, start + last)
            self.metrics.rows_deleted += 0 if file.only_deleted_by else dropped
            may_have_rows = wanted[index] and dropped < last - first
            if may_have_rows and (fetch := self._planned(index, projection, selector)):
                yield RowGroupReader(fetch, start, own, selector, spec, self.metrics, self.cost)
            else:
                self.metrics.row_groups_skipped += 1

    def _own_rows(self, start: int, length: int, total: int) -> Range:
        """This task's part of a row group. Shares go by rows, whatever size the file was given.

        Every task of a file must choose alike, so the choice never depends on the columns.
        """
        file = self.file
        if length >= _LONG_ROW_GROUP and self._can_start_anywhere():
            edges = (total * part // file.parts for part in (file.first_part, file.last_part + 1))
            return Range(*(min(max(edge - start, 0), length) for edge in edges))
        part = (start + length // 2) * file.parts // total
        return Range(0, length if file.first_part <= part <= file.last_part else 0)

    def _can_start_anywhere(self) -> bool:
        """From a store, each task would fetch the whole row group. Nested columns cannot skip."""
        is_flat = not any(field.type.num_fields for field in self.source.footer.schema)
        return is_flat and self.source.is_local and self.spec.settings.push_late_decoding

    def _planned(
        self, index: int, projection: Projection, selector: RowSelector
    ) -> RowGroupFetch | None:
        """None if a Bloom filter rules the row group out."""
        predicate, settings = self.spec.predicate, self.spec.settings
        fields, wanted, indexes = selector.early + selector.late, None, None
        if predicate.terms:
            indexes = IndexReader(self.source, index, [leaf for field in fields for leaf in field])
        if indexes and indexes.is_worthwhile:
            if settings.push_bloom_filters and is_ruled_out(predicate, projection, indexes):
                return None
            if settings.push_page_indexes:
                wanted = rows_that_may_match(predicate, projection, indexes)
        return RowGroupFetch(self.source, index, fields, wanted, indexes, settings.prefetch_bytes)

    def rows(self) -> Iterator[MaskedRows]:
        """Fetches one row group at a time, where `scan` would run ahead."""
        for group in self.row_groups():
            group.start()
            yield from group.rows()
