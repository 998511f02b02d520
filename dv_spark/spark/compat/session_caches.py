"""Makes a session see a commit, as it would one of the connector's own.

Three things would hold on to the old rows: an Iceberg catalog's loaded tables, Delta's log where
it is allowed to be stale, and Spark's cached plans.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from dv_spark.errors import DvError
from dv_spark.formats.spark_catalogs import (
    CONNECTOR_PACKAGE,
    SPARK_PREFIX,
    catalog_settings,
    is_spark_catalog,
)
from dv_spark.model.snapshot import Snapshot
from dv_spark.spark.compat import logical_plans
from dv_spark.spark.compat.jvm import call_private, field_of, has_jvm, items
from dv_spark.storage import paths

_DELTA_STALENESS = "spark.databricks.delta.stalenessLimit"
_SPARK_ERRORS = (Py4JError, PySparkException)


def refresh(
    spark: SparkSession, conf: Mapping[str, str], table: Snapshot, outdates_plans: bool = False
) -> None:
    """Outdated plans cannot read the table any more, and are uncached instead."""
    name = table.name
    if not has_jvm(spark):
        _refresh_remotely(spark, conf, table.location, name)
        return
    try:
        if name:
            _refresh_iceberg_catalogs(spark, conf, table.location, name)
        elif _DELTA_STALENESS in conf:
            _refresh_delta_log(spark, table.location)
        _refresh_cached_plans(spark, table.location, outdates_plans)
    except _SPARK_ERRORS as error:
        # A connector's message may quote its settings.
        raise DvError(
            f"This session's caches of {table.location!r} could not be refreshed "
            f"({type(error).__name__}). Run REFRESH TABLE, and see in the table's history whether "
            "the write was committed."
        ) from None


def _refresh_iceberg_catalogs(
    spark: Any, conf: Mapping[str, str], location: str, name: str
) -> None:
    """Any catalog may know the table. Only what one has loaded is touched, so none is connected."""
    manager = spark._jsparkSession.sessionState().catalogManager()
    for catalog_name in items(manager.listCatalogs(spark._jvm.scala.Option.empty())):
        if not conf.get(SPARK_PREFIX + catalog_name, "").startswith(CONNECTOR_PACKAGE):
            continue
        catalog = manager.catalog(catalog_name)
        with suppress(Py4JError):  # Iceberg's SparkCachedTableCatalog has none.
            catalog = catalog.icebergCatalog()
        loaded = field_of(catalog, "tableCache")
        for entry in loaded.asMap().entrySet().toArray() if loaded else ():
            identifier, table = entry.getKey(), entry.getValue()
            is_ours = identifier.toString() == name or _is_at(table, location)
            # DataFrames hold this very object, so evicting it would leave them behind.
            if is_ours and not _refreshed(table):
                catalog.invalidateTable(identifier)


def _is_at(iceberg_table: Any, location: str) -> bool:
    """A table that has just committed asks its catalog first, where it may be gone by now."""
    try:
        return paths.are_same(iceberg_table.location(), location)
    except _SPARK_ERRORS:
        return False


def _refreshed(iceberg_table: Any) -> bool:
    """It fails for a table that has been dropped or replaced, and for a fixed one."""
    try:
        iceberg_table.refresh()
    except _SPARK_ERRORS:
        return False
    return True


def _refresh_delta_log(spark: Any, location: str) -> None:
    tables = spark._jvm.io.delta.tables.DeltaTable
    with suppress(TypeError):  # py4j's way to say that the session has no delta-spark.
        tables.forPath(spark._jsparkSession, paths.to_hadoop(location)).detail().collect()


def _refresh_cached_plans(spark: Any, location: str, are_outdated: bool) -> None:
    session = spark._jsparkSession
    manager, stale = session.sharedState().cacheManager(), []
    for cached in items(field_of(manager, "cachedData")):
        sources = [
            each for each in logical_plans.sources(cached.plan(), location) if not each.is_pinned
        ]
        for table in filter(None, (source.iceberg_table for source in sources)):
            _refreshed(table)
        stale += [cached] * bool(sources)
    if stale and not are_outdated:
        # Spark's public ways miss a table in a subquery. One call drops all stale plans before
        # it builds any again, so that none is built on another's old rows.
        condition = spark._jvm.scala.collection.mutable.HashSet()
        for cached in stale:
            condition.add(cached)
        gateway = spark.sparkContext._gateway
        with suppress(*_SPARK_ERRORS):  # Another table of such a plan may be gone.
            call_private(gateway, manager, "recacheByCondition", session, condition)
            return
    for cached in stale:
        manager.uncacheQuery(session, cached.plan(), True, False)


def _refresh_remotely(
    spark: SparkSession, conf: Mapping[str, str], location: str, name: str | None
) -> None:
    """Spark Connect can only ask, and a server that cannot reach the table has not cached it."""
    if name is None:
        with suppress(PySparkException):
            spark.catalog.refreshByPath(paths.to_hadoop(location))
        return
    for catalog in (key.removeprefix(SPARK_PREFIX) for key in catalog_settings(conf)):
        if is_spark_catalog(catalog, conf):
            parts = (part.replace("`", "``") for part in (catalog, *name.split(".")))
            with suppress(PySparkException):
                spark.catalog.refreshTable(".".join(f"`{part}`" for part in parts))
