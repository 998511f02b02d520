"""Fetches a row group: its wanted column chunks, or only the pages that its indexes point to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from dv_spark.errors import UnsupportedTableError
from dv_spark.execution.parquet.decoder import SPLICED_BUFFER, Field, is_flat
from dv_spark.execution.parquet.index_reader import IndexReader
from dv_spark.execution.parquet.page_index import WantedRows, indexed_map
from dv_spark.execution.parquet.page_map import EncodingError, PageMap, RowCountError
from dv_spark.execution.parquet.pages import Page, range_of
from dv_spark.execution.parquet.row_group_bytes import RowGroupBytes
from dv_spark.execution.parquet.source import ParquetSource
from dv_spark.execution.parquet.sparse_file import Held
from dv_spark.execution.parquet.spliced_file import can_be_spliced
from dv_spark.storage.ranges import Range

# Pages take more requests than chunks do, so they must leave most of the bytes out.
_LARGEST_PART = 1 / 4
_PAGE_GAP = 256 << 10
# Arrow reads ahead, for a page's header and to fill its buffer.
_MARGIN = 2 * SPLICED_BUFFER
# Roughly what decoding adds to a value.
_VALUE_BYTES = 8
# A reader that starts within a row group decodes its dictionaries again, so it needs more to do.
_BYTES_FOR_A_DICTIONARY_BYTE = 4


@dataclass
class _Headers:
    """What the pages' headers have shown. Threads that race to fill it find the same."""

    pages: dict[int, list[Page]] = field(default_factory=dict)
    agree_with_indexes: bool | None = None


class RowGroupFetch:
    """A copy of one that has started serves another thread, with the same requests."""

    def __init__(
        self,
        source: ParquetSource,
        index: int,
        fields: Sequence[Field],
        wanted: WantedRows | None,
        indexes: IndexReader | None,
        budget: int,
    ) -> None:
        self._source, self._index, self._wanted = source, index, wanted
        self._group = source.metadata.row_group(index)
        self._fields, self._leaves = fields, [leaf for each in fields for leaf in each]
        self._spans = source.spans(index, self._leaves)
        self._maps: dict[int, PageMap] = {}
        if wanted and indexes and indexes.may_request:
            self._narrow(fields, wanted.ranges, indexes, budget)
        self.cost = _size(self._spans)
        self._is_streamed = self.cost > budget
        self._held: list[Held] = []
        self._headers = _Headers()

    @cached_property
    def row_bytes(self) -> float:
        """An estimate of one decoded row."""
        chunks = map(self._group.column, self._leaves)
        size = sum(each.total_uncompressed_size + _VALUE_BYTES * each.num_values for each in chunks)
        return float(size / self._group.num_rows)

    @property
    def most_parts(self) -> int:
        """How many readers are worth starting. Nested columns and streams cannot skip rows."""
        metadata, chunks = self._source.metadata, list(map(self._group.column, self._leaves))
        can_skip = all(is_flat(each, metadata) for each in self._fields)
        if self._is_streamed or self._maps or not can_skip:
            return 1
        dictionaries = sum(max(c.data_page_offset - range_of(c).start, 0) for c in chunks)
        least_bytes = _BYTES_FOR_A_DICTIONARY_BYTE * dictionaries + 1
        return max(1, int(self.row_bytes * self._group.num_rows / least_bytes))

    def _narrow(
        self, fields: Sequence[Field], rows: Sequence[Range], indexes: IndexReader, budget: int
    ) -> None:
        chunks = {leaf: range_of(self._group.column(leaf)) for leaf in self._leaves}
        if _size(rows) > _LARGEST_PART * self._group.num_rows:
            return
        if not can_be_spliced(chunks.values()):
            return
        flat = [each[0] for each in fields if is_flat(each, self._source.metadata)]
        maps = {leaf: pages for leaf in flat if (pages := indexed_map(indexes, leaf))}
        if len(maps) < len(flat):
            return
        needed = [chunk for leaf, chunk in chunks.items() if leaf not in maps]
        for pages in maps.values():
            last_header = Range(pages.offsets[-2], pages.offsets[-2])
            for start, end in (pages.dictionary, *map(pages.bytes_of, rows), last_header):
                needed.append(Range(start, min(end + _MARGIN, pages.offsets[-1])))
        spans = self._source.requests_for(needed, _PAGE_GAP)
        if _size(spans) <= min(_size(self._spans) / 2, budget):
            self._spans, self._maps = spans, maps

    def start(self) -> None:
        if not self._is_streamed:
            self._held = [Held(span, self._source.fetch(*span)) for span in self._spans]

    def cancel(self) -> None:
        for held in self._held:
            held.fetch.cancel()

    def result(self) -> tuple[RowGroupBytes, list[Range]]:
        """The bytes, which it hands over, and the rows among them that may be wanted."""
        held, self._held = self._held, []
        row_group = partial(self._source.row_group, self._index, self._leaves)
        wanted, everything = self._wanted, [Range(0, self._group.num_rows)]
        stored = row_group(None if self._is_streamed else held, self._maps)
        stored = replace(stored, walked=self._headers.pages)
        # A stream cannot skip, and would spend a request on each header that it checks.
        if wanted is None or (self._is_streamed and wanted.ranges):
            return stored, everything
        checked = None if stored.is_at_hand else wanted.ranges
        if self._headers.agree_with_indexes is None:
            with self.decoding(stored):
                maps = (wanted.relies_on | self._maps).values()
                agree = all(pages.agrees_with_headers(checked, stored.read_at) for pages in maps)
                self._headers.agree_with_indexes = agree
        if self._headers.agree_with_indexes:
            return replace(stored, fetched_rows=wanted.ranges), wanted.ranges
        # The pages are what counts, so a wrong index costs only time.
        return row_group(None, {}) if self._maps else stored, everything

    @contextmanager
    def decoding(self, stored: RowGroupBytes) -> Iterator[None]:
        """Says what a failure to decode proves about the file."""
        try:
            with self._source.decoding():
                yield
        except RowCountError:
            # Otherwise every later position would name the wrong row.
            raise self._source.damaged(
                f"row group {self._index} does not have the {self._group.num_rows} rows that "
                "the footer gives it"
            ) from None
        except EncodingError:
            raise self._source.damaged(
                f"the pages of row group {self._index} do not have the encodings that the footer "
                "gives them"
            ) from None
        except UnsupportedTableError as failure:
            fault = self._source.proven_fault(self._index, self._leaves, stored.read_at)
            raise fault or failure from None


def _size(ranges: Sequence[Range]) -> int:
    return sum(end - start for start, end in ranges)
