"""Replays a log segment into the table's protocol, metadata and live files."""

import copy
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import CommitConflictError, MissingFileError
from dv_spark.formats.delta.metadata.action_runs import (
    VECTOR_KEY,
    ActionRun,
    Keep,
    Reading,
    Source,
    TooManyFiles,
)
from dv_spark.formats.delta.metadata.actions import LogFile, read_log_files, reading, without
from dv_spark.formats.delta.metadata.checkpoints import Checkpoint
from dv_spark.formats.delta.metadata.compacted_logs import retention_ms, with_all_removes
from dv_spark.formats.delta.metadata.live_files import LiveFiles
from dv_spark.formats.delta.metadata.log import Log, Segment, compacted_versions
from dv_spark.formats.delta.metadata.protocol import check_protocol, is_set, properties_of
from dv_spark.formats.delta.metadata.schema import table_columns
from dv_spark.formats.delta.metadata.shapes import (
    METADATA,
    PROTOCOL,
    ROW_ID_FIELDS,
    FileAction,
    MetadataAction,
    ProtocolAction,
)
from dv_spark.formats.failures import Damage
from dv_spark.model.predicates import to_mask
from dv_spark.storage.store import Listed

# A larger checkpoint is not held. Each query prunes it while reading it.
MOST_HELD_FILES = 2_000_000
STATS_BYTES = 192 << 20
# Commits are searched for the schema before they are parsed. Any beyond this are fetched twice.
_FETCHED_BYTES = 128 << 20


