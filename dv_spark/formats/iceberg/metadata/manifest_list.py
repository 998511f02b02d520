"""Reads a snapshot's manifest list, and looks for proof that it was cut short."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from dv_spark.errors import DvError, MissingFileError
from dv_spark.formats.failures import Damage, blaming
from dv_spark.formats.iceberg.metadata.avro import AvroFile
from dv_spark.formats.iceberg.metadata.locating import Locator
from dv_spark.formats.iceberg.metadata.manifest_schemas import list_schema
from dv_spark.formats.iceberg.metadata.manifests import live_count, refuse_encrypted
from dv_spark.formats.iceberg.metadata.shapes import (
    ManifestContent,
    ManifestFile,
    SnapshotRecord,
    content_of,
)
from dv_spark.formats.iceberg.metadata.table import (
    SnapshotOperation,
    TableMetadata,
    reading_fetched,
)
from dv_spark.storage.store import Store

_KNOWN = json.dumps(list_schema(3))
# How a summary names the files of each kind of manifest, and those that were removed.
_KINDS = {ManifestContent.DATA: "data", ManifestContent.DELETES: "delete"}
_REMOVED = {
    ManifestContent.DATA: "deleted-data-files",
    ManifestContent.DELETES: "removed-delete-files",
}


@dataclass(frozen=True)
class ManifestList:
    rows: Sequence[ManifestFile] = ()
    file: AvroFile | None = None  # Version 1 may name its manifests in the metadata instead.


def read_manifest_list(
    store: Store, locator: Locator, metadata: TableMetadata, snapshot: SnapshotRecord
) -> ManifestList:
    """An Avro file that is cut between two blocks still parses, and nothing records its length.

    A summary's totals are only hints, since a writer's miscount is handed down for ever. So a total
    above what is listed is a reason to look for proof, and no more.
    """
    if "manifest-list" not in snapshot:
        return ManifestList([{"manifest_path": path} for path in snapshot["manifests"]])
    path, data = _fetch(store, locator, snapshot)
    with reading_fetched(store, path, data):
        file = AvroFile(data, _KNOWN)
        blocks: list[list[ManifestFile]] = list(file.records())
        rows = [row for block in blocks for row in block]
        for row in rows:
            if not isinstance(row["manifest_path"], str):
                raise Damage("a manifest has no path")
            if row.get("key_metadata"):
                raise refuse_encrypted(row["manifest_path"])
        for content, kind in _KINDS.items():
            live, total = _live_files(rows, content), _hint(snapshot, f"total-{kind}-files")
            if live is None or live >= total:
                continue
            before = _live_files(_parent_rows(store, locator, metadata, snapshot), content)
            # An empty list is sound only after a commit that wrote nothing.
            if before is None and not blocks and not _wrote_nothing(snapshot):
                raise Damage(f"it ends with its header, though its snapshot has {kind} files")
            _require_accounted_for(snapshot, rows, content, before or 0)
    return ManifestList(rows, file)


def not_listed_in(own: Sequence[ManifestFile], other: Sequence[ManifestFile]) -> list[ManifestFile]:
    shared = {row["manifest_path"] for row in other}
    return [row for row in own if row["manifest_path"] not in shared]


def _fetch(store: Store, locator: Locator, snapshot: SnapshotRecord) -> tuple[str, bytes]:
    path = locator.actual(snapshot["manifest-list"])
    if snapshot.get("key-id"):
        raise refuse_encrypted(path)
    try:
        return path, store.read(path)
    except MissingFileError as error:
        raise blaming(path, error) from None


def _parent_rows(
    store: Store, locator: Locator, metadata: TableMetadata, snapshot: SnapshotRecord
) -> list[ManifestFile] | None:
    parent = metadata.snapshots.get(snapshot.get("parent-snapshot-id"), SnapshotRecord())
    if "manifest-list" not in parent:
        return None
    try:
        path, data = _fetch(store, locator, parent)
        with reading_fetched(store, path, data):
            return [row for block in AvroFile(data, _KNOWN).records() for row in block]
    except DvError as error:
        if error._file is None:
            raise
        return None


def _wrote_nothing(snapshot: SnapshotRecord) -> bool:
    counts = ("added-data-files", "added-delete-files", *_REMOVED.values())
    may_be_empty = SnapshotOperation.of(snapshot) in (
        SnapshotOperation.APPEND,
        SnapshotOperation.DELETE,
    )
    return may_be_empty and not any(_hint(snapshot, name) for name in counts)


def _require_accounted_for(
    snapshot: SnapshotRecord, rows: Sequence[ManifestFile], content: ManifestContent, before: int
) -> None:
    """Each file that the parent had, or that the commit added, is live unless it was removed."""
    kind, snapshot_id = _KINDS[content], snapshot["snapshot-id"]
    own = [r for r in _of(rows, content) if r.get("added_snapshot_id") == snapshot_id]
    added = sum(row.get("added_files_count") or 0 for row in own)
    removed = sum(row.get("deleted_files_count") or 0 for row in own)
    said_added, said_removed = (
        _hint(snapshot, f"added-{kind}-files"),
        _hint(snapshot, _REMOVED[content]),
    )
    if not added and said_added > 0:
        raise Damage(f"it lists none of the {kind} files that its snapshot added")
    # The cut may have taken some of the commit's own manifests. The summary then still adds up.
    if before + said_added - said_removed == _hint(snapshot, f"total-{kind}-files"):
        added = max(added, said_added)
    # A writer need not leave entries for what it removes.
    expected = before + added - max(removed, said_removed)
    if (found := _live_files(rows, content) or 0) < expected:
        raise Damage(f"expected {expected} live {kind} files by its parent's list, found {found}")


def _of(rows: Sequence[ManifestFile], content: ManifestContent) -> list[ManifestFile]:
    return [row for row in rows if content_of(row) == content]


def _live_files(rows: Sequence[ManifestFile] | None, content: ManifestContent) -> int | None:
    counts = [None] if rows is None else list(map(live_count, _of(rows, content)))
    return None if None in counts else sum(filter(None, counts))


def _hint(snapshot: SnapshotRecord, name: str) -> int:
    try:
        return int(snapshot["summary"][name])
    except (KeyError, TypeError, ValueError):
        return 0
