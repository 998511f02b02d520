"""Reads manifests, as Arrow columns or entry by entry."""

import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.failures import Damage
from dv_spark.formats.iceberg.metadata.avro import AvroFile, Schema, field_type, not_null
from dv_spark.formats.iceberg.metadata.entry_columns import (
    ENTRY_SCHEMA,
    live_entries,
    sequence_number,
    with_column,
)
from dv_spark.formats.iceberg.metadata.fixed_partitions import true_schema
from dv_spark.formats.iceberg.metadata.manifest_schemas import entry_schema
from dv_spark.formats.iceberg.metadata.shapes import Content, ManifestEntry, ManifestFile, Status
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.metadata.values import Days
from dv_spark.model.pending_change import Partition

_KNOWN = json.dumps(entry_schema(3, ()))


@dataclass(frozen=True)
class Manifest:
    """The live entries of a manifest, or of several, with inherited numbers filled in.

    The columns are those of `ENTRY_SCHEMA`, and then any statistics that were asked for.
    """

    spec_id: int
    entries: pa.Table
    partitions: Sequence[Partition]  # The column `partition` points into these.

    def filter(self, keep: np.ndarray) -> "Manifest":
        return self if keep.all() else replace(self, entries=self.entries.filter(keep))

    @property
    def is_data(self) -> np.ndarray:
        return np.asarray(np.asarray(self.entries["content"]) == Content.DATA)


def entries_of(manifests: Iterable[Manifest]) -> pa.Table:
    """Without statistics."""
    tables = [manifest.entries.select(ENTRY_SCHEMA.names) for manifest in manifests]
    return pa.concat_tables(tables) if tables else ENTRY_SCHEMA.empty_table()


def merged(manifests: Sequence[Manifest]) -> Manifest:
    """They have the same spec and columns."""
    partitions: list[Partition] = []
    numbers = []
    for manifest in manifests:
        numbers.append(np.asarray(manifest.entries["partition"]) + len(partitions))
        partitions += manifest.partitions
    entries = pa.concat_tables(manifest.entries for manifest in manifests)
    entries = with_column(entries, "partition", pa.array(np.concatenate(numbers)))
    return Manifest(manifests[0].spec_id, entries, partitions)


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
    file = AvroFile(data, _KNOWN)
    return AvroFile(data, _KNOWN, true) if (true := true_schema(file, data, listed)) else file


def _spec_id(file: AvroFile, listed: ManifestFile) -> int:
    return int(listed.get("partition_spec_id", file.header.get("partition-spec-id", 0)))


def live_blocks(
    file: AvroFile, listed: ManifestFile, metadata: TableMetadata
) -> Iterator[list[tuple[ManifestEntry, Partition]]]:
    """Each entry as stored but with its sequence number filled in, and its partition's values."""
    values_of, found = _partition_values(file, listed, metadata), 0
    for block in file.records():
        live = [entry for entry in block if entry["status"] != Status.DELETED]
        for entry in live:
            entry["sequence_number"] = sequence_number(entry, listed)
        found += len(live)
        yield [(entry, values_of(entry["data_file"]["partition"])) for entry in live]
    _require_all(found, listed)


def parse_manifest(
    data: bytes, listed: ManifestFile, metadata: TableMetadata, field_ids: Sequence[int] = ()
) -> Manifest:
    """With the statistics of these fields."""
    file = open_manifest(data, listed)
    values_of = _partition_values(file, listed, metadata)
    partitions: dict[str, tuple[int, Partition]] = {}
    chunks = []
    for entries, records in live_entries(file, listed, field_ids):
        # As text, NaN equals NaN and -0.0 differs from 0.0, as the spec wants.
        numbers = [
            partitions.setdefault(repr(values), (len(partitions), values))[0]
            for values in map(values_of, records)
        ]
        renumbered = np.array(numbers, np.int64)[np.asarray(entries["partition"])]
        chunks.append(with_column(entries, "partition", pa.array(renumbered)))
    entries = pa.concat_tables(chunks).combine_chunks()
    _require_all(entries.num_rows, listed)
    for name in ("file_path", "file_format", "record_count"):
        if entries[name].null_count:
            raise Damage(f"an entry has no {name}")
    entries = with_column(entries, "content", entries["content"].fill_null(Content.DATA))
    if (first_row_id := listed.get("first_row_id")) is not None:
        entries = with_column(entries, "first_row_id", _row_ids(entries, first_row_id))
    return Manifest(_spec_id(file, listed), entries, [values for _, values in partitions.values()])


def _require_all(found: int, listed: ManifestFile) -> None:
    """An Avro file that is cut between two blocks still parses."""
    if found < (expected := live_count(listed) or 0):
        raise Damage(f"expected {expected} live entries, found {found}")


def _partition_values(
    file: AvroFile, listed: ManifestFile, metadata: TableMetadata
) -> Callable[[Mapping[str, object]], Partition]:
    """Turns an entry's partition record into values, in the order of the spec."""
    stored = field_type(field_type(file.schema, "data_file"), "partition")["fields"]
    by_id = {field.get("field-id"): field for field in stored}
    named = {k["name"]: k for k in (not_null(f["type"]) for f in stored) if _is_named(k)}
    spec = metadata.specs[_spec_id(file, listed)]
    if all(field.field_id in by_id for field in spec):
        stored = [by_id[field.field_id] for field in spec]
    elif len(stored) != len(spec):
        raise Damage(f"its partition tuples do not fit spec {_spec_id(file, listed)}")
    readers = [(f["name"], _partition_reader(not_null(f["type"]), named)) for f in stored]
    return lambda record: tuple(
        read(record[name]) if read and record[name] is not None else record[name]
        for name, read in readers
    )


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


def live_count(listed: ManifestFile) -> int | None:
    added, existing = listed.get("added_files_count"), listed.get("existing_files_count")
    return None if added is None or existing is None else added + existing


def _row_ids(entries: pa.Table, first: int) -> pa.Array:
    own = entries["first_row_id"].combine_chunks()
    rows = np.asarray(pc.if_else(own.is_null(), entries["record_count"], 0))
    return pc.coalesce(own, pa.array(first + np.cumsum(rows) - rows, pa.int64()))
