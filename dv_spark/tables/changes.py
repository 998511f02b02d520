"""What a writer's tasks report, and what a commit is made of. It holds no rows or positions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from dv_spark.errors import CommitConflictError
from dv_spark.storage import paths, writing
from dv_spark.tables.snapshot import Snapshot

DeleteFormat = Literal["bin", "puffin", "parquet"]


@dataclass(frozen=True)
class NewDeletes:
    """All that is now deleted from one data file. Without a `path`, that is every row."""

    data_file: str
    recorded_data_file: str
    num_rows: int
    cardinality: int
    rows_deleted: int
    had_vector: bool
    path: str | None = None
    offset: int | None = None  # None in a position delete file.
    size: int = 0
    file_size: int = 0


@dataclass(frozen=True)
class NewFile:
    """An Iceberg data file, or with `equality_ids` a delete file."""

    path: str
    size: int
    num_rows: int
    partition: tuple[Any, ...]
    statistics: Mapping[str, Mapping[int, Any]]
    equality_ids: tuple[int, ...] = ()


@dataclass(frozen=True)
class Change:
    operation: Literal["delete", "upsert", "migrate"]
    deletes: Sequence[NewDeletes] = ()
    files: Sequence[NewFile] = ()
    # The kinds of delete file, "equality" or "position", that `deletes` make needless.
    absorbs: tuple[str, ...] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    predicate: str = ""

    @property
    def is_empty(self) -> bool:
        return not (self.deletes or self.files or self.absorbs or self.properties)


class Transaction(ABC):
    """One attempt to change a table, from the snapshot that it read."""

    snapshot: Snapshot
    data_folder: str  # As the table records it.
    delete_format: DeleteFormat

    @abstractmethod
    def commit(self, change: Change) -> int | None:
        """The new version. CommitConflictError means that surely nothing was committed."""

    def discard(self, change: Change) -> None:
        written = {each.path for each in change.deletes} | {each.path for each in change.files}
        writing.remove(self.snapshot.store, map(paths.without_file_scheme, filter(None, written)))

    def conflict(self, reason: str) -> CommitConflictError:
        return CommitConflictError(
            f"Nothing was committed to {self.snapshot.location!r}, because {reason}. Run it again."
        )
