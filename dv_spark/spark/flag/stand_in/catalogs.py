"""Puts dv_spark's catalogs in the place of those whose jar is absent, and takes them out again."""

from collections.abc import Set

from pyspark.sql import SparkSession

from dv_spark.formats.spark_catalogs import SESSION_CATALOG, SPARK_PREFIX
from dv_spark.formats.table_request import TableFormat
from dv_spark.spark.compat import connectors
from dv_spark.spark.compat.jvm import put_setting, sql_settings
from dv_spark.spark.compat.session_catalog import forget_unset_catalogs

_BUILT_IN = "builtin"
# Each class, whose absence calls for a stand-in, and that stand-in.
_STAND_INS = (
    (_BUILT_IN, TableFormat.DELTA, "dvspark.SessionStandIn"),
    (connectors.DELTA_CATALOG, TableFormat.DELTA, "dvspark.DeltaCatalogStandIn"),
    (connectors.ICEBERG_CATALOG, TableFormat.ICEBERG, "dvspark.IcebergCatalogStandIn"),
    (connectors.ICEBERG_SESSION_CATALOG, TableFormat.ICEBERG, "dvspark.IcebergSessionStandIn"),
)


def stand_in_for(spark: SparkSession, absent: Set[TableFormat]) -> None:
    """It changes the settings, since Spark copies those for caches and streams."""
    wanted = {}
    for original, kind, stand_in in _STAND_INS:
        wanted[original] = wanted[stand_in] = stand_in if kind in absent else original
    settings = {SPARK_PREFIX + SESSION_CATALOG: _BUILT_IN, **sql_settings(spark)}
    for key, value in settings.items():
        is_class = key.startswith(SPARK_PREFIX) and "." not in key.removeprefix(SPARK_PREFIX)
        if is_class and wanted.get(value, value) != value:
            put_setting(spark, key, None if wanted[value] == _BUILT_IN else wanted[value])
    forget_unset_catalogs(spark, {stand_in for *_, stand_in in _STAND_INS})


def has_session_stand_in(spark: SparkSession) -> bool:
    chosen = spark.conf.get(SPARK_PREFIX + SESSION_CATALOG, None)
    return any(chosen == stand_in for *_, stand_in in _STAND_INS)
