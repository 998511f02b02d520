"""Fetches, checks and caches deletion vectors. Neighbours in one file share a request."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pyroaring import BitMap64

from dv_spark.errors import CorruptVectorError, MissingFileError
from dv_spark.execution.metrics import Metrics
from dv_spark.model.files import FileEntry
from dv_spark.storage.cache import Cache, Key
from dv_spark.storage.ranges import Range, coalesce
from dv_spark.storage.store import Fetch, Store
from dv_spark.vectors import codec
from dv_spark.vectors.descriptor import DvDescriptor

_LARGEST_GAP = 64 << 10
_LARGEST_REQUEST = 8 << 20


class _Frame(NamedTuple):
    path: str
    span: Range


class _Request:
    def __init__(self, store: Store, path: str, span: Range, metrics: Metrics) -> None:
        self._store, self._path, self._span, self._metrics = store, path, span, metrics
        self._fetch: Fetch | None = None

    def start(self) -> Fetch:
        self._fetch = self._fetch or self._metrics.fetch(self._store, self._path, *self._span)
        return self._fetch

    def cancel(self) -> None:
        if self._fetch:
            self._fetch.cancel()

    def read(self, offset: int, size: int) -> memoryview:
        return memoryview(self.start().result())[offset - self._span.start :][:size]


class PendingVector:
    """The vector of one data file, which may have none."""

    def __init__(self, file: FileEntry, store: Store, cache: Cache, metrics: Metrics) -> None:
        self._file, self._store, self._cache, self._metrics = file, store, cache, metrics
        self._key: Key[BitMap64] | None = None
        self._cached: BitMap64 | None = None
        self.request: _Request | None = None
        self.wanted: _Frame | None = None
        dv = file.dv
        if dv is not None and dv.path is not None and dv.offset is not None:
            # `load` meets the same fault again, and reports it.
            with suppress(CorruptVectorError, MissingFileError):
                codec.check_range(dv, file.path)
                self._key = Key((store.cache_key(dv.path), dv.offset, dv.size))
                self._cached = cache.get(self._key)
                if self._cached is None:
                    self.wanted = _Frame(dv.path, Range(dv.offset, dv.offset + dv.size))

    def start(self) -> None:
        if self.request:
            self.request.start()

    def cancel(self) -> None:
        if self.request:
            self.request.cancel()

    def load(self, num_rows: int) -> BitMap64:
        """The checked positions. They may be shared with the cache, so never change them."""
        dv, path = self._file.dv, self._file.path
        if dv is None:
            return BitMap64()
        if dv.path is None:
            positions = codec.decode_inline(dv, path)
        elif self._cached is not None:
            self._metrics.cache_hits += 1
            positions = self._cached
        else:
            positions = self._fetched(dv)
            self._metrics.vectors_read += 1
            self._metrics.vector_bytes += dv.size
        codec.check_positions(positions, dv, path, num_rows)
        if self.request and self._key:
            self._cache.put(self._key, positions, memory_of(positions, dv.size))
        return positions

    def _fetched(self, dv: DvDescriptor) -> BitMap64:
        """Bytes that fail a check are fetched once more, since the fault may be the network's."""
        path = self._file.path
        codec.check_range(dv, path)
        assert dv.path is not None and dv.offset is not None
        try:
            if self.request:
                with suppress(CorruptVectorError):
                    return codec.decode_frame(self.request.read(dv.offset, dv.size), dv, path)
            again = self._metrics.fetch(self._store, dv.path, dv.offset, dv.offset + dv.size)
            return codec.decode_frame(again.result(), dv, path)
        except MissingFileError as error:
            raise MissingFileError(
                f"The deletion vector of {path!r}, at offset {dv.offset}, is missing: {error}"
            ) from None


def plan_vectors(
    files: Sequence[FileEntry], store: Store, cache: Cache, metrics: Metrics
) -> list[PendingVector]:
    """Lays out the requests for the files' vectors, and starts none of them."""
    vectors = [PendingVector(file, store, cache, metrics) for file in files]
    by_path: dict[str, list[tuple[Range, PendingVector]]] = defaultdict(list)
    for vector in vectors:
        if vector.wanted:
            by_path[vector.wanted.path].append((vector.wanted.span, vector))
    for path, members in by_path.items():
        spans = coalesce((span for span, _ in members), _LARGEST_GAP, _LARGEST_REQUEST)
        requests = [_Request(store, path, span, metrics) for span in spans]
        for (start, _), vector in members:
            vector.request = requests[bisect_right(spans, start, key=lambda span: span.start) - 1]
    return vectors


def memory_of(positions: BitMap64, serialized_size: int) -> int:
    """In memory, each container costs about 100 bytes more than its contents."""
    containers = min(len(positions), (positions.max() >> 16) + 1) if positions else 0
    return serialized_size + 100 * min(containers, serialized_size // 6)
