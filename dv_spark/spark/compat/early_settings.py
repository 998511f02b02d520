"""Checks a session's settings before the session exists."""

from collections.abc import Mapping

from pyspark import SparkConf, SparkContext

from dv_spark.spark.compat.jvm import JavaObject


def check_sql_settings(settings: Mapping[str, str]) -> None:
    """Raises Spark's own error for a wrong value, here or among the running JVM's defaults.

    pyspark 4.1 asks the session how to word an error, so it recurses without end on an error
    that comes from the session's settings.
    """
    jvm: JavaObject = SparkContext._jvm
    trial = jvm.org.apache.spark.sql.internal.SQLConf()
    for key, value in {**dict(SparkConf().getAll()), **settings}.items():
        trial.setConfString(key, value)
