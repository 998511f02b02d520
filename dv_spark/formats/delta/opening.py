"""Opens a Delta table by its folder."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from dv_spark.errors import ConfigError, DvError
from dv_spark.formats.delta.metadata.actions import LogFile, reading
from dv_spark.formats.delta.metadata.checkpoint_fallback import build_for_audit, build_version
from dv_spark.formats.delta.metadata.history import version_at
from dv_spark.formats.delta.metadata.kept_replays import (
    Kept,
    kept_replays,
    outwait_clock_tick,
)
from dv_spark.formats.delta.metadata.log import Log, Segment
from dv_spark.formats.delta.metadata.replay import PartitionsChanged, Replay
from dv_spark.formats.delta.snapshot import DeltaSnapshot
from dv_spark.formats.delta.write.new_table import first_actions, require_vacant
from dv_spark.formats.table_request import TableFormat, TableRequest
from dv_spark.model.transaction import AbsentTable, Intent, Transaction
from dv_spark.storage.store import Listed, Store

Build = Callable[[Replay], DeltaSnapshot]


def open_folder(
    request: TableRequest, location: str, own: Kept | None = None
) -> DeltaSnapshot | None:
    """`own` is the version of a snapshot that advances, which the process may have let go."""
    store = request.store_at(location)
    known = [] if request.keeps_faults else kept_replays().of(store, location)
    known += [own] if own else []
    known.sort(key=lambda kept: kept.segment.version, reverse=True)
    log = _list(request, store, location, known)
    if not log.exists:
        return None
    build = partial(DeltaSnapshot, log, request.time_zone, partial(_reopen, request, location))
    with reading(log.folder):
        wanted = _version(log, request, known)
        if request.keeps_faults:
            snapshot, faults = build_for_audit(log, wanted, build)
            snapshot.metadata_faults = faults
            return snapshot
        snapshot = _built(log, wanted, build, known)
        request.require_same_table(location, snapshot.replay.metadata.get("id"))
        return snapshot


def absent_at(request: TableRequest, location: str) -> AbsentTable:
    """For a folder in which no table was found."""
    return _AbsentDeltaTable(request, location)


class _AbsentDeltaTable(AbsentTable):
    def __init__(self, request: TableRequest, location: str) -> None:
        self._request, self._location = request, location
        self.error = request.no_table_at(location)

    def begin(
        self, struct: Mapping[str, object], partition_by: Sequence[str], intent: Intent
    ) -> Transaction:
        request, location = self._request, self._location
        actions = first_actions(location, struct, partition_by, intent.session_settings)
        log = Log(request.store_at(location), location)
        require_vacant(log)
        # The snapshot is replayed from a commit that exists only here.
        data = "".join(json.dumps(action) + "\n" for action in actions).encode()
        draft = Listed("draft.json", len(data), None)
        fetched = {log.path(draft): LogFile(log.path(draft), data)}
        replay = Replay(log, Segment(-1, -1, [], [draft]), fetched=fetched)
        empty: DeltaSnapshot = DeltaSnapshot(
            log, request.time_zone, lambda *_: open_folder(request, location) or empty, replay
        )
        return empty.begin(intent)


def _list(request: TableRequest, store: Store, location: str, known: Sequence[Kept]) -> Log:
    if request.keeps_faults or request.timestamp is not None:
        return Log(store, location)
    version = int(request.version or 0) if request.has_numbered_version else None
    for kept in known:
        if kept.is_near(version):
            return Log(store, location, kept.segment.base)
    return Log.near(store, location, version)


def _version(log: Log, request: TableRequest, known: Sequence[Kept]) -> int:
    if (timestamp_ms := request.timestamp_ms()) is not None:
        return version_at(log, _latest_properties(log, known), timestamp_ms)
    if request.version is None:
        return log.latest_version
    if not request.has_numbered_version:
        raise ConfigError(f"{request.version!r} is not a Delta version. Give a whole number.")
    return int(request.version)


def _latest_properties(log: Log, known: Sequence[Kept]) -> dict[str, str]:
    for kept in known:
        if (
            kept.segment.version == log.latest_version
            and kept.way_to(log, kept.segment.version) == []
        ):
            return kept.replay.properties
    return build_version(log, log.latest_version, lambda replay: replay.properties)


def _built(log: Log, version: int, build: Build, known: Sequence[Kept]) -> DeltaSnapshot:
    outwait_clock_tick(log.files.values())
    snapshot = _caught_up(log, version, build, known) or build_version(log, version, build)
    if snapshot.kept:
        kept_replays().keep(log.store, log.root, snapshot.kept)
    return snapshot


def _caught_up(log: Log, version: int, build: Build, known: Sequence[Kept]) -> DeltaSnapshot | None:
    """From a version that is kept, if one will do."""
    for kept in known:
        if (commits := kept.way_to(log, version)) is None:
            if kept.was_current and kept.segment.version <= version:
                kept_replays().forget(kept)
            continue
        try:
            return build(kept.replay.followed_by(log, version, commits) if commits else kept.replay)
        except PartitionsChanged:
            break
        except DvError as error:
            if error._file is None:
                raise
            break  # A later checkpoint may cover the file that is at fault.
    return None


def _reopen(
    request: TableRequest, location: str, own: Kept | None, version: int | None
) -> DeltaSnapshot:
    request = replace(request, version=version, timestamp=None, format=TableFormat.DELTA)
    if snapshot := open_folder(request, location, own):
        return snapshot
    raise request.no_table_at(location)
