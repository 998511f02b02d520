"""Rules out a row group whose Bloom filter has none of the values that a column must equal."""

import struct
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh64_intdigest

from dv_spark.execution.parquet.calendars import without_early_dates, without_early_timestamps
from dv_spark.execution.parquet.enums import PhysicalType
from dv_spark.execution.parquet.index_reader import IndexReader
from dv_spark.execution.parquet.projection import Projection
from dv_spark.execution.parquet.row_group_stats import bounded_field
from dv_spark.execution.parquet.thrift_compact import MALFORMED, Empty, Excerpt
from dv_spark.model.predicates import Condition, Operator, Predicate, conjuncts
from dv_spark.storage.ranges import Range

# With more values, a false positive is all but certain.
_LONGEST_LIST = 64
_HEADER_BYTES, _BLOCK_BYTES = 32, 32
_SALTS = (
    *(0x47B6137B, 0x44974D91, 0x8824AD5B, 0xA2B7289D),
    *(0x705495C7, 0x2DF1424B, 0x9EFC4947, 0x5C6BFB31),
)


class _Choice(Excerpt, first=(1, Empty)):
    """The first choices are split blocks, XXH64 and no compression. No others are defined."""


class _Header(
    Excerpt, size=(1, int), algorithm=(2, _Choice), hash=(3, _Choice), codec=(4, _Choice)
):
    pass


def is_ruled_out(predicate: Predicate, projection: Projection, indexes: IndexReader) -> bool:
    terms = (term for term in conjuncts(predicate) if isinstance(term, Condition))
    return any(_cannot_hold(term, projection, indexes) for term in terms)


def _cannot_hold(condition: Condition, projection: Projection, indexes: IndexReader) -> bool:
    values, leaf = condition.values, condition.reference.leaf
    if condition.operator not in (Operator.EQUAL, Operator.IN) or values is None:
        return False
    if not 0 < len(values) <= _LONGEST_LIST or leaf.collated or leaf.char_length:
        return False
    if (stored := bounded_field(indexes.footer, projection, condition.reference)) is None:
        return False
    if (start := indexes.footer.index_places(indexes.row_group, stored.leaf).bloom_filter) is None:
        return False
    column = indexes.footer.metadata.schema.column(stored.leaf)
    try:
        wanted = [_plain(value, column) for value in _as_stored(values, stored.type)]
    except (ValueError, OverflowError, struct.error):
        return False
    witnesses = _known_values(indexes.group.column(stored.leaf), column)
    found = _look_up([*wanted, *witnesses], indexes, start)
    # A filter has no checksum. One that denies a value that the chunk is known to have is broken.
    return found is not None and not any(found[: len(wanted)]) and all(found[len(wanted) :])


def _as_stored(values: pa.Array, stored: pa.DataType) -> Sequence[int | bytes]:
    """Raises ValueError unless each value has just one stored form, and that is known."""
    kind, types = values.type, pa.types
    if types.is_signed_integer(kind) and types.is_signed_integer(stored):
        raw = values
    elif kind == stored and kind in (pa.string(), pa.binary()):
        raw = values.view(pa.binary())
    elif kind == stored == pa.date32():
        raw = without_early_dates(values).view(pa.int32())
    elif types.is_timestamp(kind) and types.is_timestamp(stored) and kind.unit == stored.unit:
        raw = without_early_timestamps(values).view(pa.int64())
    elif types.is_decimal(kind) and types.is_decimal(stored) and kind.scale == stored.scale:
        whole = values.view(pa.decimal128(kind.precision, 0))
        return [int(value) for value in whole.to_pylist()]
    else:
        raise ValueError(kind)
    if raw.null_count:
        raise ValueError("the file's calendar may differ")
    return list(raw.to_pylist())


def _plain(value: int | bytes, column: pq.ColumnSchema) -> bytes:
    kind = PhysicalType.of(column)
    if isinstance(value, bytes):
        return value
    if kind is PhysicalType.FIXED_LEN_BYTE_ARRAY:
        return value.to_bytes(column.length, "big", signed=True)
    if kind is None or kind.layout is None:
        raise ValueError("a decimal of varying length may be padded")
    return struct.pack(kind.layout, value)


def _known_values(chunk: pq.ColumnChunkMetaData, column: pq.ColumnSchema) -> list[bytes]:
    """A bound that was cut short is none, which costs only the filter's use."""
    stats = chunk.statistics if chunk.physical_type == column.physical_type else None
    if not stats or not stats.has_min_max:
        return []
    return [_plain(bound, column) for bound in (stats.min_raw, stats.max_raw)]


def _look_up(values: Sequence[bytes], indexes: IndexReader, start: int) -> list[bool] | None:
    header = _Header()
    try:
        start += header.parse(indexes.read(Range(start, start + _HEADER_BYTES)) or b"")
    except MALFORMED:
        return None
    if not all(each and each.first for each in (header.algorithm, header.hash, header.codec)):
        return None
    if not header.size or header.size < 0 or header.size % _BLOCK_BYTES:
        return None
    hashes, blocks = list(map(xxh64_intdigest, values)), header.size // _BLOCK_BYTES
    offsets = [start + _BLOCK_BYTES * ((each >> 32) * blocks >> 32) for each in hashes]
    read = indexes.read_each([Range(offset, offset + _BLOCK_BYTES) for offset in offsets])
    return None if read is None else list(map(_is_in_block, hashes, read))


def _is_in_block(hashed: int, block: bytes) -> bool:
    words = zip(struct.unpack("<8I", block), _SALTS, strict=True)
    return all(word >> ((hashed * salt & 0xFFFFFFFF) >> 27) & 1 for word, salt in words)
