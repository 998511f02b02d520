"""Reaches a table's files as its connector would, or says why only the JVM can."""

import json
import os

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.table_request import Resolved, TableFormat, TableRequest
from dv_spark.model.predicates import Predicate
from dv_spark.model.snapshot import Snapshot
from dv_spark.spark.flag.swap.messages import ResolvedTable, Session
from dv_spark.storage import paths
from dv_spark.storage.hadoop_keys import store_keys

# Another class, such as a vendor's, may have credentials or encryption of its own.
_KNOWN_CLASSES = {"file": "LocalFileSystem", "s3": ".S3AFileSystem"}


def request_for(table: ResolvedTable, session: Session) -> TableRequest:
    location = table["location"]
    _require_reachable(table, location)
    if not paths.is_absolute(location) and session["working_folder"] != os.getcwd():
        raise UnsupportedTableError("Its path is relative, and Python has changed its folder.")
    hadoop = {} if "s3" in table.get("file_io_stores", ()) else table.get("hadoop", {})
    credentials = json.dumps(table.get("storage_credentials", []), sort_keys=True)
    return TableRequest(
        location,
        table["version"],
        time_zone=session["time_zone"],
        hadoop=store_keys(hadoop),
        format=TableFormat(table["format"]),
        resolved=Resolved(
            table["table_id"], table.get("schema"), frozenset(_file_io(table).items()), credentials
        ),
    )


def _file_io(table: ResolvedTable) -> dict[str, str]:
    settings, vended = dict(table.get("file_io", {})), table.get("storage_credentials", [])
    for credential in vended:
        if len(vended) > 1 or not table["location"].startswith(credential["prefix"]):
            raise UnsupportedTableError("Its catalog hands out credentials for several locations.")
        settings |= credential["config"]
    return settings


def require_readable_files(table: ResolvedTable, snapshot: Snapshot, predicate: Predicate) -> None:
    """A table's files need not lie with its metadata."""
    for origin in snapshot.readable_origins(predicate):
        _require_reachable(table, origin)
        snapshot.store.connect(origin)


def _require_reachable(table: ResolvedTable, location: str) -> None:
    protocol = paths.protocol(location)
    if protocol not in _KNOWN_CLASSES:
        raise _only_in_the_jvm(protocol)
    if protocol in table.get("file_io_stores", ()):
        return
    is_on_default = not paths.has_scheme(table["location"]) and protocol == "file"
    default = paths.protocol(table.get("default_file_system", ""))
    if is_on_default and default != "file":
        raise _only_in_the_jvm(default)
    scheme = location.partition(":")[0].lower() if protocol == "s3" else protocol
    chosen = table.get("file_systems", {}).get(scheme)
    if chosen and not chosen.endswith(_KNOWN_CLASSES[protocol]):
        raise UnsupportedTableError(f"Its files are reached through {chosen}.")


def _only_in_the_jvm(protocol: str) -> UnsupportedTableError:
    return UnsupportedTableError(
        f"It is on {protocol}, which the JVM may be set up for and Python not."
    )
