"""Tells from a session's settings which of its catalogs dv_spark can open tables in."""

from collections.abc import Mapping

SPARK_PREFIX = "spark.sql.catalog."


def is_spark_catalog(name: str, conf: Mapping[str, str]) -> bool:
    return conf.get(SPARK_PREFIX + name, "").startswith("org.apache.iceberg.spark.")
