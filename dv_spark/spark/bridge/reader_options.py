"""The options of `spark.read.format("dv")`, by the names that Delta and Iceberg users know."""

import re
from collections.abc import Mapping
from dataclasses import replace

from dv_spark.errors import ConfigError, MissingFileError, UnsupportedTableError, suggestion
from dv_spark.formats.table_request import TableFormat, TableRequest
from dv_spark.model.times import format_millis
from dv_spark.options import parse_boolean
from dv_spark.planning.table_view import TableView, open_table
from dv_spark.spark.conf import SessionConf
from dv_spark.storage.hadoop_keys import is_store_key

_VERSION_OPTIONS = ("versionAsOf", "snapshot-id", "branch", "tag")
_OPTIONS = ("path", "catalog", "relocate", "timestampAsOf", "as-of-timestamp", *_VERSION_OPTIONS)
_INCREMENTAL_OPTIONS = {
    "end-snapshot-id",
    "end-timestamp",
    "start-snapshot-id",
    "start-timestamp",
    "endingtimestamp",
    "endingversion",
    "readchangefeed",
    "skipchangecommits",
    "startingtimestamp",
    "startingversion",
}
_PATH_WITH_VERSION = re.compile(r"(.+)@[vV](\d+)")
_PATH_WITH_TIME = re.compile(r"(.+)@(\d{8})(\d{6})(\d{3})")


def open_with_options(
    options: Mapping[str, str], conf: SessionConf, kind: TableFormat | None = None
) -> TableView:
    request = conf.applied_to(replace(_parse(options), format=kind))
    try:
        return open_table(request)
    except MissingFileError:
        # A folder whose name really ends this way wins, as in delta-spark.
        travelling = _from_path_suffix(request)
        if travelling is None:
            raise
        return open_table(travelling)


def _parse(options: Mapping[str, str]) -> TableRequest:
    hadoop, given = {}, {}
    known = {name.lower(): name for name in _OPTIONS}
    for name, value in options.items():
        if is_store_key(name):
            hadoop[name] = value
        elif name.lower() in known:
            given[known[name.lower()]] = value
        elif name.lower() in _INCREMENTAL_OPTIONS:
            raise UnsupportedTableError(
                f"The option {name!r} asks for changes, and dv_spark reads only snapshots. "
                "Use the table's native connector."
            )
        elif name.lower() != "paths":
            raise ConfigError(f"Unknown option {name!r}. {suggestion(name, _OPTIONS)}")
    if "path" not in given or "paths" in options:
        raise ConfigError('Give exactly one table: spark.read.format("dv").load(path).')
    travel = [name for name in given if name not in ("path", "catalog", "relocate")]
    if len(travel) > 1:
        raise ConfigError(f"The options {' and '.join(travel)} each choose a snapshot. Give one.")
    try:
        relocate = parse_boolean(given.get("relocate", "false"))
        if "as-of-timestamp" in given:
            given["timestampAsOf"] = format_millis(int(given["as-of-timestamp"]))
    except (ValueError, OverflowError):
        raise ConfigError(
            "Give relocate as true or false, and as-of-timestamp in milliseconds since 1970."
        ) from None
    return TableRequest(
        given["path"],
        version=next((given[name] for name in _VERSION_OPTIONS if name in given), None),
        timestamp=given.get("timestampAsOf"),
        catalog=given.get("catalog"),
        relocate=relocate,
        hadoop=hadoop,
    )


def _from_path_suffix(request: TableRequest) -> TableRequest | None:
    if request.version is None and request.timestamp is None:
        if match := _PATH_WITH_VERSION.fullmatch(str(request.table)):
            return replace(request, table=match[1], version=match[2])
        if match := _PATH_WITH_TIME.fullmatch(str(request.table)):
            return replace(request, table=match[1], timestamp=f"{match[2]}T{match[3]}.{match[4]}")
    return None
