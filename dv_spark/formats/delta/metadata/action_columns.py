"""Turns the adds and removes of JSON lines and of Parquet rows into the same Arrow columns."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from dv_spark.formats.failures import Damage

_DESCRIPTOR_FIELDS = {
    "storageType": pa.string(),
    "pathOrInlineDv": pa.string(),
    "offset": pa.int64(),
    "sizeInBytes": pa.int64(),
    "cardinality": pa.int64(),
}
_JSON_BLOCK = 4 << 20


class ActionBatch(NamedTuple):
    """File actions in the order of the log, with the two forms of their statistics."""

    actions: pa.Table
    stats: pa.Array
    stats_parsed: pa.Array  # Of the null type where there are none.

    def filter(self, keep: pa.Array) -> "ActionBatch":
        if keep.true_count == len(keep):
            return self
        return ActionBatch(*(part.filter(keep) for part in self))


def parse_json_lines(data: bytes | pa.Buffer, schema: pa.Schema) -> pa.Table:
    options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    blocks = pyarrow.json.ReadOptions(block_size=_JSON_BLOCK, use_threads=False)
    return pyarrow.json.read_json(pa.BufferReader(data), blocks, options)


def from_json_lines(
    data: bytes, partition_keys: Sequence[str], numbers: Sequence[str] = ()
) -> ActionBatch:
    """`numbers` names further fields of an add, which hold whole numbers."""
    shared = {"path": pa.string(), "deletionVector": pa.struct(_DESCRIPTOR_FIELDS)}
    add = shared | {"size": pa.int64(), "stats": pa.string()} | dict.fromkeys(numbers, pa.int64())
    if partition_keys:
        add["partitionValues"] = pa.struct(dict.fromkeys(partition_keys, pa.string()))
    schema = pa.schema({"add": pa.struct(add), "remove": pa.struct(shared)})
    try:
        lines = parse_json_lines(data, schema)
    except pa.ArrowInvalid:
        # Arrow's parser gives up on very long lines.
        documents = [json.loads(line) for line in data.splitlines() if line.strip()]
        lines = pa.Table.from_struct_array(pa.array(documents, pa.struct(schema)))
    lines = lines.filter(pc.or_(lines["add"].is_valid(), lines["remove"].is_valid()))
    adds, removes = lines["add"].combine_chunks(), lines["remove"].combine_chunks()
    is_add = adds.is_valid()
    path, dv = (pc.if_else(is_add, child(adds, name), child(removes, name)) for name in shared)
    values = [child(child(adds, "partitionValues"), key) for key in partition_keys]
    return _batch(is_add, path, dv, adds, values, numbers)


def from_parquet_adds(
    adds: pa.Array, partition_keys: Sequence[str], numbers: Sequence[str] = ()
) -> ActionBatch:
    maps = child(adds, "partitionValues")
    if partition_keys and maps.null_count:
        # `partitionValues_parsed` is no stand-in: a value that did not parse is null in it.
        raise Damage("an add action has no partitionValues")
    values = [
        pc.map_lookup(maps, pa.scalar(key, maps.type.key_type), "last")
        if pa.types.is_map(maps.type)
        else maps
        for key in partition_keys
    ]
    path, dv = child(adds, "path"), child(adds, "deletionVector")
    return _batch(adds.is_valid(), path, dv, adds, values, numbers)


def no_actions(partition_keys: Sequence[str]) -> ActionBatch:
    return from_parquet_adds(pa.nulls(0), partition_keys)


def partition_column(index: int) -> str:
    return f"partition{index}"


def child(struct: pa.Array, name: str) -> pa.Array:
    """A field of a struct, or nulls where it has none: checkpoints differ in their columns."""
    if pa.types.is_struct(struct.type) and (index := struct.type.get_field_index(name)) >= 0:
        return pc.struct_field(struct, [index])
    return pa.nulls(len(struct))


def _batch(
    is_add: pa.Array,
    path: pa.Array,
    dv: pa.Array,
    adds: pa.Array,
    partition: Sequence[pa.Array],
    numbers: Sequence[str],
) -> ActionBatch:
    columns = {
        "is_add": is_add,
        "path": path.cast(pa.string()),
        **{name: child(adds, name).cast(pa.int64()) for name in ("size", *numbers)},
        **{name: child(dv, name).cast(kind) for name, kind in _DESCRIPTOR_FIELDS.items()},
        **{partition_column(n): text.cast(pa.string()) for n, text in enumerate(partition)},
    }
    if path.null_count:
        raise Damage("a file action has no path")
    if dv.null_count < len(dv):
        for name in _DESCRIPTOR_FIELDS:
            lacking = pc.and_(pc.and_(is_add, dv.is_valid()), columns[name].is_null())
            if name != "offset" and pc.any(lacking).as_py():
                raise Damage(f"a deletion vector has no {name}")
    stats = child(adds, "stats").cast(pa.large_string())
    parsed = child(adds, "stats_parsed") if stats.null_count else pa.nulls(len(stats))
    return ActionBatch(pa.table(columns), stats, parsed)
