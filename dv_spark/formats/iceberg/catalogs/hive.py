"""The Hive metastore, whose writers take turns by a lock or name the pointer that they expect."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.iceberg.catalogs.catalog import (
    OVERTAKEN,
    Listing,
    Refusal,
    Unsettled,
    is_a,
    refusal_by,
)
from dv_spark.formats.iceberg.catalogs.commit_settings import HadoopConf, is_true
from dv_spark.formats.iceberg.catalogs.hive_lock import TableLock, user_name
from dv_spark.formats.iceberg.catalogs.metastores import (
    POINTER,
    PREVIOUS_POINTER,
    Metastore,
    changed_fields,
    hive_type,
    pointer_in,
    pointing_at,
)
from dv_spark.formats.iceberg.catalogs.updates import Update
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.storage.secrets import scrub
from dv_spark.storage.store import Store

_TIMEOUT_MS = 600_000  # That of Hive's own client.
_LOCKING = "engine.hive.lock-enabled"
_CATALOG = "metastore.catalog.default"
_WAREHOUSES = ("hive.metastore.warehouse.external.dir", "hive.metastore.warehouse.dir")
_TYPE_CHECK = "hive.metastore.disallow.incompatible.col.type.changes"
_KEY_ID = "encryption.key-id"
_LONGEST_PARAMETER = "iceberg.hive.table-property-max-size", 32672
# Otherwise the metastore lists the table's folder, and takes all that it finds for data.
_NO_STATISTICS = {"DO_NOT_UPDATE_STATS": "true"}
_TOTALS = {
    "numFiles": "total-data-files",
    "numRows": "total-records",
    "totalSize": "total-files-size",
}


class HiveCatalog(Metastore):
    def require_can_commit(
        self, table: str, store: Store, metadata: TableMetadata, session: Mapping[str, str]
    ) -> None:
        conf = HadoopConf(self.settings, session)
        self._require_default_catalog(conf)
        conf.number(*_LONGEST_PARAMETER)
        with self.explained(table):
            TableLock(self._call, *self._split(table), conf)  # It checks its settings.
            parameters = self._parameters(*self._split(table))
        # The metastore is trusted on this, since a metadata file can be tampered with.
        if _KEY_ID in (parameters or {}):
            raise UnsupportedTableError(
                f"{table!r} has {_KEY_ID} in the metastore, so it is encrypted. "
                "Write to it with the Iceberg Spark runtime."
            )

    def _load(self, table: str) -> Listing | None:
        self._require_default_catalog(HadoopConf(self.settings, {}))
        return super()._load(table)

    def _require_default_catalog(self, conf: HadoopConf) -> None:
        """Our calls name no catalog, so they would reach that one's table of the same name."""
        if (chosen := conf.text(_CATALOG) or "hive").lower() != "hive":
            raise UnsupportedTableError(
                f"{_CATALOG} is {chosen!r} for the catalog {self.name!r}, and dv_spark reaches "
                'only the metastore\'s catalog "hive". Use the Iceberg Spark runtime.'
            )

    def _call(self, method: str, *arguments: object) -> Any:
        """On a connection of its own, so that neither a thread nor a failure affects the next."""
        *others, last = self.settings["uri"].split(",")
        with ExitStack() as stack:
            for uri in others:
                with suppress(Exception):
                    connection = stack.enter_context(self._connector(uri))
                    break
            else:
                connection = stack.enter_context(self._connector(last))
            return getattr(connection, method)(*arguments)

    def _connector(self, uri: str) -> Any:
        connector = self._client._create_hive_client({**self.settings, "uri": uri.strip()})
        wrapper = connector._transport  # With Kerberos, or with a buffer.
        socket = getattr(wrapper, "transport", None) or wrapper._TBufferedTransport__trans
        socket.setTimeout(_TIMEOUT_MS)
        return connector

    def _entry(self, database: str, name: str) -> Any:
        from hive_metastore import ttypes
        from thrift.Thrift import TApplicationException

        with suppress(ttypes.NoSuchObjectException):
            try:
                return self._call("get_table", database, name)
            except TApplicationException as error:
                if error.type != TApplicationException.UNKNOWN_METHOD:
                    raise
            # Hive 4.0.1 has only this method, and Hive before 2.3 only the other.
            return self._call("get_table_req", ttypes.GetTableRequest(database, name)).table
        return None

    def _parameters(self, database: str, name: str) -> Mapping[str, str] | None:
        entry = self._entry(database, name)
        return None if entry is None else entry.parameters or {}

    def _create_namespace(self, namespace: str) -> None:
        from hive_metastore import ttypes

        with suppress(ttypes.NoSuchObjectException):
            self._call("get_database", namespace)
            return
        has_warehouse = self.settings.get("warehouse")
        location = self._new_namespace_location(namespace) if has_warehouse else None
        with suppress(ttypes.AlreadyExistsException):
            self._call("create_database", ttypes.Database(namespace, None, location, {}))

    def _default_location(self, namespace: str, name: str) -> str:
        from hive_metastore import ttypes

        try:
            folder = self._call("get_database", namespace).locationUri.rstrip("/")
        except ttypes.NoSuchObjectException:
            folder = self._new_namespace_location(namespace)
        return f"{folder}/{name}"

    def _warehouse(self) -> str | None:
        own = (self._call("get_config_value", key, "") for key in _WAREHOUSES)
        return super()._warehouse() or next(filter(None, own), None)

    def _add_entry(
        self, database: str, name: str, update: Update, metadata: TableMetadata, file: str
    ) -> Refusal | None:
        """It needs no lock, since the metastore gives a name to only one table."""
        from hive_metastore import ttypes

        fields = metadata.schema["fields"]
        storage = ttypes.StorageDescriptor(
            [ttypes.FieldSchema(field["name"], hive_type(field["type"])) for field in fields],
            metadata.location,
            "org.apache.hadoop.mapred.FileInputFormat",
            "org.apache.hadoop.mapred.FileOutputFormat",
            serdeInfo=ttypes.SerDeInfo(
                None, "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe", {}
            ),
        )
        own = {"EXTERNAL": "TRUE", "uuid": metadata.content["table-uuid"], **_NO_STATISTICS}
        conf = HadoopConf(self.settings, update.session_settings)
        described = _described(metadata.properties, update, metadata, conf)
        entry = ttypes.Table(
            name,
            database,
            owner=self.settings.get("ugi", "").partition(":")[0] or user_name(),
            createTime=int(time.time()),
            sd=storage,
            partitionKeys=[],
            parameters={**described, **own, **pointing_at(file)},
            tableType="EXTERNAL_TABLE",
        )
        try:
            self._call("create_table", entry)
        except (ttypes.InvalidObjectException, ttypes.MetaException) as error:
            if self._parameters(database, name) is not None:
                raise
            return refusal_by(error)
        return None

    def _repoint(
        self, database: str, name: str, update: Update, metadata: TableMetadata, file: str
    ) -> Refusal | None:
        conf = HadoopConf(self.settings, update.session_settings)
        locks = update.base.properties.get(_LOCKING, conf.flag(f"iceberg.{_LOCKING}", True))
        lock = TableLock(self._call, database, name, conf) if is_true(locks) else None
        with ExitStack() as stack:
            try:
                if lock:
                    stack.callback(lock.release)
                    lock.acquire()
                entry = self._entry(database, name)
                if lock:
                    lock.confirm()
            except Exception as error:
                return _refusal_before_sending(error)
            if entry is None or pointer_in(entry.parameters) != update.base.recorded_path:
                return OVERTAKEN
            entry.parameters = _described(entry.parameters, update, metadata, conf)
            entry.parameters |= pointing_at(file, update.base.recorded_path)
            entry.sd.cols = _columns(entry.sd.cols or (), update)
            try:
                return self._alter(database, name, entry)
            finally:
                if lock:
                    self._require_held(lock, TableLock(self._call, database, name, conf))

    def _alter(self, database: str, name: str, entry: Any) -> Refusal | None:
        """The metastore repeats a call after a fault of its database, so it may reject one that
        has landed. Only the entry proves a refusal.
        """
        from hive_metastore import ttypes

        base = entry.parameters[PREVIOUS_POINTER]
        # Also under a lock, since a request that is delayed can arrive after the lock has gone.
        expected = {"expected_parameter_key": POINTER, "expected_parameter_value": base}
        context = ttypes.EnvironmentContext(expected | _NO_STATISTICS)
        try:
            self._call("alter_table_with_environment_context", database, name, entry, context)
        except ttypes.InvalidOperationException as error:
            if pointer_in(self._parameters(database, name)) != base:
                raise
            if "types incompatible" in (error.message or ""):
                return Refusal(f"{error.message}; the metastore needs {_TYPE_CHECK}=false")
            return refusal_by(error)
        except ttypes.MetaException as error:
            if "The table has been modified" not in (error.message or ""):
                raise
            now = self._parameters(database, name) or {}
            if now.get(PREVIOUS_POINTER) != base:
                raise  # Several commits have followed the base, and ours may be the first.
            if now.get(POINTER) != entry.parameters[POINTER]:
                return OVERTAKEN
        return None

    def _require_held(self, lock: TableLock, next_turn: TableLock) -> None:
        """Whoever got our expired lock may replace the commit, so their turn is waited out."""
        try:
            lock.confirm()
        except Exception:
            lock.release()
            try:
                next_turn.acquire()
            except Exception as error:
                reason = scrub(refusal_by(error).reason, self.settings)
                raise Unsettled(
                    f"Its lock may have expired, so another writer may still replace it ({reason})."
                ) from None
            finally:
                next_turn.release()
            raise


