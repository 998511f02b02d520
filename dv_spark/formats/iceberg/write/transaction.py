"""Commits a change to an Iceberg table, validated from the snapshot that was read."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dv_spark.errors import CatalogBusyError, ConfigError, DvError, UnsupportedTableError
from dv_spark.formats.iceberg.catalogs.catalog import Refusal, Unsettled, committing
from dv_spark.formats.iceberg.catalogs.updates import Update
from dv_spark.formats.iceberg.metadata.schema import SchemaReader
from dv_spark.formats.iceberg.metadata.shapes import TableSchema
from dv_spark.formats.iceberg.metadata.table import SnapshotOperation, TableMetadata
from dv_spark.formats.iceberg.write import data_rules, live_files, preconditions, schema_evolution
from dv_spark.formats.iceberg.write.new_snapshot import NewSnapshot
from dv_spark.formats.optimistic_commit import MOST_ROUNDS, OptimisticTransaction
from dv_spark.model.files import FileSet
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
# What must not change under a commit. The files of a purge suit any later schema and partitioning.
_SHAPE_FOR_PURGE = ("table-uuid", "format-version")
_SHAPE = (*_SHAPE_FOR_PURGE, "current-schema-id", "default-spec-id")
_SHAPE_FOR_NEW_SCHEMA = (*_SHAPE, "last-column-id", "schemas")
_KEEP_OLD_ROWS = {SnapshotOperation.APPEND, SnapshotOperation.REPLACE}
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
    takes_deletes_of_new_files = True
    _refused: NewSnapshot | None = None
    _new_schema: TableSchema | None = None

    def __init__(self, snapshot: IcebergSnapshot, intent: Intent) -> None:
        if staging := [key for key in intent.session_settings if key.startswith("spark.wap.")]:
            raise UnsupportedTableError(
                f"{staging[0]} is set, and dv_spark commits only to the main branch. Unset it."
            )
        super().__init__(snapshot)
        self._metadata, self._operation = snapshot.metadata, intent.operation
        self._planned, self._columns = snapshot.metadata, snapshot.columns
        self._catalog = committing(snapshot.origin.catalog)
        self._format_version = preconditions.format_version_for(self._metadata, intent)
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
        if intent.operation is Operation.PURGE and snapshot.has_deletes:
            preconditions.require_faithful_copies(snapshot, self._metadata)

    @property
    def columns(self) -> tuple[Column, ...]:
        return self._columns

    def can_widen(self, path: ColumnPath, type_name: str) -> bool:
        return schema_evolution.can_widen(self.snapshot.columns, path, type_name)

    def alter(self, changes: Sequence[SchemaChange]) -> None:
        if not changes:
            return
        self._new_schema = schema_evolution.evolved(self._metadata, self.snapshot.columns, changes)
        self._planned = self._update(self._metadata, adds_spec=False).result()
        self._columns = SchemaReader(self._planned).columns(self._new_schema)

    def partitions_of(self, files: FileSet) -> Sequence[Hashable]:
        paths, manifests = files.paths.to_pylist(), (m for _, m in self.snapshot.manifests())
        places = live_files.places_of(self.snapshot, manifests, paths)
        for spec_id in {place.spec_id for place in places.values()}:
            data_rules.require_writable_spec(self.snapshot, spec_id)
        # As text, NaN equals NaN and -0.0 differs from 0.0.
        return [repr(places[path]) for path in paths]

    def last_batch(self, app_id: str) -> int | None:
        text = self.snapshot.properties.get(_BATCH_PROPERTY + app_id)
        return None if text is None else int(text)

    def new_file_rules(self, partition_by: Sequence[str] | None = None) -> NewFileRules:
        if self._operation is not Operation.PURGE:  # A purge with work to do was checked at once.
            data_rules.require_writable_types(self._planned)
        return data_rules.new_file_rules(self.snapshot, self._planned, partition_by)

    def partitioner(self) -> Partitioner | None:
        fields = SchemaReader(self._planned).references(self._planned.schema)
        return data_rules.partitioner(self._planned, self.columns, fields)

    @property
    def _new_properties(self) -> dict[str, str]:
        batch = self._change.batch
        return {_BATCH_PROPERTY + batch.app_id: str(batch.batch_id)} if batch else {}

    @property
    def _has_keys(self) -> bool:
        return any(file.equality_ids for file in self._change.files)

    def _written(self) -> Iterable[str]:
        return [*super()._written(), *(self._refused.files if self._refused else ())]

    def _update(
        self, base: TableMetadata, adds_spec: bool, properties: Mapping[str, str] | None = None
    ) -> Update:
        schema = self._new_schema
        mapping = schema_evolution.mapping_properties(base, schema) if schema else {}
        return Update(
            base, self._format_version, adds_spec, {**mapping, **(properties or {})}, schema
        )

    def _commit(self) -> Committed | Unknown:
        batch = self._change.batch
        last = self.last_batch(batch.app_id) if batch else None
        # A writer that meant to create the table has not asked.
        if batch and last is not None and last >= batch.batch_id:
            raise self.conflict("the same application committed a batch")
        self._require_usable_keys()
        base, refusals = self.snapshot, 0
        for _ in range(MOST_ROUNDS):
            # An update may change a row's partition, so keys are deleted from the whole table.
            adds_spec = self._has_keys and base.metadata.unpartitioned_spec_id is None
            update = self._update(base.metadata, adds_spec, self._new_properties)
            level = _LEVELS[self._level] if self._level else None
            new = NewSnapshot(
                base, update.result(), self._change, self._planned, self._operation, level
            )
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

    def _require_usable_keys(self) -> None:
        ids = {field_id for file in self._change.files for field_id in file.equality_ids}
        for column in self.columns:
            if column.field_id in ids and column.fixed_length is not None:
                self._discard()
                raise UnsupportedTableError(
                    f"The key {column.name!r} has the type fixed, and Iceberg's Java library "
                    "misses equality deletes by such a key. Nothing was committed. "
                    'Use delete_mode="dv" or "pos".'
                )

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
            send = self._catalog.register if update.base.is_staged else self._catalog.commit
            refusal = None
            try:
                refusal = send(base.origin.table, self.snapshot.store, update)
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
                if update.base.is_staged and _is_other_table(update.base, latest.metadata):
                    raise self.conflict("another writer created it first")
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

        is_purge = self._operation is Operation.PURGE
        shape = _SHAPE_FOR_NEW_SCHEMA if self._new_schema else _SHAPE
        for key in _SHAPE_FOR_PURGE if is_purge else shape:
            if before.content.get(key) != now.content.get(key):
                raise self.conflict("its schema, partitioning or format version changed")
        if differ(self._new_properties):
            raise self.conflict("the same application committed a batch")
        if self._level and differ(_ISOLATION_KEYS.values()):
            raise self.conflict("its isolation level changed")
        operations = now.operations_since(base.version)
        if operations is None:
            raise self.conflict("it was rolled back, or its history expired")
        # The first commit after an upgrade gives the rows ids, which a purge's copies must keep.
        if is_purge and operations and live_files.awaits_row_ids(base):
            raise self.conflict("another commit gave its rows their ids")
        # Equality deletes apply to whatever came before them, so they depend on nothing read.
        if self._change.is_blind:
            return
        if not is_purge and operations - (set() if self._change.absorbs else _KEEP_OLD_ROWS):
            raise self.conflict("another commit changed rows that were read")
        if operations - {SnapshotOperation.APPEND}:
            self._require_targets_unchanged(base, latest)
        # A rewrite's output is no older than the rows in it, so appended rows are still found.
        if SnapshotOperation.APPEND in operations and self._level is Isolation.SERIALIZABLE:
            self._catch_up(latest.appended_after(base.metadata.current_sequence_number))

    def _require_targets_unchanged(self, base: IcebergSnapshot, latest: IcebergSnapshot) -> None:
        """Whatever the commits between call themselves, the two states tell what they did."""
        targets = {each.data_file for each in self._change.deletions}
        before, now = (live_files.positions_deleted_from(s, targets) for s in (base, latest))
        if before.keys() != now.keys():
            raise self.conflict("another commit removed or rewrote a file that it changes")
        if before != now:
            raise self.conflict("another commit changed the deletes of a file that it changes")


def _is_other_table(first: TableMetadata, second: TableMetadata) -> bool:
    return first.content.get("table-uuid") != second.content.get("table-uuid")
