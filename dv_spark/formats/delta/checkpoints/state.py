"""Reads from the log the actions that a checkpoint of one version holds."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.formats.delta.checkpoints.layout import FILE_ACTIONS, conformed, rows_of, with_fields
from dv_spark.formats.delta.checkpoints.policy import Policy
from dv_spark.formats.delta.checkpoints.reconciling import in_batches, reconciled
from dv_spark.formats.delta.metadata.actions import LogFile, read_log_files, reading
from dv_spark.formats.delta.metadata.checkpoints import Checkpoint
from dv_spark.formats.delta.metadata.log import Log, compacted_versions
from dv_spark.formats.delta.metadata.parsed_stats import stats_texts
from dv_spark.formats.delta.metadata.replay import Replay
from dv_spark.formats.delta.metadata.schema import table_columns
from dv_spark.formats.delta.metadata.shapes import ActionKind, Line
from dv_spark.storage.store import Listed

# The field that tells the actions of each kind apart.
_NAMED_BY = {"txn": "appId", "domainMetadata": "domain"}
_Named = dict[tuple[str, str], dict[str, Any]]


class State:
    def __init__(self, log: Log, replay: Replay, now_ms: int) -> None:
        self._log, self._replay, self._now_ms = log, replay, now_ms
        self.policy = Policy(replay.properties)
        self.columns = table_columns(log.root, replay.protocol, replay.metadata, replay.properties)
        self._named_before: _Named = {}
        self._named_since: _Named = {}

    def file_actions(self) -> Iterator[pa.Table]:
        """The live adds and the tombstones that have not expired, in batches."""
        log, segment = self._log, self._replay.segment
        sizes = {log.path(file): file.size for file in self._commits()}
        old = Checkpoint(log, segment).files() if segment.checkpoint else ()
        standing = reconciled(
            log.root,
            self._read(old, self._named_before),
            self._read(read_log_files(log.store, sizes), self._named_since),
            sum(sizes.values()),
        )
        return in_batches(map(self._unexpired, standing))

    def table_actions(self) -> list[Line]:
        """All the others. They are gathered while `file_actions` is read, which comes first."""
        stated = self._replay.metadata
        metadata = {
            **stated,
            "format": {"provider": "parquet", "options": {}, **(stated.get("format") or {})},
            "partitionColumns": stated.get("partitionColumns") or [],
            "configuration": stated.get("configuration") or {},
        }
        lines: list[Line] = [{"protocol": self._replay.protocol}, {"metaData": metadata}]
        expired_by = self.policy.transactions_expired_by(self._now_ms)
        for (kind, _), action in (self._named_before | self._named_since).items():
            updated = action.get("lastUpdated")
            is_expired = expired_by is not None and updated is not None and updated <= expired_by
            if not is_expired and not action.get("removed"):
                lines.append({kind: action})
        return lines

    def _commits(self) -> Iterator[Listed]:
        """A compacted log may lack the removal of a domain, so its commits are preferred."""
        known = self._log.commits
        for file in self._replay.segment.commits:
            versions = compacted_versions(file)
            if versions and all(version in known for version in versions):
                yield from (known[version] for version in versions)
            else:
                yield file

    def _read(self, files: Iterable[LogFile], named: _Named) -> Iterator[pa.Table]:
        for file in files:
            with reading(file.path):
                for kind, name in _NAMED_BY.items():
                    found: list[dict[str, Any]] = file.actions(ActionKind(kind))
                    named |= {(kind, action[name]): action for action in found}
                for kind, stored in file.whole_file_actions(FILE_ACTIONS):
                    yield rows_of({kind: self._conformed(kind, stored)}, FILE_ACTIONS)

    def _conformed(self, kind: str, stored: pa.Array) -> pa.Array:
        actions = conformed(stored, FILE_ACTIONS.field(kind).type)
        if kind != "add":
            return actions
        return with_fields(actions, stats=stats_texts(stored, self.columns))

    def _unexpired(self, actions: pa.Table) -> pa.Table:
        expired_by = self.policy.tombstones_expired_by(self._now_ms)
        if expired_by is None:
            return actions
        removed_at = pc.struct_field(actions["remove"], "deletionTimestamp").fill_null(0)
        return actions.filter(pc.or_(actions["add"].is_valid(), pc.greater(removed_at, expired_by)))
