"""The entry points for reading. pyspark is imported only by those that are given a session."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyroaring import BitMap64

from dv_spark.execution.scan import load_positions, scan_batches
from dv_spark.formats.opening import TableRequest, open_table
from dv_spark.model.files import FileScan, FileScans, entries
from dv_spark.model.filters import Filters
from dv_spark.model.schema import arrow_schema
from dv_spark.options import Settings
from dv_spark.planning.query import Query

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog
    from pyspark import RDD
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

    from dv_spark.spark.commands.verify import Report


def read(
    spark: SparkSession,
    table: str | os.PathLike[str],
    *,
    version: int | str | None = None,
    timestamp: str | datetime | None = None,
    columns: Sequence[str] | None = None,
    filters: Filters | None = None,
    storage_options: Mapping[str, Any] | None = None,
    catalog: Catalog | str | None = None,
    relocate: bool = False,
) -> DataFrame:
    """The table's live rows. The DataFrame stays on the snapshot that it was opened at."""
    from dv_spark.spark.bridge.session import read_table

    request = TableRequest(
        table, version, timestamp, columns, filters, storage_options, catalog, relocate
    )
    return read_table(spark, request)


def install(spark: SparkSession) -> None:
    """Enables `spark.read.format("dv")` and ``SELECT ... FROM dv.`path` `` in this session.

    It also makes `spark.dv.enabled` work where the start-up hook did not run.
    """
    from dv_spark.spark.bridge.session import install_source

    install_source(spark)


def verify(
    spark: SparkSession,
    table: str | os.PathLike[str],
    *,
    version: int | str | None = None,
    timestamp: str | datetime | None = None,
    storage_options: Mapping[str, Any] | None = None,
    catalog: Catalog | str | None = None,
    relocate: bool = False,
) -> Report:
    """Checks every live vector on executors, past any cache. The report has `ok` and `problems`."""
    from dv_spark.spark.commands.verify import verify_table

    request = TableRequest(
        table, version, timestamp, None, None, storage_options, catalog, relocate
    )
    return verify_table(spark, request)


def plan(
    table: str | os.PathLike[str],
    *,
    version: int | str | None = None,
    timestamp: str | datetime | None = None,
    columns: Sequence[str] | None = None,
    filters: Filters | None = None,
    storage_options: Mapping[str, Any] | None = None,
    catalog: Catalog | str | None = None,
    relocate: bool = False,
    time_zone: str = "UTC",
) -> Plan:
    """Plans a scan from the table's metadata. It needs no Spark, and reads no vector."""
    request = TableRequest(
        table, version, timestamp, columns, filters, storage_options, catalog, relocate, time_zone
    )
    return Plan(Query.of(open_table(request), Settings()))


class Plan:
    """The files of one snapshot that a scan must read. `plan()` makes it."""

    def __init__(self, query: Query) -> None:
        self._query = query

    def __repr__(self) -> str:
        snapshot = self._query.view.snapshot
        return f"<Plan of {snapshot.location!r} at {snapshot.version}: {len(self.files)} files>"

    @property
    def files(self) -> Sequence[FileScan]:
        return FileScans(self._query.files)

    def load_vector(self, file: FileScan) -> BitMap64:
        """The file's deleted positions, fetched and checked here. Empty if it has none.

        Position delete files count too. Equality deletes name no positions, so they do not.
        """
        return load_positions(self._query.spec, file._entry)[0]

    def batches(self) -> pa.RecordBatchReader:
        """The live rows, read in this process."""
        spec = replace(self._query.spec, may_stop_early=True)
        batches = scan_batches(spec, entries(self._query.files))
        return pa.RecordBatchReader.from_batches(arrow_schema(spec.columns), batches)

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
