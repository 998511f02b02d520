"""Shows some files of a change read as a snapshot, so that queries are pushed down as usual."""

import pyarrow as pa

from dv_spark.model.files import FileSet
from dv_spark.model.predicates import AllOf, Predicate
from dv_spark.model.schema import Column
from dv_spark.model.snapshot import Snapshot
from dv_spark.planning.derived_snapshot import DerivedSnapshot


class ChangeSnapshot(DerivedSnapshot):
    def __init__(
        self, end: Snapshot, identity: str, columns: tuple[Column, ...], files: FileSet
    ) -> None:
        super().__init__(end, identity)
        self._files, self.columns, self.file_count = files, columns, len(files)

    def candidate_files(self, predicate: Predicate) -> pa.Table:
        return self._files.table

    def select(self, predicate: Predicate) -> tuple[FileSet, AllOf]:
        """A file's two directions stay together, since one of them seldom has any work."""
        return self._files.meeting(predicate)

    def advance(self) -> "ChangeSnapshot":
        return self
