"""Writes the manifests and the manifest list of one new snapshot."""

import io
import json
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import fastavro
import pyarrow as pa

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.iceberg.metadata import manifest_schemas as schemas
from dv_spark.formats.iceberg.metadata import values
from dv_spark.formats.iceberg.metadata.avro import AvroFile, Schema
from dv_spark.formats.iceberg.metadata.manifests import live_blocks, open_manifest
from dv_spark.formats.iceberg.metadata.schema import walk
from dv_spark.formats.iceberg.metadata.shapes import (
    Content,
    ContentFile,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    PartitionSpec,
    PartitionSummary,
    SnapshotRecord,
    Status,
    TableSchema,
)
from dv_spark.formats.iceberg.metadata.table import TableMetadata, reading_fetched
from dv_spark.formats.iceberg.metadata.transforms import result_column
from dv_spark.formats.iceberg.write.foreign_fields import Foreign, common_header
from dv_spark.model.pending_change import Partition
from dv_spark.model.schema import Column, Reference
from dv_spark.storage import paths, writing
from dv_spark.storage.store import Store

_NOTHING_FOREIGN = Foreign()


@dataclass(frozen=True)
class Entry:
    status: Status
    file: ContentFile
    partition: Partition
    snapshot_id: int | None = None
    sequence_number: int | None = None
    file_sequence_number: int | None = None
    stored: ManifestEntry | None = None  # The record that it was carried over from.
    foreign: Foreign = _NOTHING_FOREIGN


class ManifestWriter:
    """`metadata` is the table's as the commit will leave it, apart from the snapshot."""

    def __init__(
        self,
        store: Store,
        metadata: TableMetadata,
        fields: Mapping[int, Reference],
        snapshot: SnapshotRecord,
    ) -> None:
        self._store, self._metadata, self._fields = store, metadata, fields
        self._id, self._sequence = snapshot["snapshot-id"], snapshot["sequence-number"]
        self._parent = snapshot.get("parent-snapshot-id")
        self.written: list[str] = []

    def carried_over(self, listed: ManifestFile) -> Iterator[Entry]:
        """A manifest's live entries, with all that they inherited from it written out."""
        path, row_id = (
            paths.without_file_scheme(listed["manifest_path"]),
            listed.get("first_row_id"),
        )
        data, ours = self._store.read(path), schemas.entry_schema(self._metadata.format_version, ())
        with reading_fetched(self._store, path, data):
            source = open_manifest(data, listed)
            foreign = Foreign.of(source, ours)
            live = [each for block in live_blocks(source, listed, self._metadata) for each in block]
        for entry, partition in live:
            file: ContentFile = {"content": Content.DATA, **entry["data_file"]}
            if row_id is not None and file.get("first_row_id") is None:
                file["first_row_id"], row_id = row_id, row_id + file["record_count"]
            own = entry.get("file_sequence_number")
            if own is None and entry["status"] != Status.EXISTING:
                own = listed.get("sequence_number") or 0
            snapshot_id = entry.get("snapshot_id")
            snapshot_id = listed["added_snapshot_id"] if snapshot_id is None else snapshot_id
            numbers = snapshot_id, entry["sequence_number"], own
            yield Entry(Status.EXISTING, file, partition, *numbers, entry, foreign)

    def manifest(self, content: int, spec_id: int, entries: Sequence[Entry]) -> ManifestFile:
        """Returns its row of the manifest list. The entries have the same foreign fields."""
        metadata = self._metadata
        entries = [
            e if e.status == Status.EXISTING else replace(e, snapshot_id=self._id) for e in entries
        ]
        spec = next(s for s in metadata.content["partition-specs"] if s["spec-id"] == spec_id)
        fields = self._partition_columns(spec)
        table_schema = self._schema_for(spec_id)
        header = {
            **common_header(entry.foreign for entry in entries),
            "schema": json.dumps(table_schema),
            "schema-id": str(table_schema.get("schema-id", 0)),
            "partition-spec": json.dumps(spec["fields"]),
            "partition-spec-id": str(spec_id),
            "content": "deletes" if content else "data",
        }
        records = (_record(entry, fields) for entry in entries)
        schema = entries[0].foreign.added_to(schemas.entry_schema(metadata.format_version, fields))
        path, size = self._write(
            f"{uuid.uuid4()}-m{len(self.written)}.avro", schema, records, header
        )
        ages = (e.sequence_number for e in entries if e.status is not Status.DELETED)
        live = (age for age in ages if age is not None)
        rows = {s: [e.file["record_count"] for e in entries if e.status is s] for s in Status}
        return {
            "manifest_path": path,
            "manifest_length": size,
            "partition_spec_id": spec_id,
            "content": content,
            "sequence_number": self._sequence,
            "min_sequence_number": min(live, default=self._sequence),
            "added_snapshot_id": self._id,
            "partitions": _summaries(entries, [column for _, column in fields]),
            "added_files_count": len(rows[Status.ADDED]),
            "existing_files_count": len(rows[Status.EXISTING]),
            "deleted_files_count": len(rows[Status.DELETED]),
            "added_rows_count": sum(rows[Status.ADDED]),
            "existing_rows_count": sum(rows[Status.EXISTING]),
            "deleted_rows_count": sum(rows[Status.DELETED]),
        }

    def manifest_list(
        self, listed: Sequence[ManifestFile], previous: AvroFile | None
    ) -> SnapshotRecord:
        """Returns the snapshot's fields that describe it. Data without row ids gets them here."""
        first = following = self._metadata.content.get("next-row-id", 0)
        rows, has_lineage = list(map(_modernised, listed)), self._metadata.format_version >= 3
        for row in rows:
            if (
                has_lineage
                and row["content"] == ManifestContent.DATA
                and row.get("first_row_id") is None
            ):
                row["first_row_id"] = following
                following += row["added_rows_count"] + row["existing_rows_count"]
        schema = schemas.list_schema(self._metadata.format_version)
        foreign = Foreign.of(previous, schema) if previous else _NOTHING_FOREIGN
        header = {
            **foreign.header,
            "snapshot-id": str(self._id),
            "parent-snapshot-id": json.dumps(self._parent),
            "sequence-number": str(self._sequence),
            **({"first-row-id": str(first)} if has_lineage else {}),
        }
        schema = foreign.added_to(schema, optional=True)
        path, _ = self._write(f"snap-{self._id}-{uuid.uuid4()}.avro", schema, rows, header)
        if has_lineage:
            return {"manifest-list": path, "first-row-id": first, "added-rows": following - first}
        return {"manifest-list": path}

    def _schema_for(self, spec_id: int) -> TableSchema:
        """Some readers bind the spec to this schema, so it must have the spec's columns."""
        wanted = {field.source_id for field in self._metadata.specs[spec_id]}
        known = [self._metadata.schema, *reversed(self._metadata.schemas.values())]
        return next((s for s in known if wanted <= dict(walk(s)).keys()), known[0])

    def _partition_columns(self, spec: PartitionSpec) -> list[tuple[int, Column]]:
        fields = []
        for field, stated in zip(
            self._metadata.specs[spec["spec-id"]], spec["fields"], strict=True
        ):
            source = self._fields.get(field.source_id or -1)
            column = result_column(source.leaf if source else None, field.transform)
            fields.append((field.field_id, replace(column, name=schemas.avro_name(stated["name"]))))
        return fields

    def _write(
        self,
        name: str,
        schema: Schema,
        records: Iterable[Mapping[str, object]],
        header: Mapping[str, str],
    ) -> tuple[str, int]:
        path, data = f"{self._metadata.folder('metadata')}/{name}", io.BytesIO()
        header = {**header, "format-version": str(self._metadata.format_version)}
        fastavro.writer(data, schema, records, codec="deflate", metadata=header)
        self.written.append(paths.without_file_scheme(path))
        writing.write(self._store, self.written[-1], data.getvalue())
        return path, data.tell()


