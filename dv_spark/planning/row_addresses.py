"""A snapshot whose rows tell their file's number and their position. A path would be far longer."""

import uuid
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.files import as_constants, constant_column
from dv_spark.model.predicates import TRUE, Predicate
from dv_spark.model.schema import Column, Derived
from dv_spark.model.snapshot import Commit, Protocol, Snapshot
from dv_spark.model.tallies import Tally
from dv_spark.model.transaction import Intent, Transaction


class NumberedSnapshot(Snapshot):
    def __init__(self, snapshot: Snapshot, like: "NumberedSnapshot | None" = None) -> None:
        """`like` lends the names of its two columns."""
        self._snapshot, self.identity = snapshot, uuid.uuid4().hex
        self._key: str = like._key if like else self.identity
        self.location, self.version, unique = snapshot.location, snapshot.version, self._key
        self.store, self.matching = snapshot.store, snapshot.matching
        self.columns, self.hidden_columns = snapshot.columns, snapshot.hidden_columns
        self.delete_rules, self.partitioned_by = snapshot.delete_rules, snapshot.partitioned_by
        self.properties = snapshot.properties
        self.rebases_dates = snapshot.rebases_dates
        self.numbered, self.file_count = snapshot.select(TRUE)[0], snapshot.file_count
        self.number = Column(
            f"file_{unique}", "long", False, constant_key=unique, derived=Derived.FILE_NUMBER
        )
        self.position = Column(f"position_{unique}", "long", False, derived=Derived.POSITION)

    def candidate_files(self, predicate: Predicate) -> pa.Table:
        files = self._snapshot.candidate_files(predicate)
        numbers = pc.index_in(files["path"].combine_chunks(), self.numbered.paths)
        constants = as_constants(numbers.cast(pa.int64()))
        return files.append_column(constant_column(self._key), constants)

    @property
    def protocol(self) -> Protocol:
        return self._snapshot.protocol

    def delete_file_kinds(self) -> frozenset[DeleteKind]:
        return self._snapshot.delete_file_kinds()

    def advance(self) -> "NumberedSnapshot":
        return NumberedSnapshot(self._snapshot.advance(), self)

    def commits(self) -> Iterator[Commit]:
        return self._snapshot.commits()

    def tallies(self) -> Sequence[tuple[Commit, Tally]]:
        return self._snapshot.tallies()

    def begin(self, intent: Intent) -> Transaction:
        return self._snapshot.begin(intent)
