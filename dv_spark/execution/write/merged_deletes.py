"""Merges new positions with all that was deleted before, and writes the result."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from dv_spark.errors import DvError
from dv_spark.execution.deletes.key_passes import POSITION, ROWS_AT_ONCE
from dv_spark.execution.deletes.masks import to_bitmap
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.scan import load_positions, scan
from dv_spark.execution.write.delete_files import Destination, Merged, write_deletes
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.files import FileEntry
from dv_spark.model.pending_change import Deletion, NewDeletes
from dv_spark.planning.spec import ScanSpec

_ROWS_HELD = 1 << 25


@dataclass(frozen=True)
class Merge:
    spec: ScanSpec
    destination: Destination
    absorbs: Set[DeleteKind]


class FileBitmap(NamedTuple):
    file_number: int
    serialized: bytes


def to_bitmaps(batches: Iterable[pa.RecordBatch]) -> Iterator[FileBitmap]:
    """From rows of a file's number and a position. A file may come out more than once."""
    held: dict[int, BitMap64] = {}
    rows = 0
    for batch in batches:
        files, positions = map(np.asarray, batch.columns)
        order = np.argsort(files, kind="stable")
        numbers, starts = np.unique(files[order], return_index=True)
        for number, run in zip(
            numbers.tolist(), np.split(positions[order], starts[1:]), strict=False
        ):
            held.setdefault(number, BitMap64()).update(to_bitmap(run))
        rows += batch.num_rows
        if rows > _ROWS_HELD:
            yield from (FileBitmap(number, bitmap.serialize()) for number, bitmap in held.items())
            held, rows = {}, 0
    yield from (FileBitmap(number, bitmap.serialize()) for number, bitmap in held.items())


def merge(job: Merge, files: Iterable[tuple[FileEntry, BitMap64]]) -> Iterator[Deletion]:
    return write_deletes(job.destination, filter(None, _all_merged(job, files)))


def _all_merged(job: Merge, files: Iterable[tuple[FileEntry, BitMap64]]) -> Iterator[Merged | None]:
    # Files with equality deletes are scanned together, so that they share the work on the keys.
    waiting: list[tuple[FileEntry, BitMap64]] = []
    rows = 0
    for file, new in files:
        has_keys = any(scope.key_groups for scope in file.scopes)
        if not has_keys or DeleteKind.EQUALITY not in job.absorbs:
            yield _merged(job, file, new, None)
            continue
        waiting.append((file, new))
        rows += file.num_rows or 0
        if rows >= ROWS_AT_ONCE:
            yield from _merged_with_keys(job, waiting)
            waiting, rows = [], 0
    yield from _merged_with_keys(job, waiting)


def _merged_with_keys(
    job: Merge, files: Sequence[tuple[FileEntry, BitMap64]]
) -> Iterator[Merged | None]:
    live = {file.path: BitMap64() for file, _ in files}
    spec = replace(job.spec, columns=(POSITION,))
    for rows in scan(spec, [file for file, _ in files], Metrics()):
        live[rows.file.path] |= to_bitmap(rows.compacted().columns[0])
    return (_merged(job, file, new, live.pop(file.path)) for file, new in files)


def _merged(job: Merge, file: FileEntry, new: BitMap64, live: BitMap64 | None) -> Merged | None:
    """None where the file's deletes can stay as they are. Rows outside `live` go too."""
    before, num_rows = load_positions(job.spec, file, counting=True)
    deleted = before | new
    if live is not None:
        deleted |= live.flip(0, num_rows)
    if deleted and deleted.max() >= num_rows:
        raise DvError(f"{file.path!r} has no row {deleted.max()}. Check that it was not replaced.")
    has_position_files = not all(scope.key_groups for scope in file.scopes)
    must_move = bool(deleted) and has_position_files and DeleteKind.POSITION in job.absorbs
    if len(deleted) == len(before) and not must_move:
        return None
    counts = num_rows, len(deleted), len(new - before)
    return Merged(NewDeletes(file.path, file.recorded_path, *counts, file.dv is not None), deleted)
