"""A log file that is read by ranges, because it is too large to hold."""

import io
from collections import deque
from collections.abc import Iterable, Iterator

from dv_spark.errors import DvError, MissingFileError
from dv_spark.formats.failures import blaming
from dv_spark.formats.metadata_limits import require_short_lines
from dv_spark.storage.ranges import Range, coalesce
from dv_spark.storage.store import Fetch, Store

# A file of up to this size is read whole, and a larger one in blocks of it.
BLOCK_BYTES = 8 << 20
_BLOCKS_AHEAD = 3
_LARGEST_GAP = 64 << 10


class LargeFile(io.RawIOBase):
    """Arrow reads Parquet from it as from any file."""

    def __init__(self, store: Store, path: str) -> None:
        self._store, self._path = store, path
        self._position = 0
        self._expected: dict[Range, Fetch | bytes] = {}
        try:
            self.size = store.size(path)
        except MissingFileError as error:
            raise blaming(path, error) from None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = min(self._position, self.size)
        self._position = self.size if size < 0 else min(start + size, self.size)
        return self.between(start, self._position)

    def between(self, start: int, end: int) -> bytes:
        for span, data in self._expected.items():
            if span.start <= start and end <= span.end:
                if isinstance(data, Fetch):
                    data = self._expected[span] = self._finished(span, data)
                return data[start - span.start : end - span.start]
        span = Range(start, end)
        return self._finished(span, self._fetch(span)) if end > start else b""

    def expect(self, ranges: Iterable[Range]) -> None:
        """Asks for these at once, in place of those that were expected before."""
        within = (span for span in ranges if 0 <= span.start < span.end <= self.size)
        merged = coalesce(within, _LARGEST_GAP, BLOCK_BYTES)
        self._expected = {span: self._fetch(span) for span in merged}

    def lines(self) -> Iterator[bytes]:
        """The whole file, in blocks that end where a line does."""
        rest = b""
        for block in self._blocks():
            data = rest + block
            require_short_lines(self._path, data)
            end = data.rfind(b"\n") + 1
            rest = data[end:]
            if end:
                yield data[:end]
        if rest:
            yield rest

    def _blocks(self) -> Iterator[bytes]:
        pending: deque[tuple[Range, Fetch]] = deque()
        for start in range(0, self.size, BLOCK_BYTES):
            span = Range(start, min(start + BLOCK_BYTES, self.size))
            pending.append((span, self._fetch(span)))
            if len(pending) > _BLOCKS_AHEAD:
                yield self._finished(*pending.popleft())
        while pending:
            yield self._finished(*pending.popleft())

    def _fetch(self, span: Range) -> Fetch:
        return self._store.fetch(self._path, *span)

    def _finished(self, span: Range, fetch: Fetch) -> bytes:
        try:
            data = fetch.result()
        except MissingFileError as error:
            raise blaming(self._path, error) from None
        if len(data) < span.end - span.start:
            raise undelivered(self._path, len(data), span.end - span.start)
        return data


def undelivered(path: str, delivered: int, expected: int) -> DvError:
    return DvError(
        f"The store delivered {delivered} of the {expected} bytes of {path!r}. "
        "Check that the store is reachable, then retry."
    )
