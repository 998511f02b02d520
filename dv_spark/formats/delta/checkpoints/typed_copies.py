"""Gives adds their `stats_parsed` and `partitionValues_parsed`."""

from collections.abc import Mapping, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.formats.delta.metadata.action_columns import child
from dv_spark.formats.delta.metadata.parsed_stats import TRUSTED_FROM
from dv_spark.formats.delta.metadata.schema import leaves
from dv_spark.formats.delta.metadata.stats import cast_or_nulls, from_json
from dv_spark.formats.delta.scan.partitions import parse_partition_values
from dv_spark.model.column_kinds import FLOATS, INTEGERS, Kind
from dv_spark.model.schema import Column

_TIMES = (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMP_NTZ)
_BOUNDED = (*INTEGERS, *FLOATS, *_TIMES, Kind.DECIMAL, Kind.STRING)
_Path = tuple[str, ...]


def typed_copies(
    adds: pa.Array, columns: Sequence[Column], indexed: int | None, time_zone: str
) -> dict[str, pa.Array]:
    """`indexed` is how many of the leading columns may have statistics."""
    measured = {
        tuple(column.stored_names[0] for column in each.chain): each.leaf
        for each in islice(leaves(columns), indexed)
    }
    copies = {"stats_parsed": _stats(child(adds, "stats"), measured)}
    texts = child(adds, "partitionValues")
    values: dict[_Path, pa.Array] = {
        (key,): parse_partition_values(pc.map_lookup(texts, key, "last"), column, time_zone)
        for column in columns
        if (key := column.constant_key) is not None and column.kind is not Kind.VOID
    }
    if values:
        copies["partitionValues_parsed"] = _nested(values, texts.is_null())
    return copies


def _stats(texts: pa.Array, measured: Mapping[_Path, Column]) -> pa.Array:
    bounded = {
        (side, *path): column
        for side in ("minValues", "maxValues")
        for path, column in measured.items()
        if column.kind in _BOUNDED
    }
    wanted: dict[_Path, pa.DataType] = {("numRecords",): pa.int64()}
    wanted |= {path: _written_type(column) for path, column in bounded.items()}
    wanted |= {("nullCount", *path): pa.int64() for path in measured}
    parsed = from_json(texts.cast(pa.large_string()), list(wanted.items()))
    found = dict(zip(wanted, parsed, strict=True))
    found |= {
        path: _bound(found[path], column, found[("minValues", *path[1:])])
        for path, column in bounded.items()
    }
    # Not left to the parser, which gives null for what it cannot read. Null would mean tight.
    is_loose, is_tight = (
        pc.match_substring_regex(texts, rf'"tightBounds"\s*:\s*{word}')
        for word in ("false", "true")
    )
    found["tightBounds",] = pc.if_else(is_loose, False, pc.if_else(is_tight, True, None))
    return _nested(found, texts.is_null())


def _written_type(column: Column) -> pa.DataType:
    if column.kind in INTEGERS:
        return pa.int64()
    return pa.float64() if column.kind in FLOATS else column.arrow_type


def _bound(values: pa.Array, column: Column, lowest: pa.Array) -> pa.Array:
    values = cast_or_nulls(values, column.arrow_type)
    if column.kind in FLOATS:
        # NaN is Spark's highest value. As the lowest, it may have spoilt the other side.
        return pc.if_else(pc.is_nan(lowest).fill_null(False), None, values)
    if column.kind in _TIMES:
        return pc.if_else(pc.less(values, pa.scalar(TRUSTED_FROM).cast(values.type)), None, values)
    return values


def _nested(by_path: Mapping[_Path, pa.Array], is_null: pa.Array | None = None) -> pa.Array:
    below: dict[str, dict[_Path, pa.Array]] = {}
    for path, values in by_path.items():
        below.setdefault(path[0], {})[path[1:]] = values
    fields = [inner[()] if () in inner else _nested(inner) for inner in below.values()]
    return pa.StructArray.from_arrays(fields, list(below), mask=is_null)
