"""Builds the snapshot that follows the current one by a change."""

from __future__ import annotations

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from dv_spark.formats.iceberg.metadata.manifests import Manifest, entries_of, live_count
from dv_spark.formats.iceberg.metadata.schema import SchemaReader
from dv_spark.formats.iceberg.metadata.shapes import (
    PATH_FIELD_ID,
    Content,
    ContentFile,
    ManifestContent,
    ManifestFile,
    SnapshotRecord,
    Status,
    content_of,
    is_puffin,
)
from dv_spark.formats.iceberg.metadata.table import SnapshotOperation, TableMetadata
from dv_spark.formats.iceberg.scan.entry_checks import is_vector
from dv_spark.formats.iceberg.write.content_files import describe_deletes, describe_file
from dv_spark.formats.iceberg.write.foreign_fields import Foreign
from dv_spark.formats.iceberg.write.live_files import DeleteId, Place, needless_deletes, places_of
from dv_spark.formats.iceberg.write.manifest_writer import Entry, ManifestWriter
from dv_spark.formats.iceberg.write.metrics_modes import MetricsModes
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.pending_change import Change, NewDeletes, NewFile, RemovedFile
from dv_spark.model.transaction import Operation
from dv_spark.storage import paths

if TYPE_CHECKING:
    from dv_spark.formats.iceberg.snapshot import IcebergSnapshot

Listed = Sequence[tuple[ManifestFile, Manifest]]

_ENTRIES_PER_MANIFEST = 10_000
_SMALL_MANIFEST = 1 << 20
_MERGE_FROM = 100


