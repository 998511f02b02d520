"""Reaches a table's files as its connector would, or says why only the JVM can."""

import json
import os
import re
from collections.abc import Mapping

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.table_request import Resolved, TableFormat, TableRequest
from dv_spark.model.predicates import Predicate
from dv_spark.model.snapshot import Snapshot
from dv_spark.spark.flag.swap.messages import ResolvedTable, Session
from dv_spark.storage import paths
from dv_spark.storage.backends.libhdfs import LibHdfsBackend
from dv_spark.storage.gcs_settings import names_an_identity
from dv_spark.storage.hadoop_keys import DEFAULT_FILE_SYSTEM, KEYSTORES, store_keys

# Another class, such as a vendor's, may have credentials or encryption of its own.
KNOWN_CLASSES = {
    "file": ("LocalFileSystem",),
    "s3": (".S3AFileSystem",),
    "gs": ("com.google.cloud.hadoop.fs.gcs.GoogleHadoopFileSystem",),
    "abfs": (
        "org.apache.hadoop.fs.azurebfs.AzureBlobFileSystem",
        "org.apache.hadoop.fs.azurebfs.SecureAzureBlobFileSystem",
        "org.apache.hadoop.fs.azure.NativeAzureFileSystem",
        "org.apache.hadoop.fs.azure.NativeAzureFileSystem$Secure",
    ),
    "hdfs": ("org.apache.hadoop.hdfs.DistributedFileSystem",),
}
# The connector reaches each store either through Hadoop or by its own client, and never heeds both.
_OF_HADOOP = {"s3": ("fs.s3a.",), "gs": ("fs.gs.", "google.cloud."), "abfs": ("fs.azure.",)}
_OF_FILE_IO = {"gs": "gcs.", "abfs": "adls.", "hdfs": "hdfs."}
_GOOGLE_KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
_OF_PYICEBERG = re.compile(
    r"adls\.(sas-token|connection-string|credential|anon|(account|client|tenant|blob)-[a-z-]+)"
    r"|gcs\.(requester-pays|session-kwargs)"
)


def request_for(table: ResolvedTable, session: Session) -> TableRequest:
    location = table["location"]
    _require_reachable(table, location)
    if not paths.is_absolute(location) and session["working_folder"] != os.getcwd():
        raise UnsupportedTableError("Its path is relative, and Python has changed its folder.")
    file_io = frozenset(_heeded(table, table.get("file_io", {})).items())
    vended = [
        {"prefix": each["prefix"], "config": _heeded(table, each["config"])}
        for each in table.get("storage_credentials", [])
    ]
    return TableRequest(
        location,
        table["version"],
        time_zone=session["time_zone"],
        hadoop=_hadoop_keys(table),
        format=TableFormat(table["format"]),
        resolved=Resolved(
            table["table_id"], table.get("schema"), file_io, json.dumps(vended, sort_keys=True)
        ),
    )


def _hadoop_keys(table: ResolvedTable) -> dict[str, str]:
    own, found = table.get("file_io_stores", []), store_keys(table.get("hadoop", {}))
    unheeded = tuple(prefix for kind in own for prefix in _OF_HADOOP[kind])
    keys = {key: value for key, value in found.items() if not key.startswith(unheeded)}
    if keys and "gs" not in own and not names_an_identity(keys) and not keys.get(KEYSTORES):
        keys["fs.gs.auth.type"] = "COMPUTE_ENGINE"  # The connector's default, and not gcsfs's.
    return keys


def _heeded(table: ResolvedTable, settings: Mapping[str, str]) -> dict[str, str]:
    others = _OF_FILE_IO.keys() - set(table.get("file_io_stores", []))
    unheeded = tuple(_OF_FILE_IO[kind] for kind in others)
    return {
        key: value
        for key, value in settings.items()
        if not key.startswith(unheeded) and not _OF_PYICEBERG.fullmatch(key)
    }


def require_readable_files(table: ResolvedTable, snapshot: Snapshot, predicate: Predicate) -> None:
    """A table's files need not lie with its metadata."""
    for origin in snapshot.readable_origins(predicate):
        _require_reachable(table, origin)
        if isinstance(snapshot.store.backend(origin), LibHdfsBackend):
            raise UnsupportedTableError("It would take libhdfs, which the executors may lack.")


def _require_reachable(table: ResolvedTable, location: str) -> None:
    protocol = paths.protocol(location)
    kind = paths.store_kind(protocol)
    if kind not in KNOWN_CLASSES:
        raise _only_in_the_jvm(protocol)
    if kind in table.get("file_io_stores", ()):
        return
    is_on_default = not paths.has_scheme(table["location"]) and protocol == "file"
    hadoop = store_keys(table.get("hadoop", {}))
    default = paths.protocol(hadoop.get(DEFAULT_FILE_SYSTEM, ""))
    if is_on_default and default != "file":
        raise _only_in_the_jvm(default)
    if kind == "gs" and _GOOGLE_KEY_FILE in os.environ and not names_an_identity(hadoop):
        raise UnsupportedTableError(
            f"Only some versions of the GCS connector heed {_GOOGLE_KEY_FILE}. Set fs.gs.auth.type."
        )
    scheme = location.partition(":")[0].lower() if protocol == "s3" else protocol
    chosen = table.get("file_systems", {}).get(f"fs.{scheme}.impl")
    if chosen and not chosen.endswith(KNOWN_CLASSES[kind]):
        raise UnsupportedTableError(f"Its files are reached through {chosen}.")


def _only_in_the_jvm(protocol: str) -> UnsupportedTableError:
    return UnsupportedTableError(
        f"It is on {protocol}, which the JVM may be set up for and Python not."
    )
