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
            earlier = [self._snapshots[each] for each in self._keys_of(key.table_id)]
        if found is None:
            found = _opened(request, [each for each in earlier if isinstance(each, Snapshot)])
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
            if len(self._snapshots) > _MOST_SNAPSHOTS:
                self._snapshots.popitem(last=False)


def _opened(request: TableRequest, earlier: list[Snapshot]) -> Snapshot | str:
    try:
        snapshot = open_snapshot(request)
    except UnsupportedTableError as reason:
        return str(reason)
    for other in earlier:
        snapshot.reuse_manifests_of(other)
    return snapshot