class NewSnapshot:
    """`metadata` has the format version, schema and specs of the commit.

    `planned` is the state that the change has read, with the schema of its new files.
    """

    def __init__(
        self,
        base: IcebergSnapshot,
        metadata: TableMetadata,
        change: Change,
        planned: TableMetadata,
        operation: Operation,
        isolation: str | None = None,
    ) -> None:
        self._base, self._metadata, self._change, self._planned = base, metadata, change, planned
        self._purpose, self._isolation = operation, isolation
        self._needless: frozenset[DeleteId] = frozenset()
        self._targets = {base.locator.comparable(d.recorded_data_file): d for d in change.deletions}
        self._counts: Counter[str] = Counter()
        self.json: SnapshotRecord = {
            "snapshot-id": secrets.randbits(63),
            "sequence-number": metadata.content.get("last-sequence-number", 0) + 1,
            "timestamp-ms": max(int(time.time() * 1000), metadata.content["last-updated-ms"] + 1),
            "schema-id": metadata.schema.get("schema-id", 0),
        }
        if base.version is not None:
            self.json["parent-snapshot-id"] = base.version
        self.writer = self._new_writer()
        self._own: list[ManifestFile] = []  # The rows of the manifests that it writes.
        self._replaced: set[str] = set()

    @property
    def files(self) -> set[str]:
        """Those that no other snapshot names."""
        own = (paths.without_file_scheme(row["manifest_path"]) for row in self._own)
        return {*own, *self.writer.written}

    def write(self, refused: NewSnapshot | None = None) -> None:
        """It takes over the manifests of a refused attempt where it can.

        The work between two attempts then follows what was committed meanwhile, not the table.
        """
        manifests = self._base.manifests()
        if self._purpose is Operation.PURGE:
            live, started = [m for _, m in manifests], self._planned.current_sequence_number
            self._needless = needless_deletes(self._base, live, self._change, started)
        if refused and refused._still_fits(self):
            self._take_over(refused)
            seen = _first_row_ids(refused._base)
            self._write_manifests([m for m in manifests if m[0]["manifest_path"] not in seen], ())
        else:
            self._write_manifests(manifests, self._change.files, _too_many_small(manifests))
        kept = [
            row
            for row, manifest in manifests
            if manifest.entries.num_rows and row["manifest_path"] not in self._replaced
        ]
        self.json |= self.writer.manifest_list(self._own + kept, self._base.manifest_list.file)
        self.json["summary"] = self._summary(self._own + kept, [m for _, m in manifests])

    def _still_fits(self, later: NewSnapshot) -> bool:
        # The first commit after an upgrade gives row ids to manifests, and keeps their paths.
        is_kept = _first_row_ids(self._base).items() <= _first_row_ids(later._base).items()
        has_same_specs = later._metadata.specs == self._metadata.specs
        return is_kept and has_same_specs and later._needless == self._needless

    def _take_over(self, refused: NewSnapshot) -> None:
        """Added entries hold the snapshot's id, and inherit its sequence number from their row."""
        self.json["snapshot-id"] = refused.json["snapshot-id"]
        self.writer = self._new_writer()
        self._counts, self._replaced = refused._counts.copy(), set(refused._replaced)
        old, new = refused.json["sequence-number"], self.json["sequence-number"]
        for row in refused._own:
            lowest = new if row["min_sequence_number"] == old else row["min_sequence_number"]
            self._own.append({**row, "sequence_number": new, "min_sequence_number": lowest})

    def _new_writer(self) -> ManifestWriter:
        fields = SchemaReader(self._metadata).references(self._metadata.schema)
        return ManifestWriter(self._base.store, self._metadata, fields, self.json)

    def _write_manifests(
        self, manifests: Listed, files: Sequence[NewFile], merged: Collection[str] = ()
    ) -> None:
        """Adds the files, and the deletes of those data files that are in the manifests."""
        # Each set of foreign fields gets its own manifests, so no two sets can clash.
        entries: dict[tuple[int, int, Foreign], list[Entry]] = defaultdict(list)
        for row, manifest in manifests:
            if row["manifest_path"] in merged or any(map(self._retires, _files(manifest))):
                self._replaced.add(row["manifest_path"])
                for entry in self.writer.carried_over(row):
                    entry = (
                        replace(entry, status=Status.DELETED)
                        if self._retires(entry.file)
                        else entry
                    )
                    entries[(*_kind(row, manifest), entry.foreign)].append(entry)
        for spec_id, entry in self._additions([manifest for _, manifest in manifests], files):
            is_data = entry.file["content"] == Content.DATA
            kind = ManifestContent.DATA if is_data else ManifestContent.DELETES
            entries[kind, spec_id, entry.foreign].append(entry)
        for (content, spec_id, _), members in entries.items():
            for entry in members:
                self._count(entry)
            for start in range(0, len(members), _ENTRIES_PER_MANIFEST):
                chunk = members[start : start + _ENTRIES_PER_MANIFEST]
                self._own.append(self.writer.manifest(content, spec_id, chunk))

    def _retires(self, file: ContentFile) -> bool:
        comparable = self._base.locator.comparable
        if file["content"] == Content.DATA:
            return isinstance(self._targets.get(comparable(file["file_path"])), RemovedFile)
        if self._needless:
            offset = file.get("content_offset") if is_puffin(file) else None
            if (self._base.locator.actual(file["file_path"]), offset) in self._needless:
                return True
        if file["content"] == Content.EQUALITY_DELETES:
            return DeleteKind.EQUALITY in self._change.absorbs
        if DeleteKind.POSITION in self._change.absorbs and not is_puffin(file):
            return True
        # A position file that several data files share stays, since the others still need it.
        lower, upper = (
            next((p["value"] for p in side or () if p["key"] == PATH_FIELD_ID), b"")
            for side in (file.get("lower_bounds"), file.get("upper_bounds"))
        )
        only_path = lower.decode(errors="replace") if lower == upper else ""
        target = file.get("referenced_data_file") or only_path
        return bool(target) and comparable(target) in self._targets

    def _additions(
        self, manifests: Sequence[Manifest], files: Sequence[NewFile]
    ) -> Iterator[tuple[int, Entry]]:
        yield from self._new_files(manifests, files) if files else ()
        # Positions go by their data file's own spec and partition.
        for manifest in manifests if self._change.deletes else ():
            for file in manifest.entries.select(["content", "file_path", "partition"]).to_pylist():
                deletes = self._targets.get(self._base.locator.comparable(file["file_path"]))
                if file["content"] == Content.DATA and isinstance(deletes, NewDeletes):
                    partition = manifest.partitions[file["partition"]]
                    yield (
                        manifest.spec_id,
                        Entry(Status.ADDED, describe_deletes(deletes), partition),
                    )

    def _new_files(
        self, manifests: Sequence[Manifest], files: Sequence[NewFile]
    ) -> Iterator[tuple[int, Entry]]:
        planned, modes = self._planned, MetricsModes(self._planned)
        columns = {column.name: column for column in SchemaReader(planned).columns(planned.schema)}
        inputs = {file.beside for file in files if file.beside}
        places = places_of(self._base, manifests, inputs) if inputs else {}
        # Rows that only move keep their age, so that equality deletes made meanwhile still apply.
        age = planned.current_sequence_number if self._purpose is Operation.PURGE else None
        for file in files:
            spec_id: int | None = planned.content["default-spec-id"]
            spec_id = self._metadata.unpartitioned_spec_id if file.equality_ids else spec_id
            assert spec_id is not None
            place = places[file.beside] if file.beside else Place(spec_id, file.partition)
            described = modes.limited(describe_file(file, columns))
            yield (
                place.spec_id,
                Entry(Status.ADDED, described, place.partition, sequence_number=age),
            )
            if file.deletes:
                deletes = describe_deletes(file.deletes)
                yield place.spec_id, Entry(Status.ADDED, deletes, place.partition)

    def _count(self, entry: Entry) -> None:
        file, counts = entry.file, self._counts
        if entry.status not in (Status.ADDED, Status.DELETED):
            return
        verb = "added" if entry.status == Status.ADDED else "removed"
        size = file["content_size_in_bytes"] if is_puffin(file) else file["file_size_in_bytes"]
        counts[f"{verb}-files-size"] += size
        if file["content"] == Content.DATA:
            verb = verb.replace("removed", "deleted")
            counts.update({f"{verb}-data-files": 1, f"{verb}-records": file["record_count"]})
            return
        kind = "position" if file["content"] == Content.POSITION_DELETES else "equality"
        counts.update({f"{verb}-delete-files": 1, f"{verb}-{kind}-deletes": file["record_count"]})
        counts[f"{verb}-dvs" if is_puffin(file) else f"{verb}-{kind}-delete-files"] += 1

    def _summary(
        self, listed: Sequence[ManifestFile], before: Sequence[Manifest]
    ) -> dict[str, str]:
        counts = dict(self._counts)
        # The parent's own totals may be wrong or absent, so they are counted afresh.
        for name, total in _totals(before).items():
            removed = self._counts[f"removed-{name}"] + self._counts[f"deleted-{name}"]
            counts[f"total-{name}"] = total + self._counts[f"added-{name}"] - removed
        for content, name in zip(
            ManifestContent, ("total-data-files", "total-delete-files"), strict=True
        ):
            counts[name] = sum(live_count(r) or 0 for r in listed if content_of(r) == content)
        summary = {name: str(count) for name, count in counts.items()}
        if self._isolation:
            summary["isolation-level"] = self._isolation
        return {"operation": self._operation().value, **summary, "engine-name": "dv_spark"}

    def _operation(self) -> SnapshotOperation:
        change = self._change
        if self._purpose is Operation.PURGE:
            return SnapshotOperation.REPLACE
        if self._purpose is Operation.MIGRATE:
            # A compaction looks for new deletes only in overwrites and deletes. One that began
            # before an equality delete must see the positions that now stand for it.
            removes_data = self._counts["deleted-data-files"]
            is_plain = change.absorbs == {DeleteKind.POSITION} and not removes_data
            return SnapshotOperation.REPLACE if is_plain else SnapshotOperation.OVERWRITE
        if not (change.deletions or change.absorbs or self._counts["added-delete-files"]):
            return SnapshotOperation.APPEND
        adds_rows = self._counts["added-data-files"]
        return SnapshotOperation.OVERWRITE if adds_rows else SnapshotOperation.DELETE


