"""A snapshot, seen through the user's `columns=` and `filters=`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from dv_spark.errors import ConfigError
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.predicates import Predicate, describe
from dv_spark.model.schema import Column, find
from dv_spark.model.snapshot import Snapshot
from dv_spark.model.user_filters import parse_filters


@dataclass(frozen=True)
class TableView:
    snapshot: Snapshot
    columns: tuple[Column, ...]
    predicate: Predicate
    time_zone: str
    request: TableRequest
    stands_in: bool = False  # For a native connector, whose habits it then has.

    @cached_property
    def all_columns(self) -> tuple[Column, ...]:
        """The selected columns, then the hidden ones that a query may still name."""
        hidden = self.snapshot.hidden_columns
        return self.columns + tuple(column for column in hidden if column not in self.columns)

    @cached_property
    def identity(self) -> str:
        """Equal for two views exactly when Spark may use the rows of one for the other."""
        snapshot = (self.snapshot.identity, self.snapshot.store.fingerprint)
        # A view that follows a branch must not be taken for one that stays where it began.
        follows = self.stands_in and (self.request.version, self.request.timestamp)
        view = (self.columns, describe(self.predicate), self.time_zone, follows)
        return hashlib.sha256(repr((snapshot, view)).encode()).hexdigest()


def latest(view: TableView) -> TableView:
    """The same view of the table as it is now, unless it was opened in the past."""
    request = view.request
    if request.timestamp is not None or request.has_numbered_version:
        return view
    snapshot = view.snapshot.advance()
    if snapshot.identity == view.snapshot.identity:
        return view
    if not _still_has(snapshot.columns, view.snapshot.columns):
        raise ConfigError(
            f"The schema of {snapshot.location!r} changed after it was loaded. Load it again."
        )
    return replace(view, snapshot=snapshot)


def with_columns_of(shown: TableView, chosen: TableView) -> TableView:
    """Another snapshot of a table whose columns Spark has been told already."""
    if not _still_has(chosen.columns, shown.columns):
        raise ConfigError(
            f"The options choose a snapshot of {shown.snapshot.location!r} that has other columns. "
            "Choose it with VERSION AS OF or TIMESTAMP AS OF instead."
        )
    return replace(chosen, columns=shown.columns)


def _still_has(now: Sequence[Column], before: Sequence[Column]) -> bool:
    """New columns, new nested fields and new comments do no harm."""

    def essence(column: Column) -> tuple[Any, ...]:
        return column.type_name, column.field_id, column.stored_names, column.constant_key

    by_name = {column.name: column for column in now}
    return all(
        (new := by_name.get(old.name)) is not None
        and essence(new) == essence(old)
        and _still_has(new.children, old.children)
        for old in before
    )


def open_table(request: TableRequest) -> TableView:
    snapshot = open_snapshot(request)
    predicate = parse_filters(request.filters, snapshot.all_columns, request.time_zone)
    columns = _select(snapshot, request.columns)
    return TableView(snapshot, columns, predicate, request.time_zone, request)


def _select(snapshot: Snapshot, names: Sequence[str] | None) -> tuple[Column, ...]:
    if names is None:
        return snapshot.columns
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise ConfigError('Give columns as a list of names, such as ["id", "price"].')
    selected = tuple(find(snapshot.all_columns, name) for name in names)
    if len({column.name for column in selected}) != len(selected):
        raise ConfigError("columns names one column twice. Name each once.")
    return selected
