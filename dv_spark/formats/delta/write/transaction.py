"""Commits new vectors to a Delta table, by put-if-absent."""

import json
import time
import uuid
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

from dv_spark.errors import MissingFileError, UnsupportedTableError
from dv_spark.formats.delta.metadata.actions import LogFile, reading
from dv_spark.formats.delta.metadata.protocol import is_set
from dv_spark.formats.delta.metadata.uris import resolve_uri
from dv_spark.formats.delta.snapshot import DeltaSnapshot
from dv_spark.formats.delta.write.file_actions import replacing
from dv_spark.formats.delta.write.writer_protocol import enabling_actions
from dv_spark.model.transaction import MOST_ROUNDS, Change, NewDeletes, Operation, Transaction
from dv_spark.storage import writing

Json = Mapping[str, Any]

_COMMITS_AT_ONCE = 1000
_WRITE_SERIALIZABLE, _SNAPSHOT = "WriteSerializable", "SnapshotIsolation"
_LEVELS = ("Serializable", _WRITE_SERIALIZABLE, _SNAPSHOT)


class DeltaTransaction(Transaction):
    snapshot: DeltaSnapshot

    def __init__(self, snapshot: DeltaSnapshot, upgrade: bool, conf: Mapping[str, str]) -> None:
        self.snapshot, self.data_folder, self.delete_format = snapshot, snapshot.location, "bin"
        self._folder = f"{snapshot.location}/_delta_log"
        self._replay = replay = snapshot.replay
        self._enabling = enabling_actions(
            snapshot.location, replay.protocol, replay.metadata, upgrade
        )
        self.outdates_plans = bool(self._enabling)
        self._features = set(replay.protocol.get("writerFeatures") or ())
        is_configured = any(
            "logStore" in key and "DynamoDB" in value for key, value in conf.items()
        )
        # That log store drafts each commit in this folder.
        if is_configured or snapshot.store.list(f"{self._folder}/.tmp"):
            raise UnsupportedTableError(
                f"{snapshot.location!r} is under a DynamoDB log store, which dv_spark's commits "
                "would bypass. Write to it with delta-spark."
            )

    def isolation_of(self, operation: Operation) -> str:
        return self._level(self._replay.properties, "delta.isolationLevel", _LEVELS)

    def commit(self, change: Change) -> int:
        store, now = self.snapshot.store, int(time.time() * 1000)
        adds = self._replay.add_actions({deletes.data_file for deletes in change.deletes})
        actions = self._replacing(adds, change.deletes, now)
        writing.require_atomic_create(store, self._folder)
        version, touched = self.snapshot.version + 1, set(adds)
        for _ in range(MOST_ROUNDS):
            info = self._info(self.caught_up(change), version)
            lines = [{"commitInfo": info}, *self._enabling, *actions]
            data = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
            if writing.create(store, self._path(version), data.encode()):
                return version
            winners = self._commits_from(version)
            appended = self._appended(winners, touched)
            unseen = self._to_be_read(winners, change.isolation)
            late = self._catch_up(change, self.snapshot.added_by(unseen)) if unseen else []
            actions += self._replacing(appended, late, now)
            touched |= {deletes.data_file for deletes in late}
            version += len(winners)
        raise self.conflict("other writers kept taking the next version")

    def _commits_from(self, version: int) -> list[LogFile]:
        commits = [self._commit_file(version)]
        with suppress(MissingFileError):
            while len(commits) < _COMMITS_AT_ONCE:
                commits.append(self._commit_file(version + len(commits)))
        return commits

    def _appended(self, winners: Sequence[LogFile], touched: Set[str]) -> dict[str, Json]:
        """Their add actions. Anything else that they did to the table is a conflict."""
        appended: dict[str, Json] = {}
        for winner in winners:
            with reading(winner.path):
                root = self.snapshot.location
                adds = {resolve_uri(root, add["path"]): add for add in winner.actions("add")}
            is_readded = any(path in touched or path in appended for path in adds)
            if is_readded or any(map(winner.actions, ("remove", "metaData", "protocol"))):
                raise self.conflict(f"{winner.path!r} changed what the delete had read")
            appended |= adds
        return appended

    def _to_be_read(self, winners: Sequence[LogFile], isolation: str) -> list[LogFile]:
        """The appends that the level does not let a delete pass unseen, as in delta-spark."""
        if isolation == _SNAPSHOT:
            return []
        passes_blind = isolation == _WRITE_SERIALIZABLE and not self._enabling
        return [
            winner
            for winner in winners
            if winner.actions("add")
            and not (passes_blind and _info_of(winner).get("isBlindAppend"))
        ]

    def _replacing(
        self, adds: Mapping[str, Json], deletes: Sequence[NewDeletes], now: int
    ) -> list[Json]:
        self._require_row_ids([adds[each.data_file] for each in deletes])
        return [action for d in deletes for action in replacing(adds[d.data_file], d, now)]

    def _require_row_ids(self, adds: Sequence[Json]) -> None:
        is_suspended = is_set(self._replay.properties, "delta.rowTrackingSuspended")
        is_tracked = "rowTracking" in self._features and not is_suspended
        if is_tracked and any(add.get("baseRowId") is None for add in adds):
            raise UnsupportedTableError(
                f"{self.snapshot.location!r} tracks rows, and some of its files have no row ids "
                "yet. Set delta.enableRowTracking with delta-spark, which assigns them."
            )

    def _info(self, change: Change, version: int) -> dict[str, Any]:
        now = int(time.time() * 1000)
        info = {
            "timestamp": now,
            "operation": "DELETE",
            "operationParameters": {"predicate": json.dumps([change.predicate])},
            "readVersion": self.snapshot.version,
            "isolationLevel": change.isolation,
            "isBlindAppend": False,
            "operationMetrics": {
                "numDeletedRows": str(sum(d.rows_deleted for d in change.deletes))
            },
            "engineInfo": "dv_spark",
            "txnId": str(uuid.uuid4()),
        }
        if "rowTracking" in self._features:
            info["tags"] = {"delta.rowTracking.preserved": "true"}
        is_timed = is_set(self._replay.properties, "delta.enableInCommitTimestamps")
        if is_timed and "inCommitTimestamp" in self._features:
            previous = self._commit_file(version - 1)
            with reading(previous.path):
                earliest = _info_of(previous)["inCommitTimestamp"] + 1
            info["inCommitTimestamp"] = info["timestamp"] = max(now, earliest)
        return info

    def _path(self, version: int) -> str:
        return f"{self._folder}/{version:020}.json"

    def _commit_file(self, version: int) -> LogFile:
        return LogFile(self._path(version), self.snapshot.store.read(self._path(version)))


def _info_of(commit: LogFile) -> Json:
    return (commit.actions("commitInfo") or [{}])[0]
