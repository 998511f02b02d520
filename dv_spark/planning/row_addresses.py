"""A snapshot whose rows tell their file's number and their position. A path would be far longer."""

import uuid

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.files import as_constants, constant_column
from dv_spark.model.predicates import TRUE, Predicate
from dv_spark.model.schema import Column, Derived
from dv_spark.model.snapshot import Snapshot
from dv_spark.planning.derived_snapshot import DerivedSnapshot


class NumberedSnapshot(DerivedSnapshot):
    def __init__(self, snapshot: Snapshot, like: "NumberedSnapshot | None" = None) -> None:
        """`like` lends the names of its two columns."""
        super().__init__(snapshot, uuid.uuid4().hex)
        self._key: str = like._key if like else self.identity
        unique = self._key
        self.columns, self.hidden_columns = snapshot.columns, snapshot.hidden_columns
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

    def delete_file_kinds(self) -> frozenset[DeleteKind]:
        return self._snapshot.delete_file_kinds()

    def advance(self) -> "NumberedSnapshot":
        return NumberedSnapshot(self._snapshot.advance(), self)
