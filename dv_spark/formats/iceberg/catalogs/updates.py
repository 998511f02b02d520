"""A commit to an Iceberg table, as a REST request or as the metadata that results from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dv_spark.formats.iceberg.metadata.table import Json, TableMetadata


@dataclass(frozen=True)
class Update:
    base: TableMetadata
    format_version: int
    adds_unpartitioned_spec: bool = False
    properties: Mapping[str, str] = field(default_factory=dict)
    snapshot: Json | None = None

    @property
    def _new_spec(self) -> Json:
        return {"spec-id": max(self.base.specs) + 1, "fields": []}

    @property
    def _main(self) -> Json:
        assert self.snapshot is not None
        retention = (self.base.content.get("refs") or {}).get("main", {})
        return {**retention, "type": "branch", "snapshot-id": self.snapshot["snapshot-id"]}

    def as_request(self) -> Json:
        base, parent = self.base.content, self.base.current_snapshot
        requirements: list[Json] = [
            {"type": "assert-table-uuid", "uuid": base["table-uuid"]},
            {
                "type": "assert-ref-snapshot-id",
                "ref": "main",
                "snapshot-id": parent and parent["snapshot-id"],
            },
            {"type": "assert-current-schema-id", "current-schema-id": base["current-schema-id"]},
            {"type": "assert-default-spec-id", "default-spec-id": base["default-spec-id"]},
        ]
        updates: list[Json] = []
        if self.format_version != self.base.format_version:
            updates.append(
                {"action": "upgrade-format-version", "format-version": self.format_version}
            )
        if self.adds_unpartitioned_spec:
            last = {"last-assigned-partition-id": base["last-partition-id"]}
            requirements.append({"type": "assert-last-assigned-partition-id", **last})
            updates.append({"action": "add-spec", "spec": self._new_spec})
        if self.properties:
            updates.append({"action": "set-properties", "updates": self.properties})
        updates.append({"action": "add-snapshot", "snapshot": self.snapshot})
        updates.append({"action": "set-snapshot-ref", "ref-name": "main", **self._main})
        return {"requirements": requirements, "updates": updates}

    def applied(self) -> dict[str, Any]:
        base, snapshot = self.base.content, self.snapshot
        content = {**base, "format-version": self.format_version}
        content["properties"] = {**self.base.properties, **self.properties}
        if self.format_version >= 3:
            content.setdefault("next-row-id", 0)
        if self.adds_unpartitioned_spec:
            content["partition-specs"] = [*base["partition-specs"], self._new_spec]
        if snapshot is None:
            return content
        if self.format_version >= 3:
            content["next-row-id"] += snapshot["added-rows"]
        moment = {key: snapshot[key] for key in ("snapshot-id", "timestamp-ms")}
        previous = {
            "metadata-file": self.base.recorded_path,
            "timestamp-ms": base["last-updated-ms"],
        }
        most = max(1, int(self.base.properties.get("write.metadata.previous-versions-max", 100)))
        return content | {
            "last-sequence-number": snapshot["sequence-number"],
            "last-updated-ms": snapshot["timestamp-ms"],
            "current-snapshot-id": snapshot["snapshot-id"],
            "refs": {**(base.get("refs") or {}), "main": self._main},
            "snapshots": [*(base.get("snapshots") or ()), snapshot],
            "snapshot-log": [*(base.get("snapshot-log") or ()), moment],
            "metadata-log": [*(base.get("metadata-log") or ()), previous][-most:],
        }
