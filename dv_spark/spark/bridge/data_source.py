"""Installs the bridge in a session, and reads tables through it."""

import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from weakref import WeakSet

from pyspark import SparkContext
from pyspark.sql import DataFrame, SparkSession

from dv_spark.errors import ConfigError
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.schema import without_variants
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import TableView, open_table
from dv_spark.spark.batches import plain_dataframe
from dv_spark.spark.bridge import optimizer_rule
from dv_spark.spark.bridge.callback import Callback
from dv_spark.spark.bridge.jar import LOAD_ERRORS, Sources, load_jar, summary_of
from dv_spark.spark.bridge.messages import TableDescription
from dv_spark.spark.bridge.planner import TablePlanner
from dv_spark.spark.bridge.reader_options import open_with_options
from dv_spark.spark.compat.callbacks import start_callback_server
from dv_spark.spark.compat.jvm import JavaObject, gateway_of, has_jvm, java_context
from dv_spark.spark.conf import SessionConf, jvm_session_conf, session_conf
from dv_spark.spark.table_names import in_session

SOURCE_NAME = "dv"  # As in DvSource.java.
# Stands for a table that `read` has opened, so that no credential becomes a reader option. Its
# value is the table's identity, because Spark compares options when it looks in its cache.
_OPENED_OPTION = "dv.opened"

_BRIDGE = Sources("bridge", ("dv_spark.spark.bridge",), data_sources=("DvSource",))

_lock = threading.RLock()
_contexts_with_jar: WeakSet[SparkContext] = WeakSet()
_opened: dict[str, TableView] = {}


class BridgeUnavailable(ConfigError):
    pass


@dataclass(frozen=True)
class _LoadFailure:
    reason: str


class _Opener(Callback):
    def on_open(self, objects: JavaObject, options: Mapping[str, str]) -> TableDescription:
        if view := _opened.get(options.get(_OPENED_OPTION, "")):
            planner = TablePlanner(view)
        else:
            planner = open_planner(open_with_options, options, jvm_session_conf(objects.get(0)))
        objects.add(planner)
        return planner.describe()


def open_planner(
    open_view: Callable[[Mapping[str, str], SessionConf], TableView],
    options: Mapping[str, str],
    conf: SessionConf,
) -> TablePlanner:
    def reopen(more: Mapping[str, str]) -> TableView:
        return _fitted(open_view({**options, **more}, conf), conf)

    return TablePlanner(reopen({}), reopen)


def read_table(spark: SparkSession, request: TableRequest) -> DataFrame:
    conf = session_conf(spark)
    # Opened here rather than from the JVM, so that a failure is raised as itself.
    return read_view(spark, open_table(in_session(spark, conf, request)), conf)


def read_view(spark: SparkSession, view: TableView, conf: SessionConf) -> DataFrame:
    view = _fitted(view, conf)
    try:
        load_bridge(spark)
    except BridgeUnavailable as reason:
        _warn_once(str(reason))
        return plain_dataframe(spark, Query.of(view, conf.settings))
    with _lock:
        _opened[view.identity] = view
        try:
            return spark.read.format(SOURCE_NAME).option(_OPENED_OPTION, view.identity).load()
        finally:
            del _opened[view.identity]


def install_source(spark: SparkSession) -> None:
    try:
        load_bridge(spark)
    except BridgeUnavailable as reason:
        raise ConfigError(
            f'format("dv") is not available: {reason}. Use dv_spark.read(spark, table) instead.'
        ) from None
    spark.conf.set("spark.sql.catalog.dv", "dvspark.DvCatalog")


def _fitted(view: TableView, conf: SessionConf) -> TableView:
    if conf.has_variant:
        return view
    return replace(view, columns=tuple(map(without_variants, view.columns)))


def load_bridge(spark: SparkSession) -> None:
    if not has_jvm(spark):
        raise BridgeUnavailable("Spark Connect gives no access to the JVM")
    context = spark.sparkContext
    with _lock:
        jar = _bridge_in(gateway_of(context))
        if isinstance(jar, _LoadFailure):
            raise BridgeUnavailable(f"the bridge to the JVM did not load ({jar.reason})")
        if context not in _contexts_with_jar:
            java_context(context).addJar(str(jar))
            _contexts_with_jar.add(context)
        optimizer_rule.add_to(spark)


@cache
def _bridge_in(gateway: JavaObject) -> Path | _LoadFailure:
    """The jar that this JVM has loaded, or why it could not. The JVM outlives its sessions."""
    try:
        jar = load_jar(gateway, _BRIDGE)
        start_callback_server(gateway)
        gateway.jvm.dvspark.Planner.setOpener(_Opener())
    except LOAD_ERRORS as error:
        return _LoadFailure(summary_of(error))
    return jar


@cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"dv_spark reads without automatic pushdown, because {reason}. "
        "Pass columns= and filters= to read less.",
        RuntimeWarning,
        stacklevel=4,
    )
