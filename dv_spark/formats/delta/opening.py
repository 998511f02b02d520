"""Opens a Delta table by its folder."""

from dataclasses import replace
from functools import partial

from dv_spark.errors import ConfigError
from dv_spark.formats.delta.metadata.actions import reading
from dv_spark.formats.delta.metadata.checkpoint_fallback import build_for_audit, build_version
from dv_spark.formats.delta.metadata.history import version_at
from dv_spark.formats.delta.metadata.log import Log
from dv_spark.formats.delta.snapshot import DeltaSnapshot
from dv_spark.formats.table_request import TableFormat, TableRequest


def open_folder(request: TableRequest, location: str) -> DeltaSnapshot | None:
    log = Log(request.store_at(location), location)
    if not log.exists:
        return None
    build = partial(DeltaSnapshot, log, request.time_zone, partial(_reopen, request, location))
    with reading(log.folder):
        wanted = _version(log, request)
        if not request.keeps_faults:
            snapshot = build_version(log, wanted, partial(build, wanted))
            request.require_same_table(location, snapshot.replay.metadata.get("id"))
            return snapshot
        snapshot, faults = build_for_audit(log, wanted, build)
        snapshot.metadata_faults = faults
        return snapshot


def _version(log: Log, request: TableRequest) -> int:
    if (timestamp_ms := request.timestamp_ms()) is not None:
        properties = build_version(log, log.latest_version, lambda replay: replay.properties)
        return version_at(log, properties, timestamp_ms)
    if request.version is None:
        return log.latest_version
    if not request.has_numbered_version:
        raise ConfigError(f"{request.version!r} is not a Delta version. Give a whole number.")
    return int(request.version)


def _reopen(request: TableRequest, location: str) -> DeltaSnapshot:
    request = replace(request, version=None, timestamp=None, format=TableFormat.DELTA)
    if snapshot := open_folder(request, location):
        return snapshot
    raise request.no_table_at(location)
