"""The new files of a purge, and the change that puts them in the place of the old ones."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import DvError
from dv_spark.execution.write.data_files import Layout
from dv_spark.execution.write.late_deletes import ChangedInput, Output, write_late_deletes
from dv_spark.execution.write.rewrites import Bins, rewrite
from dv_spark.model.files import FileEntry, FileSet
from dv_spark.model.pending_change import Change, Deletion, NewDeletes, NewFile, RemovedFile
from dv_spark.model.transaction import Transaction
from dv_spark.planning.rewrites import Bin, pack_work
from dv_spark.spark.commands.purge.executors import Executors
from dv_spark.spark.commands.purge.selection import Selection


@dataclass
class _Partition:
    """Its outputs, end to end, hold the live rows of its inputs, end to end."""

    inputs: list[int] = field(default_factory=list)
    outputs: list[NewFile] = field(default_factory=list)


class Rewrite:
    """Making one writes the files."""

    def __init__(
        self, executors: Executors, layout: Layout, selection: Selection, bins: Sequence[Bin]
    ) -> None:
        self._layout, self.selection = layout, selection
        counted = zip(selection.files, selection.stored_rows, strict=True)
        self._inputs = [replace(file, num_rows=rows) for file, rows in counted]
        self._partitions: dict[Hashable, _Partition] = defaultdict(_Partition)
        self._late: list[Deletion] = []
        for each in bins:
            whole = (piece.number for piece in each.pieces if piece.part == 0)
            self._partitions[each.partition].inputs += whole
        self._require_all_rows(self._write(executors, bins))

    def _write(self, executors: Executors, bins: Sequence[Bin]) -> list[int]:
        """Returns the live rows that were read from each input."""
        runs = pack_work([b.size for b in bins], [len(b.pieces) for b in bins], executors.slots)
        pieces = [[piece for n in run for piece in bins[n].pieces] for run in runs]
        tasks = []
        for run, own in zip(runs, pieces, strict=True):
            numbers, part, parts = zip(*own, strict=True)
            files = self.selection.files.take(numbers).cut(part, part, parts)
            tasks.append(Bins(files.to_bytes(), [n for n in run for _ in bins[n].pieces]))
        rows_read = [0] * len(self._inputs)
        results = executors.map(partial(rewrite, self._layout), tasks)
        for own, done in zip(pieces, results, strict=True):
            for piece, rows in zip(own, done.rows_read, strict=True):
                rows_read[piece.number] += rows
            for number, file in done.files:
                self._partitions[bins[number].partition].outputs.append(file)
        return rows_read

    def _require_all_rows(self, rows_read: Sequence[int]) -> None:
        live = self.selection.live_rows
        counts = list(zip((file.path for file in self._inputs), live, rows_read, strict=True))
        for each in self._partitions.values():
            written = sum(file.num_rows for file in each.outputs)
            counts.append((self._inputs[each.inputs[0]].path, self._rows_of(each), written))
        for path, expected, found in counts:
            if expected != found:
                self.discard()
                raise DvError(
                    f"Rewriting {path!r} gave {found:,} rows where {expected:,} are live, so "
                    "nothing was committed. Check the table with `dv-spark verify`."
                )

    def _rows_of(self, partition: _Partition) -> int:
        return sum(self.selection.live_rows[number] for number in partition.inputs)

    def change(self) -> Change:
        """For the snapshot that was read."""
        return self._change(range(len(self._inputs)), self.selection.intact.paths.to_pylist())

    def change_for(
        self, transaction: Transaction, executors: Executors, layout: Layout
    ) -> Change | None:
        """For a later snapshot, or None if the files are of no use there."""
        self._forget_late_deletes()
        if (layout.columns, layout.rules) != (self._layout.columns, self._layout.rules):
            return None
        now = _by_path(transaction.snapshot.files(), self.selection.files, self.selection.intact)
        changed, removed = {}, []
        for number, before in enumerate(self._inputs):
            file = now.get(before.path)
            if file and _lineage(file) != _lineage(before):
                return None
            is_same = file is not None and _deletes(file) == _deletes(before)
            was_copied = self.selection.live_rows[number] > 0
            if was_copied and not is_same:
                changed[number] = file
            # A file that gave no rows has no output, where it would show if it got some back.
            if file and (is_same or was_copied):
                removed.append(number)
        outputs = [o for each in self._partitions.values() for o in self._reached(each, changed)]
        if outputs and not transaction.takes_deletes_of_new_files:
            return None
        if not self._write_late_deletes(executors, layout, outputs):
            return None
        intact = [
            file.path
            for file in self.selection.intact
            if file.path in now and _deletes(now[file.path]) == _deletes(file)
        ]
        return self._change(removed, intact, now)

    def _reached(
        self, partition: _Partition, changed: Mapping[int, FileEntry | None]
    ) -> list[Output]:
        """The outputs that hold rows of changed inputs."""
        starts = [0, *accumulate(file.num_rows for file in partition.outputs)]
        inputs, end = defaultdict(list), 0
        for number in partition.inputs:
            start, end = end, end + self.selection.live_rows[number]
            if number in changed:
                for index in range(bisect_right(starts, start) - 1, bisect_right(starts, end - 1)):
                    offset = start - starts[index]
                    inputs[index].append(
                        ChangedInput(self._inputs[number], changed[number], offset)
                    )
        files = partition.outputs
        return [Output(files[n].path, files[n].num_rows, own) for n, own in inputs.items()]

    def _write_late_deletes(
        self, executors: Executors, layout: Layout, outputs: Sequence[Output]
    ) -> bool:
        # Other writers keep committing meanwhile, so the quickest way is one wave of tasks.
        count = min(executors.slots, len(outputs))
        tasks = [outputs[start::count] for start in range(count)]
        results = executors.map(partial(write_late_deletes, layout.destination), tasks)
        self._late = [deletion for each in results for deletion in each.deletions]
        return not any(each.lacks_rows for each in results)

    def _change(
        self, removed: Iterable[int], intact: Iterable[str], now: Mapping[str, FileEntry] = {}
    ) -> Change:
        gone = {n: now.get(self._inputs[n].path, self._inputs[n]) for n in removed}
        late, files = {each.data_file: each for each in self._late}, []
        for partition in self._partitions.values():
            beside = next((gone[n].path for n in partition.inputs if n in gone), None)
            for file in partition.outputs:
                if not isinstance(deletes := late.get(file.path), RemovedFile):
                    files.append(replace(file, beside=beside, deletes=deletes))
        return Change(
            removed=[removal(file) for file in gone.values()],
            files=files,
            intact=frozenset(intact),
            keeps_files=True,
        )

    def discard(self, but: Iterable[NewFile] = ()) -> None:
        """Removes what was written, but for the files that were committed."""
        kept = {file.path for file in but}
        outputs = (file.path for each in self._partitions.values() for file in each.outputs)
        self._layout.destination.remove(set(outputs) - kept)
        if not kept:
            self._forget_late_deletes()

    def _forget_late_deletes(self) -> None:
        self._layout.destination.remove({d.path for d in self._late if isinstance(d, NewDeletes)})
        self._late = []


def removal(file: FileEntry) -> RemovedFile:
    return RemovedFile(file.path, file.recorded_path, 0, file.dv is not None)


def _by_path(files: FileSet, *wanted: FileSet) -> dict[str, FileEntry]:
    paths = pa.concat_arrays([each.paths for each in wanted])
    return {file.path: file for file in files.filter(pc.is_in(files.paths, paths))}


def _deletes(file: FileEntry) -> tuple[object, ...]:
    return file.dv, *(scope.digest for scope in file.scopes)


def _lineage(file: FileEntry) -> tuple[int | None, int]:
    return file.first_row_id, file.sequence_number
