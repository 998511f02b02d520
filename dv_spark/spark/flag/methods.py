"""What the start-up hook calls, once a session has had `spark.dv.enabled` on.

`run` is the call that the job made, with its arguments.
"""

import inspect
import re
from functools import partial
from typing import Any
from weakref import WeakSet

from pyspark.errors import IllegalArgumentException, UnsupportedOperationException
from pyspark.sql import DataFrame, DataFrameReader, SparkSession

from dv_spark.errors import UnsupportedTableError
from dv_spark.spark.bridge.data_source import install_source, load_bridge
from dv_spark.spark.compat import connectors, parsing
from dv_spark.spark.compat.jvm import gateway_of, java_session, jvm_of, made_active
from dv_spark.spark.conf import session_conf
from dv_spark.spark.flag import session
from dv_spark.spark.flag.stand_in.catalogs import has_session_stand_in
from dv_spark.spark.flag.stand_in.connectors import CONNECTORS, Connector
from dv_spark.spark.flag.stand_in.opening import error_behind
from dv_spark.spark.table_names import is_a_session_catalogs_table

_TABLE_BY_PATH = re.compile(r"\bdv\s*\.\s*`[^`]*/")
_SPARING_MODES = ("ignore", "error", "errorifexists", "default")

# Sessions that have a connector's jar but lack another part of it, as a load has shown.
_half_set_up: "WeakSet[SparkSession]" = WeakSet()


def settings_changed(spark: SparkSession, is_on: bool) -> None:
    if is_on:
        session.switch_on(spark)
    else:
        session.switch_off(spark)


def sql(run: "partial[DataFrame]", spark: SparkSession, text: str) -> DataFrame:
    # The catalog `dv` is added only once a query names it, since it would hide a database `dv`.
    if (
        _TABLE_BY_PATH.search(text)
        and not spark.conf.get("spark.sql.catalog.dv", None)
        and not spark.catalog.databaseExists("dv")
    ):
        install_source(spark)
    is_plain = len(run.args) + len(run.keywords) == 2
    if is_plain and _names_a_delta_table(spark, text):
        return DataFrame(jvm_of(spark).dvspark.StandInSource.name(java_session(spark), text), spark)
    return run()


def _names_a_delta_table(spark: SparkSession, text: str) -> bool:
    """Without Delta's jar. The words come first, since they spare most statements the JVM."""
    return (
        all(word in text.lower() for word in ("create", "delta"))
        and CONNECTORS["delta"].format not in connectors.present_in(spark)
        and has_session_stand_in(spark)
        and parsing.provider_of_new_table(spark, text) == "delta"
    )


def load(run: "partial[DataFrame]", reader: DataFrameReader) -> DataFrame:
    spark = reader._spark
    try:
        return run()
    except Exception as error:
        connector = _connector_of(run, reader)
        if connector is None or not connectors.is_from_a_missing_part(error):
            raise
        if connector.format in connectors.present_in(spark):
            _half_set_up.add(spark)
            try:
                return _load_in_place_of(connector, run, reader)
            except Exception:
                raise error from None
    return _load_in_place_of(connector, run, reader)


def _load_in_place_of(
    connector: Connector, run: "partial[DataFrame]", reader: DataFrameReader
) -> DataFrame:
    spark, call = reader._spark, _bound(run)
    load_bridge(spark)
    session.load_stand_ins(gateway_of(spark.sparkContext))
    call.arguments["format"] = connector.stand_in
    try:
        with made_active(spark):
            return run.func(*call.args, **call.kwargs)
    except UnsupportedOperationException:
        raise UnsupportedTableError(
            "A table has a schema of its own. Leave out schema()."
        ) from None
    except IllegalArgumentException as relayed:
        # Only its text has passed through the JVM.
        raise error_behind(str(relayed)) or relayed from None
    finally:
        reader.format(connector.name)


def require_connector(run: "partial[Any]", owner: Any) -> None:
    """For a write or a stream."""
    spark, method = owner._spark, run.func.__qualname__
    connector = _connector_of(run, owner)
    if connector and connector.format not in connectors.present_in(spark):
        raise UnsupportedTableError(
            f"{method} is a stream or a write, which spark.dv.enabled leaves out. "
            f"Add the {connector.name} connector's jar to the session."
        )
    # Spark would drop the table first, and does not see that the query may be reading it.
    name = _bound(run).arguments.get("name")
    if (
        name
        and (spark in _half_set_up or has_session_stand_in(spark))
        and _save_mode(run, owner) not in _SPARING_MODES
        and is_a_session_catalogs_table(spark, session_conf(spark), name)
    ):
        raise UnsupportedTableError(
            f"{method} would change {name!r}, which spark.dv.enabled only reads. "
            "Add the table's connector to the session, with its extension and its catalog."
        )


def _bound(run: "partial[Any]") -> inspect.BoundArguments:
    return inspect.signature(run.func).bind(*run.args, **run.keywords)


def _save_mode(run: "partial[Any]", owner: Any) -> str:
    return str(_bound(run).arguments.get("mode") or connectors.save_mode_of(owner)).lower()


def _connector_of(run: "partial[Any]", owner: Any) -> Connector | None:
    chosen = _bound(run).arguments.get("format") or connectors.format_of(owner)
    return CONNECTORS.get(str(chosen).lower())
