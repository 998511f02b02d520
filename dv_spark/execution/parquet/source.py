"""Reads one Parquet file: its footer first, then just the column chunks that are wanted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from dv_spark.errors import Check, DvError, UnsupportedTableError, failing, out_of_memory
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.parquet.decoder import SPLICED_BUFFER
from dv_spark.execution.parquet.footer import MAGIC, Footer
from dv_spark.execution.parquet.page_map import PageMap
from dv_spark.execution.parquet.pages import ReadAt, pages_of, range_of
from dv_spark.execution.parquet.row_group_bytes import RowGroupBytes, Sweep
from dv_spark.execution.parquet.sparse_file import Held, SparseFile, StreamedFile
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
        self._store, self.size, self._metrics = store, max(recorded_size, 0), metrics
        self.is_local = paths.is_local(path)
        self._guess, self._tail_start = guess, guess.start_in(self.size)
        self._first_wanted = self.size
        self._tail: Fetch | None = None
        self._local_file: pa.NativeFile | None = None
        self.cost = 0 if self.is_local else self.size - self._tail_start

    def start(self) -> None:
        if not self.is_local:
            # One byte more than expected shows a file that is longer than recorded.
            self._tail = self.fetch(self._tail_start, self.size + 1)

    def cancel(self) -> None:
        if self._tail:
            self._tail.cancel()

    def fetch(self, start: int, end: int) -> Fetch:
        return self._metrics.fetch(self._store, self.path, start, end)

    def open(self) -> None:
        """Waits for the footer, then sets `footer` and `metadata`."""
        if self.is_local:
            with self._store.explained(self.path):
                self._local_file = pa.OSFile(self.path)
                self.size = self._local_file.size()
        else:
            self._await_tail()
        ending = self._read_end(min(_ENDING, self.size))
        if ending.endswith(b"PARE"):
            raise self._unreadable("it is encrypted, which dv_spark does not support")
        if len(ending) < _ENDING or not ending.endswith(MAGIC):
            raise self.damaged("it does not end as a Parquet file does")
        length = int.from_bytes(ending[:4], "little")
        if length + _ENDING > self.size:
            raise self.damaged(f"expected a footer of {length} bytes, found a file of {self.size}")
        stored = self._read_end(length + _ENDING)[:length]
        with self.decoding():
            self.footer = Footer(stored)
        self.metadata = self.footer.metadata

    def _await_tail(self) -> None:
        assert self._tail is not None
        if not self.size or len(self._tail.result()) != self.size - self._tail_start:
            self.size = self._store.size(self.path)
            self._tail_start = self._guess.start_in(self.size)
            self._tail = self.fetch(self._tail_start, self.size + 1)
            self.require_whole(self._tail.result(), self.size - self._tail_start)

    def _read_end(self, length: int) -> bytes:
        start = self.size - length
        if self._local_file is not None:
            with self._store.explained(self.path):
                return self.require_whole(self._local_file.read_at(length, start), length)
        assert self._tail is not None
        if start >= self._tail_start:
            return self._tail.result()[start - self._tail_start :]
        return self.read_at(self._tail_start - start, start) + self._tail.result()

    def read_at(self, length: int, start: int) -> bytes:
        return self.require_whole(self.fetch(start, start + length).result(), length)

    def read_without_request(self, place: Range) -> bytes | None:
        start, end = place
        if self._local_file is not None:
            with self._store.explained(self.path):
                return self.require_whole(self._local_file.read_at(end - start, start), end - start)
        assert self._tail is not None
        base = self._tail_start
        return self._tail.result()[start - base : end - base] if start >= base else None

    def require_whole(self, data: bytes, length: int) -> bytes:
        if len(data) != length:
            raise self._undelivered(f"expected {length} bytes of it, and got {len(data)}")
        return data

    def spans(self, row_group: int, leaves: Sequence[int]) -> list[Range]:
        """The requests that these columns need beyond the bytes that came with the footer."""
        if self.is_local or not self._tail_start:
            return []
        chunks = list(self._chunks(row_group, leaves))
        self._first_wanted = min([self._first_wanted, *(start for start, _ in chunks)])
        self._guess.share = 1 - self._first_wanted / self.size
        return self.requests_for(chunks)

    def requests_for(self, places: Iterable[Range], largest_gap: int = _LARGEST_GAP) -> list[Range]:
        wanted = (place for place in places if place.start < self._tail_start)
        return coalesce(wanted, largest_gap, _LARGEST_REQUEST)

    def _chunks(self, row_group: int, leaves: Sequence[int]) -> Iterator[Range]:
        group = self.metadata.row_group(row_group)
        return (range_of(group.column(leaf)) for leaf in leaves)

    def row_group(
        self,
        index: int,
        leaves: Sequence[int],
        held: Sequence[Held] | None,
        fetched_in_part: Mapping[int, PageMap],
    ) -> RowGroupBytes:
        """Without `held` ranges, a remote row group is streamed in small reads."""
        sweep: Sweep | None = None
        if self._local_file is not None:
            file, read_at, buffer_size = self._local_file, self._local_file.read_at, _LOCAL_BUFFER
        else:
            assert self._tail is not None
            tail = Held(Range(self._tail_start, self.size), self._tail)
            if held is None:
                stream = StreamedFile(self, [tail], self._chunks(index, leaves))
                sparse: SparseFile = stream
                sweep = stream.sweep
            else:
                sparse = SparseFile(self, [tail, *held])
            file, read_at = pa.PythonFile(sparse, "r"), sparse.read_at
            # Without a buffer, Arrow asks for a whole chunk at once.
            buffer_size = SPLICED_BUFFER if held is None or fetched_in_part else 0
        is_at_hand = self.is_local or (held is not None and not fetched_in_part)
        return RowGroupBytes(
            self.footer,
            index,
            file,
            read_at,
            sweep,
            buffer_size,
            self.is_local,
            is_at_hand,
            fetched_in_part,
        )

    @contextmanager
    def decoding(self) -> Iterator[None]:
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

    def proven_fault(self, row_group: int, leaves: Sequence[int], read: ReadAt) -> DvError | None:
        with self._store.explained(self.path):
            return self._first_fault(row_group, leaves, read)

    def _first_fault(self, row_group: int, leaves: Sequence[int], read: ReadAt) -> DvError | None:
        group = self.metadata.row_group(row_group)
        for chunk in map(group.column, leaves):
            start, end = range_of(chunk)
            if not 0 <= start <= end <= self.size:
                return self.damaged(
                    f"expected a column at bytes {start} to {end}, found a file of {self.size}"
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
