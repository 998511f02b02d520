"""Commits a change to an Iceberg table, validated from the snapshot that was read."""

import random
import time
from collections.abc import Callable
from dataclasses import replace

from dv_spark.errors import ConfigError, DvError, UnsupportedTableError
from dv_spark.formats.iceberg.catalogs.committers import committer_for
from dv_spark.formats.iceberg.catalogs.updates import Update
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.snapshot import IcebergSnapshot
from dv_spark.formats.iceberg.write.new_snapshot import NewSnapshot
from dv_spark.model.transaction import MOST_ROUNDS, Change, Operation, Transaction
from dv_spark.storage import writing
from dv_spark.storage.secrets import scrub

_MOST_REFUSALS = 20  # From a catalog that is busy, with no other commit to explain them.
_RESENDS = 4
_PAUSE_SECONDS = 0.2
_SHAPE = ("table-uuid", "format-version", "current-schema-id", "default-spec-id")
_SNAPSHOT = "snapshot"
_LEVELS = ("serializable", _SNAPSHOT)
_ISOLATION_KEYS = {
    "delete": "write.delete.isolation-level",
    "upsert": "write.merge.isolation-level",
}


class IcebergTransaction(Transaction):
    snapshot: IcebergSnapshot
    _refused: NewSnapshot | None = None

    def __init__(
        self,
        snapshot: IcebergSnapshot,
        reopen: Callable[[], IcebergSnapshot],
        mode: str,
        upgrade: bool,
    ) -> None:
        """`mode` is the kind of delete to be written: "dv", "pos" or "eq"."""
        self.snapshot, self._reopen, self.metadata = snapshot, reopen, snapshot.metadata
        listing = snapshot.listing
        self._committer = committer_for(
            listing and listing.catalog, listing.table if listing else ""
        )
        self.format_version = _format_version(self.metadata, mode, upgrade)
        self.data_folder = self.metadata.folder("data")
        self.delete_format = "puffin" if self.format_version >= 3 else "parquet"
        if any(key.startswith("encryption.") for key in self.metadata.properties):
            raise UnsupportedTableError(
                f"{snapshot.location!r} is encrypted. Write to it with the Iceberg Spark runtime."
            )

    def isolation_of(self, operation: Operation) -> str:
        return self._level(self.metadata.properties, _ISOLATION_KEYS[operation], _LEVELS)

    def discard(self, change: Change) -> None:
        super().discard(change)
        writing.remove(self.snapshot.store, self._refused.files if self._refused else ())

    def commit(self, change: Change) -> int:
        base, has_keys = self.snapshot, any(file.equality_ids for file in change.files)
        refusals = 0
        for _ in range(MOST_ROUNDS):
            # An update may change a row's partition, so keys are deleted from the whole table.
            adds_spec = has_keys and base.metadata.unpartitioned_spec_id is None
            update = Update(base.metadata, self.format_version, adds_spec, change.properties)
            spec_id = self.metadata.content["default-spec-id"]
            metadata = TableMetadata(base.metadata.path, update.applied())
            new = NewSnapshot(base, metadata, self.caught_up(change), spec_id)
            new.write(self._refused)
            writing.remove(base.store, self._refused.files - new.files if self._refused else ())
            refusal, latest = self._send(
                replace(update, snapshot=new.json), new.json["snapshot-id"]
            )
            if latest is None:
                return new.json["snapshot-id"]
            self._refused = new
            is_passing = refusal.startswith(("HTTP 409", "HTTP 429"))
            is_unchanged = latest.metadata.content == base.metadata.content
            if is_unchanged and not is_passing:
                self.discard(change)
                raise ConfigError(
                    f"The catalog refused the commit ({refusal}). "
                    "Check its address, its rules and your rights."
                )
            latest.reuse_manifests_of(base)
            self._validate(change, base, latest, has_keys)
            base = latest
            # After another writer's commit, a pause would only let the next one in.
            if is_unchanged:
                refusals += 1
                if refusals == _MOST_REFUSALS:
                    break
                time.sleep(random.uniform(0, _PAUSE_SECONDS))
        raise self.conflict("other writers kept committing first, or the catalog was busy")

    def _send(self, update: Update, snapshot_id: int) -> tuple[str, IcebergSnapshot | None]:
        """The refusal and the table as it is now, or no table once the commit has landed."""
        failure: DvError | None = None
        for _ in range(_RESENDS):
            refusal = None
            try:
                refusal = self._committer.send(self.snapshot.store, update)
                if refusal is None:
                    return "", None
            except DvError as error:
                failure = error
            try:
                latest = self._reopen()
            except DvError as error:
                failure = error
            else:
                if latest.metadata.has_snapshot(snapshot_id):
                    return "", None
                # A request that went unanswered can land for as long as its parent is current.
                # It may also have landed and expired, unless all that followed the parent is known.
                parent = (update.base.current_snapshot or {}).get("snapshot-id")
                others = latest.metadata.operations_since(parent)
                if refusal is not None and (failure is None or others):
                    assert latest.listing is not None
                    return scrub(refusal, latest.listing.settings), latest
            time.sleep(_PAUSE_SECONDS)
        raise DvError(
            f"The commit of snapshot {snapshot_id} to {self.snapshot.location!r} was not "
            f"confirmed, and may yet appear. Its files were kept. Check the snapshots. {failure}"
        )

    def _validate(
        self, change: Change, base: IcebergSnapshot, latest: IcebergSnapshot, has_keys: bool
    ) -> None:
        """`base` is the newest state that the change is already right for."""
        before, now = self.metadata, latest.metadata
        if any(before.content.get(key) != now.content.get(key) for key in _SHAPE):
            raise self.conflict("its schema, partitioning or format version changed")
        if any(before.properties.get(key) != now.properties.get(key) for key in change.properties):
            raise self.conflict("the same application committed a batch")
        if any(before.properties.get(k) != now.properties.get(k) for k in _ISOLATION_KEYS.values()):
            raise self.conflict("its isolation level changed")
        operations = now.operations_since(base.version)
        if operations is None:
            raise self.conflict("it was rolled back, or its history expired")
        # Equality deletes apply to whatever came before them, so they depend on nothing read.
        if has_keys and not change.deletes:
            return
        if operations - (set() if change.absorbs else {"append"}):
            raise self.conflict("another commit changed rows that were read")
        if operations and change.isolation != _SNAPSHOT:
            known = (base.metadata.current_snapshot or {}).get("sequence-number", 0)
            self._catch_up(change, latest.appended_after(known))


def _format_version(metadata: TableMetadata, mode: str, upgrade: bool) -> int:
    table, version = metadata.location, metadata.format_version
    if version == 1:
        raise UnsupportedTableError(
            f"{table!r} has format version 1, which has no deletes. Set its format-version to 2."
        )
    if mode == "pos" and version >= 3:
        raise ConfigError(
            f"{table!r} has format version {version}, which forbids new position delete files. "
            'Use "dv".'
        )
    if mode == "dv" and version < 3 and not upgrade:
        raise ConfigError(
            f"Vectors need format version 3, and {table!r} has {version}. The upgrade is one-way: "
            "readers without version 3, such as Iceberg's libraries before 1.8, would lose the "
            "table. Pass upgrade=True (--upgrade) to do it."
        )
    return 3 if mode == "dv" else version
