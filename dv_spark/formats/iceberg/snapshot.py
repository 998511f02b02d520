"""A snapshot of an Iceberg table. Manifests are read once a query needs them, and then kept."""

import copy
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import DvError, MissingFileError
from dv_spark.formats.failures import blaming
from dv_spark.formats.iceberg.catalogs.catalog import Catalog, Settings
from dv_spark.formats.iceberg.metadata import values
from dv_spark.formats.iceberg.metadata.locating import Locator
from dv_spark.formats.iceberg.metadata.manifest_list import ManifestList, read_manifest_list
from dv_spark.formats.iceberg.metadata.manifests import (
    ENTRY_SCHEMA,
    Manifest,
    live_count,
    parse_manifest,
)
from dv_spark.formats.iceberg.metadata.schema import LINEAGE_COLUMNS, PLACE_COLUMNS, SchemaReader
from dv_spark.formats.iceberg.metadata.shapes import (
    Content,
    ManifestContent,
    ManifestFile,
    SnapshotRecord,
    TableSchema,
    content_of,
    is_puffin,
)
from dv_spark.formats.iceberg.metadata.table import TableMetadata, reading, reading_fetched
from dv_spark.formats.iceberg.metadata.transforms import IDENTITY
from dv_spark.formats.iceberg.scan.deletes import (
    DeleteIndex,
    names_one_file,
    partition_keys,
    require_all_readable,
    require_complete,
    require_readable,
)
from dv_spark.formats.iceberg.scan.pruning import (
    file_bounds,
    files_that_may_match,
    manifests_that_may_match,
)
from dv_spark.formats.iceberg.write.transaction import IcebergTransaction
from dv_spark.model.bounds import Bounds
from dv_spark.model.delete_files import DeleteKind, DeleteRules
from dv_spark.model.files import as_constants, constant_column, origins_of
from dv_spark.model.pending_change import Partition
from dv_spark.model.predicates import Mask, Predicate
from dv_spark.model.schema import Matching, Reference
from dv_spark.model.snapshot import Commit, Protocol, Snapshot
from dv_spark.model.transaction import Intent, Transaction
from dv_spark.storage.store import Store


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
        self._manifests: dict[Hashable, Manifest] = {}
        self._origins: dict[int, frozenset[str]] = {}  # By the manifests that a filter leaves.

    @property
    def protocol(self) -> Protocol:
        return Protocol(self.metadata.format_version, self.metadata.format_version)

    def advance(self, through: Catalog | None = None) -> "IcebergSnapshot":
        latest = self.origin.reopen(through)
        latest.reuse_manifests_of(self)
        return latest

    def commits(self) -> Iterator[Commit]:
        with reading(self.metadata.path):
            return iter(list(map(_commit, self.metadata.ancestry(self.version))))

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

    def reuse_manifests_of(self, other: Snapshot) -> None:
        if not isinstance(other, IcebergSnapshot) or other._table_id != self._table_id:
            return
        for key in map(self._key, self._listed):
            if key in other._manifests:
                self._manifests[key] = other._manifests[key]

    def candidate_files(self, predicate: Predicate) -> pa.Table:
        with reading(self.metadata.path):
            data, deletes = [], []
            wanted, ruled_out = self._manifests_for(predicate)
            for manifest in self._read(wanted):
                is_data = pc.equal(manifest.entries["content"], Content.DATA)
                deletes.append(_filtered(manifest, pc.invert(is_data)))
                if self._newer_than is not None:
                    is_new = pc.greater(manifest.entries["sequence_number"], self._newer_than)
                    is_data = pc.and_(is_data, is_new)
                data.append(_filtered(manifest, is_data))
            data = [self._pruned(manifest, predicate) for manifest in _merged_by_spec(data)]
            for manifest in self._read(self._may_name_files_of(data, ruled_out)):
                deletes.append(_filtered(manifest, names_one_file(manifest.entries)))
            return self._file_table(data, _merged_by_spec(deletes))

    def bounds(self, reference: Reference, predicate: Predicate) -> Bounds | None:
        with reading(self.metadata.path):
            listed = [m.entries for m in self._read(self._manifests_for(predicate)[0])]
            entries = pa.concat_tables([ENTRY_SCHEMA.empty_table(), *listed])
            data = entries.filter(pc.equal(entries["content"], Content.DATA))
            return file_bounds(data, reference) if data.num_rows else None

    def readable_origins(self, predicate: Predicate) -> frozenset[str]:
        with reading(self.metadata.path):
            wanted, ruled_out = self._manifests_for(predicate)
            key = hash(tuple(row["manifest_path"] for row in wanted))
            if (origins := self._origins.get(key)) is None:
                found = self._read(wanted)
                found += self._read(self._may_name_files_of(found, ruled_out))
                origins = self._origins[key] = self._readable_origins_in(found)
        return origins

    def _readable_origins_in(self, manifests: Sequence[Manifest]) -> frozenset[str]:
        entries = pa.concat_tables([ENTRY_SCHEMA.empty_table(), *(m.entries for m in manifests)])
        require_all_readable(entries)
        data = entries["file_path"].filter(pc.equal(entries["content"], Content.DATA))
        counts = Counter(map(self.locator.comparable, data.to_pylist()))
        for path in (path for path, count in counts.items() if count > 1):
            raise _listed_twice(self.location, path)
        return origins_of(entries["file_path"])

    def manifests(self) -> list[tuple[ManifestFile, Manifest]]:
        """All of them, each with its row of the manifest list."""
        with reading(self.metadata.path):
            return list(zip(self._listed, self._read(self._listed), strict=True))

    @cached_property
    def has_deletes(self) -> bool:
        deletes = (row for row in self._listed if content_of(row) != ManifestContent.DATA)
        return any(live_count(row) != 0 for row in deletes)

    def delete_file_kinds(self) -> frozenset[DeleteKind]:
        kinds = set()
        for _, manifest in self.manifests():
            for entry in manifest.entries.select(["content", "file_format"]).to_pylist():
                if entry["content"] != Content.DATA and not is_puffin(entry):
                    is_keys = entry["content"] == Content.EQUALITY_DELETES
                    kinds.add(DeleteKind.EQUALITY if is_keys else DeleteKind.POSITION)
        return frozenset(kinds)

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

    def _key(self, row: ManifestFile) -> tuple[str, Hashable]:
        """A manifest's path, and what its entries inherit. An upgrade adds row ids to old ones."""
        inherited = row.get("sequence_number") or 0, row.get("first_row_id")
        return self.locator.actual(row["manifest_path"]), inherited

    def _read(self, listed: Sequence[ManifestFile]) -> list[Manifest]:
        keys = list(map(self._key, listed))
        unread = {k: row for k, row in zip(keys, listed, strict=True) if k not in self._manifests}
        pending = deque(unread)
        while pending:
            # Fetching ahead ends at a fault, so an audit starts it again with the next file.
            contents = self.store.read_each([path for path, _ in pending])
            with self._noting_faults():
                while pending:
                    key = pending.popleft()
                    self._manifests[key] = self._parse(key[0], contents, unread[key])
        return [self._manifests[key] for key in keys if key in self._manifests]

    def _parse(self, path: str, contents: Iterator[bytes], row: ManifestFile) -> Manifest:
        try:
            data = next(contents)
        except MissingFileError as error:
            raise blaming(path, error) from None
        with reading_fetched(self.store, path, data):
            manifest = parse_manifest(data, row, self.metadata)
            require_complete(path, manifest.entries, self._references)
        return manifest

    def _pruned(self, manifest: Manifest, predicate: Predicate) -> Manifest:
        spec = self.metadata.specs[manifest.spec_id]
        possible = files_that_may_match(predicate, spec, manifest.entries, manifest.partitions)
        return _filtered(manifest, possible)

    def _file_table(self, data: Sequence[Manifest], deletes: Sequence[Manifest]) -> pa.Table:
        entries = pa.concat_tables([ENTRY_SCHEMA.empty_table(), *(m.entries for m in data)])
        recorded = entries["file_path"].to_pylist()
        formats, keys = (entries[name].to_pylist() for name in ("file_format", "key_metadata"))
        for path, file_format, key in zip(recorded, formats, keys, strict=True):
            require_readable(path, file_format, key)
        comparable = list(map(self.locator.comparable, recorded))
        counts = Counter(comparable)
        index = DeleteIndex(deletes, self.metadata, self.locator, counts)
        for path in (path for path, count in counts.items() if count > 1):
            with self._noting_faults():
                raise blaming(self.metadata.path, _listed_twice(self.location, path))
        partitions = [key for manifest in data for key in partition_keys(manifest)]
        targets = list(
            zip(comparable, partitions, entries["sequence_number"].to_pylist(), strict=True)
        )
        files = pa.table(
            {
                "path": pa.array(list(map(self.locator.actual, recorded)), pa.string()),
                "size": entries["file_size_in_bytes"].fill_null(0),
                "num_rows": entries["record_count"],
                "dv_inline": pa.nulls(len(recorded), pa.string()),
                "recorded_path": entries["file_path"],
                "sequence_number": entries["sequence_number"],
                "first_row_id": entries["first_row_id"],
                **self._constants(data),
            }
        )
        if self._keeps_faults:
            # A file with several vectors is listed once for each.
            distinct = {path: row for row, path in enumerate(comparable)}
            copies = {row: max(1, len(index.vectors_of(path))) for path, row in distinct.items()}
            rows = [row for row, count in copies.items() for _ in range(count)]
            files, targets = files.take(pa.array(rows, pa.int64())), [targets[n] for n in rows]
            self.misplaced_vectors = index.faults = []
        for name, column in index.columns(targets).items():
            files = files.append_column(name, column)
        return files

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


def _filtered(manifest: Manifest, keep: Mask | pa.ChunkedArray) -> Manifest:
    return manifest if np.all(keep) else replace(manifest, entries=manifest.entries.filter(keep))


def _merged_by_spec(manifests: Iterable[Manifest]) -> list[Manifest]:
    """So that the cost of a vectorised step is paid once for each spec, not for each manifest."""
    by_spec: dict[int, list[Manifest]] = defaultdict(list)
    for manifest in manifests:
        if manifest.entries.num_rows:
            by_spec[manifest.spec_id].append(manifest)
    merged = []
    for spec_id, members in by_spec.items():
        partitions: list[Partition] = []
        numbers = []
        for member in members:
            numbers.append(np.asarray(member.entries["partition"]) + len(partitions))
            partitions += member.partitions
        entries = pa.concat_tables(member.entries for member in members).drop_columns("partition")
        entries = entries.append_column("partition", pa.array(np.concatenate(numbers)))
        merged.append(Manifest(spec_id, entries, partitions))
    return merged
