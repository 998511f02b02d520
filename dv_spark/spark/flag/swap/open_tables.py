"""Keeps the snapshots of recent queries open, so that the next query reads no metadata."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.snapshot import Snapshot
from dv_spark.spark.flag.swap.messages import ResolvedTable

_MOST_SNAPSHOTS = 64
_MOST_BYTES = 768 << 20
# The present, and one version that it is compared with.
_MOST_OF_ONE_TABLE = 2


class _Key(NamedTuple):
    table_id: str
    state: Hashable


class OpenTables:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Oldest first. A text says why that snapshot is refused.
        self._snapshots: OrderedDict[_Key, Snapshot | str] = OrderedDict()

    def open(self, table: ResolvedTable, request: TableRequest) -> Snapshot:
        version = table["location"], table["version"], table.get("committed_ms")
        access = request.time_zone, request.store_at(table["location"]).fingerprint
        key = _Key(table["table_id"], (version, access, request.resolved))
        with self._lock:
            found = self._snapshots.get(key)
        if found is None:
            found = _opened(request)
        self._keep(key, found)
        if isinstance(found, str):
            raise UnsupportedTableError(found)
        return found

    def _keys_of(self, table_id: str) -> list[_Key]:
        return [key for key in self._snapshots if key.table_id == table_id]

    def _keep(self, key: _Key, found: Snapshot | str) -> None:
        with self._lock:
            self._snapshots[key] = found
            self._snapshots.move_to_end(key)
            for outdated in self._keys_of(key.table_id)[:-_MOST_OF_ONE_TABLE]:
                del self._snapshots[outdated]
            while len(self._snapshots) > 1 and self._is_full():
                self._snapshots.popitem(last=False)

    def _is_full(self) -> bool:
        snapshots = (each for each in self._snapshots.values() if isinstance(each, Snapshot))
        held = sum(snapshot.held_bytes for snapshot in snapshots)
        return len(self._snapshots) > _MOST_SNAPSHOTS or held > _MOST_BYTES


def _opened(request: TableRequest) -> Snapshot | str:
    try:
        return open_snapshot(request)
    except UnsupportedTableError as reason:
        return str(reason)
