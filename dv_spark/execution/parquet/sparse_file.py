"""Shows a remote file of which some ranges are at hand. The rest is fetched when it is read."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple, Protocol

from dv_spark.execution.parquet.pages import USUAL_HEADER, ReadAt
from dv_spark.execution.parquet.spliced_file import SeekableFile
from dv_spark.storage.ranges import Range
from dv_spark.storage.store import Fetch

_STREAMED_BLOCK = 2 << 20
_SWEPT_BLOCK, _BLOCKS_AHEAD = 4 << 20, 8


class Held(NamedTuple):
    """Bytes of the file that are fetched, or on their way."""

    span: Range
    fetch: Fetch


class RemoteFile(Protocol):
    size: int

    def requests_for(self, places: Iterable[Range]) -> list[Range]: ...

    def fetch(self, start: int, end: int) -> Fetch: ...

    def read_at(self, length: int, start: int) -> bytes: ...

    def require_whole(self, data: bytes, length: int) -> bytes: ...


class SparseFile(SeekableFile):
    def __init__(self, source: RemoteFile, held: Sequence[Held]) -> None:
        super().__init__(source.size)
        self._source, self._held = source, held

    def bytes_in(self, start: int, end: int) -> memoryview:
        for (first, last), fetch in self._held:
            if first <= start and end <= last:
                data = self._source.require_whole(fetch.result(), min(last, self._size) - first)
                return memoryview(data)[start - first : end - first]
        return self._missing(start, end) if start < end else memoryview(b"")

    def _missing(self, start: int, end: int) -> memoryview:
        return memoryview(self._source.read_at(end - start, start))


class StreamedFile(SparseFile):
    """Holds one block of each column chunk, since Arrow asks for little more than a page."""

    def __init__(self, source: RemoteFile, held: Sequence[Held], chunks: Iterable[Range]) -> None:
        super().__init__(source, held)
        self._ends = sorted({min(end, source.size) for _, end in chunks} | {source.size})
        self._blocks: dict[int, tuple[int, bytes]] = {}  # Where each starts, by its chunk's end.

    def _missing(self, start: int, end: int) -> memoryview:
        chunk_end = self._ends[bisect_right(self._ends, start)]
        first, data = self._blocks.get(chunk_end, (start, b""))
        if not first <= start <= end <= first + len(data):
            kept = data[start - first :] if first <= start else b""
            at = start + len(kept)
            more = max(end, min(at + _STREAMED_BLOCK, chunk_end)) - at
            first, data = self._blocks[chunk_end] = start, kept + self._source.read_at(more, at)
        return memoryview(data)[start - first : end - first]

    @contextmanager
    def sweep(self, places: Sequence[Range]) -> Iterator[ReadAt]:
        """Only a header tells where the next one lies, so all bytes are fetched, and none kept."""
        # Blocks overlap, so that each header lies within one.
        blocks = (
            Range(at, min(at + _SWEPT_BLOCK + USUAL_HEADER, end))
            for start, end in self._source.requests_for(places)
            for at in range(max(start, 0), min(end, self._size), _SWEPT_BLOCK)
        )
        ahead: deque[Held] = deque()

        def read_at(length: int, start: int) -> bytes:
            header_end = start + min(length, USUAL_HEADER)
            while ahead and ahead[0].span.end < header_end:
                ahead.popleft().fetch.cancel()
            coming = (block for block in blocks if block.end >= header_end)
            for block in islice(coming, _BLOCKS_AHEAD - len(ahead)):
                ahead.append(Held(block, self._source.fetch(*block)))
            return SparseFile(self._source, [*self._held, *ahead]).read_at(length, start)

        try:
            yield read_at
        finally:
            for held in ahead:
                held.fetch.cancel()
