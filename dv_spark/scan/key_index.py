"""The keys of equality deletes, indexed once and then probed a batch at a time.

Arrow's `is_in` and joins would rebuild their hash table for every batch. Here the keys are sorted
by a hash, a probe is a binary search, and each hit is confirmed by comparing the keys themselves.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dv_spark.tables.predicates import Mask, to_mask

Hashes = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)


class KeyIndex:
    def __init__(self, keys: Sequence[pa.ChunkedArray], reach: pa.ChunkedArray) -> None:
        """Each key deletes from data files up to the sequence number that is its `reach`."""
        names = [f"key{index}" for index in range(len(keys))]
        chunks = [[_comparable(chunk) for chunk in key.chunks] for key in keys]
        table = pa.table([*map(pa.chunked_array, chunks), reach], [*names, "reach"])
        table = table.group_by(names, use_threads=False).aggregate([("reach", "max")])
        distinct = [table[name].combine_chunks() for name in names]
        hashes = _hash_rows(distinct)
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._keys = [key.take(order) for key in distinct]
        self._reach = np.asarray(table["reach_max"])[order]
        self.nbytes = 16 * len(order) + sum(key.nbytes for key in self._keys)

    def deleted(self, keys: Sequence[pa.Array], sequence_number: int) -> Mask:
        """Which rows have one of the keys. Null equals null, and nothing else."""
        keys = [_comparable(key) for key in keys]
        hashes = _hash_rows(keys)
        deleted = np.zeros(len(hashes), np.bool_)
        # Searching in ascending order keeps the index in the processor's cache.
        rows = np.argsort(hashes)
        slots = np.searchsorted(self._hashes, hashes[rows])
        while len(rows):
            inside = slots < len(self._hashes)
            rows, slots = rows[inside], slots[inside]
            hit = self._hashes[slots] == hashes[rows]
            rows, slots = rows[hit], slots[hit]
            same = self._reach[slots] >= sequence_number
            for ours, theirs in zip(self._keys, keys, strict=True):
                first, second = ours.take(slots), theirs.take(rows)
                both_null = pc.and_(first.is_null(), second.is_null())
                same &= to_mask(pc.or_kleene(pc.equal(first, second), both_null))
            deleted[rows[same]] = True
            slots += 1  # Another key may have the same hash.
        return deleted


def _comparable(values: pa.Array) -> pa.Array:
    """The same equality, as 64-bit integers or as bytes."""
    kind = values.type
    if pa.types.is_decimal(kind):
        return values.view(pa.binary(kind.byte_width)).cast(pa.large_binary())
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        return values.cast(pa.large_binary())
    if pa.types.is_floating(kind):
        return pc.if_else(pc.is_nan(values), np.nan, values.cast(pa.float64())).view(pa.int64())
    if pa.types.is_temporal(kind):
        values = values.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    return values.cast(pa.int64())


def _hash_rows(keys: Sequence[pa.Array]) -> Hashes:
    hashes = np.zeros(len(keys[0]), np.uint64)
    for key in keys:
        if key.type == pa.int64():
            values = np.asarray(key.fill_null(0)).view(np.uint64)
        else:
            values = _hash_bytes(key.fill_null(b""))
        hashes = _mixed(hashes * _GOLDEN + values)
        if key.null_count:
            hashes += np.asarray(key.is_null())
    return hashes


def _mixed(values: Hashes) -> Hashes:
    values = (values ^ (values >> np.uint64(31))) * _MULTIPLIER
    return values ^ (values >> np.uint64(29))


def _hash_bytes(values: pa.Array) -> Hashes:
    """Sums each value's 8-byte words, each mixed with its place."""
    _, offset_buffer, data = values.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[values.offset :][: len(values) + 1]
    padded = bytes(memoryview(data or b"")[offsets[0] : offsets[-1]]) + bytes(8)
    word_at = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    lengths = np.diff(offsets)
    counts = (lengths + 7) // 8
    ends = np.cumsum(counts)
    place = np.arange(counts.sum()) - np.repeat(ends - counts, counts)
    words = word_at[np.repeat(offsets[:-1] - offsets[0], counts) + 8 * place]
    has_tail = lengths % 8 != 0
    words[ends[has_tail] - 1] <<= (64 - 8 * (lengths[has_tail] % 8)).astype(np.uint64)
    sums = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(_mixed(_mixed(words) + place.astype(np.uint64) * _GOLDEN), out=sums[1:])
    return sums[ends] - sums[ends - counts] + lengths.astype(np.uint64)
