"""Reads one Parquet file: its footer first, then just the column chunks that are wanted."""

import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dv_spark.errors import Check, DvError, UnsupportedTableError, failing, out_of_memory
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.parquet.batch_sizes import sized_batches
from dv_spark.execution.parquet.dictionaries import entries_worth_keeping, with_dictionaries
from dv_spark.execution.parquet.footer import MAGIC, Footer
from dv_spark.execution.parquet.pages import ReadAt, pages_of, range_of
from dv_spark.execution.parquet.thrift_compact import MALFORMED
from dv_spark.storage import paths
from dv_spark.storage.ranges import Range, coalesce
from dv_spark.storage.store import Fetch, Store

_WORTH_A_REQUEST = 512 << 10
_TAIL_MARGIN = 1.03
_SHORTEST_TAIL, _LONGEST_TAIL = 16 << 10, 256 << 10
_LARGEST_GAP = 64 << 10
_LARGEST_REQUEST = 8 << 20
_ENDING = 8  # The footer's length, and the magic.
_LOCAL_BUFFER = 256 << 10
_REMOTE_BUFFER = 2 << 20


class Held(NamedTuple):
    """Bytes of the file that are fetched, or on their way."""

    span: Range
    fetch: Fetch


@dataclass
class TailGuess:
    """How much of a file's end to fetch in the first request. The files of a task share one.

    It covers most footers. If the columns wanted from the last file lay close to its end, it covers
    that share of the next file too, which saves a request.
    """

    share: float = 1.0

    def start_in(self, size: int) -> int:
        if size <= _WORTH_A_REQUEST:
            return 0
        wanted = int(size * self.share * _TAIL_MARGIN)
        footer = min(max(size // 64, _SHORTEST_TAIL), _LONGEST_TAIL)
        return size - max(footer, wanted if wanted <= _WORTH_A_REQUEST else 0)


class ParquetSource:
    """A local file is streamed, since the operating system already reads ahead."""

    def __init__(
        self, store: Store, path: str, recorded_size: int, metrics: Metrics, guess: TailGuess
    ) -> None:
        self.path = path
        self._store, self._size, self._metrics = store, max(recorded_size, 0), metrics
        self._is_local = paths.is_local(path)
        self._guess, self._tail_start = guess, guess.start_in(self._size)
        self._first_wanted = self._size
        self._tail: Fetch | None = None
        self._local_file: pa.NativeFile | None = None
        self.cost = 0 if self._is_local else self._size - self._tail_start

    def start(self) -> None:
        if not self._is_local:
            # One byte more than expected shows a file that is longer than recorded.
            self._tail = self.fetch(self._tail_start, self._size + 1)

    def cancel(self) -> None:
        if self._tail:
            self._tail.cancel()

    def fetch(self, start: int, end: int) -> Fetch:
        return self._metrics.fetch(self._store, self.path, start, end)

    def open(self) -> None:
        """Waits for the footer, then sets `footer` and `metadata`."""
        if self._is_local:
            with self._store.explained(self.path):
                self._local_file = pa.OSFile(self.path)
                self._size = self._local_file.size()
        else:
            self._await_tail()
        ending = self._read_end(min(_ENDING, self._size))
        if ending.endswith(b"PARE"):
            raise self._unreadable("it is encrypted, which dv_spark does not support")
        if len(ending) < _ENDING or not ending.endswith(MAGIC):
            raise self.damaged("it does not end as a Parquet file does")
        length = int.from_bytes(ending[:4], "little")
        if length + _ENDING > self._size:
            raise self.damaged(f"expected a footer of {length} bytes, found a file of {self._size}")
        stored = self._read_end(length + _ENDING)[:length]
        with self._decoding():
            self.footer = Footer(stored)
        self.metadata = self.footer.metadata

    def _await_tail(self) -> None:
        assert self._tail is not None
        if not self._size or len(self._tail.result()) != self._size - self._tail_start:
            self._size = self._store.size(self.path)
            self._tail_start = self._guess.start_in(self._size)
            self._tail = self.fetch(self._tail_start, self._size + 1)
            self.require_whole(self._tail.result(), self._size - self._tail_start)

    def _read_end(self, length: int) -> bytes:
        start = self._size - length
        if self._local_file is not None:
            with self._store.explained(self.path):
                return self.require_whole(self._local_file.read_at(length, start), length)
        assert self._tail is not None
        if start >= self._tail_start:
            return self._tail.result()[start - self._tail_start :]
        return self.read_at(self._tail_start - start, start) + self._tail.result()

    def read_at(self, length: int, start: int) -> bytes:
        return self.require_whole(self.fetch(start, start + length).result(), length)

    def require_whole(self, data: bytes, length: int) -> bytes:
        if len(data) != length:
            raise self._undelivered(f"expected {length} bytes of it, and got {len(data)}")
        return data

    def spans(self, row_group: int, leaves: Sequence[int]) -> list[Range]:
        """The requests that these columns need beyond the bytes that came with the footer."""
        if self._is_local or not self._tail_start:
            return []
        chunks = list(self._chunks(row_group, leaves))
        self._first_wanted = min([self._first_wanted, *(start for start, _ in chunks)])
        self._guess.share = 1 - self._first_wanted / self._size
        wanted = (chunk for chunk in chunks if chunk.start < self._tail_start)
        return coalesce(wanted, _LARGEST_GAP, _LARGEST_REQUEST)

    def _chunks(self, row_group: int, leaves: Sequence[int]) -> Iterator[Range]:
        group = self.metadata.row_group(row_group)
        return (range_of(group.column(leaf)) for leaf in leaves)

    def batches(
        self,
        row_group: int,
        leaves: Sequence[int],
        most_rows: int,
        held: Sequence[Held] | None,
        coded_leaves: Collection[int] = (),
    ) -> Iterator[pa.RecordBatch]:
        """Without `held` chunks, the row group is streamed in small reads."""
        if self._local_file is not None:
            source, buffer_size = self._local_file, _LOCAL_BUFFER
            self._metrics.bytes_fetched += sum(b - a for a, b in self._chunks(row_group, leaves))
        else:
            assert self._tail is not None
            tail = Held(Range(self._tail_start, self._size), self._tail)
            source = pa.PythonFile(_SparseFile(self, self._size, [tail, *(held or [])]), "r")
            buffer_size = _REMOTE_BUFFER if held is None else 0
        is_streamed = held is None and not self._is_local

        def open_reader(read_dictionary: Sequence[int] | None = None) -> pq.ParquetReader:
            # Unlike ParquetFile, this selects leaves by index, so a dot in a name is harmless.
            reader = pq.ParquetReader()
            reader.open(
                source,
                metadata=self.metadata,
                read_dictionary=read_dictionary,
                buffer_size=buffer_size,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            return reader

        def decode(coded: Sequence[int]) -> Iterator[pa.RecordBatch]:
            opener = partial(open_reader, read_dictionary=coded)
            return sized_batches(opener, row_group, leaves, most_rows, source.read_at, is_streamed)

        group = self.metadata.row_group(row_group)
        try:
            with self._decoding():
                entries = {
                    leaf: entries_worth_keeping(group.column(leaf), source.read_at, is_streamed)
                    for leaf in coded_leaves
                }
                yield from with_dictionaries(decode, {k: n for k, n in entries.items() if n})
        except UnsupportedTableError as failure:
            with self._store.explained(self.path):
                raise self._proven_fault(row_group, leaves, source.read_at) or failure from None

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """Arrow fails alike for damage and for what it does not support, so that proves neither."""
        try:
            yield
        except MemoryError as error:
            raise out_of_memory(self.path, error) from None
        except (pa.ArrowException, OSError, *MALFORMED) as error:
            if isinstance(error, OSError) and error.errno:
                with self._store.explained(self.path):
                    raise
            cause = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".:")
            raise self._unreadable(f"dv_spark could not decode it ({cause})") from None

    def _proven_fault(self, row_group: int, leaves: Sequence[int], read: ReadAt) -> DvError | None:
        group = self.metadata.row_group(row_group)
        for chunk in map(group.column, leaves):
            start, end = range_of(chunk)
            if not 0 <= start <= end <= self._size:
                return self.damaged(
                    f"expected a column at bytes {start} to {end}, found a file of {self._size}"
                )
            for page in pages_of(chunk, read):
                if page.fails_checksum(read):
                    if page.fails_checksum(self.read_at):
                        return self.damaged(f"the page at byte {page.start} fails its checksum")
                    return self._undelivered("a page failed its checksum, but not when read again")
        return None

    def _undelivered(self, reason: str) -> DvError:
        return DvError(f"Cannot read {self.path!r} ({reason}). Check the store, then retry.")

    def _unreadable(self, reason: str) -> DvError:
        message = (
            f"Cannot read {self.path!r}: {reason}. Read the table with its native connector. "
            "Only if that fails too is the file at fault."
        )
        return failing(Check.PARQUET_DECODING, UnsupportedTableError(message))

    def damaged(self, reason: str) -> DvError:
        message = (
            f"The Parquet file {self.path!r} is damaged: {reason.rstrip('.')}. "
            "Restore it from a backup, or read a version of the table without it."
        )
        return failing(Check.PARQUET_STRUCTURE, DvError(message))


def count_rows(store: Store, path: str, recorded_size: int) -> int:
    source = ParquetSource(store, path, recorded_size, Metrics(), TailGuess())
    source.start()
    source.open()
    return int(source.metadata.num_rows)


class _SparseFile(io.RawIOBase):
    """A remote file of which some ranges are at hand. The rest is fetched when read."""

    def __init__(self, source: ParquetSource, size: int, held: Sequence[Held]) -> None:
        self._source, self._size, self._held = source, size, held
        self._position = 0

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
        start = self._position
        end = self._position = min(start + size, self._size)
        for (first, last), fetch in self._held:
            if first <= start and end <= last:
                data = self._source.require_whole(fetch.result(), min(last, self._size) - first)
                return memoryview(data)[start - first : end - first]
        return memoryview(self._source.read_at(end - start, start) if start < end else b"")
