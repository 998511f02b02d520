"""Counts what each commit changed: by its summary where that is enough, or by its manifests.

A summary counts a removed file's deleted rows once more, and does not say whether a new vector
holds the positions of a delete file that stays. So commits that involve deletes need manifests.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import MissingFileError
from dv_spark.formats.iceberg.metadata.locating import Locator
from dv_spark.formats.iceberg.metadata.manifest_list import not_listed_in, read_manifest_list
from dv_spark.formats.iceberg.metadata.manifests import Manifest, entries_of, live_count
from dv_spark.formats.iceberg.metadata.shapes import (
    Content,
    ManifestContent,
    ManifestFile,
    SnapshotRecord,
    content_of,
)
from dv_spark.formats.iceberg.metadata.table import SnapshotOperation, TableMetadata, reading
from dv_spark.formats.iceberg.scan import locations
from dv_spark.formats.iceberg.scan.entry_checks import is_vector
from dv_spark.model.tallies import Tally, minus, stated_count, total
from dv_spark.storage.store import Store

Listed = Sequence[ManifestFile]

_COPIED_ROWS = (
    "spark.merge-into.num-target-rows-copied",
    "spark.update.num-copied-rows",
    "spark.delete.num-copied-rows",
)


class _Entry(NamedTuple):
    path: str
    offset: int | None
    content: int
    is_vector: bool
    rows: int
    age: int
    data_file: str | None  # Its own path, or that of the one file whose rows it deletes.

    @property
    def is_shared(self) -> bool:
        """A position file that may name several data files."""
        return self.content == Content.POSITION_DELETES and self.data_file is None


_ByDataFile = Mapping[str | None, Sequence[_Entry]]


class Tallies:
    def __init__(
        self,
        store: Store,
        metadata: TableMetadata,
        locator: Locator,
        read: Callable[[Listed], Iterable[Manifest]],
    ) -> None:
        self._store, self._metadata, self._locator, self._read = store, metadata, locator, read
        # Each list serves one commit as its parent's, and then the next as its own.
        self._listed = lru_cache(2)(self._read_list)

    def up_to(self, snapshot_id: int | None) -> Iterator[Tally]:
        """One for each snapshot of its ancestry."""
        for snapshot in self._metadata.ancestry(snapshot_id):
            with reading(self._metadata.path):
                tally = self._of(snapshot)
            yield tally

    def _of(self, snapshot: SnapshotRecord) -> Tally:
        summary = snapshot.get("summary") or {}
        tally, removes_files = _by_summary(snapshot), _stated(summary, "deleted-data-files") != 0
        parent = snapshot.get("parent-snapshot-id")
        # Expiry leaves the parent's id behind, but a tool that copies a table may not.
        is_first = parent is None and snapshot.get("sequence-number", 0) <= 1
        if None in vars(tally).values() and (is_first or parent in self._metadata.snapshots):
            try:
                after = self._listed(snapshot["snapshot-id"])
                before = () if parent is None else self._listed(parent)
                tally, removes_files = self._by_manifests(before, after, _is_ours(snapshot))
            except MissingFileError:
                pass  # It was expired after this state of the table was written.
        if _only_moves_rows(snapshot):
            return replace(tally, rows_added=0, rows_deleted=0)
        may_have_copies = removes_files and 0 not in (tally.rows_added, tally.rows_deleted)
        return tally.without_copies(_copied_rows(snapshot) if may_have_copies else 0)

    def _read_list(self, snapshot_id: int) -> Listed:
        snapshot = self._metadata.snapshots[snapshot_id]
        return read_manifest_list(self._store, self._locator, self._metadata, snapshot).rows

    def _by_manifests(self, before: Listed, after: Listed, is_ours: bool) -> tuple[Tally, bool]:
        """With whether the commit removes a data file."""
        old, new = (
            {(e.path, e.offset): e for e in self._entries(self._table(not_listed_in(own, other)))}
            for own, other in ((before, after), (after, before))
        )
        added, removed = (
            [entry for key, entry in own.items() if key not in other]
            for own, other in ((new, old), (old, new))
        )
        rows = self._rows(before, after, added, removed, is_ours)
        vectors = (sum(e.is_vector for e in side) for side in (added, removed))
        return Tally(*rows, *vectors), any(e.content == Content.DATA for e in removed)

    def _rows(
        self,
        before: Listed,
        after: Listed,
        added: Sequence[_Entry],
        removed: Sequence[_Entry],
        is_ours: bool,
    ) -> tuple[int | None, int | None]:
        new_files, gone_files = (
            {e.path: e for e in side if e.content == Content.DATA} for side in (added, removed)
        )
        written, retired = _positions(added), _positions(removed)
        touched = {*gone_files, *filter(None, written)}
        dropped = [e for e in removed if e.content != Content.DATA and e.data_file not in touched]
        if self._may_still_apply(dropped, after):
            return None, None
        earlier = _EarlierDeletes(self._deletes_of(before, touched) if touched else [])
        inserted = [minus(f.rows, _count(written.get(path, ()))) for path, f in new_files.items()]
        deleted = [earlier.live_rows(file) for file in gone_files.values()]
        for path, own in written.items():
            if path is None:
                deleted.append(_count(own))
            elif path in new_files or path in gone_files:
                continue
            elif is_ours or own[0].is_vector:  # These hold all that was deleted before.
                deleted.append(minus(_count(own), earlier.positions(path)))
            else:
                deleted.append(minus(_count(own), _count(retired.get(path, ()))))
        if any(entry.content == Content.EQUALITY_DELETES for entry in added):
            # Beside keys, a writer uses positions for rows that it wrote in the same commit.
            return None if None in written else total(*inserted), None
        return total(*inserted), total(*deleted)

    def _may_still_apply(self, deletes: Sequence[_Entry], listed: Listed) -> bool:
        """Writers drop deletes that have outlived their data. Dropping others brings rows back."""
        data = [r for r in listed if content_of(r) == ManifestContent.DATA and live_count(r) != 0]
        oldest = min((row.get("min_sequence_number") or 0 for row in data), default=math.inf)
        reaching = [e for e in deletes if e.age - (e.content == Content.EQUALITY_DELETES) >= oldest]
        targets = [entry.data_file for entry in reaching]
        if not targets or None in targets:
            return bool(targets)
        return bool(pc.is_in(self._table(data)["data_file"], pa.array(targets)).to_numpy().any())

    def _deletes_of(self, listed: Listed, data_files: Iterable[str]) -> list[_Entry]:
        """With all those that name no data file."""
        table = self._table([row for row in listed if content_of(row) != ManifestContent.DATA])
        wanted = pa.array([*data_files, None], pa.string())
        return self._entries(table.filter(pc.is_in(table["data_file"], wanted)))

    def _table(self, listed: Listed) -> pa.Table:
        """The live entries, in the columns of `_Entry`."""
        entries = entries_of(self._read(listed))
        # Two bounds that were cut short can be equal without being a path.
        bounded = entries["bounded_path"]
        bounded = pc.if_else(pc.ends_with(bounded, ".parquet"), bounded, None)
        target = pc.case_when(
            pc.make_struct(
                pc.equal(entries["content"], Content.DATA),
                pc.equal(entries["content"], Content.POSITION_DELETES),
            ),
            entries["file_path"],
            pc.coalesce(entries["referenced_data_file"], bounded),
        )
        columns = [
            locations.comparable(self._locator, entries["file_path"]),
            entries["content_offset"],
            entries["content"],
            is_vector(entries),
            entries["record_count"],
            entries["sequence_number"],
            locations.comparable(self._locator, target),
        ]
        return pa.table(columns, names=_Entry._fields)

    @staticmethod
    def _entries(table: pa.Table) -> list[_Entry]:
        return list(map(_Entry, *(column.to_pylist() for column in table.columns)))


class _EarlierDeletes:
    """What had been deleted from some data files before a commit."""

    def __init__(self, deletes: Sequence[_Entry]) -> None:
        self._own = _positions(deletes)
        keys = (entry for entry in deletes if entry.content == Content.EQUALITY_DELETES)
        self._newest_keys = max((entry.age for entry in keys), default=-1)
        self._newest_shared = max((entry.age for entry in deletes if entry.is_shared), default=-1)

    def positions(self, path: str, age: int = 0) -> int | None:
        own = self._own.get(path, ())
        if vectors := [entry for entry in own if entry.is_vector]:
            return _count(vectors)
        return None if self._newest_shared >= age else _count(own)

    def live_rows(self, file: _Entry) -> int | None:
        if self._newest_keys > file.age:
            return None
        return minus(file.rows, self.positions(file.path, file.age))


def _positions(entries: Iterable[_Entry]) -> _ByDataFile:
    found = defaultdict(list)
    for entry in entries:
        if entry.content == Content.POSITION_DELETES:
            found[entry.data_file].append(entry)
    return dict(found)


def _count(entries: Iterable[_Entry]) -> int:
    return sum(entry.rows for entry in entries)


def _stated(summary: Mapping[str, str], name: str) -> int | None:
    """Writers leave out a count of zero, and some leave out all."""
    return stated_count(summary.get(name, 0 if "total-records" in summary else None))


def _copied_rows(snapshot: SnapshotRecord) -> int | None:
    """A copy-on-write delete is an overwrite like any other, unless its writer says more."""
    summary = snapshot.get("summary") or {}
    if _is_ours(snapshot) or summary.get("replace-partitions") == "true":
        return 0
    return next((stated_count(summary[key]) for key in _COPIED_ROWS if key in summary), None)


def _by_summary(snapshot: SnapshotRecord) -> Tally:
    summary = snapshot.get("summary") or {}
    stated = partial(_stated, summary)

    def vectors(verb: str) -> int | None:
        kinds = ("dvs", "position-delete-files", "equality-delete-files")
        adds_up = total(*(stated(f"{verb}-{k}") for k in kinds)) == stated(f"{verb}-delete-files")
        return stated(f"{verb}-dvs") if adds_up else None

    tally = Tally(None, None, vectors("added"), vectors("removed"))
    operation = SnapshotOperation.of(snapshot)
    if _only_moves_rows(snapshot):
        return replace(tally, rows_added=0, rows_deleted=0)
    if operation is SnapshotOperation.APPEND:
        return replace(tally, rows_added=stated_count(summary.get("added-records")), rows_deleted=0)
    if summary.get("total-delete-files") == "0" and stated("removed-delete-files") == 0:
        return Tally(stated("added-records"), stated("deleted-records"), 0, 0)
    return replace(tally, rows_added=0 if operation is SnapshotOperation.DELETE else None)


def _is_ours(snapshot: SnapshotRecord) -> bool:
    return (snapshot.get("summary") or {}).get("engine-name") == "dv_spark"


def _only_moves_rows(snapshot: SnapshotRecord) -> bool:
    """Of our own commits, only a migration is an overwrite that adds no data file."""
    operation = SnapshotOperation.of(snapshot)
    if operation is SnapshotOperation.OVERWRITE and _is_ours(snapshot):
        return not stated_count(snapshot["summary"].get("added-data-files"))
    return operation is SnapshotOperation.REPLACE
