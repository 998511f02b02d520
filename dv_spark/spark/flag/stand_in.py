"""Opens a table in place of its native connector, if the answer will be the connector's."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from dv_spark.errors import UnsupportedTableError, suggestion
from dv_spark.model.schema import require_spark_types
from dv_spark.planning.table_view import TableView
from dv_spark.spark.bridge.data_source import load_bridge
from dv_spark.spark.bridge.reader_options import open_with_options
from dv_spark.spark.compat import jvm_of, session_state
from dv_spark.spark.conf import SessionConf
from dv_spark.spark.flag.connectors import Connector
from dv_spark.spark.worker import workers_have_package
from dv_spark.storage import paths
from dv_spark.storage.s3_settings import S3A_PREFIX

# They change how the connector reads, and never what.
_IGNORED_OPTIONS = {
    *("mergeschema", "split-size", "lookback", "file-open-cost", "batch-size", "locality"),
    *("vectorization-enabled", "aggregate-push-down-enabled"),
}
# Session settings that change what a connector reads, and the values with which they do.
_CHANGING_SETTINGS = {
    r"spark\.wap\..*|spark\.datasource\.iceberg\..*": r".*",
    r"spark\.sql\.files\.ignore(Missing|Corrupt)Files": r"true",
    r"spark\.sql\.(legacy\.)?parquet\.(datetime|int96)RebaseModeInRead": r"legacy",
    r"spark\.sql\.parquet\.int96TimestampConversion": r"true",
}


def open_in_place_of(
    spark: SparkSession,
    connector: Connector,
    options: Mapping[str, str],
    conf: SessionConf,
    has_jar: bool,
) -> TableView:
    """Raises a DvError that gives the reason where it cannot."""
    for key, value in conf.sql.items():
        for name, changing in _CHANGING_SETTINGS.items():
            if re.fullmatch(name, key) and re.fullmatch(changing, value.strip(), re.I):
                raise UnsupportedTableError(
                    f"dv_spark does not follow the setting {key}. Unset it, or add the connector."
                )
    options = _understood(connector, options)
    path = options.pop(next((name for name in options if name.lower() == "path"), ""), "")
    is_name = connector.loads_names and "/" not in path
    if path and not paths.has_scheme(path) and not is_name:
        # A connector starts from the JVM's folder, which os.chdir does not move.
        path = os.path.join(jvm_of(spark).System.getProperty("user.dir"), path)
        default = session_state(spark).newHadoopConf().get("fs.defaultFS")
        _require_own_filesystem(default, ("file",))
    if has_jar:
        _require_own_filesystem(path)
    view = open_with_options({**options, "path": path}, conf, connector.format)
    view = replace(view, stands_in=True)
    load_bridge(spark)
    if has_jar:
        _require_no_late_refusal(view)
        if not workers_have_package(spark.sparkContext):
            raise UnsupportedTableError("The executors' Python cannot import dv_spark.")
    return view


def _understood(connector: Connector, options: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in options.items() if name.lower() not in _IGNORED_OPTIONS}
    for name, value in kept.items():
        is_known = name.lower() in map(str.lower, connector.options)
        # Spark takes digits for seconds since 1970.
        if value is None or (name.lower() == "timestampasof" and value.isdecimal()):
            raise UnsupportedTableError(f"dv_spark cannot read the value of the option {name!r}.")
        if not is_known and not (connector.takes_s3a_options and name.startswith(S3A_PREFIX)):
            raise UnsupportedTableError(
                f"dv_spark reads only snapshots, and has no option {name!r} for {connector.name}. "
                f"{suggestion(name, connector.options)}"
            )
    return kept


def _require_own_filesystem(location: str, own: tuple[str, ...] = ("file", "s3")) -> None:
    if paths.protocol(location) not in own:
        raise UnsupportedTableError(
            f"The table is on {paths.protocol(location)}, which the JVM may be set up for and "
            "Python not. Give dv_spark.read its full URL and storage_options."
        )


def _require_no_late_refusal(view: TableView) -> None:
    """Finds now what a query would find once it is too late to choose the connector."""
    require_spark_types(view.columns)
    if any(part.holds_variant for column in view.columns for part in column.walk()):
        raise UnsupportedTableError("The table has a variant, which its files may hold shredded.")
    files = view.snapshot.files()
    locations = pa.chunked_array([files.paths, files.vector_paths], pa.string())
    origins = pc.replace_substring_regex(locations.drop_null(), r"^([^/]*/(/[^/]*/)?).*", r"\1")
    for origin in origins.unique().to_pylist():
        _require_own_filesystem(origin)
        view.snapshot.store.connect(origin)
