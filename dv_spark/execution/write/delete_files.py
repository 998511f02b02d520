"""Writes positions: as vectors, many to a file, or as position delete files."""

import errno
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

from dv_spark.errors import DvError
from dv_spark.execution.deletes.delete_loader import POSITION_COLUMNS
from dv_spark.execution.write.parquet_schema import WRITER_OPTIONS, with_field_ids
from dv_spark.model.pending_change import Deletion, NewDeletes, RemovedFile
from dv_spark.model.transaction import DeleteEncoding, Transaction
from dv_spark.storage import paths, writing
from dv_spark.storage.store import Store
from dv_spark.vectors import puffin
from dv_spark.vectors.codec import encode_frame

_LARGEST_VECTOR_FILE = 32 << 20
_POSITIONS_AT_ONCE = 1 << 18
_FRAMES_VERSION = b"\x01"


@dataclass(frozen=True)
class Destination:
    store: Store
    folder: str
    encoding: DeleteEncoding
    dry_run: bool

    @classmethod
    def of(cls, transaction: Transaction, dry_run: bool) -> "Destination":
        store, folder = transaction.snapshot.store, transaction.data_folder
        return cls(store, folder, transaction.delete_encoding, dry_run)

    @contextmanager
    def new_file(self, name: str) -> Iterator[IO[bytes]]:
        """Each name has a fresh UUID, so a retried task never touches another attempt's file."""
        path = paths.without_file_scheme(f"{self.folder}/{name}")
        try:
            with _Counter() if self.dry_run else writing.new_file(self.store, path) as file:
                yield file
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise DvError(
                f"The temporary folder {tempfile.gettempdir()!r} has no room to draft {path!r}. "
                "Free some, or set TMPDIR on the executors to a larger one."
            ) from None

    def remove(self, written: Iterable[str]) -> None:
        writing.remove(self.store, map(paths.without_file_scheme, written))


class Merged(NamedTuple):
    """All the positions that are now deleted from one file, before they are written."""

    deletes: NewDeletes
    positions: BitMap64


class _Counter(BytesIO):
    """Keeps a length, and no bytes."""

    _length = 0

    def write(self, data: object) -> int:
        size = memoryview(data).nbytes  # type: ignore[arg-type]
        self._length += size
        return size

    def tell(self) -> int:
        return self._length


def write_deletes(to: Destination, merged: Iterable[Merged]) -> Iterator[Deletion]:
    framed: list[tuple[NewDeletes, bytes]] = []
    size = 0
    for deletes, positions in merged:
        if deletes.cardinality == deletes.num_rows:
            names = deletes.data_file, deletes.recorded_data_file
            yield RemovedFile(*names, deletes.rows_deleted, deletes.had_vector)
        elif to.encoding is DeleteEncoding.PARQUET:
            yield _write_positions(to, deletes, positions)
        else:
            framed.append((deletes, encode_frame(positions)))
            size += len(framed[-1][1])
        if size > _LARGEST_VECTOR_FILE:
            yield from _write_vectors(to, framed)
            framed, size = [], 0
    if framed:
        yield from _write_vectors(to, framed)


def _write_vectors(to: Destination, framed: Iterable[tuple[NewDeletes, bytes]]) -> list[NewDeletes]:
    is_puffin, placed = to.encoding is DeleteEncoding.PUFFIN, []
    name = f"{uuid.uuid4()}-deletes.puffin" if is_puffin else f"deletion_vector_{uuid.uuid4()}.bin"
    with to.new_file(name) as file:
        file.write(puffin.MAGIC if is_puffin else _FRAMES_VERSION)
        for deletes, frame in framed:
            placed.append(replace(deletes, offset=file.tell(), size=len(frame)))
            file.write(frame)
        if is_puffin:
            blobs = (
                puffin.Blob(d.recorded_data_file, d.offset or 0, d.size, d.cardinality)
                for d in placed
            )
            file.write(puffin.footer(blobs))
        size = file.tell()
    return [replace(deletes, path=f"{to.folder}/{name}", file_size=size) for deletes in placed]


def _write_positions(to: Destination, deletes: NewDeletes, positions: BitMap64) -> NewDeletes:
    name, schema = f"{uuid.uuid4()}-deletes.parquet", with_field_ids(POSITION_COLUMNS)
    with to.new_file(name) as file:
        with pq.ParquetWriter(file, schema, **WRITER_OPTIONS) as writer:
            for start in range(0, len(positions), _POSITIONS_AT_ONCE):
                some = np.frombuffer(
                    positions[start : start + _POSITIONS_AT_ONCE].to_array(), np.int64
                )
                columns = [pa.repeat(deletes.recorded_data_file, len(some)), pa.array(some)]
                writer.write_batch(pa.record_batch(columns, schema=schema))
        size = file.tell()
    return replace(deletes, path=f"{to.folder}/{name}", file_size=size)