class Replay:
    """Lets go of the log's bytes once it has given the live files.

    From then on it knows only which log file added each, and `add_actions` fetches just those.
    """

    def __init__(
        self,
        log: Log,
        segment: Segment,
        keeps_faults: bool = False,
        fetched: dict[str, LogFile] | None = None,
    ) -> None:
        """`fetched` shares commits between the attempts at one version."""
        self._store, self._root, self.keeps_faults = log.store, log.root, keeps_faults
        self.segment = segment
        self._fetched = {} if fetched is None else fetched
        self._checkpoint = Checkpoint(log, segment) if segment.checkpoint else None
        self.is_in_doubt = bool(self._checkpoint and self._checkpoint.is_in_doubt)
        self.live: LiveFiles | None = None
        self._partition_keys: Sequence[str] | None = None
        self._protocol = self._checkpoint.protocol if self._checkpoint else None
        self._metadata = self._checkpoint.metadata if self._checkpoint else None
        self.sample = self._checkpoint.sample if self._checkpoint else b""  # Of the newest file.
        self._take_in(log, segment.commits)

    def followed_by(self, log: Log, version: int, commits: list[Listed]) -> "Replay":
        """A later version. It reads only these commits, unless the partitions have changed."""
        later, known = copy.copy(self), self.segment
        later.segment = Segment(version, known.base, known.checkpoint, known.commits + commits)
        later._fetched = {}
        later._take_in(log, commits)
        return later

    def _take_in(self, log: Log, commits: list[Listed]) -> None:
        """They end the segment. A compacted log that may lack removes gives way to its commits."""
        before = self._protocol, self._metadata
        earlier = self.segment.commits[: len(self.segment.commits) - len(commits)]
        while True:
            retention = self._read_table_actions(log, commits)
            if (sure := with_all_removes(log, self.segment, commits, retention)) == commits:
                return
            commits, (self._protocol, self._metadata) = sure, before
            self.segment = replace(self.segment, commits=earlier + commits)

    def _read_table_actions(self, log: Log, commits: Sequence[Listed]) -> int:
        """Returns the shortest retention of removes that the table had along the way."""
        seen = [self._metadata] if self._metadata else []
        self._unread = {log.path(file): file.size for file in commits}
        room = _FETCHED_BYTES - sum(file.held_bytes for file in self._fetched.values())
        for file in read_log_files(log.store, self._unread, self._fetched):
            if file.path not in self._fetched and file.held_bytes <= room:
                self._fetched[file.path] = file
                room -= file.held_bytes
            if protocols := file.actions(PROTOCOL):
                self._protocol = file.path, protocols[-1]
            if metadata := file.actions(METADATA):
                self._metadata = file.path, metadata[-1]
                seen.append(self._metadata)
            if file.path == log.path(commits[-1]):
                self.sample = file.sample()
        with reading(log.path(self.segment.files[0])):
            if not self._protocol or not self._metadata:
                raise Damage(f"it has no {(METADATA if self._protocol else PROTOCOL).name} action")
        self.protocol: ProtocolAction = self._protocol[1]
        with reading(self._protocol[0]):
            check_protocol(log.root, self.protocol)
        self.metadata_file: str = self._metadata[0]
        self.metadata: MetadataAction = self._metadata[1]
        with reading(self.metadata_file):
            self.properties = properties_of(self.metadata)
        # A compacted log shows only the last of its changes, and any other may have been to zero.
        hiding = {log.path(file) for file in commits if compacted_versions(file).start}
        retentions = []
        for path, action in seen:
            with reading(path):
                retentions.append(0 if path in hiding else retention_ms(action))
        return min(retentions)

    def hold_files(self, partition_keys: Sequence[str]) -> None:
        """Sets `live`, unless the checkpoint has too many files. Nothing is read a second time."""
        if self._partition_keys is None:
            try:
                most = None if self.keeps_faults else MOST_HELD_FILES
                self.live = self.read_files(partition_keys, None, most)
            except TooManyFiles:
                self.live = None
        elif self._partition_keys != partition_keys:
            raise PartitionsChanged
        elif self.live and self._unread:
            self.live = self._with_commits(self.live, partition_keys)
        self._partition_keys = partition_keys
        self._checkpoint, self._fetched, self._unread = None, {}, {}

    def read_files(
        self, partition_keys: Sequence[str], keep: Keep | None, most: int | None = None
    ) -> LiveFiles:
        """`keep` prunes the checkpoint. Commits stay whole, since they override one another."""
        live = None
        if self._checkpoint:
            how = Reading(self._store, self._root, partition_keys, True, keep)
            run = ActionRun(how, self._checkpoint.files(), STATS_BYTES, most)
            self._checkpoint.require_all_adds(run.rows_read)
            live = LiveFiles.after(None, self._root, run)
        return self._with_commits(live, partition_keys)

    def _with_commits(self, live: LiveFiles | None, partition_keys: Sequence[str]) -> LiveFiles:
        if self._unread or not live:
            used = sum(run.stats_bytes for run in live.runs) if live else 0
            files = read_log_files(self._store, self._unread, self._fetched)
            how = Reading(self._store, self._root, partition_keys)
            run = ActionRun(how, files, max(STATS_BYTES - used, STATS_BYTES // 32))
            live = LiveFiles.after(live, self._root, run)
        if not self.keeps_faults:
            live.require_no_twins()
        return live

    def add_actions(
        self, data_files: Collection[str], live: LiveFiles | None = None
    ) -> dict[str, FileAction]:
        """The live add action of each of these files, whole, for a writer to copy."""
        live = live or self.live
        assert live is not None
        by_source = _vectors_by_source(live, data_files)
        sources = {source.path: source for source in by_source}
        columns = table_columns(self._root, self.protocol, self.metadata, self.properties)
        # Row ids are being removed from such a table, and must not come back.
        unwanted = ROW_ID_FIELDS if is_set(self.properties, "delta.rowTrackingSuspended") else ()
        found: dict[str, FileAction] = {}
        try:
            for file in read_log_files(self._store, {s.path: s.size for s in by_source}):
                vectors = by_source[sources[file.path]]
                for path, add in file.adds_of(self._root, vectors, columns):
                    vector = add.get("deletionVector") or {}
                    if [vector.get(name) for name in VECTOR_KEY] == vectors[path]:
                        found[path] = without(add, unwanted)
        except MissingFileError:
            found.clear()
        if len(found) < sum(map(len, by_source.values())):
            raise CommitConflictError(
                f"The log of {self._root!r} was cleaned up or rewritten during the write. Retry."
            )
        return found


class PartitionsChanged(Exception):
    """The files that are held lack the values of the new partition columns."""


def _vectors_by_source(
    live: LiveFiles, data_files: Collection[str]
) -> dict[Source, dict[str, list[object]]]:
    """For each log file, the data files whose live add it has, with the key of their vector."""
    wanted, rows = pa.array(list(data_files), pa.string()), np.flatnonzero(live.is_live)
    by_source: dict[Source, dict[str, list[object]]] = defaultdict(dict)
    for adds in live.adds(live.is_live):
        own, rows = rows[: len(adds)], rows[len(adds) :]
        is_wanted = to_mask(pc.is_in(adds["path"], wanted))
        found = adds.select(["path", *VECTOR_KEY]).filter(is_wanted).to_pylist()
        for row, add in zip(own[is_wanted], found, strict=True):
            by_source[live.source_of(row)][add["path"]] = [add[name] for name in VECTOR_KEY]
    return by_source
