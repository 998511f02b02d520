"""A snapshot of an Iceberg table. Manifests are read once a query needs them."""

import copy
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import DvError
from dv_spark.formats.failures import blaming
from dv_spark.formats.iceberg.catalogs.catalog import Catalog, Settings
from dv_spark.formats.iceberg.changes import changed_files
from dv_spark.formats.iceberg.metadata import values
from dv_spark.formats.iceberg.metadata.entry_columns import statistics_columns
from dv_spark.formats.iceberg.metadata.locating import Locator
from dv_spark.formats.iceberg.metadata.manifest_list import ManifestList, read_manifest_list
from dv_spark.formats.iceberg.metadata.manifests import Manifest, entries_of, live_count, merged
from dv_spark.formats.iceberg.metadata.schema import LINEAGE_COLUMNS, PLACE_COLUMNS, SchemaReader
from dv_spark.formats.iceberg.metadata.shapes import (
    Content,
    ManifestContent,
    ManifestFile,
    SnapshotRecord,
    TableSchema,
    content_of,
)
from dv_spark.formats.iceberg.metadata.table import TableMetadata, reading
from dv_spark.formats.iceberg.metadata.transforms import IDENTITY
from dv_spark.formats.iceberg.scan import locations
from dv_spark.formats.iceberg.scan.deletes import DeleteIndex, names_one_file
from dv_spark.formats.iceberg.scan.entry_checks import is_vector, require_all_readable
from dv_spark.formats.iceberg.scan.manifest_reader import ManifestReader
from dv_spark.formats.iceberg.scan.pruning import (
    file_bounds,
    files_that_may_match,
    manifests_that_may_match,
    statistics_field,
    telling_fields,
)
from dv_spark.formats.iceberg.tallies import Tallies
from dv_spark.formats.iceberg.write.transaction import IcebergTransaction
from dv_spark.model.bounds import Bounds
from dv_spark.model.changes import ChangedFiles
from dv_spark.model.delete_files import DeleteKind, DeleteRules
from dv_spark.model.files import FileSet, as_constants, constant_column
from dv_spark.model.predicates import Predicate
from dv_spark.model.schema import Matching, Reference
from dv_spark.model.snapshot import Commit, Protocol, Snapshot
from dv_spark.model.tallies import Tally
from dv_spark.model.transaction import Intent, Transaction
from dv_spark.storage.store import Store

Listed = Sequence[ManifestFile]

# Entries are pruned in batches, so that small manifests share the cost of each vectorised step.
_BATCH_ENTRIES = 20_000


@dataclass(frozen=True, repr=False)
class Origin:
    """How a table was opened."""

    # Without a catalog it connects anew, since a connection may go stale and is not for threads.
    reopen: "Callable[[Catalog | None], IcebergSnapshot]"
    catalog: Catalog | None = None
    table: str = ""
    settings: Settings = field(default_factory=dict)  # With those that the catalog handed out.


