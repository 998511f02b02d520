"""Commits a change to a Delta table, by put-if-absent."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from dv_spark.errors import ConfigError, DvError, MissingFileError, UnsupportedTableError
from dv_spark.formats.delta.checkpoints.schedule import after_commit
from dv_spark.formats.delta.metadata.actions import LogFile, reading
from dv_spark.formats.delta.metadata.newest_actions import NewestActions
from dv_spark.formats.delta.metadata.schema import leaves
from dv_spark.formats.delta.metadata.shapes import FileAction, Line
from dv_spark.formats.delta.write import data_rules, evolution
from dv_spark.formats.delta.write.commit_info import described
from dv_spark.formats.delta.write.definition import Definition
from dv_spark.formats.delta.write.file_actions import naming, replacing, with_vector
from dv_spark.formats.delta.write.file_stats import stats_of
from dv_spark.formats.delta.write.partition_values import partitioner
from dv_spark.formats.delta.write.refusals import require_possible
from dv_spark.formats.delta.write.rivals import Rivals
from dv_spark.formats.delta.write.row_rules import row_rules
from dv_spark.formats.delta.write.row_tracking import FreshRowIds, row_id_columns
from dv_spark.formats.delta.write.writer_protocol import enabling_actions, require_plain_log_store
from dv_spark.formats.optimistic_commit import MOST_ROUNDS, OptimisticTransaction
from dv_spark.model.column_kinds import Kind
from dv_spark.model.files import FileSet
from dv_spark.model.pending_change import Batch, Deletion, NewFile
from dv_spark.model.schema import Column, ColumnPath
from dv_spark.model.schema_changes import SchemaChange
from dv_spark.model.transaction import (
    Committed,
    DeleteEncoding,
    Intent,
    Isolation,
    NewFileRules,
    Operation,
    Partitioner,
    RowRules,
    Unknown,
)
from dv_spark.storage import writing

if TYPE_CHECKING:
    from dv_spark.formats.delta.snapshot import DeltaSnapshot


_COMMITS_AT_ONCE = 1000
_LEVELS = {
    Isolation.SERIALIZABLE: "Serializable",
    Isolation.WRITE_SERIALIZABLE: "WriteSerializable",
    Isolation.SNAPSHOT: "SnapshotIsolation",
}


class DeltaTransaction(OptimisticTransaction):
    snapshot: DeltaSnapshot
    delete_encoding = DeleteEncoding.FRAMES

    def __init__(self, snapshot: DeltaSnapshot, intent: Intent) -> None:
        super().__init__(snapshot)
        root, replay = snapshot.location, snapshot.replay
        self.data_folder, self._folder, self._intent = root, f"{root}/_delta_log", intent
        self._changes_data = intent.operation is not Operation.PURGE
        self._table = Definition(root, replay.protocol, replay.metadata)
        self._committed = self._table if snapshot.version >= 0 else None
        require_possible(self._table, intent)
        if self._changes_data:
            enabling = enabling_actions(root, replay.protocol, replay.metadata, intent.upgrade)
            self._table, self.outdates_plans = self._table.after(enabling), bool(enabling)
        # A purge turns no vectors on, so without them it rewrites what others have changed.
        self.takes_deletes_of_new_files = self._table.has_enabled(
            "deletionVectors", "delta.enableDeletionVectors"
        )
        require_plain_log_store(root, intent.session_settings)
        # The DynamoDB log store drafts each commit in this folder.
        if snapshot.store.list(f"{self._folder}/.tmp"):
            raise UnsupportedTableError(
                f"{root!r} is under a DynamoDB log store, which dv_spark's commits "
                "would bypass. Write to it with delta-spark."
            )
        level = self._isolation("delta.isolationLevel", _LEVELS)
        self._level = level if self._changes_data else Isolation.SNAPSHOT
        self._log = NewestActions(snapshot.store, root, replay.segment)
        if intent.operation is not Operation.DELETE and row_id_columns(self._table):
            self.snapshot = snapshot.with_row_ids()

    @property
    def columns(self) -> tuple[Column, ...]:
        return self._table.columns

    def can_widen(self, path: ColumnPath, type_name: str) -> bool:
        return evolution.can_widen(self._table, path, type_name)

    def alter(self, changes: Sequence[SchemaChange]) -> None:
        if changes:
            self._table = evolution.altered(self._table, changes, self._intent.upgrade)
            self.outdates_plans = True

    def last_batch(self, app_id: str) -> int | None:
        retention = self._table.duration_ms("delta.setTransactionRetentionDuration")
        if (found := self._log.transaction(app_id)) is None:
            return None
        with reading(self._folder):
            # Where they expire, delta-spark also forgets one that has no time.
            if retention is not None and (found.get("lastUpdated") or 0) <= _now() - retention:
                return None
            return int(found["version"])

    def require_recordable(self, batch: Batch) -> None:
        if abs(batch.batch_id) >= 1 << 63:
            raise ConfigError(
                f"batch_id is {batch.batch_id}, and a Delta table records only numbers below "
                "2**63. Count the batches in smaller steps."
            )

    def new_file_rules(self, partition_by: Sequence[str] | None = None) -> NewFileRules:
        if partition_by is not None:
            data_rules.require_partitions(self._table, partition_by)
        return data_rules.new_file_rules(self._table, self._intent, self._log)

    def row_rules(self) -> RowRules:
        columns = self._table.partition_columns
        texts = frozenset(c.name for c in columns if c.kind in (Kind.STRING, Kind.BINARY))
        return replace(row_rules(self._table.metadata), never_empty=texts)

    def partitioner(self) -> Partitioner | None:
        return partitioner(self._table)

    def partitions_of(self, files: FileSet) -> Sequence[Hashable]:
        """By their text, since a time without a zone means another moment in each session."""
        return self.snapshot.partition_texts(files.paths)

    def _commit(self) -> Committed | Unknown:
        snapshot, change, now = self.snapshot, self._change, _now()
        adds = snapshot.add_actions({each.data_file for each in change.deletions})
        actions = [*self._replacing(adds, change.deletions, now), *self._adding(adds, now)]
        rivals = Rivals(snapshot.location, self._intent.operation, change.batch, self.conflict)
        rivals.claim(adds.values())
        row_ids = FreshRowIds(self._table, self._log)
        writing.require_atomic_create(snapshot.store, self._folder)
        version = snapshot.version + 1
        for _ in range(MOST_ROUNDS):
            data = self._encoded(version, row_ids.assigned(actions, version))
            try:
                is_ours = writing.create(snapshot.store, self._path(version), data)
            except DvError as error:
                return Unknown(error)
            if is_ours:
                after_commit(snapshot, version)
                return Committed(version, self._change)
            if self._committed is None:
                raise self.conflict("another writer created the table first")
            winners = self._commits_from(version)
            unseen = self._to_be_read(rivals.appends_among(winners))
            late = self._catch_up(snapshot.added_by(unseen)) if unseen else []
            rivals.claim(rivals.appended[each.data_file] for each in late)
            actions += self._replacing(rivals.appended, late, now)
            row_ids.follow(winners)
            version += len(winners)
        raise self.conflict("other writers kept taking the next version")

    def _commits_from(self, version: int) -> list[LogFile]:
        commits = [self._commit_file(version)]
        with suppress(MissingFileError):
            while len(commits) < _COMMITS_AT_ONCE:
                commits.append(self._commit_file(version + len(commits)))
        return commits

    def _to_be_read(self, appends: Sequence[LogFile]) -> list[LogFile]:
        """Those that the level does not let the change pass unseen, as in delta-spark."""
        if self._level is Isolation.SNAPSHOT:
            return []
        is_weak = self._level is Isolation.WRITE_SERIALIZABLE and self._table == self._committed
        return [each for each in appends if not (is_weak and each.commit_info.get("isBlindAppend"))]

    def _replacing(
        self, adds: Mapping[str, FileAction], deletions: Sequence[Deletion], now: int
    ) -> list[Line]:
        return [
            action
            for each in deletions
            for action in replacing(adds[each.data_file], each, now, self._changes_data)
        ]

    def _adding(self, removed: Mapping[str, FileAction], now: int) -> list[Line]:
        """The actions for the new files, and for the batch that they belong to."""
        change, table = self._change, self._table
        is_update = self._changes_data and change.files and change.deletions
        if table.has_change_feed and is_update and not change.change_data:
            raise DvError(f"An update of {table.root!r} came without rows for its change feed.")
        keys = [column.stored_names[0] for column in table.partition_columns]
        fields = list(leaves(table.columns))

        def named(file: NewFile) -> dict[str, object]:
            if file.beside is None:
                return naming(table.root, file, dict(zip(keys, file.partition, strict=True)))
            return naming(table.root, file, dict(removed[file.beside].get("partitionValues") or {}))

        fresh = {"modificationTime": now, "dataChange": self._changes_data}
        actions: list[Line] = []
        for file in change.files:
            add = {**named(file), **fresh, "stats": stats_of(file, fields)}
            actions.append({"add": with_vector(add, file.deletes) if file.deletes else add})
        actions += ({"cdc": {**named(file), "dataChange": False}} for file in change.change_data)
        if batch := change.batch:
            txn = {"appId": batch.app_id, "version": batch.batch_id, "lastUpdated": now}
            actions.append({"txn": txn})
        return actions

    def _encoded(self, version: int, actions: Sequence[Line]) -> bytes:
        defining = self._table.actions_since(self._committed)
        lines = [{"commitInfo": self._info(version)}, *defining, *actions]
        return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()

    def _info(self, version: int) -> dict[str, object]:
        info = {"timestamp": _now(), **described(self._table, self._intent, self._change)}
        info |= {"isolationLevel": _LEVELS[self._level], "txnId": str(uuid.uuid4())}
        if version:
            info["readVersion"] = self.snapshot.version
        if self._table.has_enabled("inCommitTimestamp", "delta.enableInCommitTimestamps"):
            earliest = 0
            if version:
                previous = self._commit_file(version - 1)
                with reading(previous.path):
                    earliest = previous.commit_info["inCommitTimestamp"] + 1
            info["inCommitTimestamp"] = info["timestamp"] = max(_now(), earliest)
        return info

    def _path(self, version: int) -> str:
        return f"{self._folder}/{version:020}.json"

    def _commit_file(self, version: int) -> LogFile:
        return LogFile(self._path(version), self.snapshot.store.read(self._path(version)))


def _now() -> int:
    return int(time.time() * 1000)
