"""Decides how many rows to decode at once.

A batch is as long as the one before suggests. That says nothing of large values that start later,
so the pages of the row group set a limit too, before anything is decoded.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dv_spark.execution.parquet.dictionaries import expansion_of_a_row
from dv_spark.execution.parquet.enums import Codec, Encoding, PhysicalType
from dv_spark.execution.parquet.pages import Page, longest_entry
from dv_spark.execution.parquet.row_group_bytes import RowGroupBytes

_BATCH_BYTES = 8 << 20
_WORST_BATCH_BYTES = 32 << 20
_SMALL_BATCH_BYTES = 1 << 20
_PROBE_ROWS = 256
_FEW_BATCHES = 8
_SHORT_VALUE, _LARGE_VALUE = 16, 1024
# Where only an average is known, a run of rows is taken to exceed it by this factor at most.
_SKEW = 32
# Values that share prefixes may each be as large as their page. Fewer rows would slow every scan.
_PREFIXED_ROWS = 2048


class BatchSizes:
    """For some columns of one row group, which may have `memory_share` of the worst batch."""

    def __init__(
        self,
        reader: pq.ParquetReader,
        open_reader: Callable[..., pq.ParquetReader],
        stored: RowGroupBytes,
        pages: Mapping[int, Sequence[Page]],
        most_rows: int,
        memory_share: float,
    ) -> None:
        group, schema = stored.metadata.row_group(stored.index), stored.metadata.schema
        varying = [leaf for leaf in pages if not _is_short(schema.column(leaf))]
        self._is_fixed = not varying
        self._expansion: int | None = None
        widest_row: float = _SHORT_VALUE * len(pages)  # Offsets, and the columns of fixed width.
        if self._is_fixed:
            self.safe_rows = self.next_rows = max(1, int(_BATCH_BYTES / widest_row))
            return
        most_rows, worst = min(most_rows, group.num_rows), _WORST_BATCH_BYTES * memory_share
        for leaf in varying:
            chunk = _Chunk(reader, open_reader, stored, leaf, pages[leaf])
            widest_row += chunk.widest_row(group.num_rows, most_rows, worst / len(varying))
        self.safe_rows = max(1, min(int(worst / widest_row), most_rows))
        self.next_rows = min(max(_PROBE_ROWS, int(_BATCH_BYTES / widest_row)), self.safe_rows)

    def learn_from(self, batch: pa.RecordBatch) -> int:
        """Sets `next_rows`, and returns the batch's size."""
        if self._is_fixed:
            return int(_SHORT_VALUE * batch.num_columns * batch.num_rows)
        if self._expansion is None:
            # A consumer may spell out what a dictionary array holds as codes.
            self._expansion = expansion_of_a_row(batch)
        size: int = max(batch.get_total_buffer_size() + self._expansion * batch.num_rows, 1)
        self.next_rows = max(1, min(_BATCH_BYTES * batch.num_rows // size, self.safe_rows))
        return size

    @staticmethod
    def is_small(size: int) -> bool:
        """One large value makes every batch short, and each costs the scan time, so they join."""
        return size < _SMALL_BATCH_BYTES


def _is_short(column: pq.ColumnSchema) -> bool:
    is_fixed = PhysicalType.of(column) is not PhysicalType.BYTE_ARRAY
    return is_fixed and not column.max_repetition_level and column.length <= _SHORT_VALUE


class _Chunk:
    def __init__(
        self,
        reader: pq.ParquetReader,
        open_reader: Callable[..., pq.ParquetReader],
        stored: RowGroupBytes,
        leaf: int,
        pages: Sequence[Page],
    ) -> None:
        self._reader, self._open, self._place = reader, open_reader, ([stored.index], [leaf])
        self._read, self._is_whole = stored.read_at, leaf not in stored.fetched_in_part
        self._dictionary = pages[0] if pages and pages[0].is_dictionary else None
        self._pages = [page for page in pages if not page.is_dictionary]
        self._metadata = stored.metadata.row_group(stored.index).column(leaf)
        self._size: int = self._metadata.total_uncompressed_size
        self._values: int = self._metadata.num_values
        self._column = reader.metadata.schema.column(leaf)

    def widest_row(self, rows: int, batch_rows: int, share: float) -> float:
        """Bytes for each row of the worst batch. This column may have `share` bytes of it."""
        values = 1 + max(0, self._values - rows) * min(_SKEW / rows, 1)
        if PhysicalType.of(self._column) is not PhysicalType.BYTE_ARRAY:
            return values * max(self._column.length, _SHORT_VALUE)
        batch_values = min(values * batch_rows, max(self._values, 1))
        if self._is_good_enough(self._size, batch_values, share):
            width: float = self._size
        else:
            repeated = self._widest_repeated(batch_values, share)
            width = max(repeated, self._widest_stored(batch_values, share))
        is_heavy = width >= _LARGE_VALUE and width * self._values > _FEW_BATCHES * share
        if is_heavy and self._values > rows and all(page.uses_dictionary for page in self._pages):
            values = self._longest_row(batch_rows)
        return values * width

    def _longest_row(self, batch_rows: int) -> int:
        """The most values in one row. As dictionary codes, they take four bytes each."""
        reader, longest = self._open(read_dictionary=self._place[1]), 1
        for batch in reader.iter_batches(batch_rows, *self._place, use_threads=False):
            array, starts = batch[0], np.arange(batch.num_rows + 1)
            while array.type.num_fields:
                if pa.types.is_struct(array.type):
                    array = array.field(0)
                else:
                    array, starts = array.values, np.asarray(array.offsets)[starts]
            longest = max(longest, int(np.diff(starts).max()))
        return longest

    def _is_good_enough(self, width: int, batch_values: float, share: float) -> bool:
        """A few more batches cost less than a better bound."""
        return width * min(batch_values, self._values / _FEW_BATCHES) <= share

    def _widest_stored(self, batch_values: float, share: float) -> float:
        """For the values that a page spells out."""
        if self._size <= share and not Encoding.DELTA_BYTE_ARRAY.is_in(self._metadata):
            return self._size / batch_values
        return max((_value_size(page, share) for page in self._pages), default=0)

    def _widest_repeated(self, batch_values: float, share: float) -> float:
        """For the values that come from the dictionary."""
        if (dictionary := self._dictionary) is None:
            return 0
        if self._is_good_enough(dictionary.size, batch_values, share):
            return dictionary.size
        # A writer adds an entry when it first uses it, so only the other uses make a batch grow.
        repeats = sum(p.values for p in self._pages if p.uses_dictionary) - dictionary.values
        if self._is_whole and dictionary.size * repeats <= share:
            return dictionary.size * max(repeats, 1) / batch_values
        # Asked to name a codec that it does not know, Arrow ends the process. Reading raises.
        next(self._reader.iter_batches(0, *self._place, use_threads=False), None)
        return longest_entry(dictionary, Codec.of(self._metadata), self._read)


def _value_size(page: Page, share: float) -> float:
    average = page.size / max(page.values, 1)
    return max(average, min(page.size, share / _PREFIXED_ROWS)) if page.shares_prefixes else average
