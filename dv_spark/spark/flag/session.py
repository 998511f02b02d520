"""Brings a session in line with its flag: the swap beside a connector, a stand-in without one."""

import threading
from functools import cache

from pyspark.sql import SparkSession

from dv_spark.formats.table_request import TableFormat
from dv_spark.spark.bridge.data_source import BridgeUnavailable, load_bridge
from dv_spark.spark.bridge.jar import LOAD_ERRORS, Sources, load_jar, summary_of
from dv_spark.spark.compat import connectors
from dv_spark.spark.compat.jvm import JavaObject, gateway_of, java_session
from dv_spark.spark.flag import reports
from dv_spark.spark.flag.stand_in import catalogs
from dv_spark.spark.flag.stand_in.opening import StandInOpener
from dv_spark.spark.flag.swap.decider import Decider

_SWAP = Sources("swap", ("dv_spark.spark.flag.swap",))
_STAND_INS = Sources("stand-ins", ("dv_spark.spark.flag.stand_in",), ("StandInSource$Delta",))

_lock = threading.RLock()


def switch_on(spark: SparkSession) -> None:
    """It may be called again at any time. The JVM's side looks at the flag for each query."""
    present = connectors.present_in(spark)
    try:
        with _lock:
            load_bridge(spark)
            if present:
                _add_swap(spark)
            absent = set(TableFormat) - present
            if not absent or load_stand_ins(gateway_of(spark.sparkContext)):
                catalogs.stand_in_for(spark, absent)
    except BridgeUnavailable as reason:
        reports.inactive(str(reason))


def switch_off(spark: SparkSession) -> None:
    with _lock:
        catalogs.stand_in_for(spark, absent=set())


def _add_swap(spark: SparkSession) -> None:
    if not connectors.is_known_spark(spark.version):
        reports.unknown_version(f"Spark {spark.version}")
    elif rule := _swap_rule(gateway_of(spark.sparkContext)):
        try:
            rule.install(java_session(spark))
        except LOAD_ERRORS as error:
            reports.unknown_version(f"this build of Spark ({summary_of(error)})")


@cache
def _swap_rule(gateway: JavaObject) -> JavaObject:
    try:
        load_jar(gateway, _SWAP)
        rule = gateway.jvm.dvspark.SwapScans
        rule.setPython(Decider())
    except LOAD_ERRORS as error:
        reports.unknown_version(f"this build of Spark ({summary_of(error)})")
        return None
    return rule


@cache
def load_stand_ins(gateway: JavaObject) -> bool:
    try:
        load_jar(gateway, _STAND_INS)
        gateway.jvm.dvspark.StandInSource.setPython(StandInOpener())
    except LOAD_ERRORS as error:
        reports.inactive(f"the stand-ins for absent connectors did not load ({summary_of(error)})")
        return False
    return True
