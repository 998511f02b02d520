"""One version of a table, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

import pyarrow as pa

from dv_spark.errors import DvError
from dv_spark.model.delete_files import DeleteRules
from dv_spark.model.files import FileSet
from dv_spark.model.predicates import (
    TRUE,
    AllOf,
    Predicate,
    all_of,
    conjuncts,
    evaluate,
    references,
)
from dv_spark.model.schema import Column, Matching
from dv_spark.storage.store import Store


class Snapshot(ABC):
    location: str
    version: int | None
    identity: str  # Differs between any two snapshots, also of tables made in the same place.
    columns: tuple[Column, ...]
    matching: Matching
    store: Store
    partitioned_by: Collection[str]  # Top-level columns that partitions are made from.
    hidden_columns: tuple[Column, ...] = ()  # Returned only when asked for by name.
    delete_rules = DeleteRules()
    file_count: int
    # Delta's connector reads files with Spark's reader. Iceberg has its own, which never rebases.
    rebases_dates = False
    lists_input_files = False  # Whether its connector answers `DataFrame.inputFiles()`.
    # For an audit: the data file, the vector file and a message.
    misplaced_vectors: Sequence[tuple[str, str, str]] = ()
    # For an audit: each metadata file that could not be used, and why. Its files are left out.
    metadata_faults: Sequence[tuple[str, DvError]] = ()

    def _hide(self, columns: Sequence[Column]) -> None:
        taken = {column.name.lower() for column in self.columns}
        self.hidden_columns = tuple(column for column in columns if column.name not in taken)

    def is_surely_latest(self) -> bool:
        """True where that can be told for less than it costs to open the table again."""
        return False

    @property
    def all_columns(self) -> tuple[Column, ...]:
        return self.columns + self.hidden_columns

    @abstractmethod
    def candidate_files(self, predicate: Predicate) -> pa.Table:
        """The live files that statistics cannot rule out, in the columns of a `FileSet`."""

    def files(self, predicate: Predicate = TRUE) -> FileSet:
        """The live files that may hold a matching row, in the order of the metadata."""
        return FileSet(self.candidate_files(predicate))

    def select(self, predicate: Predicate) -> tuple[FileSet, AllOf]:
        """The files to read, and the part of the predicate that their rows must still pass."""
        files = self.files(predicate)
        residual = []
        for term in conjuncts(predicate):
            values = {r: files.constants(r.leaf.constant_key) for r in references(term)}
            if any(column is None for column in values.values()):
                residual.append(term)
            else:
                files = files.filter(evaluate(term, len(files), values.__getitem__))
        return files.in_fetch_order(), all_of(residual)
