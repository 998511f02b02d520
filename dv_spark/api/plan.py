"""What `plan()` returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, overload

import pyarrow as pa
from pyroaring import BitMap64

from dv_spark.errors import counted
from dv_spark.execution.batch_stream import BatchStream
from dv_spark.execution.scan import load_positions
from dv_spark.execution.threaded_scan import threaded_batches
from dv_spark.model.files import FileEntry, FileSet
from dv_spark.model.schema import arrow_schema
from dv_spark.planning.query import Query
from dv_spark.vectors.descriptor import DvDescriptor

if TYPE_CHECKING:
    from dv_spark.spark.pyspark_types import RDD, DataFrame, SparkSession, StructType


@dataclass(frozen=True)
class FileScan:
    """A data file to read. `num_rows` counts deleted rows too, and is None if unknown."""

    path: str
    num_rows: int | None
    dv: DvDescriptor | None
    has_deletes: bool
    _entry: FileEntry = field(repr=False, compare=False)


class FileScans(Sequence[FileScan]):
    def __init__(self, files: FileSet) -> None:
        self._files = files

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[FileScan]:
        for entry in self._files:
            has_deletes = bool(entry.scopes or (entry.dv and entry.dv.cardinality))
            yield FileScan(entry.path, entry.num_rows, entry.dv, has_deletes, entry)

    @overload
    def __getitem__(self, index: int) -> FileScan: ...
    @overload
    def __getitem__(self, index: slice) -> FileScans: ...
    def __getitem__(self, index: int | slice) -> FileScan | FileScans:
        if isinstance(index, slice):
            return FileScans(self._files.take(range(len(self))[index]))
        return next(iter(FileScans(self._files.slice(range(len(self))[index], 1))))

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'file')}>"


class Plan:
    """The files of one snapshot that a scan must read. `plan()` makes it."""

    def __init__(self, query: Query) -> None:
        self._query = query

    def __repr__(self) -> str:
        snapshot, files = self._query.view.snapshot, counted(len(self.files), "file")
        return f"<Plan of {snapshot.location!r} at {snapshot.version}: {files}>"

    @property
    def files(self) -> Sequence[FileScan]:
        return FileScans(self._query.files)

    def load_vector(self, file: FileScan) -> BitMap64:
        """The file's deleted positions, fetched and checked here. Empty if it has none.

        Position delete files count too. Equality deletes name no positions, so they do not.
        """
        return load_positions(self._query.spec, file._entry).positions

    def batches(self) -> pa.RecordBatchReader:
        """The live rows, in the order of `files`, read here by `pyarrow.cpu_count()` threads."""
        spec = replace(self._query.spec, may_stop_early=True)
        batches = BatchStream(threaded_batches(spec, self._query.files, pa.cpu_count()))
        return pa.RecordBatchReader.from_batches(arrow_schema(spec.columns), batches)

    def to_arrow(self) -> pa.Table:
        """All the live rows, in memory."""
        return self.batches().read_all()

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        """A new scan, for any library that takes Arrow's PyCapsule interface.

        The columns are cast to a requested schema, which must have their names in their order.
        """
        return self.batches().__arrow_c_stream__(requested_schema)

    def to_rdd(self, spark: SparkSession) -> RDD[pa.RecordBatch]:
        """The live rows, read on executors."""
        from dv_spark.spark.batches import to_rdd

        return to_rdd(spark, self._query)

    def map_batches(
        self,
        spark: SparkSession,
        fn: Callable[[Iterator[pa.RecordBatch]], Iterable[pa.RecordBatch]],
        schema: StructType | str,
    ) -> DataFrame:
        """Runs `fn` inside the scan, once per partition, as `DataFrame.mapInArrow` would."""
        from dv_spark.spark.batches import map_batches

        return map_batches(spark, self._query, fn, schema)
