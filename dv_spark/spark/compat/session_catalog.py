"""Reads the session catalog's entries. Spark's public ways fail where a connector is absent."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from pyspark.sql import SparkSession

from dv_spark.formats.spark_catalogs import SPARK_PREFIX
from dv_spark.spark.compat.jvm import (
    field_of,
    gateway_of,
    has_jvm,
    items,
    java_of,
    jvm_of,
    session_state,
)
from dv_spark.storage.hadoop_keys import store_keys


@dataclass(frozen=True, repr=False)
class Entry:
    provider: str  # In lower case.
    location: str = ""
    metadata_file: str | None = None  # Iceberg's, where a metastore keeps it.
    hadoop: Mapping[str, str] = field(default_factory=dict)  # From the table's OPTIONS.


def is_temporary_view(spark: SparkSession, name: str) -> bool:
    if has_jvm(spark):
        return bool(session_state(spark).catalog().getRawTempView(name).isDefined())
    quoted = _quoted(name)
    return spark.catalog.tableExists(quoted) and spark.catalog.getTable(quoted).isTemporary


def entry_of(spark: SparkSession, database: str, name: str) -> Entry | None:
    if not has_jvm(spark):
        return _described(spark, _quoted("spark_catalog", database, name))
    jvm, catalog = jvm_of(spark), session_state(spark).catalog()
    identifier = jvm.org.apache.spark.sql.catalyst.TableIdentifier(name, jvm.scala.Some(database))
    if not catalog.tableExists(identifier):
        return None
    table, java = catalog.getTableMetadata(identifier), java_of(gateway_of(spark.sparkContext))
    if table.storage().locationUri().isEmpty() or table.provider().isEmpty():
        return Entry(table.tableType().name().lower())
    properties = java.to_dict(java.to_java_map(table.properties()))
    options = java.to_dict(java.to_java_map(table.storage().properties()))
    is_iceberg = properties.get("table_type", "").lower() == "iceberg"
    return Entry(
        table.provider().get().lower(),
        jvm.org.apache.hadoop.fs.Path(table.location()).toString(),
        properties.get("metadata_location") if is_iceberg else None,
        store_keys(options),
    )


def forget_unset_catalogs(spark: SparkSession, classes: Set[str]) -> None:
    """Spark keeps a catalog that it has loaded, whatever its setting says later."""
    loaded = field_of(session_state(spark).catalogManager(), "catalogs")
    for entry in items(loaded.toList()) if loaded else ():
        name, kind = entry._1(), entry._2().getClass().getName()
        if kind in classes and spark.conf.get(SPARK_PREFIX + name, None) != kind:
            loaded.remove(name)


def _described(spark: SparkSession, name: str) -> Entry | None:
    if not spark.catalog.tableExists(name):
        return None
    # The details follow the columns, so they win over a column that is named like one.
    details = {row[0]: row[1] for row in spark.sql(f"DESCRIBE TABLE EXTENDED {name}").collect()}
    return Entry(details.get("Provider", "view").lower(), details.get("Location", ""))


def _quoted(*parts: str) -> str:
    return ".".join(f"`{part.replace('`', '``')}`" for part in parts)
