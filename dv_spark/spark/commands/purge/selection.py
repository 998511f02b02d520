"""Chooses the files that a purge rewrites."""

from dataclasses import dataclass

import numpy as np

from dv_spark.execution.write.rewrites import count_live_rows
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.files import FileSet
from dv_spark.model.predicates import Predicate
from dv_spark.model.snapshot import Snapshot
from dv_spark.planning.rewrites import pack_work
from dv_spark.spark.commands.purge.executors import Executors

_IN_FILES = {DeleteKind.POSITION, DeleteKind.EQUALITY}


@dataclass(frozen=True)
class Selection:
    files: FileSet
    stored_rows: list[int]
    live_rows: list[int]
    intact: FileSet  # Delete files may apply to these, and were found to delete nothing.

    @property
    def live_bytes(self) -> list[float]:
        counts = zip(self.files.sizes.to_pylist(), self.live_rows, self.stored_rows, strict=True)
        return [max(size, 1) * live / stored for size, live, stored in counts]


def select(
    executors: Executors, snapshot: Snapshot, predicate: Predicate, min_deleted: float
) -> Selection:
    files, _ = snapshot.files(predicate).meeting(predicate)
    files = files.filter(files.has_deletes(set(DeleteKind)))
    stored, live = (np.asarray(c.fill_null(0)).copy() for c in (files.stored_rows, files.live_rows))
    unknown = np.flatnonzero(np.asarray(files.live_rows.is_null()))
    sizes = np.maximum(np.asarray(files.sizes), 0)[unknown].tolist()
    tasks = [unknown[run] for run in pack_work(sizes, [1] * len(sizes), executors.slots)]
    counted = executors.map(count_live_rows, [files.take(task).to_bytes() for task in tasks])
    for task, counts in zip(tasks, counted, strict=True):
        stored[task], live[task] = zip(*counts, strict=True)
    deleted = stored - live
    chosen = (deleted > 0) & (deleted / np.maximum(stored, 1) >= min_deleted)
    intact = files.has_deletes(_IN_FILES) & (deleted == np.asarray(files.vector_cardinalities))
    return Selection(
        files.filter(chosen),
        stored[chosen].tolist(),
        live[chosen].tolist(),
        files.filter(intact & ~chosen),
    )
