"""Makes Arrow start a column chunk at any page, which it has no call for."""

import io
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise

from dv_spark.execution.parquet.pages import ReadAt
from dv_spark.storage.ranges import Range


class SeekableFile(io.RawIOBase):
    """What Arrow asks of a file, apart from its bytes."""

    def __init__(self, size: int) -> None:
        self._size, self._position = size, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(size if size >= 0 else self._size))

    def read_buffer(self, size: int) -> memoryview:
        data = self.bytes_in(self._position, min(self._position + size, self._size))
        self._position += len(data)
        return data

    def read_at(self, length: int, start: int) -> bytes:
        return bytes(self.bytes_in(start, min(start + length, self._size)))

    def bytes_in(self, start: int, end: int) -> memoryview:
        raise NotImplementedError


class SplicedFile(SeekableFile):
    """A file in which chosen pieces stand in a chunk's place. The chunk then ends early."""

    def __init__(self, size: int, read: ReadAt) -> None:
        super().__init__(size)
        self._read = read
        self._starts: list[int] = []
        self._pieces: dict[int, Sequence[Range]] = {}

    def splice(self, chunk_start: int, pieces: Sequence[Range]) -> None:
        self._pieces[chunk_start] = pieces
        self._starts = sorted(self._pieces)

    def bytes_in(self, start: int, end: int) -> memoryview:
        place = self._starts[bisect_right(self._starts, start) - 1]
        parts = []
        for first, last in self._pieces[place]:
            low, high = max(start, place), min(end, place + last - first)
            if low < high:
                parts.append(self._read(high - low, first + low - place))
            place += last - first
        return memoryview(b"".join(parts))


def can_be_spliced(chunks: Iterable[Range]) -> bool:
    """Only its place tells which chunk a read is for."""
    return all(a.start < a.end <= b.start for a, b in pairwise(sorted(chunks)))
