"""A table's protocol and metadata, as a commit will leave them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from dv_spark.errors import ConfigError
from dv_spark.formats.delta.metadata.durations import parse_duration_ms
from dv_spark.formats.delta.metadata.protocol import (
    ColumnMapping,
    column_mapping_mode,
    is_set,
    properties_of,
)
from dv_spark.formats.delta.metadata.schema import table_columns
from dv_spark.formats.delta.metadata.shapes import Line, MetadataAction, ProtocolAction
from dv_spark.formats.delta.write.writer_protocol import writer_features
from dv_spark.model.schema import Column


@dataclass(frozen=True)
class Definition:
    root: str
    protocol: ProtocolAction
    metadata: MetadataAction

    def after(self, actions: Iterable[Line]) -> "Definition":
        changed = {kind: action for line in actions for kind, action in line.items()}
        return replace(
            self,
            protocol=cast(ProtocolAction, changed.get("protocol", self.protocol)),
            metadata=cast(MetadataAction, changed.get("metaData", self.metadata)),
        )

    def actions_since(self, earlier: "Definition | None") -> list[Line]:
        actions: list[Line] = []
        if earlier is None or earlier.protocol != self.protocol:
            actions.append({"protocol": self.protocol})
        if earlier is None or earlier.metadata != self.metadata:
            actions.append({"metaData": self.metadata})
        return actions

    @cached_property
    def properties(self) -> dict[str, str]:
        return properties_of(self.metadata)

    @cached_property
    def features(self) -> frozenset[str]:
        return frozenset(writer_features(self.protocol))

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return table_columns(self.root, self.protocol, self.metadata, self.properties)

    @cached_property
    def partition_columns(self) -> list[Column]:
        by_name = {column.name: column for column in self.columns}
        return [by_name[name] for name in self.metadata.get("partitionColumns") or ()]

    @property
    def maps_columns(self) -> bool:
        mode = column_mapping_mode(self.root, self.protocol, self.properties)
        return mode is not ColumnMapping.NONE

    @property
    def has_change_feed(self) -> bool:
        keys = ("delta.enableChangeDataFeed", "delta.enableChangeDataCapture")
        return any(is_set(self.properties, key) for key in keys)

    def has_enabled(self, feature: str, key: str) -> bool:
        return feature in self.features and is_set(self.properties, key)

    def duration_ms(self, key: str) -> float | None:
        if (text := self.properties.get(key)) is None:
            return None
        if (length := parse_duration_ms(text)) is None:
            raise self.bad_property(key, "interval 30 days")
        return length

    def bad_property(self, key: str, example: str) -> ConfigError:
        return ConfigError(
            f"{self.root!r} sets {key} to {self.properties[key]!r}, which dv_spark cannot use. "
            f"Set it to a value such as {example!r}."
        )
