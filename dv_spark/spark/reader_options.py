"""The options of `spark.read.format("dv")`, by the names that Delta and Iceberg users know."""

import re
from collections.abc import Mapping
from dataclasses import replace

from dv_spark.errors import ConfigError, MissingFileError, UnsupportedTableError, suggestion
from dv_spark.spark.conf import SessionConf
from dv_spark.storage.s3_settings import S3A_PREFIX
from dv_spark.tables.opening import TableRequest, TableView, open_table

_OPTIONS = ("path", "versionAsOf", "timestampAsOf")
_INCREMENTAL_OPTIONS = {
    "endingtimestamp",
    "endingversion",
    "readchangefeed",
    "skipchangecommits",
    "startingtimestamp",
    "startingversion",
}
_PATH_WITH_VERSION = re.compile(r"(.+)@[vV](\d+)")
_PATH_WITH_TIME = re.compile(r"(.+)@(\d{8})(\d{6})(\d{3})")


def open_with_options(options: Mapping[str, str], conf: SessionConf) -> TableView:
    request = _parse(options, conf)
    try:
        return open_table(request)
    except MissingFileError:
        # A folder whose name really ends this way wins, as in delta-spark.
        travelling = _from_path_suffix(request)
        if travelling is None:
            raise
        return open_table(travelling)


def _parse(options: Mapping[str, str], conf: SessionConf) -> TableRequest:
    s3a, given = dict(conf.s3a), {}
    known = {name.lower(): name for name in _OPTIONS}
    for name, value in options.items():
        if name.startswith(S3A_PREFIX):
            s3a[name] = value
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
    return TableRequest(
        given["path"],
        version=given.get("versionAsOf"),
        timestamp=given.get("timestampAsOf"),
        time_zone=conf.time_zone,
        s3a=s3a,
    )


def _from_path_suffix(request: TableRequest) -> TableRequest | None:
    if request.version is None and request.timestamp is None:
        if match := _PATH_WITH_VERSION.fullmatch(str(request.table)):
            return replace(request, table=match[1], version=match[2])
        if match := _PATH_WITH_TIME.fullmatch(str(request.table)):
            return replace(request, table=match[1], timestamp=f"{match[2]}T{match[3]}.{match[4]}")
    return None
