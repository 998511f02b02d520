"""An Iceberg table's metadata file."""

import gzip
import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import Enum

from dv_spark.errors import ConfigError, DvError, UnsupportedTableError, suggestion
from dv_spark.formats.failures import Damage, parsing
from dv_spark.formats.iceberg.metadata.shapes import (
    PartitionSpec,
    SnapshotRecord,
    TableRecord,
    TableSchema,
)
from dv_spark.formats.iceberg.metadata.transforms import Transform
from dv_spark.model.times import format_millis
from dv_spark.storage.store import Store

_NEWEST_FORMAT = 3
FIRST_PARTITION_FIELD_ID = 1000


def reading(path: str) -> AbstractContextManager[None]:
    return parsing(
        "Iceberg metadata", path, "Restore it from a backup, or read an earlier snapshot."
    )


@contextmanager
def reading_fetched(store: Store, path: str, data: bytes) -> Iterator[None]:
    """As `reading`, but the file is not blamed if only a part of it arrived."""
    try:
        with reading(path):
            yield
    except DvError as error:
        if error._file == path and len(data) < (size := store.size(path)):
            raise DvError(
                f"The store failed to deliver {path!r}: it sent {len(data)} of {size} bytes. "
                "Check the store and any proxy, then retry."
            ) from None
        raise


def decoded(data: bytes) -> TableRecord:
    content: TableRecord = json.loads(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data)
    return content


class SnapshotOperation(Enum):
    APPEND = "append"
    REPLACE = "replace"
    OVERWRITE = "overwrite"
    DELETE = "delete"
    UNKNOWN = ""  # Version 1 needs no summary.

    @classmethod
    def of(cls, snapshot: SnapshotRecord) -> "SnapshotOperation":
        stated = (snapshot.get("summary") or {}).get("operation")
        return next((each for each in cls if each.value == stated), cls.UNKNOWN)


@dataclass(frozen=True)
class PartitionField:
    field_id: int
    source_id: int | None  # None for a transform of several columns.
    transform: Transform


