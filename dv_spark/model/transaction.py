"""One attempt to change a table, whatever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

import pyarrow as pa

from dv_spark.errors import CommitConflictError, DvError
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.files import FileSet
from dv_spark.model.pending_change import Batch, Change
from dv_spark.model.schema import Column, ColumnPath
from dv_spark.model.schema_changes import SchemaChange

if TYPE_CHECKING:
    from dv_spark.model.snapshot import Snapshot

# From rows, each partition field's value in each of them. It is pickled for executors.
Partitioner = Callable[[pa.RecordBatch], Sequence[Sequence[object]]]


class Operation(Enum):
    DELETE = auto()
    UPSERT = auto()
    MIGRATE = auto()
    PURGE = auto()  # It moves rows to other files, and changes none.


class Isolation(Enum):
    SERIALIZABLE = auto()
    WRITE_SERIALIZABLE = auto()
    SNAPSHOT = auto()


class DeleteEncoding(Enum):
    """The kind of file in which new positions are written."""

    FRAMES = auto()  # Vectors, after one byte for the version.
    PUFFIN = auto()
    PARQUET = auto()


@dataclass(frozen=True, repr=False)
class Intent:
    """What a writer means to do, so that a table can refuse it before anything is written."""

    operation: Operation
    delete_kind: DeleteKind = DeleteKind.VECTOR
    upgrade: bool = False  # Whether the table's protocol may be raised.
    session_settings: Mapping[str, str] = field(default_factory=dict)
    dry_run: bool = False  # No commit follows, so a catalog must prepare nothing for a new table.


@dataclass(frozen=True)
class NewFileRules:
    """How a table wants its data files written."""

    target_bytes: int
    longest_bound: int | None  # In bytes. None keeps values out of the metadata.
    row_id_columns: tuple[Column, ...]  # If it tracks rows: the id, then when it last changed.
    uses_stored_names: bool = False  # Whether files call a column by its first stored name.
    omitted: frozenset[str] = frozenset()  # Top-level columns that only the metadata holds.
    measured: frozenset[ColumnPath] | None = None  # What gets statistics. None is every field.
    compression: str = "zstd"  # As pyarrow calls it.
    change_data_folder: str | None = None  # Set where an update must record its rows for a feed.


@dataclass(frozen=True)
class RowRules:
    """What a table asks of the values of new rows, beyond their types. All of it is Spark SQL."""

    checks: Mapping[str, str] = field(default_factory=dict)  # By what a message calls each.
    generated: Mapping[str, str] = field(default_factory=dict)  # By top-level column.
    never_empty: frozenset[str] = frozenset()  # Top-level columns that store '' as null.


@dataclass(frozen=True)
class Committed:
    version: int
    change: Change  # With what had to be deleted from files that were appended meanwhile.


@dataclass(frozen=True)
class Conflict:
    """Surely nothing was committed. The change's files are removed, and it needs a new plan."""

    error: CommitConflictError


@dataclass(frozen=True)
class Unknown:
    """The commit may yet appear, so the change's files are kept."""

    error: DvError


Outcome = Committed | Conflict | Unknown


class Transaction(ABC):
    """`Snapshot.begin` makes it. What its format cannot do is an UnsupportedTableError."""

    snapshot: Snapshot
    data_folder: str  # As the table records it.
    delete_encoding: DeleteEncoding
    outdates_plans = False  # What the connector planned before the commit cannot read after it.
    takes_deletes_of_new_files = False  # Whether its commit records `NewFile.deletes`.

    @property
    def columns(self) -> tuple[Column, ...]:
        """The table's after the commit, and so those of the new files."""
        return self.snapshot.columns

    def row_rules(self) -> RowRules:
        return RowRules()

    @abstractmethod
    def can_widen(self, path: ColumnPath, type_name: str) -> bool:
        """Whether a primitive part may take this other type, with no file rewritten."""

    @abstractmethod
    def alter(self, changes: Sequence[SchemaChange]) -> None:
        """Changes the schema in the same commit. Call it once, before the rules are asked for."""

    @abstractmethod
    def partitions_of(self, files: FileSet) -> Sequence[Hashable]:
        """For each of these live files, a value that is equal where their rows may share a file."""

    @abstractmethod
    def last_batch(self, app_id: str) -> int | None:
        """The id of the batch that an application committed last."""

    def require_recordable(self, batch: Batch) -> None:  # noqa: B027
        """Refuses an id that the format has no room for."""

    @abstractmethod
    def new_file_rules(self, partition_by: Sequence[str] | None = None) -> NewFileRules:
        """`partition_by` is what the writer expects, and must be what the table has."""

    @abstractmethod
    def partitioner(self) -> Partitioner | None:
        """None if the table has no partitions."""

    @abstractmethod
    def commit(self, change: Change) -> Outcome:
        """Call it once. It passes other writers' commits where the table's isolation allows."""

    def conflict(self, reason: str) -> CommitConflictError:
        return CommitConflictError(
            f"Nothing was committed to {self.snapshot.location!r}, because {reason}. Run it again."
        )


class AbsentTable(ABC):
    """A name that has no table yet."""

    error: DvError  # For a caller that needs the table.

    @abstractmethod
    def begin(
        self, struct: Mapping[str, object], partition_by: Sequence[str], intent: Intent
    ) -> Transaction:
        """Starts from an empty snapshot, and its commit creates the table with its first rows.

        `struct` is a schema in Spark's JSON form. If another writer is first, that is a Conflict.
        """
