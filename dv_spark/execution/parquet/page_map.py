"""Which rows each data page of a column chunk holds, and where it lies."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import pyarrow.parquet as pq

from dv_spark.execution.parquet.pages import Page, ReadAt, pages_in, range_of
from dv_spark.storage.ranges import Range


class RowCountError(Exception):
    """A column has more or fewer rows than its row group."""


class EncodingError(Exception):
    """A column has more or fewer pages of codes than the footer says."""


@dataclass(frozen=True)
class PageMap:
    """For a column that is not repeated. Each list ends with the value for the chunk's end."""

    dictionary: Range  # Empty if there is none.
    offsets: Sequence[int]  # Of the headers.
    first_rows: Sequence[int]  # Within the row group.
    coded_pages: int | None  # No page after so many needs the dictionary, if that is known.

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def page_of(self, row: int) -> int:
        return bisect_right(self.first_rows, row) - 1

    def dictionary_for(self, page: int) -> Range:
        """What a decoder must see before it starts at that page."""
        start = self.dictionary.start
        is_needed = self.coded_pages is None or page < self.coded_pages
        return self.dictionary if is_needed else Range(start, start)

    def bytes_of(self, rows: Range) -> Range:
        pages = self._pages_of(rows)
        return Range(self.offsets[pages.start], self.offsets[pages.stop])

    def agrees_with_headers(self, wanted: Iterable[Range] | None, read: ReadAt) -> bool:
        """Checks every page, or those of the wanted rows and the last, where any drift shows."""
        every = range(len(self))
        runs = [every] if wanted is None else [*map(self._pages_of, wanted), every[-1:]]
        return all(self._agrees(run, read) for run in runs)

    def _agrees(self, run: range, read: ReadAt) -> bool:
        offsets, rows, coded = self.offsets, self.first_rows, self.coded_pages
        pages = list(pages_in(Range(offsets[run.start], offsets[run.stop]), read))
        found = [(page.end, page.values, page.is_dictionary) for page in pages]
        if found != [(offsets[n + 1], rows[n + 1] - rows[n], False) for n in run]:
            return False
        return coded is None or [p.uses_dictionary for p in pages] == [n < coded for n in run]

    def _pages_of(self, rows: Range) -> range:
        return range(self.page_of(rows.start), bisect_left(self.first_rows, rows.end))


def walked_map(
    chunk: pq.ColumnChunkMetaData,
    pages: Sequence[Page],
    rows: int,
    coded_among: Callable[[int], int | None],
) -> PageMap | None:
    """From the pages' own headers. These have no checksum, so they must agree with the footer."""
    span = range_of(chunk)
    start = end = span.start
    if pages and pages[0].is_dictionary:
        end, pages = pages[0].end, pages[1:]
    first_rows = [0, *accumulate(page.values for page in pages)]
    has_every_page = bool(pages) and pages[-1].end == span.end
    if first_rows[-1] > rows or (first_rows[-1] < rows and has_every_page):
        raise RowCountError  # Arrow would shift the later rows, and notice at the end or never.
    if first_rows[-1] != rows or any(page.is_dictionary or page.values < 0 for page in pages):
        return None
    is_coded = [page.uses_dictionary for page in pages]
    # A dictionary's only page needs no second opinion, which spares small files a slow parse.
    if start < end and is_coded != [True] and coded_among(len(pages)) not in (None, sum(is_coded)):
        raise EncodingError  # Arrow would take codes for values, or values for codes.
    coded = max((n for n, has_codes in enumerate(is_coded, 1) if has_codes), default=0)
    return PageMap(Range(start, end), [end, *(page.end for page in pages)], first_rows, coded)
