"""Tells from a session's settings which of its catalogs dv_spark can open tables in."""

from collections.abc import Mapping

SPARK_PREFIX = "spark.sql.catalog."
SESSION_CATALOG = "spark_catalog"
CONNECTOR_PACKAGE = "org.apache.iceberg.spark."
# The classes that the flag puts in the connector's place where its jar is absent.
_STAND_INS = "dvspark.Iceberg"
# Where a Hive catalog without a `uri` finds one. The last that is set wins.
METASTORE_KEYS = ("spark.hadoop.hive.metastore.uris", "hive.metastore.uris")
METASTORE_CATALOG_KEYS = ("metastore.catalog.default", "spark.hadoop.metastore.catalog.default")


def catalog_settings(conf: Mapping[str, str]) -> dict[str, str]:
    of_hive = METASTORE_KEYS + METASTORE_CATALOG_KEYS
    return {k: v for k, v in conf.items() if k.startswith(SPARK_PREFIX) or k in of_hive}


def is_spark_catalog(name: str, conf: Mapping[str, str]) -> bool:
    return conf.get(SPARK_PREFIX + name, "").startswith((CONNECTOR_PACKAGE, _STAND_INS))
