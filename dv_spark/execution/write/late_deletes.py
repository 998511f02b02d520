"""Finds where the rows went that other commits deleted from a purge's inputs while it ran."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pyroaring import BitMap64

from dv_spark.execution.deletes.key_passes import POSITION
from dv_spark.execution.deletes.masks import live_mask, to_bitmap
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.scan import load_positions, scan
from dv_spark.execution.write.delete_files import Destination, Merged, write_deletes
from dv_spark.model.files import FileEntry
from dv_spark.model.pending_change import Deletion, NewDeletes
from dv_spark.planning.spec import ScanSpec

_ROWS_AT_ONCE = 1 << 20


class ChangedInput(NamedTuple):
    before: FileEntry  # With its row count.
    now: FileEntry | None  # None if it has left the table.
    offset: int  # Of its first copied row in the output. Negative if that is in an earlier one.


class Output(NamedTuple):
    path: str
    num_rows: int
    inputs: Sequence[ChangedInput]


class LateDeletes(NamedTuple):
    deletions: list[Deletion]
    lacks_rows: bool  # An input has got deleted rows back, so the outputs are of no use.


def write_late_deletes(to: Destination, spec: ScanSpec, outputs: Sequence[Output]) -> LateDeletes:
    restored = []

    def merged() -> Iterator[Merged]:
        for output in outputs:
            positions = BitMap64()
            for changed in output.inputs:
                stored = changed.before.num_rows or 0
                before, now = (_deleted(spec, f, stored) for f in (changed.before, changed.now))
                if not before.issubset(now):
                    restored.append(changed)
                    return
                for moved in _moved(before, now, stored, changed.offset):
                    positions |= to_bitmap(moved[(moved >= 0) & (moved < output.num_rows)])
            if positions:
                counts = output.num_rows, len(positions), 0
                yield Merged(NewDeletes(output.path, output.path, *counts, False), positions)

    return LateDeletes(list(write_deletes(to, merged())), bool(restored))


def _deleted(spec: ScanSpec, file: FileEntry | None, stored: int) -> BitMap64:
    if file and not any(scope.key_groups for scope in file.scopes):
        return load_positions(spec, file).positions
    live = BitMap64()
    for rows in scan(replace(spec, columns=(POSITION,)), [file] if file else [], Metrics()):
        live |= to_bitmap(rows.compacted().columns[0])
    return live.flip(0, stored)


def _moved(before: BitMap64, now: BitMap64, stored: int, offset: int) -> Iterator[np.ndarray]:
    """The new positions of the rows that only `now` deletes."""
    late = now - before
    for start in range(0, stored, _ROWS_AT_ONCE):
        length = min(_ROWS_AT_ONCE, stored - start)
        if late.range_cardinality(start, start + length):
            copied = live_mask(before, start, length)
            yield np.flatnonzero(~live_mask(late, start, length)[copied]) + offset
        offset += length - before.range_cardinality(start, start + length)
