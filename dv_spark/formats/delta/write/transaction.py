"""Commits new vectors to a Delta table, by put-if-absent."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import TYPE_CHECKING

from dv_spark.errors import DvError, MissingFileError, UnsupportedTableError
from dv_spark.formats.delta.metadata.actions import LogFile, reading
from dv_spark.formats.delta.metadata.protocol import is_set
from dv_spark.formats.delta.metadata.shapes import (
    ADD,
    METADATA,
    PROTOCOL,
    REMOVE,
    FileAction,
    Line,
)
from dv_spark.formats.delta.metadata.uris import resolve_uri
from dv_spark.formats.delta.write.file_actions import replacing
from dv_spark.formats.delta.write.writer_protocol import enabling_actions, require_plain_log_store
from dv_spark.formats.optimistic_commit import MOST_ROUNDS, OptimisticTransaction
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.pending_change import Deletion
from dv_spark.model.transaction import (
    Committed,
    DeleteEncoding,
    Intent,
    Isolation,
    NewFileRules,
    Operation,
    Partitioner,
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
    """It replaces vectors and removes data files, and adds none."""

    snapshot: DeltaSnapshot
    delete_encoding = DeleteEncoding.FRAMES

    def __init__(self, snapshot: DeltaSnapshot, intent: Intent) -> None:
        super().__init__(snapshot)
        self.data_folder = snapshot.location
        if (intent.operation, intent.delete_kind) != (Operation.DELETE, DeleteKind.VECTOR):
            raise self._beyond_deletes()
        self._folder = f"{snapshot.location}/_delta_log"
        replay = snapshot.replay
        self._enabling = enabling_actions(
            snapshot.location, replay.protocol, replay.metadata, intent.upgrade
        )
        self.outdates_plans = bool(self._enabling)
        self._features = snapshot.protocol.writer_features
        require_plain_log_store(snapshot.location, intent.session_settings)
        # The DynamoDB log store drafts each commit in this folder.
        if snapshot.store.list(f"{self._folder}/.tmp"):
            raise UnsupportedTableError(
                f"{snapshot.location!r} is under a DynamoDB log store, which dv_spark's commits "
                "would bypass. Write to it with delta-spark."
            )
        self._level = self._isolation("delta.isolationLevel", _LEVELS)

    def last_batch(self, app_id: str) -> int | None:
        raise self._beyond_deletes()

    def new_file_rules(self, partition_by: Sequence[str] | None = None) -> NewFileRules:
        raise self._beyond_deletes()

    def partitioner(self) -> Partitioner | None:
        raise self._beyond_deletes()

    def _beyond_deletes(self) -> UnsupportedTableError:
        return UnsupportedTableError(
            f"{self.snapshot.location!r} is a Delta table, and this needs Iceberg. Use delta-spark."
        )

    def _commit(self) -> Committed | Unknown:
        store, now, planned = self.snapshot.store, int(time.time() * 1000), self._change
        if planned.files or planned.absorbs or planned.batch:
            raise self._beyond_deletes()
        adds = self.snapshot.add_actions({each.data_file for each in planned.deletions})
        actions = self._replacing(adds, planned.deletions, now)
        writing.require_atomic_create(store, self._folder)
        version, touched = self.snapshot.version + 1, set(adds)
        for _ in range(MOST_ROUNDS):
            lines = [{"commitInfo": self._info(version)}, *self._enabling, *actions]
            data = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
            try:
                if writing.create(store, self._path(version), data.encode()):
                    return Committed(version, self._change)
            except DvError as error:
                return Unknown(error)
            winners = self._commits_from(version)
            appended = self._appended(winners, touched)
            unseen = self._to_be_read(winners)
            late = self._catch_up(self.snapshot.added_by(unseen)) if unseen else []
            actions += self._replacing(appended, late, now)
            touched |= {each.data_file for each in late}
            version += len(winners)
        raise self.conflict("other writers kept taking the next version")

    def _commits_from(self, version: int) -> list[LogFile]:
        commits = [self._commit_file(version)]
        with suppress(MissingFileError):
            while len(commits) < _COMMITS_AT_ONCE:
                commits.append(self._commit_file(version + len(commits)))
        return commits

    def _appended(self, winners: Sequence[LogFile], touched: Set[str]) -> dict[str, FileAction]:
        """Their add actions. Anything else that they did to the table is a conflict."""
        appended: dict[str, FileAction] = {}
        for winner in winners:
            with reading(winner.path):
                root = self.snapshot.location
                adds = {resolve_uri(root, add["path"]): add for add in winner.actions(ADD)}
            is_readded = any(path in touched or path in appended for path in adds)
            if is_readded or any(winner.actions(kind) for kind in (REMOVE, METADATA, PROTOCOL)):
                raise self.conflict(f"{winner.path!r} changed what the delete had read")
            appended |= adds
        return appended

    def _to_be_read(self, winners: Sequence[LogFile]) -> list[LogFile]:
        """The appends that the level does not let a delete pass unseen, as in delta-spark."""
        if self._level is Isolation.SNAPSHOT:
            return []
        passes_blind = self._level is Isolation.WRITE_SERIALIZABLE and not self._enabling
        return [
            winner
            for winner in winners
            if winner.actions(ADD)
            and not (passes_blind and winner.commit_info.get("isBlindAppend"))
        ]

    def _replacing(
        self, adds: Mapping[str, FileAction], deletes: Sequence[Deletion], now: int
    ) -> list[Line]:
        self._require_row_ids([adds[each.data_file] for each in deletes])
        return [action for d in deletes for action in replacing(adds[d.data_file], d, now)]

    def _require_row_ids(self, adds: Sequence[FileAction]) -> None:
        is_suspended = is_set(self.snapshot.properties, "delta.rowTrackingSuspended")
        is_tracked = "rowTracking" in self._features and not is_suspended
        if is_tracked and any(add.get("baseRowId") is None for add in adds):
            raise UnsupportedTableError(
                f"{self.snapshot.location!r} tracks rows, and some of its files have no row ids "
                "yet. Set delta.enableRowTracking with delta-spark, which assigns them."
            )

    def _info(self, version: int) -> dict[str, object]:
        now = int(time.time() * 1000)
        info = {
            "timestamp": now,
            "operation": "DELETE",
            "operationParameters": {"predicate": json.dumps([self._change.predicate])},
            "readVersion": self.snapshot.version,
            "isolationLevel": _LEVELS[self._level],
            "isBlindAppend": False,
            "operationMetrics": {
                "numDeletedRows": str(sum(d.rows_deleted for d in self._change.deletions))
            },
            "engineInfo": "dv_spark",
            "txnId": str(uuid.uuid4()),
        }
        if "rowTracking" in self._features:
            info["tags"] = {"delta.rowTracking.preserved": "true"}
        is_timed = is_set(self.snapshot.properties, "delta.enableInCommitTimestamps")
        if is_timed and "inCommitTimestamp" in self._features:
            previous = self._commit_file(version - 1)
            with reading(previous.path):
                earliest = previous.commit_info["inCommitTimestamp"] + 1
            info["inCommitTimestamp"] = info["timestamp"] = max(now, earliest)
        return info

    def _path(self, version: int) -> str:
        return f"{self._folder}/{version:020}.json"

    def _commit_file(self, version: int) -> LogFile:
        return LogFile(self._path(version), self.snapshot.store.read(self._path(version)))