class IcebergSnapshot(Snapshot):
    _newer_than: int | None = None

    def __init__(
        self,
        store: Store,
        metadata: TableMetadata,
        locator: Locator,
        origin: Origin,
        version: int | str | None,
        timestamp_ms: int | None,
        keeps_faults: bool = False,
        shown: TableSchema | None = None,
    ) -> None:
        """`shown` takes the place of the schema that the version would be read with."""
        self._keeps_faults = keeps_faults
        self.metadata_faults: list[tuple[str, DvError]] = []
        self.store, self.metadata, self.locator = store, metadata, locator
        self.was_current = timestamp_ms is None and version in (None, "main")
        self.origin, self.properties = origin, metadata.properties
        self.name = origin.table or None
        self.location = locator.moved_to or metadata.location
        snapshot, schema = metadata.snapshot(version, timestamp_ms)
        schema = shown or schema
        with reading(metadata.path):
            self.version = snapshot["snapshot-id"] if snapshot else None
            self._table_id = metadata.content.get("table-uuid")
            self.identity = repr((self.location, self._table_id, snapshot))
            reader = SchemaReader(metadata)
            self.columns, self._references = reader.columns(schema), reader.references(schema)
            self.manifest_list = ManifestList()
            if snapshot:
                with self._noting_faults():
                    self.manifest_list = read_manifest_list(store, locator, metadata, snapshot)
            self._listed = self.manifest_list.rows
            self._hide(PLACE_COLUMNS + (LINEAGE_COLUMNS if metadata.format_version >= 3 else ()))
        self.matching = Matching.ID_OR_NAME if reader.has_name_mapping else Matching.ID_OR_POSITION
        sources = {field.source_id for spec in metadata.specs.values() for field in spec}
        self.partitioned_by = {c.name for c in self.columns if c.field_id in sources}
        self.delete_rules = DeleteRules(self._references, locator.ignores_origin)
        self.file_count = _file_count(self._listed)
        # An audit must see the files as they are now, so it takes nothing from another snapshot.
        table = uuid.uuid4().hex if keeps_faults else repr(self._table_id or self.identity)
        self._reader = ManifestReader(store, metadata, locator, set(self._references), table)
        self._origins: dict[int, frozenset[str]] = {}  # By the manifests that a filter leaves.

    @property
    def protocol(self) -> Protocol:
        return Protocol(self.metadata.format_version, self.metadata.format_version)

    def advance(self, through: Catalog | None = None) -> "IcebergSnapshot":
        latest = self.origin.reopen(through)
        latest._reader.follow(self._reader)
        return latest

    def commits(self) -> Iterator[Commit]:
        with reading(self.metadata.path):
            return iter(list(map(_commit, self.metadata.ancestry(self.version))))

    def tallies(self) -> Sequence[tuple[Commit, Tally]]:
        tallies = Tallies(self.store, self.metadata, self.locator, self._read)
        return list(zip(self.commits(), tallies.up_to(self.version), strict=True))

    def version_at(self, timestamp_ms: int) -> int | None:
        """Only the main branch has a log, which also tells of the states that were rolled back."""
        metadata, dated = self.metadata, super().version_at(timestamp_ms)
        if not (self.was_current and metadata.content.get("snapshot-log")):
            return dated
        with reading(metadata.path):
            if (logged := metadata.logged_at(timestamp_ms)) is None and dated is not None:
                # A snapshot may be published long after it was made. Time travel says what to do.
                metadata.snapshot(None, timestamp_ms)
        return logged

    def changed_files(self, since: int | str | None) -> ChangedFiles:
        with reading(self.metadata.path):
            return changed_files(self, since)

    def begin(self, intent: Intent) -> Transaction:
        return IcebergTransaction(self, intent)

    def appended_after(self, sequence_number: int) -> "IcebergSnapshot":
        """A view of the data files with a higher data sequence number, with their deletes."""
        view = copy.copy(self)
        # No entry is newer than its manifest, and no delete is older than its data.
        view._listed = [
            row for row in self._listed if (row.get("sequence_number") or 0) > sequence_number
        ]
        view._newer_than, view.file_count = sequence_number, _file_count(view._listed)
        view.identity = repr((self.identity, sequence_number))
        return view

    def candidate_files(self, predicate: Predicate) -> pa.Table:
        with reading(self.metadata.path):
            wanted, ruled_out = self._manifests_for(predicate)
            of_data = [row for row in wanted if content_of(row) == ManifestContent.DATA]
            of_deletes = [row for row in wanted if content_of(row) != ManifestContent.DATA]
            return self._candidates(predicate, of_data, of_deletes, ruled_out)

    def _candidates(
        self, predicate: Predicate, first: Listed, later: Listed, ruled_out: Listed
    ) -> pa.Table:
        """The data files of `first` are found first, so that only their deletes need be kept."""
        data, early_deletes = [], []
        for batch in _batches(self._read(first, self._telling_fields(predicate))):
            early_deletes.append(batch.filter(~batch.is_data))
            data.append(self._pruned(batch.filter(batch.is_data), predicate))
        data = [manifest for manifest in data if manifest.entries.num_rows]
        entries = entries_of(data)
        require_all_readable(entries)
        index = DeleteIndex(data, self.metadata, self.locator)
        for batch in early_deletes:
            index.add(batch)
        # Each batch hashes the data files' paths anew, so it may not be small beside them.
        size = max(_BATCH_ENTRIES, entries.num_rows // 2)
        for batch in _batches(self._read(later), size):
            if batch.is_data.any():  # The manifest list was wrong about it.
                return self._candidates(predicate, [*first, *later], (), ruled_out)
            index.add(batch)
        for batch in _batches(self._read(self._may_name_files_of(data, ruled_out)), size):
            index.add(batch.filter(names_one_file(batch.entries)))
        return self.file_table(data, index)

    def bounds(self, reference: Reference, predicate: Predicate) -> Bounds | None:
        if (field_id := statistics_field(reference)) is None:
            return None
        with reading(self.metadata.path):
            names = ["record_count", *statistics_columns(field_id)]
            manifests = self._read(self._manifests_for(predicate)[0], lambda _: [field_id])
            data = [m.entries.select(names).filter(m.is_data) for m in manifests]
            return file_bounds(pa.concat_tables(data), reference) if any(data) else None

    def readable_origins(self, predicate: Predicate) -> frozenset[str]:
        with reading(self.metadata.path):
            wanted, ruled_out = self._manifests_for(predicate)
            key = hash(tuple(row["manifest_path"] for row in wanted))
            if (origins := self._origins.get(key)) is None:
                # The statistics are for the scan that follows, which then decodes nothing again.
                found = list(self._read(wanted, self._telling_fields(predicate)))
                found += self._read(self._may_name_files_of(found, ruled_out))
                origins = self._origins[key] = self._readable_origins_in(entries_of(found))
        return origins

    def _readable_origins_in(self, entries: pa.Table) -> frozenset[str]:
        require_all_readable(entries)
        data = entries["file_path"].filter(pc.equal(entries["content"], Content.DATA))
        for path in locations.repeated(locations.comparable(self.locator, data)):
            raise _listed_twice(self.location, path)
        return locations.origins(entries["file_path"])

    def manifests(self) -> list[tuple[ManifestFile, Manifest]]:
        """All of them, each with its row of the manifest list."""
        with reading(self.metadata.path):
            return list(zip(self._listed, self._read(self._listed), strict=True))

    def read_in_batches(self, listed: Listed) -> Iterator[Manifest]:
        """The manifests may be those of any of the table's snapshots."""
        return _batches(self._read(listed))

    def files_where(self, keeps: Callable[[pa.Array], pa.Array]) -> FileSet:
        """The live files that `keeps` picks by their actual paths, in whatever file format."""
        with reading(self.metadata.path):
            batches, data = list(self.read_in_batches(self._listed)), []
            for batch in batches:
                actual = locations.actual(self.locator, batch.entries["file_path"])
                if (kept := batch.is_data & np.asarray(keeps(actual))).any():
                    data.append(batch.filter(kept))
            index = DeleteIndex(data, self.metadata, self.locator)
            for batch in batches:
                index.add(batch.filter(~batch.is_data))
            return FileSet(self.file_table(data, index))

    @cached_property
    def has_deletes(self) -> bool:
        deletes = (row for row in self._listed if content_of(row) != ManifestContent.DATA)
        return any(live_count(row) != 0 for row in deletes)

    def delete_file_kinds(self) -> frozenset[DeleteKind]:
        kinds = {
            Content.POSITION_DELETES: DeleteKind.POSITION,
            Content.EQUALITY_DELETES: DeleteKind.EQUALITY,
        }
        entries = entries_of(manifest for _, manifest in self.manifests())
        contents = entries["content"].filter(pc.invert(is_vector(entries))).unique().to_pylist()
        return frozenset(kinds[content] for content in contents if content != Content.DATA)

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        """An audit goes on without a metadata file that is at fault."""
        try:
            yield
        except DvError as error:
            if not self._keeps_faults or error._file is None:
                raise
            self.metadata_faults.append((error._file, error))

    def _manifests_for(self, predicate: Predicate) -> tuple[list[ManifestFile], list[ManifestFile]]:
        """Those whose partitions may match, and the others."""
        by_spec = defaultdict(list)
        for row in self._listed:
            by_spec[row.get("partition_spec_id")].append(row)
        wanted, others = [], []
        for spec_id, rows in by_spec.items():
            spec = () if spec_id is None else self.metadata.specs[spec_id]
            possible = manifests_that_may_match(predicate, spec, rows)
            wanted += [rows[index] for index in np.flatnonzero(possible)]
            others += [rows[index] for index in np.flatnonzero(~possible)]
        return wanted, others

    def _may_name_files_of(
        self, data: Sequence[Manifest], listed: Sequence[ManifestFile]
    ) -> list[ManifestFile]:
        """A position file may name a file of another partition, so a filter cannot rule it out."""
        data = [manifest for manifest in data if manifest.entries.num_rows]
        rows = [row for row in listed if content_of(row) != ManifestContent.DATA]
        if not (data and rows):
            return []
        oldest = min(pc.min(manifest.entries["sequence_number"]).as_py() for manifest in data)
        specs = {manifest.spec_id for manifest in data}
        upgraded = self.metadata.first_version_3_sequence_number()

        def is_harmless(row: ManifestFile) -> bool:
            # Version 3 allows no new position files, and a vector must have its file's partition.
            is_later = upgraded is not None and row["min_sequence_number"] >= upgraded
            is_usual = is_later and specs == {row["partition_spec_id"]}
            return is_usual or row["sequence_number"] < oldest

        return [row for row in rows if not is_harmless(row)]

    def _read(
        self, listed: Listed, field_ids: Callable[[int | None], Sequence[int]] = lambda _: ()
    ) -> Iterator[Manifest]:
        """With the statistics of the fields that `field_ids` gives for each one's spec."""
        wanted = [(row, field_ids(row.get("partition_spec_id"))) for row in listed]
        return self._reader.read(wanted, self._noting_faults)

    def _telling_fields(self, predicate: Predicate) -> Callable[[int | None], Sequence[int]]:
        specs = self.metadata.specs
        return cache(lambda spec: telling_fields(predicate, () if spec is None else specs[spec]))

    def _pruned(self, manifest: Manifest, predicate: Predicate) -> Manifest:
        """The files that may match, without their statistics."""
        if self._newer_than is not None:
            ages = np.asarray(manifest.entries["sequence_number"])
            manifest = manifest.filter(ages > self._newer_than)
        if not manifest.entries.num_rows:
            return manifest
        spec = self.metadata.specs[manifest.spec_id]
        possible = files_that_may_match(predicate, spec, manifest.entries, manifest.partitions)
        return replace(manifest, entries=entries_of([manifest])).filter(possible)

    def file_table(self, data: Sequence[Manifest], index: DeleteIndex) -> pa.Table:
        for path in index.repeated_paths:
            with self._noting_faults():
                raise blaming(self.metadata.path, _listed_twice(self.location, path))
        entries = entries_of(data)
        recorded = entries["file_path"].combine_chunks()
        files = pa.table(
            {
                "path": locations.actual(self.locator, recorded),
                "size": entries["file_size_in_bytes"].fill_null(0),
                "num_rows": entries["record_count"],
                "dv_inline": pa.nulls(len(recorded), pa.string()),
                "recorded_path": recorded,
                "sequence_number": entries["sequence_number"],
                "first_row_id": entries["first_row_id"],
                **self._constants(data),
            }
        )
        if not self._keeps_faults:
            return index.attached_to(files)
        self.misplaced_vectors = []
        return index.attached_to(files, self.misplaced_vectors)

    def _constants(self, data: Sequence[Manifest]) -> dict[str, pa.Array]:
        """The values of identity partitions, each by the spec that its file was written with."""
        columns = {}
        for field_id, reference in self._references.items():
            column, chunks = reference.leaf, []
            if column.constant_key is None:
                continue
            for manifest in data:
                spec = [(f.source_id, f.transform) for f in self.metadata.specs[manifest.spec_id]]
                if (field_id, IDENTITY) in spec:
                    index = spec.index((field_id, IDENTITY))
                    distinct = values.from_partition(
                        [p[index] for p in manifest.partitions], column
                    )
                    chunks += pc.take(as_constants(distinct), manifest.entries["partition"]).chunks
                else:
                    chunks.append(pa.nulls(manifest.entries.num_rows, _wrapped(column.arrow_type)))
            columns[constant_column(column.constant_key)] = pa.chunked_array(
                chunks, _wrapped(column.arrow_type)
            )
        return columns


def _commit(snapshot: SnapshotRecord) -> Commit:
    operation = (snapshot.get("summary") or {}).get("operation", "")
    return Commit(snapshot["snapshot-id"], snapshot["timestamp-ms"], operation)


def _listed_twice(table: str, path: str) -> DvError:
    """The spec leaves the rows undefined. Java gives them twice."""
    return DvError(
        f"{table!r} lists the data file {path!r} twice. "
        "Read, or roll back to, a snapshot from before the commit that added it again."
    )


def _file_count(listed: Iterable[ManifestFile]) -> int:
    return sum(live_count(row) or 0 for row in listed if content_of(row) == ManifestContent.DATA)


def _wrapped(kind: pa.DataType) -> pa.DataType:
    return as_constants(pa.nulls(0, kind)).type


def _batches(manifests: Iterable[Manifest], size: int = _BATCH_ENTRIES) -> Iterator[Manifest]:
    """Merges neighbours of one spec, until they have `size` entries."""
    for _, alike in groupby(manifests, lambda each: (each.spec_id, each.entries.num_columns)):
        members, count = [], 0
        for manifest in alike:
            members.append(manifest)
            count += manifest.entries.num_rows
            if count >= size:
                yield merged(members)
                members, count = [], 0
        if count:
            yield merged(members)
