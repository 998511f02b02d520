"""A row group, and the ways to its bytes and to the headers of its pages."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from dv_spark.execution.parquet.footer import Footer
from dv_spark.execution.parquet.page_map import PageMap
from dv_spark.execution.parquet.pages import Page, ReadAt, pages_in, range_of
from dv_spark.storage.ranges import Range

# Gives a reader that is quick for ascending places within these ranges.
Sweep = Callable[[Sequence[Range]], AbstractContextManager[ReadAt]]


@dataclass(frozen=True)
class RowGroupBytes:
    footer: Footer
    index: int
    file: pa.NativeFile
    read_at: ReadAt  # The same bytes, by the shortest way.
    sweep: Sweep | None  # Set where they are streamed.
    buffer_size: int
    is_local: bool
    is_at_hand: bool  # Otherwise a look at a page may cost a request.
    # Set if only some pages of these leaves were fetched.
    fetched_in_part: Mapping[int, PageMap]
    fetched_rows: Sequence[Range] = ()
    walked: dict[int, list[Page]] = field(default_factory=dict)  # It may be shared by threads.

    @property
    def metadata(self) -> pq.FileMetaData:
        return self.footer.metadata

    def pages_of(self, leaves: Sequence[int]) -> dict[int, list[Page]]:
        """For each leaf, every page that may be decoded."""
        if all(leaf in self.walked for leaf in leaves):
            return {leaf: self.walked[leaf] for leaf in leaves}
        places = sorted((span, leaf) for leaf in leaves for span in self._spans(leaf))
        pages: dict[int, list[Page]] = {leaf: [] for leaf in leaves}
        spans = [span for span, _ in places]
        with self.sweep(spans) if self.sweep else nullcontext(self.read_at) as read:
            for span, leaf in places:
                pages[leaf].extend(pages_in(span, read))
        self.walked.update(pages)
        return pages

    def _spans(self, leaf: int) -> list[Range]:
        if (pages := self.fetched_in_part.get(leaf)) is None:
            return [range_of(self.metadata.row_group(self.index).column(leaf))]
        return [pages.dictionary, *map(pages.bytes_of, self.fetched_rows)]