class TableMetadata:
    is_staged = False  # The table does not exist yet, and its first commit creates it.

    @classmethod
    def read(cls, store: Store, path: str) -> "TableMetadata":
        data = store.read(path)
        with reading_fetched(store, path, data):
            content = decoded(data)
        return cls(path, content)

    def __init__(self, path: str, content: TableRecord) -> None:
        self.path = self.recorded_path = path
        self.content = content
        with reading(path):
            self.format_version: int = content["format-version"]
            if not 1 <= self.format_version <= _NEWEST_FORMAT:
                raise UnsupportedTableError(
                    f"{path!r} has Iceberg format version {self.format_version}, and dv_spark "
                    f"reads 1 to {_NEWEST_FORMAT}. Upgrade it, or use the Iceberg Spark runtime."
                )
            self.location: str = content["location"].rstrip("/")
            self.properties: Mapping[str, str] = content.get("properties") or {}
            schemas = content.get("schemas") or [content["schema"]]
            self.schemas = {schema.get("schema-id", 0): schema for schema in schemas}
            self.schema: TableSchema = self.schemas[
                content.get("current-schema-id", max(self.schemas))
            ]
            specs = content.get("partition-specs") or [
                {"spec-id": 0, "fields": content["partition-spec"]}
            ]
            self.specs = {spec["spec-id"]: _partition_fields(spec) for spec in specs}
            self.snapshots: dict[int | None, SnapshotRecord] = {
                s["snapshot-id"]: s for s in content.get("snapshots") or ()
            }

    @property
    def current_snapshot(self) -> SnapshotRecord | None:
        return self.snapshot(None, None)[0]

    @property
    def current_snapshot_id(self) -> int | None:
        return snapshot["snapshot-id"] if (snapshot := self.current_snapshot) else None

    @property
    def current_sequence_number(self) -> int:
        return (self.current_snapshot or {}).get("sequence-number", 0)

    @property
    def unpartitioned_spec_id(self) -> int | None:
        return next((spec_id for spec_id, fields in self.specs.items() if not fields), None)

    @property
    def default_spec(self) -> tuple[PartitionField, ...]:
        return self.specs[self.content["default-spec-id"]]

    def folder(self, kind: str) -> str:
        """Where new "data" or "metadata" files belong."""
        return self.properties.get(f"write.{kind}.path", f"{self.location}/{kind}").rstrip("/")

    def first_version_3_sequence_number(self) -> int | None:
        """That of the oldest known snapshot with row lineage, which only version 3 has."""
        later = (s for s in self.snapshots.values() if s.get("first-row-id") is not None)
        return min((snapshot["sequence-number"] for snapshot in later), default=None)

    def has_snapshot(self, snapshot_id: int) -> bool:
        return snapshot_id in self.snapshots

    def ancestry(self, snapshot_id: int | None) -> Iterator[SnapshotRecord]:
        """A snapshot and its ancestors, newest first, as far as they have not expired."""
        left = dict(self.snapshots)  # Taking each out ends a history that runs in a circle.
        while snapshot := left.pop(snapshot_id, None):
            yield snapshot
            snapshot_id = snapshot.get("parent-snapshot-id")

    def operations_since(self, ancestor: int | None) -> set[SnapshotOperation] | None:
        """None if that snapshot is not known to be an ancestor of the current one."""
        operations = set()
        reached = self.current_snapshot_id
        for snapshot in self.ancestry(reached):
            if reached == ancestor:
                break
            operations.add(SnapshotOperation.of(snapshot))
            reached = snapshot.get("parent-snapshot-id")
        return operations if reached == ancestor else None

    def snapshot(
        self, version: int | str | None, at_ms: int | None
    ) -> tuple[SnapshotRecord | None, TableSchema]:
        """A snapshot and its schema. A branch has the current schema, and the past its own."""
        refs = self.content.get("refs") or {}
        with reading(self.path):
            if at_ms is not None:
                version = self._snapshot_id_at(at_ms)
            if version is None or version == "main":
                current = self.content.get("current-snapshot-id")
                current = None if current == -1 else current
                if "main" in refs and refs["main"]["snapshot-id"] != current:
                    raise Damage("its main branch is not at its current snapshot")
                return None if current is None else self.snapshots[current], self.schema
            is_number = str(version).removeprefix("-").isdecimal()
            if is_number and int(version) in self.snapshots:
                snapshot = self.snapshots[int(version)]
            elif isinstance(version, str) and version in refs:
                snapshot = self.snapshots[refs[version]["snapshot-id"]]
                if refs[version]["type"] == "branch":
                    return snapshot, self.schema
            else:
                known = [*refs, *map(str, reversed(self.snapshots))] or ["main"]
                raise ConfigError(
                    f"{self.location!r} has no snapshot, branch or tag {version!r}; it may have "
                    f"expired. {suggestion(str(version), known)}"
                )
            schema_id = snapshot.get("schema-id")
            return snapshot, self.schema if schema_id is None else self.schemas[schema_id]

    def logged_at(self, at_ms: int) -> int | None:
        """The snapshot that was current then, if the log goes back so far."""
        history = reversed(self.content.get("snapshot-log") or [])
        return next((e["snapshot-id"] for e in history if e["timestamp-ms"] <= at_ms), None)

    def _snapshot_id_at(self, at_ms: int) -> int:
        if (snapshot_id := self.logged_at(at_ms)) is None:
            history = self.content.get("snapshot-log")
            start = (
                f"begins at {format_millis(history[0]['timestamp-ms'])}" if history else "is empty"
            )
            raise ConfigError(
                f"{self.location!r} had no snapshot at {format_millis(at_ms)}: its history "
                f"{start}. Give a later time, or a snapshot id."
            )
        return snapshot_id


def _partition_fields(spec: PartitionSpec) -> tuple[PartitionField, ...]:
    fields = []
    for index, field in enumerate(spec["fields"]):
        sources = field.get("source-ids") or [field["source-id"]]
        fields.append(
            PartitionField(
                field.get("field-id", FIRST_PARTITION_FIELD_ID + index),
                sources[0] if len(sources) == 1 else None,
                Transform.parse(field["transform"]),
            )
        )
    return tuple(fields)
