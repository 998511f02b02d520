"""One version of a table, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import DvError
from dv_spark.model.bounds import Bounds
from dv_spark.model.changes import ChangedFiles
from dv_spark.model.delete_files import DeleteKind, DeleteRules
from dv_spark.model.files import FileSet, origins_of
from dv_spark.model.predicates import TRUE, AllOf, Predicate
from dv_spark.model.schema import Column, Matching, Reference
from dv_spark.model.tallies import Tally
from dv_spark.model.transaction import Intent, Transaction
from dv_spark.storage.store import Store


@dataclass(frozen=True)
class Protocol:
    """What a table asks of its readers and writers."""

    reader_version: int
    writer_version: int
    reader_features: frozenset[str] = frozenset()
    writer_features: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Commit:
    version: int
    timestamp_ms: int  # The time by which `timestamp=` finds it.
    operation: str  # In its writer's own words, for people to read. Empty if it gave none.


class MisplacedVector(NamedTuple):
    data_file: str
    vector_file: str
    message: str


class Snapshot(ABC):
    """A state of a table. Later commits never change it."""

    location: str
    name: str | None = None  # In its catalog, if it was opened through one.
    version: int | None  # None before the first commit of a format that begins without one.
    identity: str  # Differs between any two snapshots, also of tables made in the same place.
    was_current = False  # When it was opened, it was the newest state of the main branch.
    properties: Mapping[str, str]
    columns: tuple[Column, ...]
    matching: Matching
    store: Store
    partitioned_by: Collection[str]  # Top-level columns that partitions are made from.
    hidden_columns: tuple[Column, ...] = ()  # Returned only when asked for by name.
    delete_rules = DeleteRules()
    file_count: int
    rebases_dates = False  # Whether its connector reads files as Spark's own reader does.
    lists_input_files = False  # Whether its connector answers `DataFrame.inputFiles()`.
    misplaced_vectors: Sequence[MisplacedVector] = ()  # For an audit.
    # For an audit: each metadata file that could not be used, and why. Its files are left out.
    metadata_faults: Sequence[tuple[str, DvError]] = ()

    def _hide(self, columns: Sequence[Column]) -> None:
        taken = {column.name.lower() for column in self.columns}
        self.hidden_columns = tuple(column for column in columns if column.name not in taken)

    @property
    @abstractmethod
    def protocol(self) -> Protocol: ...

    @property
    def all_columns(self) -> tuple[Column, ...]:
        return self.columns + self.hidden_columns

    @abstractmethod
    def candidate_files(self, predicate: Predicate) -> pa.Table:
        """The live files that statistics cannot rule out, in the columns of a `FileSet`."""

    def bounds(self, reference: Reference, predicate: Predicate) -> Bounds | None:
        """A column's statistics in some of the live files, among them all that may match."""
        return None

    def files(self, predicate: Predicate = TRUE) -> FileSet:
        """The live files that may hold a matching row, in the order of the metadata."""
        return FileSet(self.candidate_files(predicate))

    def select(self, predicate: Predicate) -> tuple[FileSet, AllOf]:
        """The files to read, and the part of the predicate that their rows must still pass."""
        files, residual = self.files(predicate).meeting(predicate)
        return files.in_fetch_order(), residual

    @cached_property
    def has_deletes(self) -> bool:
        return bool(self.files().has_deletes(set(DeleteKind)).any())

    @cached_property
    def file_bytes(self) -> int:
        """The size of all the live data files."""
        return int(pc.sum(self.files().sizes, min_count=0).as_py())

    @property
    def held_bytes(self) -> int:
        """About how much memory it keeps of the table's metadata, where a format can tell."""
        return 0

    def readable_origins(self, predicate: Predicate) -> frozenset[str]:
        """The roots of the stores that a scan may need. Raises if it may meet a file it refuses.

        It picks no files, and is quick when it is asked again.
        """
        return self._all_origins

    @cached_property
    def _all_origins(self) -> frozenset[str]:
        files = self.files()
        return origins_of(pa.chunked_array([files.paths, files.vector_paths], pa.string()))

    def delete_file_kinds(self) -> frozenset[DeleteKind]:
        """Those of which a file is live, even one that applies to no data. Vectors are not."""
        return frozenset()

    @abstractmethod
    def advance(self) -> "Snapshot":
        """The table as it is now: at the branch or tag that this was opened at, if any.

        It may be this very object if nothing has changed.
        """

    @abstractmethod
    def commits(self) -> Iterator[Commit]:
        """Those that led here, newest first, as far back as the table has kept them."""

    def version_at(self, timestamp_ms: int) -> int | None:
        """The version that the table had then. None for a time before any that it has kept."""
        return next((c.version for c in self.commits() if c.timestamp_ms <= timestamp_ms), None)

    @abstractmethod
    def changed_files(self, since: int | str | None) -> ChangedFiles:
        """What the commits after `since` did, up to this one. None is the table's beginning."""

    @abstractmethod
    def tallies(self) -> Sequence[tuple[Commit, Tally]]:
        """Each of `commits`, with what it changed. This reads far more of the metadata."""

    @abstractmethod
    def begin(self, intent: Intent) -> Transaction:
        """Raises a DvError if the table cannot be changed in this way."""
