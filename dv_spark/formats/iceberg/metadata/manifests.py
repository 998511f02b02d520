"""Reads manifests, as Arrow columns or entry by entry."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.failures import Damage
from dv_spark.formats.iceberg.metadata.avro import AvroFile, Schema, field_type, not_null
from dv_spark.formats.iceberg.metadata.manifest_schemas import entry_schema
from dv_spark.formats.iceberg.metadata.shapes import Content, ManifestEntry, ManifestFile, Status
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.metadata.values import Days
from dv_spark.model.pending_change import Partition

_KNOWN = entry_schema(3, ())


def _by_field_id(kind: pa.DataType) -> pa.DataType:
    return pa.list_(pa.struct({"key": pa.int32(), "value": kind}))


_FILE = pa.struct(
    {
        "content": pa.int32(),
        "file_path": pa.string(),
        "file_format": pa.string(),
        "record_count": pa.int64(),
        "file_size_in_bytes": pa.int64(),
        "null_value_counts": _by_field_id(pa.int64()),
        "nan_value_counts": _by_field_id(pa.int64()),
        "lower_bounds": _by_field_id(pa.binary()),
        "upper_bounds": _by_field_id(pa.binary()),
        "key_metadata": pa.binary(),
        "equality_ids": pa.list_(pa.int64()),
        "first_row_id": pa.int64(),
        "referenced_data_file": pa.string(),
        "content_offset": pa.int64(),
        "content_size_in_bytes": pa.int64(),
    }
)
# `partition` numbers the manifest's distinct partition tuples.
ENTRY_SCHEMA = pa.schema([*_FILE, ("sequence_number", pa.int64()), ("partition", pa.int64())])


@dataclass(frozen=True)
class Manifest:
    """The live entries of one manifest, with inherited numbers filled in."""

    spec_id: int
    entries: pa.Table
    partitions: Sequence[Partition]


def refuse_encrypted(path: str) -> UnsupportedTableError:
    return UnsupportedTableError(
        f"{path!r} is encrypted, which dv_spark does not support. "
        "Read the table with the Iceberg Spark runtime."
    )


def open_manifest(data: bytes, listed: ManifestFile) -> AvroFile:
    # Counts are the better check, since tools that move a table leave old lengths behind.
    length = listed.get("manifest_length") or 0
    if live_count(listed) is None and len(data) < length:
        raise Damage(f"expected {length} bytes, found {len(data)}")
    return AvroFile(data, _KNOWN)


def _spec_id(file: AvroFile, listed: ManifestFile) -> int:
    return int(listed.get("partition_spec_id", file.header.get("partition-spec-id", 0)))


def live_blocks(
    file: AvroFile, listed: ManifestFile, metadata: TableMetadata
) -> Iterator[list[tuple[ManifestEntry, Partition]]]:
    """Each entry as stored but with its sequence number filled in, and its partition's values."""
    stored = field_type(field_type(file.schema, "data_file"), "partition")["fields"]
    by_id = {field.get("field-id"): field for field in stored}
    named = {k["name"]: k for k in (not_null(f["type"]) for f in stored) if _is_named(k)}
    spec = metadata.specs[_spec_id(file, listed)]
    if all(field.field_id in by_id for field in spec):
        stored = [by_id[field.field_id] for field in spec]
    elif len(stored) != len(spec):
        raise Damage(f"its partition tuples do not fit spec {_spec_id(file, listed)}")
    readers = [(f["name"], _partition_reader(not_null(f["type"]), named)) for f in stored]
    found = 0
    for block in file.blocks():
        live = [entry for entry in block if entry["status"] != Status.DELETED]
        for entry in live:
            entry["sequence_number"] = _sequence_number(entry, listed)
        found += len(live)
        yield [(e, _partition_values(e["data_file"]["partition"], readers)) for e in live]
    # An Avro file that is cut between two blocks still parses.
    if found < (expected := live_count(listed) or 0):
        raise Damage(f"expected {expected} live entries, found {found}")


def parse_manifest(data: bytes, listed: ManifestFile, metadata: TableMetadata) -> Manifest:
    file = open_manifest(data, listed)
    partitions: dict[str, tuple[int, Partition]] = {}
    chunks, sequence_numbers, numbers = [], [], []
    for block in live_blocks(file, listed, metadata):
        chunks.append(pa.array([entry["data_file"] for entry, _ in block], _FILE))
        for entry, values in block:
            sequence_numbers.append(entry["sequence_number"])
            # As text, NaN equals NaN and -0.0 differs from 0.0, as the spec wants.
            numbers.append(partitions.setdefault(repr(values), (len(partitions), values))[0])
    columns = pa.chunked_array(chunks, _FILE).combine_chunks().flatten()
    entries = pa.table([*columns, sequence_numbers, numbers], schema=ENTRY_SCHEMA)
    for name in ("file_path", "file_format", "record_count"):
        if entries[name].null_count:
            raise Damage(f"an entry has no {name}")
    entries = _replaced(entries, "content", entries["content"].fill_null(Content.DATA))
    if (first_row_id := listed.get("first_row_id")) is not None:
        entries = _replaced(entries, "first_row_id", _row_ids(entries, first_row_id))
    return Manifest(_spec_id(file, listed), entries, [values for _, values in partitions.values()])


def _is_named(kind: Any) -> bool:
    return isinstance(kind, dict) and "name" in kind


def _partition_reader(kind: Any, named: Mapping[str, Schema]) -> Callable[[Any], Any] | None:
    """Gives a value one form, whichever of the allowed Avro types its writer chose."""
    # A bare name refers to a fixed type that was defined for an earlier field.
    kind = kind if isinstance(kind, dict) else named.get(kind.rpartition(".")[2], {})
    logical = kind.get("logicalType")
    if logical == "decimal":
        return lambda value: int.from_bytes(value, "big", signed=True)
    if logical == "uuid" and kind["type"] == "string":
        return lambda value: uuid.UUID(value).bytes
    return Days if logical == "date" else None


def _partition_values(
    record: Mapping[str, object], readers: Sequence[tuple[str, Any]]
) -> Partition:
    return tuple(
        read(record[name]) if read and record[name] is not None else record[name]
        for name, read in readers
    )


def _sequence_number(entry: ManifestEntry, listed: ManifestFile) -> int:
    if (own := entry.get("sequence_number")) is not None:
        return own
    inherited = listed.get("sequence_number") or 0
    if inherited and entry["status"] != Status.ADDED:
        raise Damage("an existing entry has no sequence number")
    return inherited


def live_count(listed: ManifestFile) -> int | None:
    added, existing = listed.get("added_files_count"), listed.get("existing_files_count")
    return None if added is None or existing is None else added + existing


def _row_ids(entries: pa.Table, first: int) -> pa.Array:
    own = entries["first_row_id"].combine_chunks()
    rows = np.asarray(pc.if_else(own.is_null(), entries["record_count"], 0))
    return pc.coalesce(own, pa.array(first + np.cumsum(rows) - rows, pa.int64()))


def _replaced(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, column)


def lookup(entries: pa.Table, statistic: str, field_id: int | None) -> pa.Array:
    """One field's value in a per-field statistic, for each entry."""
    maps = entries[statistic].combine_chunks()
    pairs = maps.flatten()
    found = np.flatnonzero(np.asarray(pairs.field("key")) == field_id)
    rows = np.full(len(maps), -1)
    rows[np.asarray(pc.list_parent_indices(maps))[found]] = found
    return pairs.field("value").take(pa.array(rows, mask=rows < 0))
