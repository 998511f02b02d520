"""Packs files into tasks. A task is a slice of a `FileSet`, as bytes."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from dv_spark.model.files import FileEntry, FileSet

# Opening a file costs about as much as reading this many bytes of it.
_OPEN_COST = 256 << 10
# Starting a task in a Python worker costs about as much as reading this many bytes.
_SMALLEST_TASK = 4 << 20
_PIECES_OF_A_TASK = 16


def pack_tasks(files: FileSet, slots: int, share_read: float, task_bytes: int) -> list[bytes]:
    """Equal tasks, as few as fill every slot in whole waves. Files keep their order.

    `share_read` estimates how much of each file the selected columns take.
    """
    if not files:
        return []
    sizes = np.maximum(np.asarray(files.sizes), 0) * share_read
    total = float(sizes.sum()) + _OPEN_COST * len(sizes)
    count = math.ceil(total / max(task_bytes, 1))
    if count <= slots:
        count = max(count, min(slots, math.ceil(total / _SMALLEST_TASK)))
    else:
        count = math.ceil(count / slots) * slots
    target = total / count

    # Files are cut into pieces, so that tasks can be evened out.
    parts = np.clip(np.ceil(_PIECES_OF_A_TASK * sizes / target), 1, 1024).astype(np.int64)
    owners = np.repeat(np.arange(len(sizes)), parts)
    weights = ((sizes + _OPEN_COST) / parts)[owners]
    part = np.arange(len(owners)) - (np.cumsum(parts) - parts)[owners]
    task_of = ((np.cumsum(weights) - weights / 2) // target).astype(np.int64)

    # Pieces of one file that fall into the same task are read as one.
    opens = np.flatnonzero((np.diff(owners, prepend=-1) != 0) | (np.diff(task_of, prepend=-1) != 0))
    shares = part[opens], part[np.append(opens[1:], len(owners)) - 1], parts[owners[opens]]
    cuts = [*np.flatnonzero(np.diff(task_of[opens], prepend=-1)), len(opens)]
    return [
        files.take(owners[opens[start:end]]).cut(*(each[start:end] for each in shares)).to_bytes()
        for start, end in pairwise(cuts)
    ]


def enough_for(files: FileSet, limit: int) -> FileSet:
    """The first files that surely hold `limit` live rows, or all of them."""
    rows = np.asarray(files.live_rows.fill_null(0))
    return files.slice(0, int(np.searchsorted(np.cumsum(rows), limit)) + 1)


def unpack_tasks(tasks: Iterable[bytes]) -> Iterator[FileEntry]:
    for task in tasks:
        yield from FileSet.from_bytes(task)