def _record(entry: Entry, fields: Sequence[tuple[int, Column]]) -> ManifestEntry:
    return {
        **(entry.stored or ManifestEntry()),
        "status": entry.status,
        "snapshot_id": entry.snapshot_id,
        "sequence_number": entry.sequence_number,
        "file_sequence_number": entry.file_sequence_number,
        "data_file": {**entry.file, "partition": _avro_partition(entry.partition, fields)},
    }


def _avro_partition(
    partition: Sequence[Any], fields: Sequence[tuple[int, Column]]
) -> dict[str, object]:
    record = {}
    for value, (_, column) in zip(partition, fields, strict=True):
        if value is not None and pa.types.is_decimal(column.arrow_type):
            value = value.to_bytes(schemas.decimal_bytes(column.arrow_type), "big", signed=True)
        elif column.is_uuid and isinstance(value, str):
            value = uuid.UUID(value).bytes
        record[column.name] = value
    return record


def _summaries(
    entries: Sequence[Entry], columns: Sequence[Column]
) -> list[PartitionSummary] | None:
    """None where a reader would skip matching files: Java signs a UUID's halves, and others not."""
    found = []
    for index, column in enumerate(columns):
        stored = [entry.partition[index] for entry in entries]
        found.append(_summary(stored, column))
        ends = found[-1].get("lower_bound"), found[-1].get("upper_bound")
        uuids = [values.to_bound(v, column) for v in stored if v] if column.is_uuid else ()
        if uuids and (min(uuids), max(uuids)) != ends:
            return None
    return found


def _summary(stored: Sequence[Any], column: Column) -> PartitionSummary:
    present = [value for value in stored if value is not None and value == value]
    summary: PartitionSummary = {
        "contains_null": None in stored,
        "contains_nan": any(v != v for v in stored),
    }
    if not present:
        return summary
    low, high = (pick(present, key=values.java_order(column)) for pick in (min, max))
    return summary | {
        "lower_bound": values.to_bound(low, column),
        "upper_bound": values.to_bound(high, column),
    }


def _modernised(listed: ManifestFile) -> ManifestFile:
    """A row that version 1 wrote lacks some fields."""
    row: ManifestFile = {
        "content": ManifestContent.DATA,
        "sequence_number": 0,
        "min_sequence_number": 0,
        **listed,
    }
    counts = (
        f"{status.name.lower()}_{unit}_count" for status in Status for unit in ("files", "rows")
    )
    if any(row.get(name) is None for name in counts):
        raise UnsupportedTableError(
            f"The manifest {row['manifest_path']!r} has no counts. Run rewrite_manifests first."
        )
    return row
