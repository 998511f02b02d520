"""Which rows of a file a task wants: the live ones, or only those that another snapshot deletes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from pyroaring import BitMap64

from dv_spark.execution.deletes.delete_loader import DeleteLoader, KeyDeletes, LoadedDeletes
from dv_spark.execution.deletes.vector_loader import PendingVector
from dv_spark.model.delete_files import Scope
from dv_spark.model.files import FileEntry


class Selection(NamedTuple):
    dropped: BitMap64  # It may be shared with the cache.
    by_key: Sequence[KeyDeletes] = ()
    # Set where positions alone cannot tell. Of the other rows, only those that it deletes are kept.
    required: LoadedDeletes | None = None


class PendingDeletes(NamedTuple):
    """Those of one file in one snapshot."""

    file: FileEntry
    vector: PendingVector
    delete_files: DeleteLoader

    def load(self, num_rows: int) -> LoadedDeletes:
        positions = self.vector.load(num_rows)
        if not self.file.scopes:
            return LoadedDeletes(positions, [])
        more, by_key = self.delete_files.load(self.file, num_rows)
        return LoadedDeletes(positions | more, by_key)


class PendingSelection(NamedTuple):
    own: PendingDeletes
    other: PendingDeletes | None

    def start(self) -> None:
        for deletes in filter(None, self):
            deletes.vector.start()

    def cancel(self) -> None:
        for deletes in filter(None, self):
            deletes.vector.cancel()

    def load(self, num_rows: int) -> Selection:
        own = self.own.load(num_rows)
        if self.other is None:
            return Selection(*own)
        other = self.other.load(num_rows)
        if other.by_key:
            return Selection(*own, required=other)
        return Selection((other.positions - own.positions).flip(0, num_rows), own.by_key)


def compared_state(file: FileEntry) -> FileEntry | None:
    """The file in the other snapshot, without the keys that are deleted from it in both.

    Looking for those would take a pass over the whole file, and could find no live row.
    """
    if (other := file.only_deleted_by) is None:
        return None
    scopes = tuple(
        scope
        for scope in other.scopes
        if not scope.key_groups or _new_reach(scope, file.scopes) >= file.sequence_number
    )
    return replace(file, dv=other.dv, scopes=scopes, only_deleted_by=None)


@lru_cache(maxsize=16)
def _new_reach(scope: Scope, known: tuple[Scope, ...]) -> int:
    """How far those of a scope's files reach that are in none of the known scopes."""
    new = set(scope.files).difference(*(each.files for each in known))
    return max((file.reach for file in new), default=-1)
