"""What a commit must know of the files that are live in the state on which it lands."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.formats.iceberg.metadata.manifests import Manifest, entries_of
from dv_spark.formats.iceberg.metadata.shapes import Content, ManifestContent, content_of
from dv_spark.formats.iceberg.scan import locations
from dv_spark.formats.iceberg.scan.entry_checks import is_vector
from dv_spark.model.delete_files import SCOPES, Scope
from dv_spark.model.pending_change import Change, Partition

if TYPE_CHECKING:
    from dv_spark.formats.iceberg.snapshot import IcebergSnapshot

DeleteId = tuple[str, int | None]  # A delete file's actual path, and the offset of a vector in it.


class Place(NamedTuple):
    spec_id: int
    partition: Partition


def places_of(
    snapshot: IcebergSnapshot, manifests: Iterable[Manifest], paths: Collection[str]
) -> dict[str, Place]:
    """Of the data files at these actual paths."""
    manifests = list(manifests)
    entries = entries_of(manifests)
    actual = locations.actual(snapshot.locator, entries["file_path"])
    wanted, start, places = _among(actual, paths), 0, {}
    for manifest in manifests:
        own = slice(start, start := start + manifest.entries.num_rows)
        found = actual[own], manifest.entries["partition"]
        for path, number in zip(*(c.filter(wanted[own]).to_pylist() for c in found), strict=True):
            places[path] = Place(manifest.spec_id, manifest.partitions[number])
    return places


def awaits_row_ids(snapshot: IcebergSnapshot) -> bool:
    """Whether it dates from before the table's upgrade to version 3."""
    data = (row for row in snapshot.manifest_list.rows if content_of(row) == ManifestContent.DATA)
    return snapshot.metadata.format_version >= 3 and any(
        row.get("first_row_id") is None for row in data
    )


def positions_deleted_from(
    snapshot: IcebergSnapshot, paths: Collection[str]
) -> dict[str, tuple[object, ...]]:
    """For each of these data files that is live, what tells its vector or its position files."""
    return {
        file.path: (
            file.sequence_number,
            file.dv,
            {
                each.path
                for scope in file.scopes
                for each in scope.files
                if not each.equality_ids and each.reach >= file.sequence_number
            },
        )
        for file in snapshot.files_where(lambda actual: _among(actual, paths))
    }


def needless_deletes(
    snapshot: IcebergSnapshot, manifests: Sequence[Manifest], change: Change, started: int
) -> frozenset[DeleteId]:
    """Those that no data file needs after a purge which read the sequence number `started`.

    Later ones stay, since the purge has not seen them and they may apply to its outputs.
    """
    removed = {each.data_file for each in change.removed}
    staying = snapshot.files_where(lambda actual: pc.invert(_among(actual, removed))).table
    vectors = staying.filter(staying["dv_path"].is_valid())
    needed = set(_pairs(vectors["dv_path"], vectors["dv_offset"]))
    needed |= {(path, None) for path in _files_applying(staying, change.intact)}
    entries = entries_of(manifests)
    deletes = entries.filter(pc.not_equal(entries["content"], Content.DATA))
    later = deletes.filter(pc.greater(deletes["sequence_number"], started))
    return frozenset(_ids(snapshot, deletes) - _ids(snapshot, later) - needed)


def _files_applying(files: pa.Table, intact: Set[str]) -> Iterator[str]:
    files = files.filter(pc.invert(_among(files["path"], intact)))
    for name in SCOPES.keys() & set(files.schema.names):
        scopes = files[name].combine_chunks()
        ages = pa.table({"scope": scopes.indices, "age": files["sequence_number"]}).drop_null()
        oldest = ages.group_by("scope").aggregate([("age", "min")])
        for number, age in _pairs(oldest["scope"], oldest["age_min"]):
            applying = Scope(scopes.dictionary[number].as_py()).files
            yield from (each.path for each in applying if each.reach >= age)


def _ids(snapshot: IcebergSnapshot, deletes: pa.Table) -> set[DeleteId]:
    offsets = pc.if_else(is_vector(deletes), deletes["content_offset"], None)
    return set(_pairs(locations.actual(snapshot.locator, deletes["file_path"]), offsets))


def _among(paths: pa.Array, wanted: Collection[str]) -> pa.Array:
    return pc.is_in(paths, pa.array(wanted, pa.string()))


def _pairs(first: pa.Array, second: pa.Array) -> Iterator[tuple[Any, Any]]:
    return zip(first.to_pylist(), second.to_pylist(), strict=True)
