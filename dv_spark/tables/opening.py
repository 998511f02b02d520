"""Opens a table by what the user gave: detects its format, and applies columns and filters."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

from dv_spark.errors import ConfigError, MissingFileError
from dv_spark.storage import paths
from dv_spark.storage.store import Store
from dv_spark.tables import times
from dv_spark.tables.delta.log import Log
from dv_spark.tables.delta.snapshot import DeltaSnapshot
from dv_spark.tables.filters import Filters, parse_filters
from dv_spark.tables.predicates import Predicate, describe
from dv_spark.tables.schema import Column, find
from dv_spark.tables.snapshot import Snapshot


@dataclass(frozen=True, repr=False)
class TableRequest:
    table: "str | os.PathLike[str]"
    version: int | str | None = None
    timestamp: str | date | None = None
    columns: Sequence[str] | None = None
    filters: Filters | None = None
    storage_options: Mapping[str, Any] | None = None
    time_zone: str = "UTC"
    s3a: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class TableView:
    """A snapshot, seen through the user's `columns=` and `filters=`."""

    snapshot: Snapshot
    columns: tuple[Column, ...]
    predicate: Predicate
    time_zone: str

    @cached_property
    def identity(self) -> str:
        """Equal for two views exactly when Spark may use the rows of one for the other."""
        snapshot = (self.snapshot.identity, self.snapshot.store.fingerprint)
        view = (self.columns, describe(self.predicate), self.time_zone)
        return hashlib.sha256(repr((snapshot, view)).encode()).hexdigest()


def open_table(request: TableRequest) -> TableView:
    times.zone(request.time_zone)
    snapshot = _open_snapshot(request)
    predicate = parse_filters(request.filters, snapshot.columns, request.time_zone)
    return TableView(snapshot, _select(snapshot, request.columns), predicate, request.time_zone)


def _open_snapshot(request: TableRequest) -> Snapshot:
    if request.version is not None and request.timestamp is not None:
        raise ConfigError("Both a version and a timestamp were given. Give one of them.")
    timestamp_ms = _timestamp_ms(request)
    location = paths.from_user(request.table)
    store = Store(paths.protocol(location), dict(request.storage_options or {}), request.s3a)
    log = Log(store, location)
    if log.exists:
        return DeltaSnapshot.open(log, request.version, timestamp_ms, request.time_zone)
    raise MissingFileError(
        f"{location!r} is not a table: it has no commits in _delta_log. "
        "Give the table's root folder."
    )


def _timestamp_ms(request: TableRequest) -> int | None:
    if request.timestamp is None:
        return None
    try:
        return times.to_micros(times.to_datetime(request.timestamp), request.time_zone) // 1000
    except (TypeError, ValueError):
        raise ConfigError(
            f"Cannot read the timestamp {request.timestamp!r}. Give a datetime, or text such as "
            "'2026-01-31 12:00:00'."
        ) from None


def _select(snapshot: Snapshot, names: Sequence[str] | None) -> tuple[Column, ...]:
    if names is None:
        return snapshot.columns
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise ConfigError('Give columns as a list of names, such as ["id", "price"].')
    selected = tuple(find(snapshot.columns, name) for name in names)
    if len({column.name for column in selected}) != len(selected):
        raise ConfigError("columns names one column twice. Name each once.")
    return selected
