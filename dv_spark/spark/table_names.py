"""Finds the table that a name means in a session, as Spark SQL would."""

import os
import re
from dataclasses import replace

from pyspark.sql import SparkSession

from dv_spark.errors import MissingFileError, UnsupportedTableError
from dv_spark.formats.spark_catalogs import (
    METASTORE_KEYS,
    SESSION_CATALOG,
    SPARK_PREFIX,
    is_spark_catalog,
)
from dv_spark.formats.table_request import TableFormat, TableRequest
from dv_spark.spark.compat import parsing, session_catalog
from dv_spark.spark.conf import SessionConf

_PART = re.compile(r"\w+|`(?:[^`]|``)+`")
_NAME = re.compile(rf"({_PART.pattern})(\.({_PART.pattern}))*")


def in_session(spark: SparkSession, conf: SessionConf, request: TableRequest) -> TableRequest:
    """The request under the session's settings. A folder wins over a name that is spelt alike."""
    request, name = conf.applied_to(request), request.table
    if request.catalog is not None or not isinstance(name, str):
        return request
    if not _NAME.fullmatch(name) or os.path.exists(name):
        return request
    parts = _parts(name)
    if len(parts) == 2 and parts[0].lower() == TableFormat.DELTA.value and "/" in parts[1]:
        return replace(request, table=parts[1], format=TableFormat.DELTA)
    if len(parts) == 1 and session_catalog.is_temporary_view(spark, parts[0]):
        raise _no_table(name, "a temporary view")
    catalog, *rest = _qualified(spark, conf, parts)
    if catalog == SESSION_CATALOG:
        return _in_session_catalog(spark, conf, request, rest)
    if not is_spark_catalog(catalog, conf.sql):
        raise UnsupportedTableError(
            f"dv_spark cannot look up {name!r} in the catalog {catalog!r}. Give the table's path."
        )
    return _in_catalog(request, catalog, rest)


def is_a_session_catalogs_table(spark: SparkSession, conf: SessionConf, name: str) -> bool:
    """Of either format. A temporary view of that name makes no difference."""
    catalog, *rest = _qualified(spark, conf, parsing.name_parts(spark, name))
    is_there = catalog == SESSION_CATALOG and len(rest) == 2
    entry = session_catalog.entry_of(spark, *rest) if is_there else None
    return bool(entry and (entry.provider == TableFormat.DELTA.value or entry.metadata_file))


def _parts(name: str) -> list[str]:
    found = _PART.findall(name)
    return [part[1:-1].replace("``", "`") if part[0] == "`" else part for part in found]


def _qualified(spark: SparkSession, conf: SessionConf, parts: list[str]) -> list[str]:
    if len(parts) > 1 and parts[0].lower() == SESSION_CATALOG:
        return [SESSION_CATALOG, *parts[1:]]
    if len(parts) > 1 and SPARK_PREFIX + parts[0] in conf.sql:
        return parts
    namespace = _parts(spark.catalog.currentDatabase()) if len(parts) == 1 else []
    return [spark.catalog.currentCatalog(), *namespace, *parts]


def _in_catalog(request: TableRequest, catalog: str, parts: list[str]) -> TableRequest:
    if any("." in part or "/" in part for part in parts):
        raise UnsupportedTableError(
            f"dv_spark cannot look up {request.table!r}, which has a dot or a slash inside one "
            "of its parts. Give the table's metadata file."
        )
    return replace(request, table=".".join(parts), catalog=catalog)


def _in_session_catalog(
    spark: SparkSession, conf: SessionConf, request: TableRequest, parts: list[str]
) -> TableRequest:
    entry = session_catalog.entry_of(spark, *parts) if len(parts) == 2 else None
    if entry and entry.provider == TableFormat.DELTA.value:
        hadoop = {**request.hadoop, **entry.hadoop}
        return replace(request, table=entry.location, format=TableFormat.DELTA, hadoop=hadoop)
    if _is_reachable_iceberg_catalog(conf):
        return _in_catalog(request, SESSION_CATALOG, parts)
    if entry and entry.metadata_file:
        return replace(request, table=entry.metadata_file, format=TableFormat.ICEBERG)
    if entry:
        raise _no_table(str(request.table), f"of the kind {entry.provider!r}")
    raise MissingFileError(
        f"{request.table!r} is not a table: the session has none of that name, and there is no "
        "such folder. Give a table's name or its root folder, or its name with catalog=."
    )


def _is_reachable_iceberg_catalog(conf: SessionConf) -> bool:
    """A metastore inside the JVM has no address."""
    prefix = f"{SPARK_PREFIX}{SESSION_CATALOG}."
    is_hive = (
        conf.sql.get(prefix + "type", "hive") == "hive" and prefix + "catalog-impl" not in conf.sql
    )
    has_address = any(key in conf.sql for key in (prefix + "uri", *METASTORE_KEYS))
    return is_spark_catalog(SESSION_CATALOG, conf.sql) and (has_address or not is_hive)


def _no_table(name: str, what: str) -> UnsupportedTableError:
    return UnsupportedTableError(f"{name!r} is {what}. Give a Delta or an Iceberg table.")
