"""Commits a change to an Iceberg table, validated from the snapshot that was read."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dv_spark.errors import CatalogBusyError, ConfigError, DvError, UnsupportedTableError
from dv_spark.formats.iceberg.catalogs.catalog import Refusal, Unsettled, committing
from dv_spark.formats.iceberg.catalogs.updates import Update
from dv_spark.formats.iceberg.metadata.table import SnapshotOperation, TableMetadata
from dv_spark.formats.iceberg.write import data_rules
from dv_spark.formats.iceberg.write.new_snapshot import NewSnapshot
from dv_spark.formats.optimistic_commit import MOST_ROUNDS, OptimisticTransaction
from dv_spark.model.delete_files import DeleteKind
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
from dv_spark.storage.secrets import scrub

if TYPE_CHECKING:
    from dv_spark.formats.iceberg.snapshot import IcebergSnapshot

_MOST_REFUSALS = 20  # From a catalog that is busy, with no other commit to explain them.
_RESENDS = 4
_PAUSE_SECONDS = 0.2
# A table property, unlike a snapshot's summary, outlives the snapshot.
_BATCH_PROPERTY = "dv-spark.batch-id."
_SHAPE = ("table-uuid", "format-version", "current-schema-id", "default-spec-id")
_LEVELS = {Isolation.SERIALIZABLE: "serializable", Isolation.SNAPSHOT: "snapshot"}
_ISOLATION_KEYS = {
    Operation.DELETE: "write.delete.isolation-level",
    Operation.UPSERT: "write.merge.isolation-level",
}
_log = logging.getLogger("dv_spark")


@dataclass(frozen=True)
class _Refused:
    refusal: Refusal
    latest: IcebergSnapshot


class IcebergTransaction(OptimisticTransaction):
    snapshot: IcebergSnapshot
    _refused: NewSnapshot | None = None

    def __init__(self, snapshot: IcebergSnapshot, intent: Intent) -> None:
        if staging := [key for key in intent.session_settings if key.startswith("spark.wap.")]:
            raise UnsupportedTableError(
                f"{staging[0]} is set, and dv_spark commits only to the main branch. Unset it."
            )
        super().__init__(snapshot)
        self._metadata, self._operation = snapshot.metadata, intent.operation
        self._catalog = committing(snapshot.origin.catalog)
        self._format_version = _format_version(self._metadata, intent)
        self.data_folder = self._metadata.folder("data")
        has_vectors = self._format_version >= 3
        self.delete_encoding = DeleteEncoding.PUFFIN if has_vectors else DeleteEncoding.PARQUET
        if any(key.startswith("encryption.") for key in snapshot.properties):
            raise UnsupportedTableError(
                f"{snapshot.location!r} is encrypted. Write to it with the Iceberg Spark runtime."
            )
        self._session_settings = intent.session_settings
        self._catalog.require_can_commit(
            snapshot.origin.table, snapshot.store, self._metadata, intent.session_settings
        )
        key = _ISOLATION_KEYS.get(intent.operation)
        self._level = self._isolation(key, _LEVELS) if key else None

    def last_batch(self, app_id: str) -> int | None:
        text = self.snapshot.properties.get(_BATCH_PROPERTY + app_id)
        return None if text is None else int(text)

    def new_file_rules(self, partition_by: Sequence[str] | None = None) -> NewFileRules:
        return data_rules.new_file_rules(self.snapshot, self._metadata, partition_by)

    def partitioner(self) -> Partitioner | None:
        fields = self.snapshot.delete_rules.fields
        return data_rules.partitioner(self._metadata, self.snapshot.columns, fields)

    @property
    def _new_properties(self) -> dict[str, str]:
        batch = self._change.batch
        return {_BATCH_PROPERTY + batch.app_id: str(batch.batch_id)} if batch else {}

    @property
    def _has_keys(self) -> bool:
        return any(file.equality_ids for file in self._change.files)

    def _written(self) -> Iterable[str]:
        return [*super()._written(), *(self._refused.files if self._refused else ())]

    def _commit(self) -> Committed | Unknown:
        base, refusals = self.snapshot, 0
        for _ in range(MOST_ROUNDS):
            # An update may change a row's partition, so keys are deleted from the whole table.
            adds_spec = self._has_keys and base.metadata.unpartitioned_spec_id is None
            update = Update(base.metadata, self._format_version, adds_spec, self._new_properties)
            spec_id = self._metadata.content["default-spec-id"]
            metadata = TableMetadata(base.metadata.path, update.applied())
            level = _LEVELS[self._level] if self._level else None
            new = NewSnapshot(base, metadata, self._change, spec_id, self._operation, level)
            new.write(self._refused)
            writing.remove(base.store, self._refused.files - new.files if self._refused else ())
            update = replace(update, snapshot=new.json, session_settings=self._session_settings)
            self._refused = new  # Unless it lands.
            try:
                answer = self._send(base, update)
            except CatalogBusyError:
                self._discard()
                raise
            if not isinstance(answer, _Refused):
                return answer
            latest = answer.latest
            is_unchanged = latest.metadata.content == base.metadata.content
            if is_unchanged and not answer.refusal.may_pass:
                self._discard()
                reason = scrub(answer.refusal.reason, latest.origin.settings)
                raise ConfigError(
                    f"The catalog refused the commit ({reason}). "
                    "Check its address, its rules and your rights."
                )
            self._validate(base, latest)
            base = latest
            # After another writer's commit, a pause would only let the next one in.
            if is_unchanged:
                refusals += 1
                self._back_off(refusals, scrub(answer.refusal.reason, latest.origin.settings))
        raise self.conflict("other writers kept committing first")

    def _back_off(self, refusals: int, reason: str) -> None:
        """The table is as it was, so a new plan would write the same files again."""
        name = self._catalog.name
        if refusals == _MOST_REFUSALS:
            self._discard()
            raise CatalogBusyError(
                f"The catalog {name!r} turned the commit down {refusals} times ({reason}), though "
                "the table did not change. Nothing was committed. Retry later."
            )
        pause = _PAUSE_SECONDS * refusals * random.uniform(0.5, 1)
        _log.warning("The catalog %r is busy (%s). A retry follows in %.1f s.", name, reason, pause)
        time.sleep(pause)

    def _send(self, base: IcebergSnapshot, update: Update) -> Committed | Unknown | _Refused:
        committed = Committed(update.snapshot_id, self._change)
        failure: DvError | None = None
        for _ in range(_RESENDS):
            refusal = None
            try:
                refusal = self._catalog.commit(base.origin.table, self.snapshot.store, update)
                if refusal is None:
                    return committed
            except Unsettled as error:
                failure = error
                break
            except DvError as error:
                if isinstance(error, CatalogBusyError) and failure is None:
                    raise
                failure = error
            try:
                latest = base.advance(self._catalog)
            except DvError as error:
                failure = error
            else:
                if latest.metadata.has_snapshot(update.snapshot_id):
                    return committed
                # A request that went unanswered can land for as long as its parent is current.
                # It may also have landed and expired, unless all that followed the parent is known.
                others = latest.metadata.operations_since(update.base.current_snapshot_id)
                if refusal is not None and (failure is None or others):
                    return _Refused(refusal, latest)
            time.sleep(_PAUSE_SECONDS)
        return Unknown(
            DvError(
                f"The commit of snapshot {update.snapshot_id} to {self.snapshot.location!r} was "
                "not confirmed, and may yet appear. Its files were kept. Check the snapshots. "
                f"{failure}"
            )
        )

    def _validate(self, base: IcebergSnapshot, latest: IcebergSnapshot) -> None:
        """`base` is the newest state that the change is already right for."""
        before, now = self._metadata, latest.metadata

        def differ(keys: Iterable[str]) -> bool:
            return any(before.properties.get(key) != now.properties.get(key) for key in keys)

        if any(before.content.get(key) != now.content.get(key) for key in _SHAPE):
            raise self.conflict("its schema, partitioning or format version changed")
        if differ(self._new_properties):
            raise self.conflict("the same application committed a batch")
        if differ(_ISOLATION_KEYS.values()):
            raise self.conflict("its isolation level changed")
        operations = now.operations_since(base.version)
        if operations is None:
            raise self.conflict("it was rolled back, or its history expired")
        # Equality deletes apply to whatever came before them, so they depend on nothing read.
        if self._has_keys and not self._change.deletions:
            return
        if operations - (set() if self._change.absorbs else {SnapshotOperation.APPEND}):
            raise self.conflict("another commit changed rows that were read")
        if operations and self._level is not Isolation.SNAPSHOT:
            known = (base.metadata.current_snapshot or {}).get("sequence-number", 0)
            self._catch_up(latest.appended_after(known))


def _format_version(metadata: TableMetadata, intent: Intent) -> int:
    table, version = metadata.location, metadata.format_version
    kind = intent.delete_kind
    if version == 1:
        raise UnsupportedTableError(
            f"{table!r} has format version 1, which has no deletes. Set its format-version to 2."
        )
    if kind is DeleteKind.POSITION and version >= 3:
        raise ConfigError(
            f"{table!r} has format version {version}, which forbids new position delete files. "
            'Use "dv".'
        )
    if kind is DeleteKind.VECTOR and version < 3 and not intent.upgrade:
        raise ConfigError(
            f"Vectors need format version 3, and {table!r} has {version}. The upgrade is one-way: "
            "readers without version 3, such as Iceberg's libraries before 1.8, would lose the "
            "table. Pass upgrade=True (--upgrade) to do it."
        )
    return 3 if kind is DeleteKind.VECTOR else version