def _refusal_before_sending(error: Exception) -> Refusal:
    reason = refusal_by(error).reason
    if is_a(error, "hive_metastore.ttypes", "NoSuchLockException"):
        return Refusal(reason, may_pass=True)
    if is_a(error, "thrift.Thrift", "TApplicationException"):
        reason += f"; if the metastore keeps no locks, every writer needs {_LOCKING}=false"
    return Refusal(reason)


def _columns(columns: Sequence[Any], update: Update) -> list[Any]:
    from hive_metastore import ttypes

    by_name = {column.name.lower(): column for column in columns}
    for field in changed_fields(update):
        column = by_name.setdefault(field["name"].lower(), ttypes.FieldSchema(field["name"]))
        column.type = hive_type(field["type"])
    return list(by_name.values())


def _described(
    parameters: Mapping[str, str], update: Update, metadata: TableMetadata, conf: HadoopConf
) -> dict[str, str]:
    """With what Iceberg tells Hive about the current snapshot."""
    assert update.snapshot is not None
    summary, longest = update.snapshot["summary"], conf.number(*_LONGEST_PARAMETER)
    shown = {
        "current-snapshot-id": str(update.snapshot_id),
        "current-snapshot-timestamp-ms": str(update.snapshot["timestamp-ms"]),
        "current-snapshot-summary": json.dumps(
            {key: value for key, value in summary.items() if key != "operation"}
        ),
    }
    if update.schema or update.base.is_staged:
        shown["current-schema"] = json.dumps(metadata.schema)
    outdated = {*shown, *_TOTALS}
    keeps_statistics = conf.flag("iceberg.hive.keep.stats", False)
    if not keeps_statistics:
        outdated.add("COLUMN_STATS_ACCURATE")
    return {
        **{key: value for key, value in parameters.items() if key not in outdated},
        **{key: value for key, value in shown.items() if len(value) <= longest},
        **{key: summary[total] for key, total in _TOTALS.items() if total in summary},
        **({} if keeps_statistics else _NO_STATISTICS),
        **update.properties,
        "snapshot-count": str(len(metadata.snapshots)),
    }