def _totals(manifests: Sequence[Manifest]) -> dict[str, int]:
    entries = entries_of(manifests)
    sizes = (entries[name] for name in ("content_size_in_bytes", "file_size_in_bytes"))
    columns = {"files-size": pc.if_else(is_vector(entries), *sizes)}
    for content, name in zip(
        Content, ("records", "position-deletes", "equality-deletes"), strict=True
    ):
        columns[name] = entries["record_count"].filter(pc.equal(entries["content"], content))
    return {name: pc.sum(column, min_count=0).as_py() for name, column in columns.items()}


def _kind(row: ManifestFile, manifest: Manifest) -> tuple[int, int]:
    return content_of(row), manifest.spec_id


def _first_row_ids(snapshot: IcebergSnapshot) -> dict[str, int | None]:
    return {row["manifest_path"]: row.get("first_row_id") for row in snapshot.manifest_list.rows}


def _too_many_small(manifests: Listed) -> set[str]:
    """Without merging, a stream of commits would leave thousands of tiny manifests."""
    small = [
        (row, _kind(row, m)) for row, m in manifests if row["manifest_length"] < _SMALL_MANIFEST
    ]
    counts = Counter(kind for _, kind in small)
    return {row["manifest_path"] for row, kind in small if counts[kind] >= _MERGE_FROM}


def _files(manifest: Manifest) -> list[ContentFile]:
    names = ["content", "file_path", "file_format", "content_offset"]
    # The path that both bounds give counts as a reference.
    target = pc.coalesce(*manifest.entries.select(["referenced_data_file", "bounded_path"]).columns)
    return list(
        manifest.entries.select(names).append_column("referenced_data_file", target).to_pylist()
    )
