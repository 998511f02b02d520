"""Opens a table in place of its absent connector, if the answer will be the connector's."""

import os
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from dv_spark.errors import DvError, UnsupportedTableError, suggestion
from dv_spark.formats.opening import find_table
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.transaction import AbsentTable
from dv_spark.planning.table_view import TableView
from dv_spark.spark.bridge import wire
from dv_spark.spark.bridge.callback import Callback
from dv_spark.spark.bridge.data_source import open_planner
from dv_spark.spark.bridge.messages import TableDescription
from dv_spark.spark.bridge.reader_options import open_with_options
from dv_spark.spark.compat.jvm import JavaObject
from dv_spark.spark.conf import SessionConf, jvm_session_conf
from dv_spark.spark.flag.session_settings import OF_FILES, OF_SNAPSHOTS, require_followed_settings
from dv_spark.spark.flag.stand_in.connectors import CONNECTORS, Connector
from dv_spark.spark.flag.swap.stores import KNOWN_CLASSES
from dv_spark.storage import paths
from dv_spark.storage.hadoop_keys import DEFAULT_FILE_SYSTEM, is_store_key

# They change how the connector reads, and never what.
_IGNORED_OPTIONS = {
    *("mergeschema", "split-size", "lookback", "file-open-cost", "batch-size", "locality"),
    *("vectorization-enabled", "aggregate-push-down-enabled"),
}
# Enough for the threads that may fail at one time.
_recent_errors: deque[DvError] = deque(maxlen=64)


class StandInOpener(Callback):
    def on_open(
        self,
        objects: JavaObject,
        options: Mapping[str, str],
        connector: str,
        working_folder: str,
        may_be_absent: bool,
    ) -> TableDescription | None:
        session = objects.get(0)
        conf = jvm_session_conf(session)
        open_view = partial(_open_in_place_of, CONNECTORS[connector], session, working_folder)
        try:
            planner = open_planner(open_view, options, conf)
        except DvError as error:
            if may_be_absent and _is_absent(CONNECTORS[connector], options["path"], conf):
                return None
            _recent_errors.append(type(error)(*error.args))  # Without the frames that it holds.
            raise
        objects.add(planner)
        return planner.describe()


def error_behind(message: str) -> DvError | None:
    """The error of a recent open that the JVM has relayed in this message."""
    return next(
        (each for each in list(_recent_errors) if wire.describe_error(each) in message), None
    )


def _is_absent(connector: Connector, name: str, conf: SessionConf) -> bool:
    request = conf.applied_to(TableRequest(name, format=connector.format))
    try:
        return isinstance(find_table(request), AbsentTable)
    except DvError:
        return False


def _open_in_place_of(
    connector: Connector,
    session: JavaObject,
    working_folder: str,
    options: Mapping[str, str],
    conf: SessionConf,
) -> TableView:
    require_followed_settings(conf.sql, {**OF_FILES, **OF_SNAPSHOTS})
    options = _understood(connector, options)
    path = options.pop(next((name for name in options if name.lower() == "path"), ""), "")
    is_name = connector.loads_names and "/" not in path
    if path and not paths.has_scheme(path) and not is_name:
        default = session.sessionState().newHadoopConf().get(DEFAULT_FILE_SYSTEM)
        path = _on_file_system(default, working_folder, path)
    view = open_with_options({**options, "path": path}, conf, connector.format)
    return replace(view, stands_in=True)


def _understood(connector: Connector, options: Mapping[str, str | None]) -> dict[str, str]:
    kept = {}
    for name, value in options.items():
        if name.lower() in _IGNORED_OPTIONS:
            continue
        # Spark takes digits for seconds since 1970.
        if value is None or (name.lower() == "timestampasof" and value.isdecimal()):
            raise UnsupportedTableError(f"dv_spark cannot read the value of the option {name!r}.")
        if name.lower() == "paths":
            raise UnsupportedTableError("Give exactly one table, as text.")
        is_known = name.lower() in map(str.lower, connector.options)
        if not is_known and not (connector.takes_store_options and is_store_key(name)):
            raise UnsupportedTableError(
                f"dv_spark reads only snapshots, and has no option {name!r} for {connector.name}. "
                f"{suggestion(name, connector.options)}"
            )
        kept[name] = value
    return kept


def _on_file_system(default: str, working_folder: str, path: str) -> str:
    if paths.is_local(default):
        # A connector starts from the JVM's folder, which os.chdir does not move.
        return os.path.join(working_folder, path)
    protocol = paths.protocol(default)
    if paths.store_kind(protocol) not in KNOWN_CLASSES or not path.startswith("/"):
        raise UnsupportedTableError(
            f"The table is on {protocol}, which the JVM may be set up for and Python not. Give "
            "dv_spark.read its full URL and storage_options."
        )
    return paths.resolve(default, path)
