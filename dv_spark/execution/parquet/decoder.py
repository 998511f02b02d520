"""Decodes columns of one row group, front to back, and passes over the pages between two reads."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, chain

import pyarrow as pa
import pyarrow.parquet as pq

from dv_spark.execution.metrics import Metrics
from dv_spark.execution.parquet import dictionaries
from dv_spark.execution.parquet.batch_sizes import BatchSizes
from dv_spark.execution.parquet.page_map import PageMap, walked_map
from dv_spark.execution.parquet.pages import Page, range_of
from dv_spark.execution.parquet.row_group_bytes import RowGroupBytes
from dv_spark.execution.parquet.spliced_file import SplicedFile, can_be_spliced
from dv_spark.storage.ranges import Range

# Little is read beyond a page, since the next is seldom wanted. Arrow writes past its buffer near a
# chunk's end unless this exceeds the 16 KiB that it reads for a page's header.
SPLICED_BUFFER = 32 << 10
# Work is counted in decompressed bytes. Each value adds some, and so does starting a column anew,
# or a decoder.
_VALUE_WORK, _RESTART_WORK, _DECODER_WORK = 4, 32 << 10, 128 << 10

# The leaves that are wanted from one top-level column.
Field = tuple[int, ...]


def is_worth_putting_off(fields: Sequence[Field], stored: RowGroupBytes) -> bool:
    """Whether decoding them costs more than a decoder of their own does."""
    chunks = map(stored.metadata.row_group(stored.index).column, chain.from_iterable(fields))
    work = (chunk.total_uncompressed_size + _VALUE_WORK * chunk.num_values for chunk in chunks)
    return any(total > _DECODER_WORK for total in accumulate(work))


class Decoder:
    """It touches no page until it is asked for rows, and fails with Arrow's own errors."""

    def __init__(
        self,
        stored: RowGroupBytes,
        fields: Sequence[Field],
        coded_leaves: Collection[int],
        most_rows: int,
        memory_share: float,
        metrics: Metrics,
    ) -> None:
        self.stored, self._fields, self._metrics = stored, fields, metrics
        self._most_rows, self._memory_share = most_rows, memory_share
        self._group = stored.metadata.row_group(stored.index)
        self._leaves = [leaf for field in fields for leaf in field]
        self._may_be_coded = [leaf for leaf in self._leaves if leaf in coded_leaves]
        self._maps: dict[int, PageMap | None] = dict(stored.fetched_in_part)
        self._cursors: list[_Cursor] = []

    def read(self, start: int, most: int) -> pa.RecordBatch:
        """At least one row from `start`, which is not before the end of the last read."""
        batches = [self._exactly(start, most) if self._cursors else self._first(start, most)]
        rows, size = batches[0].num_rows, self._sizes.learn_from(batches[0])
        while rows < most and self._sizes.is_small(size):
            batches.append(self._exactly(start + rows, most - rows))
            rows, size = rows + batches[-1].num_rows, size + self._sizes.learn_from(batches[-1])
        for batch in batches if self._coded else ():
            dictionaries.check_codes(batch)
        return _joined(batches)

    def finish(self) -> None:
        """Where the pages' headers could not all be counted, a fault shows only at the end."""
        end = self._group.num_rows
        for cursor in self._cursors:
            if cursor.is_spliced or all(map(self._maps.get, cursor.leaves)):
                continue
            while cursor.position < end:
                cursor.read(min(end - cursor.position, self._sizes.safe_rows))

    def _first(self, start: int, most: int) -> pa.RecordBatch:
        stored = self.stored
        pages = stored.pages_of(self._leaves)
        for leaf in pages.keys() - stored.fetched_in_part.keys():
            self._maps[leaf] = self._walked(leaf, pages[leaf])
        entries = {
            leaf: count
            for leaf in self._may_be_coded
            if (count := dictionaries.entries_worth_keeping(self._chunk(leaf), pages[leaf]))
        }
        self._begin(list(entries))
        self._sizes = BatchSizes(
            self._reader,
            lambda read_dictionary: self._open(stored.file, stored.buffer_size, read_dictionary),
            stored,
            pages,
            self._most_rows,
            self._memory_share,
        )
        batch = self._exactly(start, most)
        # Only flat fields are coded, and those come first and in order.
        if entries and len(sound := dictionaries.sound_leaves(batch, entries)) < len(entries):
            self._begin(sound)
            return self._exactly(start, most)
        return batch

    def _begin(self, coded: Sequence[int]) -> None:
        """Columns share a cursor until they skip, since each then lands on a row of its own."""
        self._coded = coded
        self._reader = self._open(self.stored.file, self.stored.buffer_size, coded)
        self._spliced: tuple[SplicedFile, pq.ParquetReader] | None = None
        flat = [field for field in self._fields if is_flat(field, self.stored.metadata)]
        self._flat = {leaf for (leaf,) in flat}
        nested = [field for field in self._fields if field[0] not in self._flat]
        self._cursors = [self._from_the_top(fields) for fields in (flat, nested) if fields]

    def _exactly(self, start: int, most: int) -> pa.RecordBatch:
        """As many rows as are safe to decode at once."""
        length = min(most, self._sizes.next_rows)
        self._cursors = [moved for cursor in self._cursors for moved in self._nearer(cursor, start)]
        batches = []
        for cursor in self._cursors:
            self._metrics.values_decoded += (start + length - cursor.position) * len(cursor.leaves)
            while cursor.position < start:
                cursor.read(min(start - cursor.position, self._sizes.safe_rows))
            batches.append(cursor.read(length))
        if len(batches) == 1:
            return batches[0]
        return side_by_side(batches)

    def _nearer(self, cursor: "_Cursor", row: int) -> list["_Cursor"]:
        """Cursors for the same columns, at the pages that hold the row if that saves work."""
        leaves, position = cursor.leaves, cursor.position
        if leaves[0] in self.stored.fetched_in_part:
            maps = self.stored.fetched_in_part
            is_there = cursor.is_spliced and self._landing(maps[leaves[0]], row) <= position
            return [cursor] if is_there else [self._at_page(leaf, row) for leaf in leaves]
        if row == position or leaves[0] not in self._flat or not self._can_skip:
            return [cursor]
        # The first test is the cheaper, and settles it for a dense scan.
        if sum(self._work(leaf, row - position) - _RESTART_WORK for leaf in leaves) <= 0:
            return [cursor]
        if sum(self._saving(leaf, position, row) for leaf in leaves) <= 0:
            return [cursor]
        return [self._at_page(leaf, row) for leaf in leaves]

    @cached_property
    def _can_skip(self) -> bool:
        chunks = (range_of(self._chunk(leaf)) for leaf in self._leaves)
        return self.stored.is_at_hand and can_be_spliced(chunks)

    def _saving(self, leaf: int, position: int, row: int) -> float:
        if (pages := self._maps[leaf]) is None:
            return -self._work(leaf, position)
        dictionary = pages.dictionary_for(pages.page_of(row))
        restart = _RESTART_WORK + 2 * (dictionary.end - dictionary.start) if position else 0
        return self._work(leaf, self._landing(pages, row) - position) - restart

    def _work(self, leaf: int, rows: int) -> float:
        return rows * (_VALUE_WORK + self._row_bytes[leaf])

    @cached_property
    def _row_bytes(self) -> dict[int, float]:
        rows = self._group.num_rows
        return {leaf: self._chunk(leaf).total_uncompressed_size / rows for leaf in self._leaves}

    @staticmethod
    def _landing(pages: PageMap, row: int) -> int:
        return pages.first_rows[pages.page_of(row)]

    def _walked(self, leaf: int, pages: Sequence[Page]) -> PageMap | None:
        """A repeated column's map counts values, so it only shows that they add up."""
        chunk, has_rows = self._chunk(leaf), is_flat((leaf,), self.stored.metadata)
        count = self._group.num_rows if has_rows else chunk.num_values
        coded_among = partial(self.stored.footer.coded_pages, self.stored.index, leaf)
        return walked_map(chunk, pages, count, coded_among)

    def _from_the_top(self, fields: Sequence[Field]) -> "_Cursor":
        leaves = [leaf for field in fields for leaf in field]
        metrics = self._metrics
        size = sum(self._chunk(leaf).total_compressed_size for leaf in leaves)
        size *= self.stored.is_local

        def count_bytes() -> None:  # Without `self`, so that no cycle keeps Arrow's buffers.
            metrics.bytes_fetched += size

        return _Cursor(self._reader, self.stored.index, leaves, on_start=count_bytes)

    def _at_page(self, leaf: int, row: int) -> "_Cursor":
        if (pages := self._maps[leaf]) is None:
            return self._from_the_top([(leaf,)])
        if self._spliced is None:
            # Arrow's hold on the file is hidden from Python, so a way back to here would leak both.
            read = partial(_counted_read, self.stored, self._metrics)
            file = SplicedFile(self.stored.file.size(), read)
            self._spliced = file, self._open(pa.PythonFile(file, "r"), SPLICED_BUFFER, self._coded)
        (file, reader), page = self._spliced, pages.page_of(row)
        rest = Range(pages.offsets[page], pages.offsets[-1])
        file.splice(pages.dictionary.start, [pages.dictionary_for(page), rest])
        return _Cursor(reader, self.stored.index, [leaf], pages.first_rows[page], is_spliced=True)

    def _chunk(self, leaf: int) -> pq.ColumnChunkMetaData:
        return self._group.column(leaf)

    def _open(self, file: pa.NativeFile, buffer: int, coded: Sequence[int]) -> pq.ParquetReader:
        # Unlike ParquetFile, this selects leaves by index, so a dot in a name is harmless.
        reader = pq.ParquetReader()
        reader.open(
            file,
            metadata=self.stored.metadata,
            read_dictionary=coded,
            buffer_size=buffer,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        return reader


@dataclass
class _Cursor:
    """Arrow's progress through some columns. Several cursors can share a reader."""

    reader: pq.ParquetReader
    row_group: int
    leaves: Sequence[int]
    position: int = 0
    is_spliced: bool = False
    on_start: Callable[[], None] = lambda: None
    _batches: Iterator[pa.RecordBatch] | None = None

    def read(self, length: int) -> pa.RecordBatch:
        if self._batches is None:
            self.on_start()
            place = [self.row_group], self.leaves
            self._batches = self.reader.iter_batches(length, *place, use_threads=False)
        batches, end = [], self.position + length
        while self.position < end:
            self.reader.set_batch_size(end - self.position)
            batch = next(self._batches, None)
            if batch is None or not 0 < batch.num_rows <= end - self.position:
                # This proves no damage: Arrow also stops at a first page that is empty.
                raise pa.ArrowInvalid(f"a column ends after {self.position} rows")
            batches.append(batch)
            self.position += batch.num_rows
        return _joined(batches)


def _counted_read(stored: RowGroupBytes, metrics: Metrics, length: int, start: int) -> bytes:
    metrics.bytes_fetched += length if stored.is_local else 0
    return stored.read_at(length, start)


def is_flat(field: Field, metadata: pq.FileMetaData) -> bool:
    """Whether it is one column with a value for each row. Only such a field can skip pages."""
    return len(field) == 1 and not metadata.schema.column(field[0]).max_repetition_level


def side_by_side(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    columns = [column for batch in batches for column in batch.columns]
    return pa.RecordBatch.from_arrays(columns, [n for batch in batches for n in batch.schema.names])


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    columns = zip(*(batch.columns for batch in batches), strict=True)
    return pa.record_batch(list(map(pa.concat_arrays, columns)), schema=batches[0].schema)
