"""Packs files into tasks. A task is a slice of the file table, as Arrow IPC bytes."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from dv_spark.model.files import FileEntry, entries, live_rows, without_unused_scopes

# Opening a file costs about as much as reading this many bytes of it.
_OPEN_COST = 256 << 10
# Starting a task in a Python worker costs about as much as reading this many bytes.
_SMALLEST_TASK = 4 << 20


def pack_tasks(files: pa.Table, slots: int, share_read: float, task_bytes: int) -> list[bytes]:
    """Equal tasks, as few as fill every slot in whole waves. Files keep their order.

    `share_read` estimates how much of each file the selected columns take.
    """
    if not files.num_rows:
        return []
    sizes = np.maximum(np.asarray(files["size"]), 0) * share_read
    total = float(sizes.sum()) + _OPEN_COST * len(sizes)
    count = math.ceil(total / max(task_bytes, 1))
    if count <= slots:
        count = max(count, min(slots, math.ceil(total / _SMALLEST_TASK)))
    else:
        count = math.ceil(count / slots) * slots
    target = total / count

    # Files are cut into pieces of at most half a task, so that tasks can be evened out.
    parts = np.clip(np.ceil(2 * sizes / target), 1, 1024).astype(np.int64)
    owners = np.repeat(np.arange(len(sizes)), parts)
    weights = ((sizes + _OPEN_COST) / parts)[owners]
    part = np.arange(len(owners)) - (np.cumsum(parts) - parts)[owners]
    task_of = ((np.cumsum(weights) - weights / 2) // target).astype(np.int64)

    # Pieces of one file that fall into the same task are read as one.
    opens = np.flatnonzero((np.diff(owners, prepend=-1) != 0) | (np.diff(task_of, prepend=-1) != 0))
    shares = {
        "first_part": part[opens],
        "last_part": part[np.append(opens[1:], len(owners)) - 1],
        "parts": parts[owners[opens]],
    }
    cuts = [*np.flatnonzero(np.diff(task_of[opens], prepend=-1)), len(opens)]
    tasks = []
    for start, end in pairwise(cuts):
        task = without_unused_scopes(files.take(owners[opens[start:end]]))
        for name, values in shares.items():
            task = task.append_column(name, pa.array(values[start:end]))
        tasks.append(serialize_task(task))
    return tasks


def enough_for(files: pa.Table, limit: int) -> pa.Table:
    """The first files that surely hold `limit` live rows, or all of them."""
    rows = np.asarray(live_rows(files).fill_null(0))
    return files.slice(0, int(np.searchsorted(np.cumsum(rows), limit)) + 1)


def serialize_task(task: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, task.schema, options=options) as writer:
        writer.write_table(task)
    return sink.getvalue().to_pybytes()


def unpack_tasks(tasks: Iterable[bytes]) -> Iterator[FileEntry]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    for task in tasks:
        yield from entries(pa.ipc.open_stream(pa.py_buffer(task), options=options).read_all())
