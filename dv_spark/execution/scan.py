"""The scan of one task. Two stages run ahead of decoding, each with half of the budget:
vectors and footers for the coming files, and column chunks for the coming row groups."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from pyroaring import BitMap64

from dv_spark.execution.deletes.delete_loader import DeleteLoader
from dv_spark.execution.deletes.selection import PendingDeletes, PendingSelection, compared_state
from dv_spark.execution.deletes.vector_loader import plan_vectors
from dv_spark.execution.file_reader import FileReader
from dv_spark.execution.lookahead import look_ahead
from dv_spark.execution.masked_rows import MaskedRows
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.parquet.source import TailGuess, count_rows
from dv_spark.model.files import FileEntry
from dv_spark.model.schema import arrow_schema
from dv_spark.planning.spec import ScanSpec
from dv_spark.storage.cache import process_cache

_MOST_FILES_SHARING_REQUESTS = 4096


def scan(
    spec: ScanSpec, files: Iterable[FileEntry], metrics: Metrics
) -> Generator[MaskedRows, None, None]:
    window = (spec.settings.prefetch_bytes // 2, spec.settings.prefetch_files, spec.may_stop_early)
    remaining = spec.limit
    if remaining == 0:
        return
    with closing(look_ahead(file_readers(spec, files, metrics), *window)) as opened:
        upcoming = (group for file in opened for group in file.row_groups())
        with closing(look_ahead(upcoming, *window)) as groups:
            for rows in (rows for group in groups for rows in group.rows()):
                if remaining is not None:
                    if rows.kept >= remaining:
                        yield rows.first(remaining)
                        return
                    remaining -= rows.kept
                yield rows


def scan_batches(spec: ScanSpec, files: Iterable[FileEntry]) -> Iterator[pa.RecordBatch]:
    schema = arrow_schema(spec.columns)
    with closing(scan(spec, files, Metrics())) as scanned:
        for rows in scanned:
            yield rows.to_batch(schema)


class FileDeletes(NamedTuple):
    positions: BitMap64
    num_rows: int


def load_positions(spec: ScanSpec, file: FileEntry, counting: bool = False) -> FileDeletes:
    """The checked positions that are deleted from one file, and its row count.

    `counting` takes that from the file itself: a writer must not remove a file on hearsay.
    """
    by_position = tuple(scope for scope in file.scopes if not scope.key_groups)
    (reader,) = file_readers(spec, [replace(file, scopes=by_position)], Metrics())
    num_rows = file.num_rows
    if counting or (num_rows is None and file.dv is not None):
        num_rows = count_rows(spec.store, file.path, file.size)
    return FileDeletes(reader.load_selection(num_rows or 0).dropped.copy(), num_rows or 0)


def file_readers(
    spec: ScanSpec, files: Iterable[FileEntry], metrics: Metrics
) -> Iterator[FileReader]:
    cache, tail = process_cache(spec.settings.cache_bytes), TailGuess()
    for group in sharing_groups(files, spec.settings.prefetch_bytes // 4):
        others = list(map(compared_state, group))
        states = [state for pair in zip(group, others, strict=True) for state in pair if state]
        vectors = plan_vectors(states, spec.store, cache, metrics)[::-1]
        own_files, other_files = (
            DeleteLoader(served, spec, cache, metrics, partial(FileReader, metrics=metrics))
            for served in (group, list(filter(None, others)))
        )
        for file, other in zip(group, others, strict=True):
            own = PendingDeletes(file, vectors.pop(), own_files)
            compared = PendingDeletes(other, vectors.pop(), other_files) if other else None
            yield FileReader(file, spec, metrics, PendingSelection(own, compared), tail)


def sharing_groups(files: Iterable[FileEntry], budget: int) -> Iterator[list[FileEntry]]:
    """Runs of files whose vectors are planned together, and may all be in memory at once."""
    group: list[FileEntry] = []
    size = 0
    for file in files:
        group.append(file)
        size += file.vector_bytes
        if size >= budget or len(group) == _MOST_FILES_SHARING_REQUESTS:
            yield group
            group, size = [], 0
    yield group
