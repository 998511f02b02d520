"""Whether the files that a table had under earlier schemas can be read under its last."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.delta.metadata.protocol import ColumnMapping
from dv_spark.formats.delta.metadata.type_changes import is_readable_change
from dv_spark.formats.delta.scan.picking import Partitioning
from dv_spark.model.changes import Obstacle
from dv_spark.model.schema import Column


class Epoch(NamedTuple):
    """The schema that a table has from one version on."""

    version: int
    mapping: ColumnMapping
    columns: tuple[Column, ...]

    @property
    def partition_keys(self) -> list[str]:
        return [column.constant_key for column in self.columns if column.constant_key is not None]


def last_break(epochs: Sequence[Epoch]) -> Obstacle | None:
    last = epochs[-1]
    for old, new in reversed(list(pairwise(epochs))):
        faults = list(_misfits(old.columns, last.columns))
        if last.mapping is ColumnMapping.ID:
            faults += _reused_ids(old.columns, last.columns)
        if old.mapping is not new.mapping and _is_remapped(old, new):
            faults.append("its columns were mapped in another way")
        if faults:
            reason = f"before version {new.version}, {faults[0]}"
            return Obstacle(new.version, UnsupportedTableError, reason)
    return None


def readable_columns(epochs: Sequence[Epoch]) -> tuple[Column, ...]:
    """The last schema. A column that was ever a partition is not in the files of that time."""
    partitions = {key.lower() for epoch in epochs for key in epoch.partition_keys}
    return tuple(
        replace(column, constant_key=column.stored_names[0])
        if _identity(column) in partitions
        else column
        for column in epochs[-1].columns
    )


def partitioning_of(epoch: Epoch, readable: Sequence[Column], time_zone: str) -> Partitioning:
    """Its partition values, with the keys and the types of the readable columns."""
    by_identity = {_identity(column): column for column in readable}
    columns = (
        # Text holds the values of a column that is gone, whatever types it had.
        by_identity.get(_identity(column)) or replace(column, type_name="string")
        for column in epoch.columns
        if column.constant_key is not None
    )
    return Partitioning(tuple(columns), time_zone)


def _identity(column: Column) -> str:
    """The parts of an array or a map have no stored names."""
    return (column.stored_names or (column.name,))[0].lower()


def _misfits(old: Sequence[Column], new: Sequence[Column]) -> Iterator[str]:
    by_identity = {_identity(column): column for column in old}
    for column in new:
        if (earlier := by_identity.get(_identity(column))) is None:
            continue
        if not is_readable_change(earlier.type_name, column.type_name):
            yield f"{column.name!r} had the type {earlier.type_name}, not {column.type_name}"
        yield from _misfits(earlier.children, column.children)


def _reused_ids(old: Sequence[Column], new: Sequence[Column]) -> Iterator[str]:
    """A table that is replaced may number its columns from 1 again."""
    by_id = {column.field_id or column.name: column for column in old}
    for column in new:
        if (earlier := by_id.get(column.field_id or column.name)) is None:
            continue
        if _identity(earlier) != _identity(column):
            yield f"the field id of {column.name!r} belonged to {earlier.name!r}, another column"
        yield from _reused_ids(earlier.children, column.children)


def _is_remapped(old: Epoch, new: Epoch) -> bool:
    """Turning on mapping by name keeps each column where it is. Any other switch may not."""
    if ColumnMapping.ID in (old.mapping, new.mapping):
        return True
    return _has_moved(old.columns, new.columns)


def _has_moved(old: Sequence[Column], new: Sequence[Column]) -> bool:
    by_name = {column.name.lower(): column for column in old}
    return any(
        _identity(earlier) != _identity(column) or _has_moved(earlier.children, column.children)
        for column in new
        if (earlier := by_name.get(column.name.lower()))
    )
