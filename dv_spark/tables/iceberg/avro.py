"""Reads the Avro files that Iceberg keeps its manifests in."""

import io
import json
from collections.abc import Iterator
from typing import Any

import fastavro


class AvroFile:
    """Values keep their stored form. As Python dates and decimals, some would not fit."""

    def __init__(self, data: bytes) -> None:
        self._blocks: Any = fastavro.block_reader(io.BytesIO(data))
        self.header: dict[str, str] = self._blocks.metadata
        self.schema = json.loads(self.header["avro.schema"])

    def blocks(self) -> Iterator[list[dict[str, Any]]]:
        schema = fastavro.parse_schema(
            {"type": "array", "items": _without(self.schema, "logicalType")}
        )
        for block in self._blocks:
            # With its count in front and a zero behind, a block is an Avro array.
            array = io.BytesIO()
            fastavro.schemaless_writer(array, "long", block.num_records)
            array.write(block.bytes_.getvalue() + b"\0")
            array.seek(0)
            records: Any = fastavro.schemaless_reader(array, schema)
            yield records


def _without(schema: Any, unwanted: str) -> Any:
    if isinstance(schema, dict):
        return {key: _without(value, unwanted) for key, value in schema.items() if key != unwanted}
    return [_without(part, unwanted) for part in schema] if isinstance(schema, list) else schema


def field_type(record: Any, name: str) -> Any:
    return next(not_null(field["type"]) for field in record["fields"] if field["name"] == name)


def not_null(kind: Any) -> Any:
    return next((k for k in kind if k != "null"), "null") if isinstance(kind, list) else kind
