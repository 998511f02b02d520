"""Reads a snapshot's manifest list, and its manifests as Arrow columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import UnsupportedTableError
from dv_spark.storage.store import Store
from dv_spark.tables.iceberg.avro import AvroFile, field_type, not_null
from dv_spark.tables.iceberg.locating import Locator
from dv_spark.tables.iceberg.metadata import Json, TableMetadata, reading
from dv_spark.tables.iceberg.values import Days

DATA, POSITION_DELETES, EQUALITY_DELETES = 0, 1, 2
EXISTING, ADDED, DELETED = 0, 1, 2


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
    partitions: Sequence[tuple[Any, ...]]


def refuse_encrypted(path: str) -> UnsupportedTableError:
    return UnsupportedTableError(
        f"{path!r} is encrypted, which dv_spark does not support. "
        "Read the table with the Iceberg Spark runtime."
    )


def read_manifest_list(store: Store, locator: Locator, snapshot: Json) -> list[Json]:
    if "manifest-list" not in snapshot:
        return [{"manifest_path": path} for path in snapshot["manifests"]]
    path = locator.actual(snapshot["manifest-list"])
    if snapshot.get("key-id"):
        raise refuse_encrypted(path)
    data = store.read(path)
    with reading(path):
        listed: list[Json] = [row for block in AvroFile(data).blocks() for row in block]
        for content, kind in enumerate(("data", "delete")):
            counts = [live_count(row) for row in listed if row.get("content", 0) == content]
            expected = int((snapshot.get("summary") or {}).get(f"total-{kind}-files", 0))
            if None not in counts:
                _check_count(expected, sum(filter(None, counts)))
        for row in listed:
            if row.get("key_metadata"):
                raise refuse_encrypted(row["manifest_path"])
    return listed


def live_entries(
    path: str, data: bytes, listed: Json, metadata: TableMetadata
) -> Iterator[tuple[Json, tuple[Any, ...]]]:
    """Each as it is stored but with its sequence number filled in, and its partition's values."""
    with reading(path):
        file = AvroFile(data)
        for block in _live_blocks(file, listed, metadata):
            yield from block


def _spec_id(file: AvroFile, listed: Json) -> int:
    return int(listed.get("partition_spec_id", file.header.get("partition-spec-id", 0)))


def _live_blocks(
    file: AvroFile, listed: Json, metadata: TableMetadata
) -> Iterator[list[tuple[Json, tuple[Any, ...]]]]:
    stored = field_type(field_type(file.schema, "data_file"), "partition")["fields"]
    by_id = {field.get("field-id"): field for field in stored}
    spec = metadata.specs[_spec_id(file, listed)]
    if all(field.field_id in by_id for field in spec):
        stored = [by_id[field.field_id] for field in spec]
    elif len(stored) != len(spec):
        raise ValueError(f"its partition tuples do not fit spec {_spec_id(file, listed)}")
    readers = [(field["name"], _partition_reader(field)) for field in stored]
    for block in file.blocks():
        live = [entry for entry in block if entry["status"] != DELETED]
        for entry in live:
            entry["sequence_number"] = _sequence_number(entry, listed)
        yield [(e, _partition_values(e["data_file"]["partition"], readers)) for e in live]


def parse_manifest(path: str, data: bytes, listed: Json, metadata: TableMetadata) -> Manifest:
    with reading(path):
        file = AvroFile(data)
        spec_id = _spec_id(file, listed)
        partitions: dict[str, tuple[int, tuple[Any, ...]]] = {}
        chunks, sequence_numbers, numbers = [], [], []
        for block in _live_blocks(file, listed, metadata):
            chunks.append(pa.array([entry["data_file"] for entry, _ in block], _FILE))
            for entry, values in block:
                sequence_numbers.append(entry["sequence_number"])
                # As text, NaN equals NaN and -0.0 differs from 0.0, as the spec wants.
                numbers.append(partitions.setdefault(repr(values), (len(partitions), values))[0])
        _check_count(live_count(listed) or 0, len(numbers))
        columns = pa.chunked_array(chunks, _FILE).combine_chunks().flatten()
        entries = pa.table([*columns, sequence_numbers, numbers], schema=ENTRY_SCHEMA)
        if entries["file_path"].null_count or entries["record_count"].null_count:
            raise ValueError("an entry has no path or no record count")
        entries = _replaced(entries, "content", entries["content"].fill_null(DATA))
        if listed.get("first_row_id") is not None:
            entries = _replaced(entries, "first_row_id", _row_ids(entries, listed["first_row_id"]))
        return Manifest(spec_id, entries, [values for _, values in partitions.values()])


def _partition_reader(field: Json) -> Callable[[Any], Any] | None:
    kind = not_null(field["type"])
    # A bare name refers to a fixed type that was defined for an earlier field.
    logical = kind.get("logicalType", "") if isinstance(kind, dict) else kind
    if "decimal" in logical:
        return lambda value: int.from_bytes(value, "big", signed=True)
    return Days if logical == "date" else None


def _partition_values(record: Json, readers: Sequence[tuple[str, Any]]) -> tuple[Any, ...]:
    return tuple(
        read(record[name]) if read and record[name] is not None else record[name]
        for name, read in readers
    )


def _sequence_number(entry: Json, listed: Json) -> int:
    if entry.get("sequence_number") is not None:
        return entry["sequence_number"]
    inherited = listed.get("sequence_number") or 0
    if inherited and entry["status"] != ADDED:
        raise ValueError("an existing entry has no sequence number")
    return inherited


def live_count(listed: Json) -> int | None:
    counts = [
        listed.get(f"{kind}_files_count", listed.get(f"{kind}_data_files_count"))
        for kind in ("added", "existing")
    ]
    return None if None in counts else sum(counts)


def _check_count(expected: int, found: int) -> None:
    """An Avro file that is cut between two blocks still parses."""
    if found < expected:
        raise ValueError(f"expected {expected} live entries, found {found}")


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
