"""Turns the live entries of a manifest into Arrow columns, a few megabytes at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.formats.failures import Damage
from dv_spark.formats.iceberg.metadata.avro import AvroFile, Block
from dv_spark.formats.iceberg.metadata.avro_columns import Irregular, Records
from dv_spark.formats.iceberg.metadata.shapes import (
    PATH_FIELD_ID,
    ManifestEntry,
    ManifestFile,
    Status,
)

# The column `partition` of the table points into the list of stored partition records.
Chunk = tuple[pa.Table, Sequence[Mapping[str, object]]]

_CHUNK_BYTES = 8 << 20
_FORMATS = ("parquet", "puffin")
_SCALARS = {
    "content": pa.int32(),
    "file_path": pa.string(),
    "file_format": pa.string(),
    "record_count": pa.int64(),
    "file_size_in_bytes": pa.int64(),
    "key_metadata": pa.binary(),
    "first_row_id": pa.int64(),
    "referenced_data_file": pa.string(),
    "content_offset": pa.int64(),
    "content_size_in_bytes": pa.int64(),
}
_IDS = pa.list_(pa.int64())
_COUNTS = dict.fromkeys(("null_value_counts", "nan_value_counts"), pa.int64())
_BOUNDS = dict.fromkeys(("lower_bounds", "upper_bounds"), pa.binary())
_STATISTICS = _COUNTS | _BOUNDS
_UNNUMBERED = "an existing entry has no sequence number"

ENTRY_SCHEMA = pa.schema(
    {
        **_SCALARS,
        "equality_ids": _IDS,
        "sequence_number": pa.int64(),
        "partition": pa.int64(),
        "bounded_path": pa.string(),  # What both bounds of a delete file's paths are, if equal.
    }
)


def statistics_columns(field_id: int) -> list[str]:
    """The names of a field's counts of nulls and of NaNs, and of its lower and upper bounds."""
    return [f"{statistic}:{field_id}" for statistic in _STATISTICS]


def no_statistics(field_id: int, length: int) -> pa.Table:
    columns = [pa.nulls(length, kind) for kind in _STATISTICS.values()]
    return pa.table(columns, statistics_columns(field_id))


def with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, column)


def sequence_number(entry: ManifestEntry, listed: ManifestFile) -> int:
    if (own := entry.get("sequence_number")) is not None:
        return own
    inherited = listed.get("sequence_number") or 0
    if inherited and entry["status"] != Status.ADDED:
        raise Damage(_UNNUMBERED)
    return inherited


def live_entries(file: AvroFile, listed: ManifestFile, field_ids: Sequence[int]) -> Iterator[Chunk]:
    """At least one chunk. Each has the statistics of these fields, and of no others."""
    for blocks in _grouped(file.blocks(), _CHUNK_BYTES):
        try:
            records = Records(file.plain_schema, blocks, ("data_file", "file_format"), _FORMATS)
            yield _in_step(records, listed, field_ids)
        except Irregular:
            for some in _grouped(blocks, _CHUNK_BYTES // 32):  # Objects take far more room.
                entries = (entry for block in some for entry in file.records_in(block))
                yield _one_by_one(entries, listed, field_ids)


def _grouped(blocks: Iterable[Block], most_bytes: int) -> Iterator[list[Block]]:
    group: list[Block] = []
    size = 0
    for block in blocks:
        if size >= most_bytes:
            yield group
            group, size = [], 0
        group.append(block)
        size += len(block.data)
    yield group


def _in_step(records: Records, listed: ManifestFile, field_ids: Sequence[int]) -> Chunk:
    status = records.column(("status",), pa.int64())
    if status.null_count:
        raise Irregular
    is_live = np.asarray(status) != Status.DELETED
    own = records.column(("sequence_number",), pa.int64())
    inherited = listed.get("sequence_number") or 0
    is_unnumbered = is_live & np.asarray(own.is_null()) & (np.asarray(status) != Status.ADDED)
    if inherited and is_unnumbered.any():
        raise Damage(_UNNUMBERED)
    columns = {name: records.column(("data_file", name), kind) for name, kind in _SCALARS.items()}
    ids, numbers = records.distinct(("data_file", "equality_ids"))
    columns["equality_ids"] = pa.array(ids, _IDS).take(numbers)
    columns["sequence_number"] = own.fill_null(inherited)
    partitions, numbers = records.distinct(("data_file", "partition"))
    # A partition that only removed files have is left out, since its type may be an earlier one.
    used = np.unique(numbers[is_live])
    columns["partition"] = pa.array(used.searchsorted(numbers), pa.int64())

    def lookup(statistic: str, keys: Sequence[int]) -> list[pa.Array]:
        return records.lookup(("data_file", statistic), keys, _STATISTICS[statistic])

    table = _with_statistics(columns, lookup, field_ids)
    return table if is_live.all() else table.filter(is_live), [partitions[n] for n in used]


def _one_by_one(
    entries: Iterable[ManifestEntry], listed: ManifestFile, field_ids: Sequence[int]
) -> Chunk:
    live = [entry for entry in entries if entry["status"] != Status.DELETED]
    files: list[Any] = [entry["data_file"] for entry in live]
    shape = pa.struct({**_SCALARS, "equality_ids": _IDS})
    columns = dict(zip(shape.names, pa.array(files, shape).flatten(), strict=True))
    columns["sequence_number"] = pa.array([sequence_number(e, listed) for e in live], pa.int64())
    columns["partition"] = pa.array(np.arange(len(live)), pa.int64())

    def lookup(statistic: str, keys: Sequence[int]) -> list[pa.Array]:
        maps = [{p["key"]: p["value"] for p in file.get(statistic) or ()} for file in files]
        return [pa.array([each.get(key) for each in maps], _STATISTICS[statistic]) for key in keys]

    return _with_statistics(columns, lookup, field_ids), [file["partition"] for file in files]


def _with_statistics(
    columns: dict[str, pa.Array],
    lookup: Callable[[str, Sequence[int]], list[pa.Array]],
    field_ids: Sequence[int],
) -> pa.Table:
    columns["bounded_path"] = pa.nulls(len(columns["content"]), pa.string())
    if pc.max(columns["content"]).as_py():
        (lower,), (upper,) = (lookup(side, [PATH_FIELD_ID]) for side in _BOUNDS)
        columns["bounded_path"] = _as_text(pc.if_else(pc.equal(lower, upper), lower, None))
    found = [lookup(statistic, field_ids) for statistic in _STATISTICS] if field_ids else []
    for field_id, *statistics in zip(field_ids, *found, strict=True):
        columns |= zip(statistics_columns(field_id), statistics, strict=True)
    return pa.table(columns)


def _as_text(bounds: pa.Array) -> pa.Array:
    try:
        return bounds.cast(pa.string())
    except pa.ArrowInvalid:  # A bound may be cut in the middle of a character.
        texts = [None if b is None else b.decode(errors="replace") for b in bounds.to_pylist()]
        return pa.array(texts, pa.string())
