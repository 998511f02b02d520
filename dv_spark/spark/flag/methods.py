"""What pyspark's methods do while `spark.dv.enabled` is on. The start-up hook calls these."""

import inspect
import logging
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pyspark.sql import DataFrame, DataFrameReader, SparkSession

from dv_spark.errors import CorruptVectorError, DvError, UnsupportedTableError
from dv_spark.spark.bridge.data_source import SOURCE_NAME, install_source, load_bridge, read_view
from dv_spark.spark.compat import JavaObject, field_of, has_data_source, java_of
from dv_spark.spark.conf import session_conf
from dv_spark.spark.flag import cache_ties
from dv_spark.spark.flag.connectors import CONNECTORS, Connector
from dv_spark.spark.flag.stand_in import open_in_place_of

Returned = TypeVar("Returned")
Method = Callable[..., Returned]
Positional = tuple[Any, ...]
Named = Mapping[str, Any]

_log = logging.getLogger("dv_spark")
_TABLE_BY_PATH = re.compile(r"\bdv\s*\.\s*`[^`]*/")


def load(
    original: Method[DataFrame], reader: DataFrameReader, arguments: Positional, named: Named
) -> DataFrame:
    spark, given = reader._spark, _bound(original, reader, arguments, named)
    name = _format(reader._jreader, given)
    if name == SOURCE_NAME:
        load_bridge(spark)
    if (connector := CONNECTORS.get(name)) is None:
        return original(reader, *arguments, **named)
    conf, has_jar = session_conf(spark), has_data_source(spark, name)
    try:
        options = _options(reader.format(name).options(**given.get("options", {})), given)
        view = open_in_place_of(spark, connector, options, conf, has_jar)
        if has_jar:
            cache_ties.remember(view.identity, connector, options)
        return read_view(spark, view, conf)
    except Exception as reason:
        # The connector might read such a table, and return deleted rows.
        if not has_jar or isinstance(reason, CorruptVectorError):
            raise
        _leave_to_connector(
            connector, str(reason) if isinstance(reason, DvError) else type(reason).__name__
        )
    return original(reader, *arguments, **named)


def native_only(
    original: Method[Returned], owner: Any, arguments: Positional, named: Named
) -> Returned:
    java = owner._jreader if hasattr(owner, "_jreader") else owner._jwrite
    name = _format(java, _bound(original, owner, arguments, named))
    if connector := CONNECTORS.get(name):
        reason = (
            f"{original.__qualname__} is a stream or a write, which spark.dv.enabled leaves out"
        )
        if not has_data_source(owner._spark, name):
            raise UnsupportedTableError(f"{reason}. Add the {name} connector's jar to the session.")
        _leave_to_connector(connector, reason)
    return original(owner, *arguments, **named)


def cacheable(
    original: Method[Returned], frame: DataFrame, arguments: Positional, named: Named
) -> Returned:
    """A view counts too, since SQL can cache it."""
    cache_ties.tie(frame)
    return original(frame, *arguments, **named)


def sql(
    original: Method[Returned], spark: SparkSession, arguments: Positional, named: Named
) -> Returned:
    """Adds the catalog `dv` when a query names it, unless the name is taken."""
    if (
        _TABLE_BY_PATH.search(str(arguments[0] if arguments else named.get("sqlQuery")))
        and not spark.conf.get("spark.sql.catalog.dv", None)
        and not spark.catalog.databaseExists("dv")
    ):
        install_source(spark)
    return original(spark, *arguments, **named)


def _bound(method: Method[object], owner: Any, arguments: Positional, named: Named) -> Named:
    return inspect.signature(method).bind(owner, *arguments, **named).arguments


def _format(java: JavaObject, given: Named) -> str:
    """Spark 3.5 has no accessors for a reader's state."""
    return str(given.get("format") or field_of(java, "source")).lower()


def _options(reader: DataFrameReader, given: Named) -> dict[str, str]:
    java, path = java_of(reader._spark.sparkContext._gateway), given.get("path")
    stated = field_of(reader._jreader, "extraOptions")
    if stated is None:
        raise UnsupportedTableError("This Spark hides a reader's options. Use dv_spark.read.")
    if (
        given.get("schema") is not None
        or field_of(reader._jreader, "userSpecifiedSchema").isDefined()
    ):
        raise UnsupportedTableError("A table has a schema of its own. Leave out schema().")
    options = java.to_dict(java.to_java_map(stated.originalMap()))
    if isinstance(path, list) and len(path) == 1:
        path = path[0]
    if path is not None and (not isinstance(path, str) or "path" in map(str.lower, options)):
        raise UnsupportedTableError("Give exactly one table, as text.")
    return options if path is None else {**options, "path": path}


def _leave_to_connector(connector: Connector, reason: str) -> None:
    _log.warning(
        "dv_spark leaves this to the %s connector: %s", connector.name, " ".join(reason.split())
    )
