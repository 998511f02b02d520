"""Replays a range on the files that it touches, to find each one's state before and after.

A remove need not repeat its file's size or partition, and an action may change nothing. So the
actions alone would not do.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import ConfigError, CorruptVectorError, DvError, MissingFileError
from dv_spark.formats.delta.changes.commits import (
    BEGINNING,
    LoggedCommit,
    commits_after,
    earliest_start,
    epoch_of,
)
from dv_spark.formats.delta.changes.schemas import last_break, partitioning_of, readable_columns
from dv_spark.formats.delta.metadata.action_runs import VECTOR_KEY, ActionRun, Reading
from dv_spark.formats.delta.metadata.actions import LogFile, read_log_files
from dv_spark.formats.delta.metadata.live_files import LiveFiles
from dv_spark.formats.delta.metadata.log import Log
from dv_spark.formats.delta.scan.picking import Partitioning, files_of
from dv_spark.model.changes import NO_FILE, ChangedBy, ChangedFiles, Obstacle, Step, no_ancestor
from dv_spark.model.files import FileSet
from dv_spark.model.predicates import Mask, to_mask

if TYPE_CHECKING:
    from dv_spark.formats.delta.snapshot import DeltaSnapshot


class _Action(NamedTuple):
    file: str
    vector: tuple[object, ...]
    row: int  # In the set of files, or NO_FILE for a remove.


def changed_files(end: "DeltaSnapshot", since: int | str | None) -> ChangedFiles:
    if since is not None and not str(since).removeprefix("-").isdecimal():
        raise ConfigError(f"{since!r} is not a Delta version. Give a whole number, or a datetime.")
    wanted = BEGINNING if since is None else int(since)
    if not BEGINNING <= wanted <= end.version:
        # Only the whole history can tell which start is usable.
        whole, advice = changed_files(end, None), f"Give a version from there up to {end.version}."
        refusal = Obstacle(BEGINNING, ConfigError, no_ancestor(since, end.version), advice)
        return replace(whole, obstacle=refusal.followed_by(whole.obstacle))
    log = Log(end.store, end.location)
    version, obstacle = earliest_start(log, wanted, end.version), None
    if version != wanted:
        reason = f"its log before version {version} has expired or is missing"
        obstacle = Obstacle(version, MissingFileError, reason)
    while True:
        start = None if version == BEGINNING else end.at_version(version)
        commits = list(commits_after(log, start, end))
        epochs = [epoch_of(start)] if start else []
        epochs = [epoch for epoch, _ in groupby([*epochs, *(each.epoch for each in commits)])]
        if not (found := last_break(epochs)):
            break
        version, obstacle = found.start, found
    columns = readable_columns(epochs)
    replay = _Replay(end)
    for epoch, members in groupby(commits, lambda commit: commit.epoch):
        partitioning = partitioning_of(epoch, columns, end.time_zone)
        replay.take_in(list(members), epoch.partition_keys, partitioning)
    if start and commits:
        replay.begin_at(start.live_files(), partitioning_of(epochs[0], columns, end.time_zone))
    changes = list(replay.changes(commits))
    return ChangedFiles(columns, FileSet.joined(replay.sets), changes, obstacle)


class _Replay:
    def __init__(self, end: "DeltaSnapshot") -> None:
        self._store, self._root = end.store, end.location
        self.sets: list[FileSet] = []
        self._rows = 0
        self._actions: dict[int, list[_Action]] = {}
        self._change_data: dict[int, list[int]] = {}
        self._live: dict[str, dict[tuple[object, ...], int]] = defaultdict(dict)

    def take_in(
        self, commits: Sequence[LoggedCommit], keys: Sequence[str], partitioning: Partitioning
    ) -> None:
        how = Reading(self._store, self._root, keys)
        held = {commit.path: commit.held for commit in commits if commit.held}
        files = read_log_files(self._store, {commit.path: commit.size for commit in commits}, held)
        for logged, own in zip(commits, self._parsed(how, files, partitioning), strict=True):
            self._actions[logged.commit.version] = own
        if recorded := [commit for commit in commits if commit.change_data]:
            parsed = self._parsed(how, map(_as_adds, recorded), partitioning)
            for logged, own in zip(recorded, parsed, strict=True):
                self._change_data[logged.commit.version] = [action.row for action in own]

    def begin_at(self, live: LiveFiles, partitioning: Partitioning) -> None:
        touched = {action.file for action in chain.from_iterable(self._actions.values())}
        names = pa.array(list(touched), pa.string())
        wanted = live.is_live & to_mask(pc.is_in(live.actions["file"], names))
        for action in self._numbered(live, wanted, partitioning):
            self._live[action.file][action.vector] = action.row

    def changes(self, commits: Sequence[LoggedCommit]) -> Iterator[ChangedBy]:
        for logged in commits:
            commit = logged.commit
            steps = self._applied(commit.version)
            what = commit.version, commit.timestamp_ms, commit.operation == "DELETE"
            if logged.change_data or logged.changes_data:
                yield ChangedBy(*what, steps, self._change_data.get(commit.version, ()))

    def _parsed(
        self, how: Reading, files: Iterable[LogFile], partitioning: Partitioning
    ) -> list[list[_Action]]:
        run = ActionRun(how, files, stats_room=0)
        live = LiveFiles(self._root, [run], to_mask(run.actions["is_add"]))
        actions = self._numbered(live, np.ones_like(live.is_live), partitioning)
        return [list(islice(actions, source.rows)) for source in run.sources]

    def _numbered(
        self, live: LiveFiles, wanted: Mask, partitioning: Partitioning
    ) -> Iterator[_Action]:
        """The adds among these actions join the set of files."""
        self.sets.append(FileSet(files_of(live, partitioning, wanted & live.is_live)))
        is_add = live.is_live[wanted]
        rows = np.where(is_add, self._rows + np.cumsum(is_add) - 1, NO_FILE).tolist()
        self._rows += len(self.sets[-1])
        files, *keys = live.actions.select(["file", *VECTOR_KEY]).filter(wanted).columns
        vectors = zip(*(key.to_pylist() for key in keys), strict=True)
        return map(_Action, files.to_pylist(), vectors, rows)

    def _applied(self, version: int) -> list[Step]:
        actions = self._actions[version]
        before = {action.file: self._state(action.file, version) for action in actions}
        removed = {(action.file, action.vector) for action in actions if action.row == NO_FILE}
        for file, vector, row in actions:
            if row == NO_FILE:
                self._live[file].pop(vector, None)
            elif (file, vector) not in removed:
                self._live[file][vector] = row
            else:
                raise DvError(
                    f"Version {version} of {self._root!r} both adds and removes {file!r}, and "
                    "readers disagree on which wins. Choose a range that does not touch it."
                )
        return [Step(row, self._state(file, version)) for file, row in before.items()]

    def _state(self, file: str, version: int) -> int:
        if len(rows := self._live[file].values()) > 1:
            raise CorruptVectorError(
                f"Version {version} of {self._root!r} has two live entries for {file!r}, with "
                "different deletion vectors. Choose a range that does not touch it."
            )
        return next(iter(rows), NO_FILE)


def _as_adds(commit: LoggedCommit) -> LogFile:
    """An action for change data has the fields of an add that are needed to read its file."""
    lines = (json.dumps({"add": action}) + "\n" for action in commit.change_data)
    return LogFile(commit.path, "".join(lines).encode())
