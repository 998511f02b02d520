"""Counts what each commit changed, from its file actions and its writer's metrics."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from dv_spark.formats.delta.metadata.action_columns import child
from dv_spark.formats.delta.metadata.actions import LogFile, reading
from dv_spark.formats.delta.metadata.history import kept_versions, read_commits
from dv_spark.formats.delta.metadata.log import Log
from dv_spark.formats.delta.metadata.shapes import CommitInfo
from dv_spark.formats.delta.metadata.stats import count_rows
from dv_spark.formats.delta.metadata.uris import file_keys
from dv_spark.model.snapshot import Commit
from dv_spark.model.tallies import Tally, minus, stated_count, total

_VECTOR = {"pathOrInlineDv": pa.string(), "offset": pa.int64(), "cardinality": pa.int64()}
_ACTION = pa.struct(
    {
        "path": pa.string(),
        "dataChange": pa.bool_(),
        "stats": pa.string(),
        "deletionVector": pa.struct(_VECTOR),
    }
)
_ACTIONS = pa.schema({"add": _ACTION, "remove": _ACTION})
# These put back the vectors of another version, where all others only add to a vector.
_JUMPS = ("RESTORE", "CLONE")
# Without a predicate, these write only rows that they were given.
_OVERWRITES = (
    "WRITE",
    "STREAMING UPDATE",
    "REPLACE TABLE AS SELECT",
    "CREATE OR REPLACE TABLE AS SELECT",
)

_VectorId = tuple[str, int | None] | None


class _File(NamedTuple):
    vector: _VectorId
    masked: int | None  # The rows that its vector deletes.
    stored: int | None
    changes_data: bool

    @property
    def live_rows(self) -> int | None:
        return minus(self.stored, self.masked)


def tallies_up_to(
    log: Log, version: int, properties: Mapping[str, str]
) -> list[tuple[Commit, Tally]]:
    """Newest first. They are read oldest first, since a remove need not give its file's rows."""
    versions = kept_versions(log, version)[::-1]
    ledger = _Ledger(log.root, versions[0] if versions else 0)
    commits = read_commits(log, versions, properties)
    return [(commit, ledger.enter(commit, file)) for commit, file in commits][::-1]


class _Ledger:
    """Follows the live files through the commits from the version `first` on."""

    def __init__(self, root: str, first: int) -> None:
        self._root, self._knows_all = root, first == 0
        self._stored_rows: dict[tuple[str, _VectorId], int | None] = {}
        self._only_grown_since = first - 1  # No vector has lost a position after this version.

    def enter(self, commit: Commit, file: LogFile) -> Tally:
        with reading(file.path):
            info = file.commit_info
            old, new = self._apply(file)
            are_nested = True
            if commit.operation in _JUMPS:
                are_nested = commit.operation == "RESTORE" and self._goes_straight_back(info)
                self._only_grown_since = commit.version
            tally, copied = _by_files(old, new, are_nested), _copied(old, new, info)
            return _by_metrics(tally, copied, info)

    def _goes_straight_back(self, info: CommitInfo) -> bool:
        target = stated_count((info.get("operationParameters") or {}).get("version"))
        return self._only_grown_since <= (-1 if target is None else target)

    def _apply(self, file: LogFile) -> tuple[dict[str, _File], dict[str, _File]]:
        """The files that the commit touched, as they were before it and as they are after it."""
        old: dict[str, _File] = {}
        new: dict[str, _File] = {}
        known = self._stored_rows
        for kind, path, each in self._actions(file):
            if kind == "add":
                new[path] = each
            elif (path, each.vector) in known or not self._knows_all:
                stored = known.pop((path, each.vector), None)
                old[path] = each if stored is None else each._replace(stored=stored)
        removes = bool(old)
        for path, each in new.items():
            # A file may be added again only to bring its statistics or row ids up to date.
            if (path, each.vector) in known or not (removes or each.changes_data):
                old.setdefault(path, each)
            known[path, each.vector] = each.stored
        return old, new

    def _actions(self, file: LogFile) -> Iterator[tuple[str, str, _File]]:
        for kind, actions in file.whole_file_actions(_ACTIONS):
            paths, _ = file_keys(self._root, child(actions, "path"))
            stats = child(actions, "stats").cast(pa.large_string())
            columns = (
                paths,
                count_rows(stats, pa.nulls(len(stats))),
                child(actions, "dataChange").fill_null(True),
                *(child(child(actions, "deletionVector"), name) for name in _VECTOR),
            )
            rows = zip(*(column.to_pylist() for column in columns), strict=True)
            for path, stored, changes_data, place, offset, masked in rows:
                vector = None if place is None else (place, offset)
                yield kind, path, _File(vector, masked if vector else 0, stored, changes_data)


