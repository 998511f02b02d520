"""Finds the files that each snapshot of a range changed, by comparing it with its parent.

The lists of live files are compared, since a writer need not leave entries for what it removes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import ConfigError, MissingFileError, UnsupportedTableError
from dv_spark.formats.iceberg.metadata.manifest_list import not_listed_in, read_manifest_list
from dv_spark.formats.iceberg.metadata.manifests import Manifest, entries_of
from dv_spark.formats.iceberg.metadata.shapes import ManifestFile, SnapshotRecord
from dv_spark.formats.iceberg.metadata.table import SnapshotOperation
from dv_spark.formats.iceberg.scan.deletes import DeleteIndex
from dv_spark.formats.iceberg.scan.entry_checks import require_all_readable
from dv_spark.model.changes import NO_FILE, ChangedBy, ChangedFiles, Obstacle, Step, no_ancestor
from dv_spark.model.files import FileSet

if TYPE_CHECKING:
    from dv_spark.formats.iceberg.snapshot import IcebergSnapshot

Listed = Sequence[ManifestFile]


def changed_files(end: "IcebergSnapshot", since: int | str | None) -> ChangedFiles:
    ancestry = list(end.metadata.ancestry(end.version))
    led_there = [snapshot["snapshot-id"] for snapshot in ancestry]
    try:
        start = None if since is None else end.metadata.snapshot(since, None)[0]
    except ConfigError:
        if not (ancestry and str(since).removeprefix("-").isdecimal()):
            raise
        reason = f"it has no snapshot {since}, which may have expired"
        return _refused(end, ancestry, Obstacle(led_there[-1], ConfigError, reason))
    if start is None:
        return _walked(end, ancestry)
    if start["snapshot-id"] in led_there:
        return _walked(end, ancestry[: led_there.index(start["snapshot-id"])])
    if not ancestry:
        raise ConfigError(f"{end.location!r} has no current snapshot. Give one as until.")
    theirs = {each["snapshot-id"] for each in end.metadata.ancestry(start["snapshot-id"])}
    shared = next((each for each in led_there if each in theirs), None)
    refusal = Obstacle(led_there[-1], ConfigError, no_ancestor(since, end.version))
    if shared is not None:
        advice = (
            f"{since!r} is later, was rolled back, or is on another branch. The newest snapshot "
            f"that led to both is {shared}."
        )
        return _refused(end, ancestry, refusal._replace(advice=advice), may_have_expired=False)
    reason = (
        f"they end at {end.version}, which has no known ancestor in common with {since!r}. The "
        "table was replaced, or the snapshots between them have expired"
    )
    return _refused(end, ancestry, refusal._replace(reason=reason))


def _refused(
    end: "IcebergSnapshot",
    ancestry: Sequence[SnapshotRecord],
    refusal: Obstacle,
    may_have_expired: bool = True,
) -> ChangedFiles:
    """Only the whole history can tell which start is usable."""
    whole = _walked(end, ancestry)
    if may_have_expired and whole.obstacle and whole.obstacle.kind is MissingFileError:
        refusal = refusal._replace(kind=MissingFileError)
    return replace(whole, obstacle=refusal.followed_by(whole.obstacle))


def _walked(end: "IcebergSnapshot", snapshots: Sequence[SnapshotRecord]) -> ChangedFiles:
    """From `end` back, for as long as each can be compared with its parent."""
    sets: list[FileSet] = []
    commits: list[ChangedBy] = []
    listed, obstacle, first_row = end.manifest_list.rows, None, 0
    for snapshot in snapshots:
        try:
            if not -(2**63) <= snapshot["snapshot-id"] < 2**63:
                raise UnsupportedTableError(
                    f"the snapshot id {snapshot['snapshot-id']} does not fit in 64 bits"
                )
            earlier = _parents_manifests(end, snapshot, listed)
            operation = SnapshotOperation.of(snapshot)
            if operation is not SnapshotOperation.REPLACE:
                before, after, steps = _compared(end, earlier, listed, first_row)
                when = snapshot["snapshot-id"], snapshot["timestamp-ms"]
                commits.append(ChangedBy(*when, operation is SnapshotOperation.DELETE, steps))
                sets += before, after
                first_row += len(before) + len(after)
        except (MissingFileError, UnsupportedTableError) as error:
            is_gone = isinstance(error, MissingFileError) and error._file
            reason = f"{error._file!r} is gone" if is_gone else str(error).removesuffix(".")
            obstacle = Obstacle(snapshot["snapshot-id"], type(error), reason)
            break
        listed = earlier
    return ChangedFiles(end.columns, FileSet.joined(sets), commits[::-1], obstacle)


def _parents_manifests(end: "IcebergSnapshot", snapshot: SnapshotRecord, own: Listed) -> Listed:
    metadata, parent_id = end.metadata, snapshot.get("parent-snapshot-id")
    if parent_id is not None and parent_id in metadata.snapshots:
        parent = metadata.snapshots[parent_id]
        return read_manifest_list(end.store, end.locator, metadata, parent).rows
    # pyiceberg takes an expired parent's id out of its child.
    has_older_files = any(
        row.get("added_snapshot_id") not in (None, snapshot["snapshot-id"])
        or row.get("existing_files_count")
        or row.get("deleted_files_count")
        for row in own
    )
    # A snapshot that replaces the table has neither. Sequence numbers still show what is gone.
    numbers = (each.get("sequence-number") or 0 for each in metadata.snapshots.values())
    if parent_id not in (None, -1) or has_older_files or min(numbers) > 1:
        raise MissingFileError(f"the snapshots before {snapshot['snapshot-id']} have expired")
    return ()


def _compared(
    end: "IcebergSnapshot", old: Listed, new: Listed, first_row: int
) -> tuple[FileSet, FileSet, list[Step]]:
    """The touched data files before and after. Steps number both in turn, from `first_row`."""
    went, came = (
        list(end.read_in_batches(not_listed_in(*two))) for two in ((old, new), (new, old))
    )
    removed, added = _lacking(went, came), _lacking(came, went)
    kept: list[Manifest] = []
    if deletes := _deletes([*removed, *added]):
        stayed = _lacking(_data(list(end.read_in_batches(new))), added)
        kept = list(_reached(end, stayed, deletes))
    before = _with_deletes(end, [*kept, *_data(removed)], old)
    after = _with_deletes(end, [*kept, *_data(added)], new)
    shared = sum(manifest.entries.num_rows for manifest in kept)
    earlier = range(first_row, first_row + len(before))
    later = range(earlier.stop, earlier.stop + len(after))
    steps = list(map(Step, earlier[:shared], later[:shared]))
    steps += [Step(row, NO_FILE) for row in earlier[shared:]]
    return before, after, steps + [Step(NO_FILE, row) for row in later[shared:]]


def _reached(
    end: "IcebergSnapshot", data: Sequence[Manifest], deletes: Sequence[Manifest]
) -> Iterator[Manifest]:
    index = DeleteIndex(data, end.metadata, end.locator)
    for manifest in deletes:
        index.add(manifest)
    reached = index.reached()
    for manifest in data:
        own, reached = np.split(reached, [manifest.entries.num_rows])
        if own.any():
            yield manifest.filter(own)


def _with_deletes(end: "IcebergSnapshot", data: Sequence[Manifest], listed: Listed) -> FileSet:
    if not data:
        return FileSet.joined([])
    entries, index = entries_of(data), DeleteIndex(data, end.metadata, end.locator)
    require_all_readable(entries)
    if end.metadata.format_version > 1:
        # No entry is newer than its manifest, and no delete is older than its data.
        oldest = pc.min(entries["sequence_number"]).as_py()
        recent = [row for row in listed if (row.get("sequence_number") or 0) >= oldest]
        for batch in end.read_in_batches(recent):
            index.add(batch.filter(~batch.is_data))
    return FileSet(end.file_table(data, index))


def _lacking(manifests: Sequence[Manifest], others: Sequence[Manifest]) -> list[Manifest]:
    """The entries that the others do not have. A rewritten manifest has most of them again."""
    known = _identities(entries_of(others))
    return [
        manifest.filter(~np.asarray(pc.is_in(_identities(manifest.entries), known)))
        for manifest in manifests
    ]


def _identities(entries: pa.Table) -> pa.Array:
    numbers = (entries[name].fill_null(0) for name in ("sequence_number", "content_offset"))
    texts = (number.cast(pa.string()) for number in numbers)
    return pc.binary_join_element_wise(*texts, entries["file_path"], " ").combine_chunks()


def _data(manifests: Sequence[Manifest]) -> list[Manifest]:
    return [each.filter(each.is_data) for each in manifests if each.is_data.any()]


def _deletes(manifests: Sequence[Manifest]) -> list[Manifest]:
    return [each.filter(~each.is_data) for each in manifests if not each.is_data.all()]
