"""The records of metadata files, manifest lists and manifests, with the fields that are read here.

They stay dictionaries, because a commit must hand on the fields that it does not know. Any field
may be absent, since the format's versions differ in which they require.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, TypedDict

PATH_FIELD_ID = 2147483546  # Of the column in which a position file names data files.


class ManifestContent(IntEnum):
    DATA = 0
    DELETES = 1


class Content(IntEnum):
    DATA = 0
    POSITION_DELETES = 1
    EQUALITY_DELETES = 2


class Status(IntEnum):
    EXISTING = 0
    ADDED = 1
    DELETED = 2


# The keys of a list or a map are made from the names of its parts, so it has no fixed shape.
FieldType = str | Mapping[str, Any]
SchemaField = TypedDict(
    "SchemaField",
    {
        "id": int,
        "name": str,
        "type": FieldType,
        "required": bool,
        "doc": str | None,
        "initial-default": object,
    },
    total=False,
)
TableSchema = TypedDict(
    "TableSchema", {"type": str, "schema-id": int, "fields": Sequence[SchemaField]}, total=False
)
SpecField = TypedDict(
    "SpecField",
    {"name": str, "field-id": int, "source-id": int, "source-ids": list[int], "transform": str},
    total=False,
)
PartitionSpec = TypedDict("PartitionSpec", {"spec-id": int, "fields": Sequence[SpecField]})
SnapshotRecord = TypedDict(
    "SnapshotRecord",
    {
        "snapshot-id": int,
        "parent-snapshot-id": int,
        "sequence-number": int,
        "timestamp-ms": int,
        "schema-id": int | None,
        "manifest-list": str,
        "manifests": list[str],
        "summary": Mapping[str, str],
        "first-row-id": int | None,
        "added-rows": int,
        "key-id": str | None,
    },
    total=False,
)
Ref = TypedDict("Ref", {"type": str, "snapshot-id": int}, total=False)
LogEntry = TypedDict(
    "LogEntry", {"timestamp-ms": int, "snapshot-id": int, "metadata-file": str}, total=False
)
TableRecord = TypedDict(
    "TableRecord",
    {
        "format-version": int,
        "table-uuid": str,
        "location": str,
        "properties": Mapping[str, str] | None,
        "last-sequence-number": int,
        "last-updated-ms": int,
        "last-column-id": int,
        "last-partition-id": int,
        "next-row-id": int,
        "schema": TableSchema,
        "schemas": Sequence[TableSchema],
        "current-schema-id": int,
        "partition-spec": Sequence[SpecField],
        "partition-specs": Sequence[PartitionSpec],
        "default-spec-id": int,
        "sort-orders": Sequence[object],
        "default-sort-order-id": int,
        "snapshots": Sequence[SnapshotRecord] | None,
        "current-snapshot-id": int | None,
        "refs": Mapping[str, Ref] | None,
        "snapshot-log": Sequence[LogEntry] | None,
        "metadata-log": Sequence[LogEntry] | None,
    },
    total=False,
)


class PartitionSummary(TypedDict, total=False):
    contains_null: bool
    contains_nan: bool | None
    lower_bound: bytes | None
    upper_bound: bytes | None


class ManifestFile(TypedDict, total=False):
    """A row of a manifest list."""

    manifest_path: str
    manifest_length: int
    partition_spec_id: int
    content: int
    sequence_number: int
    min_sequence_number: int
    added_snapshot_id: int
    added_files_count: int | None
    existing_files_count: int | None
    deleted_files_count: int | None
    added_rows_count: int
    existing_rows_count: int
    deleted_rows_count: int
    partitions: Sequence[PartitionSummary] | None
    key_metadata: bytes | None
    first_row_id: int | None


class Count(TypedDict):
    key: int | None  # A field's id.
    value: int


class Bound(TypedDict):
    key: int | None
    value: bytes


class ContentFile(TypedDict, total=False):
    """A data file, a delete file or a vector."""

    content: int
    file_path: str
    file_format: str
    partition: Mapping[str, object]
    record_count: int
    file_size_in_bytes: int
    value_counts: Sequence[Count] | None
    null_value_counts: Sequence[Count] | None
    nan_value_counts: Sequence[Count] | None
    lower_bounds: Sequence[Bound] | None
    upper_bounds: Sequence[Bound] | None
    key_metadata: bytes | None
    equality_ids: Sequence[int] | None
    first_row_id: int | None
    referenced_data_file: str
    content_offset: int
    content_size_in_bytes: int


class ManifestEntry(TypedDict, total=False):
    status: int
    snapshot_id: int | None
    sequence_number: int | None
    file_sequence_number: int | None
    data_file: ContentFile


def content_of(manifest: ManifestFile) -> int:
    """Version 1 has only data manifests, and does not say so."""
    return manifest.get("content", ManifestContent.DATA)


def is_puffin(file: ContentFile) -> bool:
    return file["file_format"].lower() == "puffin"
