"""The entry points for reading. pyspark is imported only by those that are given a session."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from dv_spark.api.history import history_of
from dv_spark.api.plan import Plan
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.user_filters import Filters
from dv_spark.options import Settings
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import open_table

if TYPE_CHECKING:
    import pyarrow as pa
    from pyiceberg.catalog import Catalog

    from dv_spark.spark.commands.verify import Report
    from dv_spark.spark.pyspark_types import DataFrame, SparkSession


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
    from dv_spark.spark.bridge.data_source import read_table

    request = TableRequest(
        table, version, timestamp, columns, filters, storage_options, catalog, relocate
    )
    return read_table(spark, request)


def changes(
    spark: SparkSession,
    table: str | os.PathLike[str],
    since: int | str | datetime | None = None,
    until: int | str | datetime | None = None,
    keys: Sequence[str] | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    catalog: Catalog | str | None = None,
    relocate: bool = False,
) -> DataFrame:
    """The rows that each commit after `since` inserted and deleted, up to and including `until`.

    With `keys`, a delete and an insert of one key in one commit are the two images of an update.
    """
    from dv_spark.spark.commands.changes.command import read_changes

    request = TableRequest(
        table, storage_options=storage_options, catalog=catalog, relocate=relocate
    )
    return read_changes(spark, request, since, until, keys)


def install(spark: SparkSession) -> None:
    """Enables `spark.read.format("dv")` and ``SELECT ... FROM dv.`path` `` in this session.

    It also makes `spark.dv.enabled` work where the start-up hook did not run.
    """
    import _dv_spark_hook
    from dv_spark.spark.bridge.data_source import install_source

    install_source(spark)
    _dv_spark_hook.wrap_loaded()
    _dv_spark_hook.adopt(spark)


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


def history(
    table: str | os.PathLike[str],
    *,
    storage_options: Mapping[str, Any] | None = None,
    catalog: Catalog | str | None = None,
    relocate: bool = False,
) -> pa.Table:
    """The table's commits, newest first. It needs no Spark, and reads only metadata.

    The columns are `version`, `timestamp`, `operation`, `rows_added`, `rows_deleted`,
    `vectors_added` and `vectors_retired`. A count is null where the metadata does not tell.
    An updated row is both deleted and added, and one that was only copied to a new file is neither.
    """
    request = TableRequest(table, None, None, None, None, storage_options, catalog, relocate)
    return history_of(open_snapshot(request))
