"""What a writer's tasks report, and what a commit is made of. It holds no rows or positions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.schema import ColumnPath

if TYPE_CHECKING:
    from dv_spark.model.snapshot import Snapshot

# One value for each partition field, in the form that the table's `Partitioner` gives.
Partition = tuple[object, ...]


@dataclass(frozen=True)
class NewDeletes:
    """All that is now deleted from one data file. It replaces the file's earlier positions."""

    data_file: str
    recorded_data_file: str
    num_rows: int
    cardinality: int
    rows_deleted: int
    had_vector: bool
    path: str = ""  # This and the rest are set once it is written.
    offset: int | None = None  # None in a position delete file.
    size: int = 0
    file_size: int = 0


@dataclass(frozen=True)
class RemovedFile:
    """A live data file that leaves the table, with the deletes that are only its own."""

    data_file: str
    recorded_data_file: str
    rows_deleted: int
    had_vector: bool


Deletion = NewDeletes | RemovedFile


@dataclass(frozen=True)
class Statistics:
    """Of one column of a new file, or of a field that is reached through structs."""

    nulls: int  # With the rows in which a struct above it is null.
    nans: int = 0
    # In the column's type, without NaN. Long text is cut so that it is still a bound.
    low: pa.Scalar | None = None
    high: pa.Scalar | None = None

    def __reduce__(self) -> tuple[Callable[..., Statistics], tuple[object, ...]]:
        # A scalar is pickled as a Python value, and Python has no date past the year 9999.
        sides = [None if side is None else pa.repeat(side, 1) for side in (self.low, self.high)]
        return _unpickled_statistics, (self.nulls, self.nans, *sides)


def _unpickled_statistics(nulls: int, nans: int, *sides: pa.Array | None) -> Statistics:
    return Statistics(nulls, nans, *(None if side is None else side[0] for side in sides))


@dataclass(frozen=True)
class NewFile:
    """A Parquet data file, or with `equality_ids` a file of keys to delete."""

    path: str
    size: int
    num_rows: int
    partition: Partition
    equality_ids: tuple[int, ...] = ()
    statistics: Mapping[ColumnPath, Statistics] = field(default_factory=dict)
    # In a purge, a removed data file whose partition it takes, in place of `partition`.
    beside: str | None = None
    # In a purge, its rows that other commits deleted from the old files while it was written.
    deletes: NewDeletes | None = None


@dataclass(frozen=True)
class Batch:
    """A stream's batch, which must be committed only once."""

    app_id: str
    batch_id: int


@dataclass(frozen=True)
class Change:
    deletes: Sequence[NewDeletes] = ()
    removed: Sequence[RemovedFile] = ()
    files: Sequence[NewFile] = ()
    change_data: Sequence[NewFile] = ()  # Every row that it changes, with its `_change_type`.
    absorbs: Set[DeleteKind] = frozenset()  # The kinds of delete file that it makes needless.
    # In a purge, the data files from which no delete file deletes a row, by `FileEntry.path`.
    # A delete file that may apply only to these and to removed files is retired.
    intact: Set[str] = frozenset()
    batch: Batch | None = None
    predicate: str = ""
    keeps_files: bool = False  # A conflict then leaves `files` in place, for the next attempt.
    creates_table: bool = False
    is_blind: bool = False  # It is right whatever rows the table has.
    skipped: int = 0  # Changes that were no newer than the table's rows.
    # What it deletes from files that were appended after its plan. None asks for a new plan.
    in_appended: Callable[[Snapshot], Sequence[Deletion] | None] = lambda appended: None

    @property
    def deletions(self) -> list[Deletion]:
        return [*self.deletes, *self.removed]

    @property
    def is_empty(self) -> bool:
        moves = self.deletions or self.files or self.absorbs or self.intact
        return not (moves or self.batch or self.creates_table)

    def deleting(self, more: Iterable[Deletion]) -> Change:
        deletions = [*self.deletions, *more]
        return replace(
            self,
            deletes=[each for each in deletions if isinstance(each, NewDeletes)],
            removed=[each for each in deletions if isinstance(each, RemovedFile)],
        )
