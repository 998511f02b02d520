"""Counts the live rows of data files, and copies them to new files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa

from dv_spark.execution.masked_rows import MaskedRows
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.parquet.source import count_rows
from dv_spark.execution.scan import scan
from dv_spark.execution.write.data_files import Layout, write_files
from dv_spark.model.files import FileEntry, FileSet
from dv_spark.model.pending_change import NewFile
from dv_spark.model.schema import arrow_schema
from dv_spark.planning.spec import ScanSpec


class RowCounts(NamedTuple):
    stored: int
    live: int


class Bins(NamedTuple):
    """One task's."""

    pieces: bytes  # A `FileSet`.
    owners: Sequence[int]  # The number of each piece's bin.


class Rewritten(NamedTuple):
    """One task's."""

    rows_read: list[int]  # The live rows of each piece.
    files: list[tuple[int, NewFile]]  # Each with the number of its bin.


def count_live_rows(spec: ScanSpec, task: bytes) -> list[RowCounts]:
    """It decodes only the columns that equality deletes name."""
    files = list(FileSet.from_bytes(task))
    live = [0] * len(files)
    for index, rows in _numbered(replace(spec, columns=()), files):
        live[index] += rows.kept
    return [RowCounts(_stored(spec, file), n) for file, n in zip(files, live, strict=True)]


def _stored(spec: ScanSpec, file: FileEntry) -> int:
    return count_rows(spec.store, file.path, file.size) if file.num_rows is None else file.num_rows


def rewrite(layout: Layout, spec: ScanSpec, bins: Bins) -> Rewritten:
    """One scan serves all the bins, so that it fetches ahead and indexes equality keys once."""
    pieces, schema = list(FileSet.from_bytes(bins.pieces)), arrow_schema(spec.columns)
    done = Rewritten([0] * len(pieces), [])

    def batches(scanned: Iterable[tuple[int, MaskedRows]]) -> Iterator[pa.RecordBatch]:
        for index, rows in scanned:
            done.rows_read[index] += rows.kept
            yield rows.to_batch(schema)

    # Lean columns are the cheaper to take live rows from.
    numbered = _numbered(replace(spec, lean=True), pieces)
    try:
        for owner, scanned in groupby(numbered, lambda each: bins.owners[each[0]]):
            for file in write_files(layout, batches(scanned)):
                done.files.append((owner, file))
    except Exception:
        layout.destination.remove(file.path for _, file in done.files)
        raise
    return done


def _numbered(spec: ScanSpec, files: Sequence[FileEntry]) -> Iterator[tuple[int, MaskedRows]]:
    numbers = {id(file): number for number, file in enumerate(files)}
    with closing(scan(spec, files, Metrics())) as scanned:
        for rows in scanned:
            yield numbers[id(rows.file)], rows
