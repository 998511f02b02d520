"""The keys of equality deletes, indexed once and then probed a batch at a time.

Arrow's `is_in` and joins would rebuild their hash table for every batch. Here the keys are sorted
by a hash, a probe is a binary search, and each hit is confirmed by comparing the keys themselves.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dv_spark.model.predicates import Mask, to_mask

Hashes = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_BYTES_BESIDE_A_KEY = 18  # Its hash, its reach and its share of the filter.
_BYTES_AT_ONCE = 4 << 20


class KeyIndex:
    def __init__(self, keys: Sequence[pa.ChunkedArray], reach: pa.ChunkedArray) -> None:
        """Each key deletes from data files up to the sequence number that is its `reach`."""
        columns = [pa.chunked_array([_comparable(chunk) for chunk in key.chunks]) for key in keys]
        table = pa.table(columns, [str(number) for number in range(len(keys))])
        # Hashing and comparing take several times the memory of their input.
        step = max(1, _BYTES_AT_ONCE * table.num_rows // max(table.nbytes, 1))
        parts = (_hash_rows(batch.columns) for batch in table.to_batches(step))
        self._hashes = np.concatenate([np.zeros(0, np.uint64), *parts])
        order = np.argsort(self._hashes)
        self._hashes.sort()
        self._keys = [column.combine_chunks().take(order) for column in columns]
        self._reach = np.asarray(reach)[order]
        del order
        self._drop_repeats(step)
        # One bit for each prefix of a hash spares most rows that stay the search.
        bits = (8 * len(self._hashes) + 8).bit_length()
        self._shift, self._filter = np.uint64(64 - bits), np.zeros(1 << bits - 3, np.uint8)
        for start in range(0, len(self._hashes), step):
            np.bitwise_or.at(self._filter, *self._bits_of(self._hashes[start : start + step]))
        arrays = (self._hashes, self._reach, self._filter, *self._keys)
        self.nbytes = sum(array.nbytes for array in arrays)

    def _drop_repeats(self, step: int) -> None:
        """Otherwise a probe would walk all the copies of a key that is deleted often."""
        is_first = np.ones(len(self._hashes), np.bool_)
        later = np.flatnonzero(self._hashes[1:] == self._hashes[:-1]) + 1
        for start in range(0, len(later), step):
            slots = later[start : start + step]
            is_first[slots] = ~_equal(self._keys, slots, self._keys, slots - 1)
        if not is_first.all():
            firsts = np.flatnonzero(is_first)
            self._hashes, self._keys = self._hashes[firsts], [k.take(firsts) for k in self._keys]
            self._reach = np.maximum.reduceat(self._reach, firsts)

    def _bits_of(self, hashes: Hashes) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        prefixes = (hashes >> self._shift).view(np.int64)
        return prefixes >> 3, np.uint8(1) << (prefixes & 7).astype(np.uint8)

    def deleted(self, keys: Sequence[pa.Array], sequence_number: int) -> Mask:
        """Which rows have one of the keys. Null equals null, and nothing else."""
        keys = [_comparable(key) for key in keys]
        hashes = _hash_rows(keys)
        deleted = np.zeros(len(hashes), np.bool_)
        places, bits = self._bits_of(hashes)
        rows = np.flatnonzero(self._filter[places] & bits)
        # Searching in ascending order keeps the index in the processor's cache.
        rows = rows[np.argsort(hashes[rows])]
        slots = np.searchsorted(self._hashes, hashes[rows])
        while len(rows):
            inside = slots < len(self._hashes)
            rows, slots = rows[inside], slots[inside]
            hit = self._hashes[slots] == hashes[rows]
            rows, slots = rows[hit], slots[hit]
            same = _equal(self._keys, slots, keys, rows) & (self._reach[slots] >= sequence_number)
            deleted[rows[same]] = True
            slots += 1  # Another key may have the same hash.
        return deleted


class KeyBatch(NamedTuple):
    keys: Sequence[pa.Array]
    reach: int


class Share(NamedTuple):
    key_index: KeyIndex
    is_last: bool


def key_indexes(batches: Iterable[KeyBatch], most_bytes: int) -> Iterator[Share]:
    """Splits the keys among indexes of about `most_bytes` each.

    Sizes are those of the decoded keys, since a manifest's counts can be wrong and hide widths.
    """
    held: list[list[pa.Array]] = []
    size = 0
    for keys, reach in batches:
        keys, length = [_comparable(key) for key in keys], len(keys[0])
        cost = _BYTES_BESIDE_A_KEY * length + sum(key.nbytes for key in keys)
        if size and size + cost > most_bytes:
            yield Share(_emptied(held), is_last=False)
            size = 0
        held.append([*keys, pa.repeat(reach, length)])
        size += cost
    if held:
        yield Share(_emptied(held), is_last=True)


def _emptied(held: list[list[pa.Array]]) -> KeyIndex:
    columns = [pa.chunked_array(chunks) for chunks in zip(*held, strict=True)]
    held.clear()
    *keys, reach = (
        pa.chunked_array([columns.pop(0).combine_chunks()]) for _ in range(len(columns))
    )
    return KeyIndex(keys, reach)


def _equal(
    ours: Sequence[pa.Array], slots: np.ndarray, theirs: Sequence[pa.Array], rows: np.ndarray
) -> Mask:
    same = np.ones(len(slots), np.bool_)
    for own, other in zip(ours, theirs, strict=True):
        first, second = own.take(slots), other.take(rows)
        both_null = pc.and_(first.is_null(), second.is_null())
        same &= to_mask(pc.or_kleene(pc.equal(first, second), both_null))
    return same


def _comparable(values: pa.Array) -> pa.Array:
    """The same equality, as 64-bit integers or as bytes."""
    kind = values.type
    if kind in (pa.int64(), pa.large_binary()):
        return values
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
    hashes: Hashes = sums[ends] - sums[ends - counts]
    return hashes + lengths.astype(np.uint64)
