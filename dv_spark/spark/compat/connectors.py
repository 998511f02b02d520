"""The classes by which the connectors are known. `java/` reads their relations."""

from pyspark.sql import SparkSession

from dv_spark.formats.table_request import TableFormat
from dv_spark.spark.compat.jvm import has_class

DELTA_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
ICEBERG_CATALOG = "org.apache.iceberg.spark.SparkCatalog"
ICEBERG_SESSION_CATALOG = "org.apache.iceberg.spark.SparkSessionCatalog"

_KNOWN_SPARKS = ("3.5.", "4.0.", "4.1.", "4.2.", "4.3.")


def present_in(spark: SparkSession) -> set[TableFormat]:
    telling = {TableFormat.DELTA: DELTA_CATALOG, TableFormat.ICEBERG: ICEBERG_CATALOG}
    return {kind for kind, name in telling.items() if has_class(spark, name)}


def is_known_spark(version: str) -> bool:
    return version.startswith(_KNOWN_SPARKS)
