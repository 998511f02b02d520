"""What a writer's tasks report, and what a commit is made of. It holds no rows or positions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from dv_spark.errors import CommitConflictError, ConfigError
from dv_spark.model.snapshot import Snapshot
from dv_spark.storage import paths, writing

DeleteFormat = Literal["bin", "puffin", "parquet"]
Operation = Literal["delete", "upsert", "migrate"]

# How often a commit goes on to the next version, before its change is planned anew.
MOST_ROUNDS = 200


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
    operation: Operation
    deletes: Sequence[NewDeletes] = ()
    files: Sequence[NewFile] = ()
    # The kinds of delete file, "equality" or "position", that `deletes` make needless.
    absorbs: tuple[str, ...] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    predicate: str = ""
    isolation: str = ""  # The level that it is held to, as its format spells it.
    # What it deletes from files that were appended after its plan. None asks for a new plan.
    in_appended: Callable[[Snapshot], Sequence[NewDeletes] | None] = lambda appended: None

    @property
    def is_empty(self) -> bool:
        return not (self.deletes or self.files or self.absorbs or self.properties)


class Transaction(ABC):
    """One attempt to change a table, from the snapshot that it read."""

    snapshot: Snapshot
    data_folder: str  # As the table records it.
    delete_format: DeleteFormat
    outdates_plans = False  # What the connector planned before the commit cannot read after it.
    _late_deletes: tuple[NewDeletes, ...] = ()

    @abstractmethod
    def isolation_of(self, operation: Operation) -> str:
        """The level that the table asks for."""

    @abstractmethod
    def commit(self, change: Change) -> int | None:
        """The new version. CommitConflictError means that surely nothing was committed."""

    def caught_up(self, change: Change) -> Change:
        """The change, with what `commit` has had to delete from appended files."""
        return replace(change, deletes=[*change.deletes, *self._late_deletes])

    def _catch_up(self, change: Change, appended: Snapshot) -> Sequence[NewDeletes]:
        deletes = change.in_appended(appended)
        if deletes is None:
            raise self.conflict("another commit appended rows that the change depends on")
        self._late_deletes += tuple(deletes)
        return deletes

    def _level(self, properties: Mapping[str, str], key: str, levels: Sequence[str]) -> str:
        """The first of the levels is the default."""
        text = properties.get(key) or levels[0]
        for level in levels:
            if level.lower() == text.lower():
                return level
        raise ConfigError(
            f"{self.snapshot.location!r} sets {key} to {text!r}, which is no isolation level. "
            f"Set it to one of: {', '.join(levels)}."
        )

    def discard(self, change: Change) -> None:
        change = self.caught_up(change)
        written = {each.path for each in change.deletes} | {each.path for each in change.files}
        writing.remove(self.snapshot.store, map(paths.without_file_scheme, filter(None, written)))

    def conflict(self, reason: str) -> CommitConflictError:
        return CommitConflictError(
            f"Nothing was committed to {self.snapshot.location!r}, because {reason}. Run it again."
        )
