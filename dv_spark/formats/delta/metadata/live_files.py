"""Reconciles file actions: the newest on each file and vector wins."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import CorruptVectorError, DvError
from dv_spark.formats.delta.metadata.action_runs import VECTOR_KEY, ActionRun, Source
from dv_spark.formats.delta.metadata.uris import locations_of, one_spelling
from dv_spark.formats.failures import blaming
from dv_spark.model.bounds import Bounds
from dv_spark.model.predicates import Mask, to_mask
from dv_spark.model.schema import Reference

# Counting takes several times the memory of what is counted.
_COUNTED_AT_ONCE = 1 << 17


class LiveFiles:
    """Runs of actions, and which rows are live adds. A later version shares the earlier runs."""

    def __init__(
        self, root: str, runs: Sequence[ActionRun], is_live: Mask, twins: pa.Array | None = None
    ) -> None:
        self.root, self.runs, self.is_live = root, runs, is_live
        self.actions = pa.concat_tables(run.actions for run in runs)
        self.sources = [source for run in runs for source in run.sources]
        self._source_ends = np.cumsum([source.rows for source in self.sources], dtype=np.int64)
        # The files that have more than one live add.
        self._twins = pa.array([], pa.string()) if twins is None else twins

    @classmethod
    def after(cls, earlier: "LiveFiles | None", root: str, run: ActionRun) -> "LiveFiles":
        """Only files that have more than one action need a second look, and they are few."""
        contested = _repeated(run.actions["file"])
        is_live, is_touched = to_mask(run.actions["is_add"]), np.zeros(0, np.bool_)
        if earlier:
            files = earlier.actions["file"]
            named = pa.chunked_array([*run.actions["file"].chunks, earlier._twins])
            is_touched = earlier.is_live & to_mask(pc.is_in(files, named))
            contested = pa.concat_arrays([contested, files.filter(is_touched).combine_chunks()])
            is_live = np.concatenate([earlier.is_live, is_live])
        live = cls(root, [*(earlier.runs if earlier else ()), run], is_live)
        if len(contested):
            in_run = to_mask(pc.is_in(run.actions["file"], contested))
            live._reconcile(np.concatenate([is_touched, in_run]))
        return live

    def _reconcile(self, is_contested: Mask) -> None:
        actions = self.actions.select([*VECTOR_KEY, "file", "is_add"]).filter(is_contested)
        is_add, rows = to_mask(actions["is_add"]), np.flatnonzero(is_contested)
        newest = (
            actions.append_column("add", pa.array(np.where(is_add, rows, -1)))
            .append_column("remove", pa.array(np.where(is_add, -1, rows)))
            .group_by([*VECTOR_KEY, "file"], use_threads=False)
            .aggregate([("add", "max"), ("remove", "max")])
        )
        added, removed = np.asarray(newest["add_max"]), np.asarray(newest["remove_max"])
        is_at_once = self._source_numbers(added) == self._source_numbers(removed)
        for row in added[(added >= 0) & (removed >= 0) & is_at_once]:
            error = DvError(
                f"One commit of {self.root!r} both adds and removes {self._name(row)!r}, "
                "and readers disagree on which wins. Read or restore a version from before it."
            )
            raise blaming(self.source_of(row).path, error)
        self.is_live[rows] = False
        self.is_live[added[added > removed]] = True
        self._twins = _repeated(newest["file"].filter(added > removed))

    def require_no_twins(self) -> None:
        if len(self._twins):
            row = pc.index(self.actions["file"], self._twins[0]).as_py()
            raise CorruptVectorError(
                f"The log of {self.root!r} has two live entries for {self._name(row)!r}, with "
                "different deletion vectors. Read or restore a version from before the commit "
                "that added the second."
            )

    def _name(self, row: int) -> str:
        path = locations_of(self.root, self.actions.slice(row, 1))
        return str(one_spelling(self.root, path)[0].as_py())

    @property
    def held_bytes(self) -> int:
        return sum(run.held_bytes for run in self.runs) + self.is_live.nbytes

    @property
    def count(self) -> int:
        """Where a checkpoint was pruned, its other files count as live."""
        pruned = sum(run.rows_read - len(run.actions) for run in self.runs)
        return int(self.is_live.sum()) + pruned

    def column(self, name: str) -> pa.ChunkedArray:
        """Of the live adds."""
        return self.actions[name].filter(self.is_live)

    def adds(self, wanted: Mask) -> Iterator[pa.Table]:
        """These rows in batches, with their absolute `path`. There is at least one batch."""
        step = 1 << 16
        for start in range(0, len(wanted) or 1, step):
            is_wanted = wanted[start : start + step]
            if start and not is_wanted.any():
                continue
            adds = self.actions.slice(start, step).filter(is_wanted).combine_chunks()
            paths = locations_of(self.root, adds)
            if len(self._twins):
                # One spelling, so that the audit sees the two entries as one file's.
                is_twin = pc.is_in(adds["file"].combine_chunks(), self._twins)
                paths = pc.if_else(is_twin, one_spelling(self.root, paths), paths)
            yield adds.append_column("path", paths)

    def row_ids(self, wanted: Mask) -> pa.Table:
        """The `ROW_ID_FIELDS` of these rows."""
        return pa.concat_tables(run.row_ids() for run in self.runs).filter(wanted)

    def source_of(self, row: int) -> Source:
        return self.sources[int(self._source_ends.searchsorted(row, "right"))]

    def _source_numbers(self, rows: np.ndarray) -> np.ndarray:
        return self._source_ends.searchsorted(rows, "right")

    def by_source(self) -> Iterator[tuple[str, Mask]]:
        """Splits the live adds by their log file."""
        ends = pairwise([0, *self._source_ends])
        for source, (start, end) in zip(self.sources, ends, strict=True):
            own = np.zeros_like(self.is_live)
            own[start:end] = self.is_live[start:end]
            yield source.path, own

    def can_tell(self, reference: Reference, rows: np.ndarray) -> bool:
        return all(run.can_tell(reference, own) for run, own in self._by_run(rows))

    def bounds(self, references: Sequence[Reference], rows: np.ndarray) -> list[Bounds]:
        """For each column, those of the rows with these ascending numbers, at least one."""
        pieces = [run.bounds(references, own) for run, own in self._by_run(rows)]
        return [Bounds.concat(each) for each in zip(*pieces, strict=True)]

    def _by_run(self, rows: np.ndarray) -> Iterator[tuple[ActionRun, np.ndarray]]:
        start = 0
        for run in self.runs:
            end = start + len(run.actions)
            if len(own := rows[rows.searchsorted(start) : rows.searchsorted(end)]):
                yield run, own - start
            start = end


def _repeated(texts: pa.ChunkedArray) -> pa.Array:
    """Those that occur more than once. Equal texts have equal sums, so shares are counted apart."""
    shares = min(len(texts) // _COUNTED_AT_ONCE + 1, 256)
    sums = np.concatenate([byte_sums(chunk) for chunk in texts.chunks]) if shares > 1 else None
    found = []
    for share in range(shares):
        own = texts if sums is None else texts.filter(sums.astype(np.int16) % shares == share)
        counts = pc.value_counts(own)
        found.append(counts.field("values").filter(pc.greater(counts.field("counts"), 1)))
    return pa.concat_arrays(found)


def byte_sums(texts: pa.Array) -> np.ndarray:
    """Modulo 256."""
    if not len(texts):
        return np.zeros(0, np.uint8)
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    running = np.zeros(ends[-1] + 1, np.uint8)
    np.cumsum(np.frombuffer(data or b"", np.uint8, ends[-1]), dtype=np.uint8, out=running[1:])
    return np.diff(running[ends])
