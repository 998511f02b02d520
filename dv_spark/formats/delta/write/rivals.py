"""What the commits that took a version before ours mean for our change."""

from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from dv_spark.errors import CommitConflictError
from dv_spark.formats.delta.metadata.actions import LogFile, reading
from dv_spark.formats.delta.metadata.shapes import (
    ADD,
    METADATA,
    PROTOCOL,
    REMOVE,
    TXN,
    FileAction,
)
from dv_spark.formats.delta.metadata.uris import file_keys, resolve_uri
from dv_spark.model.pending_change import Batch
from dv_spark.model.transaction import Operation


class Rivals:
    """Raises a conflict as soon as one of them names a file that our commit removes.

    A commit that only moves rows, as OPTIMIZE and purge do, is passed otherwise: none of the rows
    that it moved is one that we delete.
    """

    def __init__(
        self,
        root: str,
        operation: Operation,
        batch: Batch | None,
        conflict: Callable[[str], CommitConflictError],
    ) -> None:
        self._root, self._operation, self._batch, self._conflict = root, operation, batch, conflict
        self._claimed: set[str] = set()
        self._moved: set[str] = set()
        self._appended_keys: set[str] = set()
        self.appended: dict[str, FileAction] = {}  # By location.

    def claim(self, adds: Iterable[FileAction]) -> None:
        """Our commit removes these."""
        keys = self._keys(adds)
        if keys & self._moved:
            raise self._conflict("another commit rewrote a file that had just been appended")
        self._claimed |= keys

    def appends_among(self, winners: Sequence[LogFile]) -> list[LogFile]:
        """Those with new rows that the change may have to act on."""
        return [winner for winner in winners if self._brings_rows(winner)]

    def _brings_rows(self, winner: LogFile) -> bool:
        if any(winner.actions(kind) for kind in (METADATA, PROTOCOL)):
            raise self._conflict(f"{winner.path!r} changed the table's metadata or protocol")
        adds, removes = winner.actions(ADD), winner.actions(REMOVE)
        with reading(winner.path):
            apps = {action["appId"] for action in winner.actions(TXN)}
            named = self._keys([*adds, *removes])
            by_location = {resolve_uri(self._root, add["path"]): add for add in adds}
        if self._batch and self._batch.app_id in apps:
            raise self._conflict(f"{winner.path!r} committed a batch of the same application")
        if named & self._claimed:
            raise self._conflict(f"{winner.path!r} changed a file that this write changes too")
        only_moves = all(action.get("dataChange") is False for action in [*adds, *removes])
        if only_moves or self._operation is Operation.PURGE:
            self._moved |= named
            return False
        if removes or named & self._appended_keys:
            raise self._conflict(f"{winner.path!r} changed rows that this write had read")
        self._appended_keys |= named
        self.appended |= by_location
        return True

    def _keys(self, actions: Iterable[FileAction]) -> set[str]:
        uris = pa.array([action["path"] for action in actions], pa.string())
        return set(file_keys(self._root, uris)[0].to_pylist())
