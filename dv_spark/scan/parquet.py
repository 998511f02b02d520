"""Reads one Parquet file: its footer first, then just the column chunks that are wanted."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from dv_spark.errors import DvError, UnsupportedTableError
from dv_spark.scan.metrics import Metrics
from dv_spark.storage import paths
from dv_spark.storage.ranges import Range, coalesce
from dv_spark.storage.store import Fetch, Store

_WORTH_A_REQUEST = 512 << 10
_TAIL_MARGIN = 1.03
_SHORTEST_TAIL, _LONGEST_TAIL = 16 << 10, 256 << 10
_LARGEST_GAP = 64 << 10
_LARGEST_REQUEST = 8 << 20
_BATCH_BYTES = 8 << 20
_PROBE_ROWS = 256
_LOCAL_BUFFER = 256 << 10
_REMOTE_BUFFER = 2 << 20

Held = list[tuple[Range, Fetch]]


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
        """Waits for the footer, then sets `metadata` and `schema`."""
        if self._is_local:
            with self._store.explained(self.path):
                self._local_file = source = pa.OSFile(self.path)
        else:
            source = pa.BufferReader(self._read_footer())
        with self._decoding():
            if source.size() >= 4 and source.read_at(4, source.size() - 4) == b"PARE":
                raise UnsupportedTableError(
                    f"{self.path!r} is encrypted, which dv_spark does not support. "
                    "Read the table with its native connector."
                )
            reader = self._reader(source, None, 0)
            self.metadata, self.schema = reader.metadata, reader.schema_arrow

    def _read_footer(self) -> bytes:
        assert self._tail is not None
        if not self._size or len(self._tail.result()) != self._size - self._tail_start:
            self._size = self._store.size(self.path)
            self._tail_start = self._guess.start_in(self._size)
            self._tail = self.fetch(self._tail_start, self._size + 1)
        tail = self._tail.result()
        needed = int.from_bytes(tail[-8:-4], "little") + 8
        if tail.endswith(b"PAR1") and len(tail) < needed <= self._size:
            return self.fetch(self._size - needed, self._tail_start).result() + tail
        return tail

    def spans(self, row_group: int, leaves: Sequence[int]) -> list[Range]:
        """The requests that these columns need beyond the bytes that came with the footer."""
        if self._is_local or not self._tail_start:
            return []
        chunks = list(self._chunks(row_group, leaves))
        self._first_wanted = min([self._first_wanted, *(start for start, _ in chunks)])
        self._guess.share = 1 - self._first_wanted / self._size
        wanted = (chunk for chunk in chunks if chunk[0] < self._tail_start)
        return coalesce(wanted, _LARGEST_GAP, _LARGEST_REQUEST)

    def _chunks(self, row_group: int, leaves: Sequence[int]) -> Iterator[Range]:
        group = self.metadata.row_group(row_group)
        for leaf in leaves:
            chunk = group.column(leaf)
            start = chunk.data_page_offset
            if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
                start = chunk.dictionary_page_offset
            yield start, start + chunk.total_compressed_size

    def batches(
        self, row_group: int, leaves: Sequence[int], most_rows: int, held: Held | None
    ) -> Iterator[pa.RecordBatch]:
        """Without `held` chunks, the row group is streamed in small reads."""
        if self._local_file is not None:
            source, buffer_size = self._local_file, _LOCAL_BUFFER
            self._metrics.bytes_fetched += sum(b - a for a, b in self._chunks(row_group, leaves))
        else:
            assert self._tail is not None
            tail = ((self._tail_start, self._size), self._tail)
            source = pa.PythonFile(_SparseFile(self, self._size, [tail, *(held or [])]), "r")
            buffer_size = _REMOTE_BUFFER if held is None else 0
        with self._decoding():
            reader = self._reader(source, self.metadata, buffer_size)
            # A dictionary or a run can decode to any size, so only a first batch can tell it.
            is_sized = all(self._has_fixed_width(leaf) for leaf in leaves)
            rows = _BATCH_BYTES // (16 * len(leaves)) if is_sized else _PROBE_ROWS
            rows = max(1, min(rows, most_rows))
            for batch in reader.iter_batches(rows, [row_group], leaves, use_threads=False):
                if not is_sized:
                    fitting = _BATCH_BYTES * batch.num_rows // max(batch.nbytes, 1)
                    reader.set_batch_size(max(1, min(fitting, most_rows)))
                yield batch

    def _has_fixed_width(self, leaf: int) -> bool:
        column = self.metadata.schema.column(leaf)
        is_short = column.physical_type != "BYTE_ARRAY" and column.length <= 16
        return is_short and not column.max_repetition_level

    @staticmethod
    def _reader(
        source: pa.NativeFile, metadata: pq.FileMetaData | None, buffer_size: int
    ) -> pq.ParquetReader:
        # Unlike ParquetFile, this selects leaves by index, so a dot in a name is harmless.
        reader = pq.ParquetReader()
        reader.open(
            source,
            metadata=metadata,
            buffer_size=buffer_size,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )
        return reader

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise self.damaged(str(error).strip()) from None

    def damaged(self, reason: str) -> DvError:
        error = DvError(
            f"The Parquet file {self.path!r} is damaged: {reason.rstrip('.')}. "
            "Restore it from a backup, or read a version of the table without it."
        )
        error._check = "Parquet"
        return error


def count_rows(store: Store, path: str, recorded_size: int) -> int:
    source = ParquetSource(store, path, recorded_size, Metrics(), TailGuess())
    source.start()
    source.open()
    return source.metadata.num_rows


class _SparseFile(io.RawIOBase):
    """A remote file of which some ranges are at hand. The rest is fetched when read."""

    def __init__(self, source: ParquetSource, size: int, held: Held) -> None:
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
                return memoryview(fetch.result())[start - first : end - first]
        return memoryview(self._source.fetch(start, end).result() if start < end else b"")
