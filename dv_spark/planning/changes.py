"""Plans a change read: the usual scan, of the files and pairs of deletes that commits touched."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dv_spark.errors import ConfigError
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.changes import NO_FILE, ChangedBy, ChangedFiles, ChangeType
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.files import FileSet
from dv_spark.model.predicates import Mask
from dv_spark.model.schema import Column
from dv_spark.model.snapshot import Snapshot

End = int | str | date | None

# A file of change data stores the first. Only the feed's names are taken, so no other can clash.
CHANGE_TYPE, VERSION, TIMESTAMP, ORDINAL = ADDED_COLUMNS = tuple(
    Column(name, kind, False, stored_names=(name,), constant_key=f"the change's {name}")
    for name, kind in (
        ("_change_type", "string"),
        ("_commit_version", "long"),
        ("_commit_timestamp", "timestamp"),
        ("_change_ordinal", "integer"),
    )
)


class _Read(NamedTuple):
    file: int
    other: int  # As `FileEntry.only_deleted_by`.
    change: ChangeType | None  # None where the file itself tells.


class ChangePlan:
    """`files` come in the order of their commits.

    Where `is_two_sided`, a commit both drops and brings rows, and equal ones have yet to cancel.
    """

    def __init__(self, end: Snapshot, changed: ChangedFiles) -> None:
        self.end, self._changed = end, changed
        self.columns = tuple(map(_optional, changed.columns))
        _require_free_names(end.location, self.columns)
        self.obstacle, self.commits = changed.obstacle, list[ChangedBy]()
        reads: list[_Read] = []
        counts, sides, reader = [], [], _StepReader(changed)
        for commit in changed.commits:
            if own := list(reader.reads(commit)):
                self.commits.append(commit)
                reads += own
                counts.append(len(own))
                sides.append(reader.is_two_sided(commit, own))
        self.ordinals = np.repeat(np.arange(len(counts)), counts)
        self.is_two_sided = np.array(sides, np.bool_)[self.ordinals]
        self.files = self._described(changed.files, reads)

    def identity_of(self, wanted: Mask) -> str:
        """Of the files of whole commits. `since` would not do, because a tag can move."""
        chosen = ((n, self.commits[n]) for n in np.unique(self.ordinals[wanted]).tolist())
        commits = [(n, c.version, c.timestamp_ms, bool(c.change_data)) for n, c in chosen]
        return repr((self.end.identity, "changes", commits))

    def avoiding(self, missing: Collection[str]) -> "ChangePlan":
        """Commits that have lost change data are read from their data files instead."""
        paths = self._changed.files.paths
        commits = [
            replace(commit, change_data=())
            if any(paths[row].as_py() in missing for row in commit.change_data)
            else commit
            for commit in self.commits
        ]
        if commits == self.commits:
            return self
        return ChangePlan(self.end, replace(self._changed, commits=commits))

    def _described(self, files: FileSet, reads: Sequence[_Read]) -> FileSet:
        files = files.take_pairs([read.file for read in reads], [read.other for read in reads])
        changes = pa.array([read.change and read.change.value for read in reads], pa.string())
        files = files.with_constants(str(CHANGE_TYPE.constant_key), changes)
        for column, values in (
            (VERSION, [commit.version for commit in self.commits]),
            (TIMESTAMP, [commit.timestamp_ms * 1000 for commit in self.commits]),
            (ORDINAL, range(len(self.commits))),
        ):
            of_files = pa.array(values, column.arrow_type).take(self.ordinals)
            files = files.with_constants(str(column.constant_key), of_files)
        return files


def plan_changes(request: TableRequest, since: End, until: End) -> ChangePlan:
    for name, value in (("since", since), ("until", until)):
        if isinstance(value, bool) or not (hasattr(value, "__index__") or isinstance(value, End)):
            raise ConfigError(f"Give {name} as a version or a datetime, not as {value!r}.")
    if not isinstance(until, date):
        request = replace(request, version=until)
    end = present = open_snapshot(request)
    if isinstance(since, date) and request.has_numbered_version:
        present = open_snapshot(replace(request, version=None))
    if isinstance(until, date):
        version = present.version_at(_millis(request, until))
        if version is None:  # Time travel says what the table has instead.
            end = open_snapshot(replace(request, timestamp=until))
        elif version != present.version:
            end = open_snapshot(replace(request, version=version))
    if isinstance(since, date):
        since = present.version_at(_millis(request, since))
    return ChangePlan(end, end.changed_files(since))


class _StepReader:
    """The driver sees no positions, so a file whose deletes differ is read in both directions."""

    def __init__(self, changed: ChangedFiles) -> None:
        files = changed.files
        self._has_deletes = files.has_deletes(set(DeleteKind))
        self._cardinalities = np.asarray(files.vector_cardinalities)
        pairs = [s for commit in changed.commits for s in commit.steps if NO_FILE not in s]
        is_same = files.has_same_deletes([s.before for s in pairs], [s.after for s in pairs])
        self._unchanged = {step for step, same in zip(pairs, is_same, strict=True) if same}

    def reads(self, commit: ChangedBy) -> Iterator[_Read]:
        if commit.change_data:
            yield from (_Read(row, NO_FILE, None) for row in commit.change_data)
            return
        for before, after in (step for step in commit.steps if step not in self._unchanged):
            for read in (
                _Read(before, after, ChangeType.DELETE),
                _Read(after, before, ChangeType.INSERT),
            ):
                if read.file != NO_FILE and (
                    read.other == NO_FILE or self._has_deletes[read.other]
                ):
                    yield read

    def is_two_sided(self, commit: ChangedBy, reads: Sequence[_Read]) -> bool:
        if commit.change_data:
            return not commit.is_a_delete
        inserts = [read for read in reads if read.change is ChangeType.INSERT]
        # A delete brings no row back. If it did, the row would still be given as an insert.
        return len(inserts) < len(reads) and any(
            read.other == NO_FILE
            or not commit.is_a_delete
            or self._cardinalities[read.file] < self._cardinalities[read.other]
            for read in inserts
        )


def _millis(request: TableRequest, moment: date) -> int:
    millis = replace(request, timestamp=moment).timestamp_ms()
    assert millis is not None
    return millis


def _optional(column: Column) -> Column:
    """Older rows may lack a value that the last schema requires."""
    return replace(column, nullable=True, children=tuple(map(_optional, column.children)))


def _require_free_names(table: str, columns: Sequence[Column]) -> None:
    for column in columns:
        if any(column.name.lower() == added.name for added in ADDED_COLUMNS):
            raise ConfigError(
                f"{table!r} has a column {column.name!r}, and its changes need that name. "
                "Rename the column."
            )
