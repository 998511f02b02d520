"""The classes by which the connectors are known. `java/` reads their relations."""

from collections.abc import Mapping
from typing import Any

from pyspark.sql import SparkSession

from dv_spark.formats.table_request import TableFormat
from dv_spark.spark.compat.jvm import field_of, has_class, is_a

DELTA_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
ICEBERG_CATALOG = "org.apache.iceberg.spark.SparkCatalog"
ICEBERG_SESSION_CATALOG = "org.apache.iceberg.spark.SparkSessionCatalog"

_MISSING_CLASS = (
    "java.lang.ClassNotFoundException",
    "java.lang.NoClassDefFoundError",
    "org.apache.hadoop.fs.UnsupportedFileSystemException",
)
_DELTA_ANALYSIS = "org.apache.spark.sql.delta.DeltaAnalysisException"
_NO_EXTENSION = "DELTA_CONFIGURE_SPARK_SESSION_WITH_EXTENSION_AND_CATALOG"
_OLD_LOG_STORES = "org.apache.spark.sql.delta.storage."
_KNOWN_SPARKS = ("3.5.", "4.0.", "4.1.", "4.2.", "4.3.")


def present_in(spark: SparkSession) -> set[TableFormat]:
    telling = {TableFormat.DELTA: DELTA_CATALOG, TableFormat.ICEBERG: ICEBERG_CATALOG}
    return {kind for kind, name in telling.items() if has_class(spark, name)}


def with_public_log_stores(settings: Mapping[str, str]) -> dict[str, str]:
    """delta-spark still takes its log stores by the names that they have in its own package."""
    return {k: v.replace(_OLD_LOG_STORES, "io.delta.storage.") for k, v in settings.items()}


def format_of(reader_or_writer: Any) -> str:
    """pyspark keeps it only in the JVM, and Spark 3.5 has no accessor for it."""
    members = vars(reader_or_writer)
    return str(field_of(members.get("_jreader") or members["_jwrite"], "source"))


def save_mode_of(writer: Any) -> str:
    """Spark 4 has renamed the field."""
    in_jvm = vars(writer)["_jwrite"]
    return str(field_of(in_jvm, "curmode") or field_of(in_jvm, "mode"))


def is_from_a_missing_part(error: Exception) -> bool:
    """Whether a jar or Delta's session extension is absent, and nothing is wrong with the table."""
    cause = getattr(error, "java_exception", None) or getattr(error, "_origin", None)
    while cause is not None:
        if any(is_a(cause, name) for name in _MISSING_CLASS):
            return True
        if is_a(cause, _DELTA_ANALYSIS) and cause.getErrorClass() == _NO_EXTENSION:
            return True
        cause = cause.getCause()
    return False


def is_known_spark(version: str) -> bool:
    return version.startswith(_KNOWN_SPARKS)
