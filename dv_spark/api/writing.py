"""The entry points for writing. Each makes at most one commit, and returns what it did."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dv_spark.formats.table_request import TableRequest

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

    from dv_spark.model.user_filters import Filters
    from dv_spark.spark.commands.purge.command import PurgeResult
    from dv_spark.spark.commands.result import Result
    from dv_spark.spark.pyspark_types import DataFrame, SparkSession


def delete(
    spark: SparkSession,
    table: str | os.PathLike[str],
    predicate: str,
    *,
    delete_mode: str = "dv",
    upgrade: bool = False,
    dry_run: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    catalog: Catalog | str | None = None,
) -> Result:
    """Deletes the rows for which a Spark SQL predicate is true, and rewrites no data file."""
    from dv_spark.spark.commands.delete import delete_rows

    request = TableRequest(table, storage_options=storage_options, catalog=catalog)
    return delete_rows(spark, request, predicate, delete_mode, upgrade, dry_run)


def upsert(
    spark: SparkSession,
    table: str | os.PathLike[str],
    changes: DataFrame | str | os.PathLike[str],
    *,
    keys: str | Sequence[str],
    order_by: str | Sequence[str] | None = None,
    deleted: str | None = None,
    delete_mode: str = "dv",
    partition_by: str | Sequence[str] | None = None,
    app_id: str | None = None,
    batch_id: int | None = None,
    merge_schema: bool = False,
    only_newer: bool = False,
    format: str | None = None,
    upgrade: bool = False,
    dry_run: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    catalog: Catalog | str | None = None,
) -> Result:
    """Applies inserts, updates and deletes to a table by key. It may create the table."""
    from dv_spark.spark.commands.upsert.arguments import Upsert
    from dv_spark.spark.commands.upsert.command import upsert_changes

    request = TableRequest(table, storage_options=storage_options, catalog=catalog)
    partitioning = None if partition_by is None else _listed(partition_by)
    job = Upsert(
        _listed(keys),
        _listed(order_by),
        deleted,
        delete_mode,
        partitioning,
        app_id,
        batch_id,
        merge_schema,
        only_newer,
        format,
        upgrade,
        dry_run,
    )
    return upsert_changes(spark, request, changes, job)


def migrate(
    spark: SparkSession,
    table: str | os.PathLike[str],
    *,
    to: str = "dv",
    upgrade: bool = False,
    dry_run: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    catalog: Catalog | str | None = None,
) -> Result:
    """Turns an Iceberg table's delete files into vectors, or with `to="pos"` into positions."""
    from dv_spark.spark.commands.migrate import migrate_deletes

    request = TableRequest(table, storage_options=storage_options, catalog=catalog)
    return migrate_deletes(spark, request, to, upgrade, dry_run)


def purge(
    spark: SparkSession,
    table: str | os.PathLike[str],
    *,
    min_deleted: float = 0.0,
    filters: Filters | None = None,
    dry_run: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    catalog: Catalog | str | None = None,
) -> PurgeResult:
    """Rewrites data files without their deleted rows. Readers see no change.

    It takes the files that may match `filters`, and of whose rows `min_deleted` or more are gone.
    """
    from dv_spark.spark.commands.purge.command import purge_table

    request = TableRequest(table, storage_options=storage_options, catalog=catalog)
    return purge_table(spark, request, min_deleted, filters, dry_run)


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
