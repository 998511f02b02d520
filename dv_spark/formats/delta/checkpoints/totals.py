"""Holds a new checkpoint to what a replay of the log gives, which is worked out by other code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dv_spark.errors import DvError
from dv_spark.formats.delta.metadata.action_columns import child
from dv_spark.formats.delta.metadata.live_files import LiveFiles, byte_sums
from dv_spark.formats.delta.metadata.log import Log
from dv_spark.formats.delta.metadata.replay import Replay
from dv_spark.formats.delta.metadata.uris import file_keys
from dv_spark.formats.delta.scan.picking import Partitioning
from dv_spark.model.predicates import Mask, to_mask

if TYPE_CHECKING:
    from dv_spark.formats.delta.snapshot import DeltaSnapshot

_READ_BACK = ["add.path", "add.size", "add.deletionVector"]


@dataclass
class Totals:
    """Of live files."""

    files: int = 0
    file_bytes: int = 0
    deleted_rows: int = 0
    name_sum: int = 0

    def count(self, names: pa.Array, sizes: pa.Array, deleted: pa.Array) -> None:
        self.files += len(names)
        self.file_bytes += pc.sum(sizes, min_count=0).as_py()
        self.deleted_rows += pc.sum(deleted, min_count=0).as_py()
        self.name_sum += int(byte_sums(names).sum())

    def count_written(self, root: str, local_file: str) -> None:
        with pq.ParquetFile(local_file, page_checksum_verification=True, pre_buffer=False) as file:
            for batch in file.iter_batches(columns=_READ_BACK, use_threads=False):
                adds = batch["add"].drop_null()
                names, _ = file_keys(root, child(adds, "path"))
                deleted = child(child(adds, "deletionVector"), "cardinality")
                self.count(names, child(adds, "size"), deleted)

    def count_live(self, live: LiveFiles) -> None:
        columns = live.actions.select(["file", "size", "cardinality"])
        start = 0
        for batch in columns.to_batches():
            self.count(*batch.filter(live.is_live[start : start + len(batch)]).columns)
            start += len(batch)

    def require(self, replayed: Totals) -> None:
        if self != replayed:
            raise DvError(
                f"It held {self}, and a replay of the log gives {replayed}, so it was discarded. "
                "Check the table with dv-spark verify."
            )


def replayed_totals(snapshot: DeltaSnapshot, log: Log, replay: Replay) -> Totals:
    """Of the version of `replay`. The snapshot has read all of it but the last commits."""
    version, totals = replay.segment.version, Totals()
    commits = next(log.ways(snapshot.version, version), None)
    if snapshot.replay.live and commits:
        later = snapshot.replay.followed_by(log, version, commits)
        later.hold_files(Partitioning(snapshot.columns, snapshot.time_zone).keys)
        assert later.live
        totals.count_live(later.live)
        return totals

    # The table is too large to hold, so only the files that the commits touch are.
    touched = replay.read_files((), lambda adds: np.zeros(len(adds), np.bool_)).actions["file"]

    def hold_or_count(adds: pa.Table) -> Mask:
        names, _ = file_keys(log.root, adds["path"].combine_chunks())
        is_touched = to_mask(pc.is_in(names, touched.filter(pc.is_in(touched, names))))
        rest = adds.filter(~is_touched)
        totals.count(names.filter(~is_touched), rest["size"], rest["cardinality"])
        return is_touched

    totals.count_live(replay.read_files((), hold_or_count))
    return totals
