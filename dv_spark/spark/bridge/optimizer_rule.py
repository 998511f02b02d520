"""Adds the rule of `optimizer/` to a session. Without it, scans take only what Spark offers."""

import warnings
from functools import cache

from pyspark.sql import SparkSession

from dv_spark.spark.bridge.jar import LOAD_ERRORS, Sources, load_jar, summary_of
from dv_spark.spark.compat import connectors
from dv_spark.spark.compat.jvm import JavaObject, gateway_of, java_session

_RULE = Sources("optimizer", ("dv_spark.spark.compat", "dv_spark.spark.bridge.optimizer"))


def add_to(spark: SparkSession) -> None:
    if connectors.is_known_spark(spark.version) and (rule := _rule(gateway_of(spark.sparkContext))):
        try:
            rule.install(java_session(spark))
        except LOAD_ERRORS as error:  # A vendor's Spark may keep its rules elsewhere.
            _warn(error)


@cache
def _rule(gateway: JavaObject) -> JavaObject:
    try:
        load_jar(gateway, _RULE)
        return gateway.jvm.dvspark.RefineScans
    except LOAD_ERRORS as error:
        _warn(error)
        return None


def _warn(error: Exception) -> None:
    warnings.warn(
        "dv_spark pushes no expressions or join keys into its scans, because its optimizer "
        f"rule does not fit this build of Spark ({summary_of(error)}).",
        RuntimeWarning,
        stacklevel=3,
    )
