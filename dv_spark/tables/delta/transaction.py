"""Commits new vectors to a Delta table, by put-if-absent."""

import json
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from dv_spark.errors import UnsupportedTableError
from dv_spark.storage import writing
from dv_spark.tables.changes import Change, Transaction
from dv_spark.tables.delta.actions import LogFile, reading
from dv_spark.tables.delta.file_actions import replacing
from dv_spark.tables.delta.log import Log
from dv_spark.tables.delta.replay import Replay, resolve_uri
from dv_spark.tables.delta.snapshot import DeltaSnapshot
from dv_spark.tables.delta.writer_protocol import enabling_actions, is_set

_MOST_APPENDS_PASSED = 1000


class DeltaTransaction(Transaction):
    snapshot: DeltaSnapshot

    def __init__(self, snapshot: DeltaSnapshot, upgrade: bool, conf: Mapping[str, str]) -> None:
        self.snapshot, self.data_folder, self.delete_format = snapshot, snapshot.location, "bin"
        self._log = Log(snapshot.store, snapshot.location)
        self._replay = replay = Replay(self._log, self._log.segment(snapshot.version))
        self._enabling = enabling_actions(
            snapshot.location, replay.protocol, replay.metadata, upgrade
        )
        self._features = set(replay.protocol.get("writerFeatures") or ())
        is_configured = any(
            "logStore" in key and "DynamoDB" in value for key, value in conf.items()
        )
        # That log store drafts each commit in this folder.
        if is_configured or snapshot.store.list(f"{self._log.folder}/.tmp"):
            raise UnsupportedTableError(
                f"{snapshot.location!r} is under a DynamoDB log store, which dv_spark's commits "
                "would bypass. Write to it with delta-spark."
            )

    def commit(self, change: Change) -> int:
        store, now = self.snapshot.store, int(time.time() * 1000)
        adds = self._replay.add_actions({deletes.data_file for deletes in change.deletes})
        self._require_row_ids(list(adds.values()))
        actions = [a for d in change.deletes for a in replacing(adds[d.data_file], d, now)]
        writing.require_atomic_create(store, self._log.folder)
        first = self.snapshot.version + 1
        for version in range(first, first + _MOST_APPENDS_PASSED):
            lines = [{"commitInfo": self._info(change, version)}, *self._enabling, *actions]
            data = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
            if writing.create(store, self._path(version), data.encode()):
                return version
            winner = self._commit_file(version)
            readded = {resolve_uri(self._log.root, add["path"]) for add in winner.actions("add")}
            if (
                any(map(winner.actions, ("remove", "metaData", "protocol")))
                or readded & adds.keys()
            ):
                raise self.conflict(f"version {version} changed what the delete had read")
        raise self.conflict("other writers kept taking the next version")

    def _require_row_ids(self, adds: Sequence[Mapping[str, Any]]) -> None:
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
            "isolationLevel": "WriteSerializable",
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
                earliest = (previous.actions("commitInfo") or [{}])[0]["inCommitTimestamp"] + 1
            info["inCommitTimestamp"] = info["timestamp"] = max(now, earliest)
        return info

    def _path(self, version: int) -> str:
        return f"{self._log.folder}/{version:020}.json"

    def _commit_file(self, version: int) -> LogFile:
        return LogFile(self._path(version), self.snapshot.store.read(self._path(version)))