def _whole_files(own: Mapping[str, _File], other: Mapping[str, _File]) -> list[int | None]:
    """The live rows of each file that only one side of a commit has."""
    return [f.live_rows for path, f in own.items() if f.changes_data and path not in other]


def _by_files(old: Mapping[str, _File], new: Mapping[str, _File], are_nested: bool) -> Tally:
    """`are_nested` says that of a file's two vectors, the larger holds all of the smaller."""
    added, deleted = _whole_files(new, old), _whole_files(old, new)
    unchanged = 0
    for path in old.keys() & new.keys():
        before, after = old[path], new[path]
        if before.vector == after.vector:
            unchanged += before.vector is not None
        elif before.changes_data or after.changes_data:
            was, now = before.masked, after.masked
            if was is None or now is None or (was and now and not are_nested):
                added.append(None)
                deleted.append(None)
            else:
                (deleted if now > was else added).append(abs(now - was))
    written, retired = (sum(f.vector is not None for f in side.values()) for side in (new, old))
    return Tally(total(*added), total(*deleted), written - unchanged, retired - unchanged)


def _stated(info: CommitInfo, *names: str) -> int | None:
    """The sum of some metrics. delta-rs writes num_copied_rows for numCopiedRows."""
    given = (info.get("operationMetrics") or {}).items()
    metrics = {name.replace("_", "").lower(): stated_count(value) for name, value in given}
    return total(*(metrics.get(name.lower()) for name in names))


def _copied(old: Mapping[str, _File], new: Mapping[str, _File], info: CommitInfo) -> int | None:
    """The rows that only moved from the removed files to the new ones."""
    if not (_whole_files(old, new) and _whole_files(new, old)):
        return 0
    copied = _first(_stated(info, "numCopiedRows"), _stated(info, "numTargetRowsCopied"))
    if info.get("operation") not in _OVERWRITES:
        return copied
    if not (info.get("operationParameters") or {}).get("predicate"):
        return 0
    # Here delta-spark also counts the rows that stay in a file with a new vector.
    return minus(copied, total(*(new[path].live_rows for path in old.keys() & new.keys())))


def _by_metrics(tally: Tally, copied: int | None, info: CommitInfo) -> Tally:
    """Metrics stand in where statistics are absent, or the copies are not known."""
    operation, stated = info.get("operation"), partial(_stated, info)
    added = deleted = None
    if operation == "DELETE":
        added, deleted = 0, stated("numDeletedRows")
        copied = tally.rows_added  # All that it writes is a copy.
    elif operation == "UPDATE":
        added = deleted = stated("numUpdatedRows")
    elif operation == "MERGE":
        added = stated("numTargetRowsInserted", "numTargetRowsUpdated")
        deleted = _first(
            stated("numTargetRowsDeleted", "numTargetRowsUpdated"), stated("numDeletedRows")
        )
    elif tally.rows_deleted == 0:
        added = stated("numOutputRows")
    tally = tally.without_copies(copied)
    return replace(
        tally,
        rows_added=_first(tally.rows_added, added),
        rows_deleted=_first(tally.rows_deleted, deleted),
    )


def _first(count: int | None, fallback: int | None) -> int | None:
    return fallback if count is None else count
