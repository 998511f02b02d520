"""A new table and a commit, each as a REST request or as the metadata that results from it."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dv_spark.formats.iceberg.metadata.schema import walk
from dv_spark.formats.iceberg.metadata.shapes import (
    LogEntry,
    PartitionSpec,
    Ref,
    SnapshotRecord,
    SpecField,
    TableRecord,
    TableSchema,
)
from dv_spark.formats.iceberg.metadata.table import FIRST_PARTITION_FIELD_ID, TableMetadata

Request = Mapping[str, object]  # The JSON of a REST request, or of a part of one.

_LAST_ADDED = -1
_UNSORTED = {"order-id": 0, "fields": []}


@dataclass(frozen=True)
class Definition:
    schema: TableSchema
    partition_fields: Sequence[SpecField]
    format_version: int

    @property
    def _spec(self) -> PartitionSpec:
        return {"spec-id": 0, "fields": self.partition_fields}

    def as_request(self, properties: Mapping[str, str]) -> Request:
        properties = {**properties, "format-version": str(self.format_version)}
        return {"schema": self.schema, "partition-spec": self._spec, "properties": properties}

    def applied(self, location: str) -> TableRecord:
        content: TableRecord = {
            "format-version": self.format_version,
            "table-uuid": str(uuid.uuid4()),
            "location": location,
            "last-sequence-number": 0,
            "last-updated-ms": int(time.time() * 1000),
            "last-column-id": max(field_id for field_id, _ in walk(self.schema)),
            "schemas": [self.schema],
            "current-schema-id": 0,
            "partition-specs": [self._spec],
            "default-spec-id": 0,
            "last-partition-id": FIRST_PARTITION_FIELD_ID - 1 + len(self.partition_fields),
            "sort-orders": [_UNSORTED],
            "default-sort-order-id": 0,
            "properties": {},
        }
        return content | {"next-row-id": 0} if self.format_version >= 3 else content


@dataclass(frozen=True)
class Update:
    base: TableMetadata
    format_version: int
    adds_unpartitioned_spec: bool = False
    properties: Mapping[str, str] = field(default_factory=dict)
    schema: TableSchema | None = None  # It becomes the current one.
    snapshot: SnapshotRecord | None = None
    session_settings: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def snapshot_id(self) -> int:
        assert self.snapshot is not None
        return int(self.snapshot["snapshot-id"])

    @property
    def _new_spec(self) -> PartitionSpec:
        return {"spec-id": max(self.base.specs) + 1, "fields": []}

    @property
    def _main(self) -> Ref:
        retention = (self.base.content.get("refs") or {}).get("main", {})
        return {**retention, "type": "branch", "snapshot-id": self.snapshot_id}

    @property
    def _last_column_id(self) -> int:
        ids = (field_id for field_id, _ in walk(self.schema or self.base.schema))
        return max(self.base.content["last-column-id"], *ids)

    def as_request(self) -> Request:
        if self.base.is_staged:
            requirements: list[Request] = [{"type": "assert-create"}]
            updates = self._creation()
        else:
            requirements, updates = self._requirements(), []
            if self.format_version != self.base.format_version:
                updates.append(self._upgrade())
        if self.schema:
            updates += _schema_updates(self.schema, self._last_column_id)
        if self.adds_unpartitioned_spec:
            updates.append({"action": "add-spec", "spec": self._new_spec})
        if self.properties:
            updates.append({"action": "set-properties", "updates": self.properties})
        updates.append({"action": "add-snapshot", "snapshot": self.snapshot})
        updates.append({"action": "set-snapshot-ref", "ref-name": "main", **self._main})
        return {"requirements": requirements, "updates": updates}

    def _requirements(self) -> list[Request]:
        base = self.base.content
        requirements: list[Request] = [
            {"type": "assert-table-uuid", "uuid": base["table-uuid"]},
            {
                "type": "assert-ref-snapshot-id",
                "ref": "main",
                "snapshot-id": self.base.current_snapshot_id,
            },
            {"type": "assert-current-schema-id", "current-schema-id": base["current-schema-id"]},
            {"type": "assert-default-spec-id", "default-spec-id": base["default-spec-id"]},
        ]
        if self.schema:
            last = {"last-assigned-field-id": base["last-column-id"]}
            requirements.append({"type": "assert-last-assigned-field-id", **last})
        if self.adds_unpartitioned_spec:
            last = {"last-assigned-partition-id": base["last-partition-id"]}
            requirements.append({"type": "assert-last-assigned-partition-id", **last})
        return requirements

    def _upgrade(self) -> Request:
        return {"action": "upgrade-format-version", "format-version": self.format_version}

    def _creation(self) -> list[Request]:
        """A server need keep nothing of a staged table, so all that it chose goes back to it."""
        base = self.base.content
        spec = next(s for s in base["partition-specs"] if s["spec-id"] == base["default-spec-id"])
        return [
            {"action": "assign-uuid", "uuid": base["table-uuid"]},
            self._upgrade(),
            *_schema_updates(self.base.schema, base["last-column-id"]),
            {"action": "add-spec", "spec": spec},
            {"action": "set-default-spec", "spec-id": _LAST_ADDED},
            {"action": "add-sort-order", "sort-order": _UNSORTED},
            {"action": "set-default-sort-order", "sort-order-id": _LAST_ADDED},
            {"action": "set-location", "location": base["location"]},
            {"action": "set-properties", "updates": self.base.properties},
        ]

    def result(self) -> TableMetadata:
        return TableMetadata(self.base.path, self._applied())

    def _applied(self) -> TableRecord:
        base, snapshot = self.base.content, self.snapshot
        content: TableRecord = {**base, "format-version": self.format_version}
        content["properties"] = {**self.base.properties, **self.properties}
        if self.format_version >= 3:
            content.setdefault("next-row-id", 0)
        if self.adds_unpartitioned_spec:
            content["partition-specs"] = [*base["partition-specs"], self._new_spec]
        if self.schema:
            content["current-schema-id"] = self.schema["schema-id"]
            content["last-column-id"] = self._last_column_id
            if self.schema["schema-id"] not in self.base.schemas:
                content["schemas"] = [*self.base.schemas.values(), self.schema]
        if snapshot is None:
            return content
        if self.format_version >= 3:
            content["next-row-id"] += snapshot["added-rows"]
        moment: LogEntry = {
            "snapshot-id": self.snapshot_id,
            "timestamp-ms": snapshot["timestamp-ms"],
        }
        previous: LogEntry = {
            "metadata-file": self.base.recorded_path,
            "timestamp-ms": base["last-updated-ms"],
        }
        log = [] if self.base.is_staged else [*(base.get("metadata-log") or ()), previous]
        most = max(1, int(self.base.properties.get("write.metadata.previous-versions-max", 100)))
        return content | {
            "last-sequence-number": snapshot["sequence-number"],
            "last-updated-ms": snapshot["timestamp-ms"],
            "current-snapshot-id": snapshot["snapshot-id"],
            "refs": {**(base.get("refs") or {}), "main": self._main},
            "snapshots": [*(base.get("snapshots") or ()), snapshot],
            "snapshot-log": [*(base.get("snapshot-log") or ()), moment],
            "metadata-log": log[-most:],
        }


def _schema_updates(schema: TableSchema, last_column_id: int) -> list[Request]:
    return [
        {"action": "add-schema", "schema": schema, "last-column-id": last_column_id},
        {"action": "set-current-schema", "schema-id": _LAST_ADDED},
    ]
