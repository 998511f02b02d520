"""Ways to count and sum a batch's rows by their keys without hashing them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dv_spark.model.predicates import Mask, to_mask
from dv_spark.model.value_lists import from_numbers, is_whole, stored_numbers

Totals = NDArray[np.int64]

# Keys are used as array indices while there are this many rows for each possible key.
_ROWS_PER_SLOT = 4
_MOST_SLOTS = 30_000
_SHORTEST_AVERAGE_RUN = 1.5
_FEW_NULLS = 1 / 4


class Grouping(ABC):
    """Only the rows in `keep` count. Each group has a key, and a place in every total."""

    keys: list[pa.Array]

    @abstractmethod
    def sum(self, numbers: NDArray[Any]) -> Totals: ...

    @property
    @abstractmethod
    def rows(self) -> Totals: ...

    def count(self, values: pa.Array | None) -> Totals:
        return (
            self.sum(_validity(values)) if values is not None and values.null_count else self.rows
        )

    def sum_of(self, values: pa.Array) -> pa.Array:
        if not values.null_count:
            return from_numbers(self.sum(stored_numbers(values)))
        valid = _validity(values)
        return from_numbers(self.sum(stored_numbers(values) * valid), self.sum(valid) > 0)


def grouping(keys: Sequence[pa.Array], keep: Mask | None, kept: int) -> Grouping | None:
    if not keys:
        return _OneGroup(keep, kept)
    if not all(is_whole(key.type) or pa.types.is_dictionary(key.type) for key in keys):
        return None
    return _Slots.of(keys, keep) or _Runs.of(keys, keep)


class _OneGroup(Grouping):
    def __init__(self, keep: Mask | None, kept: int) -> None:
        self.keys, self._keep, self._kept = [], keep, kept

    @property
    def rows(self) -> Totals:
        return np.array([self._kept])

    def sum(self, numbers: NDArray[Any]) -> Totals:
        # Arrow's own sum takes several times as long where there are nulls.
        kept = numbers if self._keep is None else numbers * self._keep
        return np.array([kept.sum(dtype=np.int64)])

    def sum_of(self, values: pa.Array) -> pa.Array:
        if not values.null_count:
            return super().sum_of(values)
        counts = _validity(values) if self._keep is None else _validity(values) & self._keep
        total = (stored_numbers(values) * counts).sum(dtype=np.int64, keepdims=True)
        return from_numbers(total, np.array([counts.any()]))


class _Slots(Grouping):
    """For keys of a small range. Slot 0 takes the rows that do not count."""

    @classmethod
    def of(cls, keys: Sequence[pa.Array], keep: Mask | None) -> "_Slots | None":
        slots, count = np.empty(0, np.uint16), 1
        ranges: list[tuple[int, int]] = []
        for key in keys:
            numbers = stored_numbers(_codes(key))
            lowest = int(numbers.min())
            size = int(numbers.max()) - lowest + 2
            count *= size
            if count > min(len(key) // _ROWS_PER_SLOT, _MOST_SLOTS):
                return None
            # Both sides wrap to 16 bits, and their difference is still right.
            digits = numbers.astype(np.uint16) - np.uint16((lowest - 1) & 0xFFFF)
            if key.null_count:
                digits *= _validity(key)
            slots = slots * np.uint16(size) + digits if ranges else digits
            ranges.append((lowest, size))
        slots += 1
        if keep is not None:
            slots *= keep
        return cls(keys, slots.astype(np.intp), ranges)

    def __init__(
        self, keys: Sequence[pa.Array], slots: NDArray[np.intp], ranges: list[tuple[int, int]]
    ) -> None:
        self._slots, self._tally = slots, np.bincount(slots)
        self._used = np.flatnonzero(self._tally[1:]) + 1
        digits_of = np.unravel_index(self._used - 1, [size for _, size in ranges])
        self.keys = []
        for key, digits, (lowest, _) in zip(keys, digits_of, ranges, strict=True):
            numbers = (digits - 1 + lowest).astype(f"i{_codes(key).type.bit_width // 8}")
            codes = pa.array(numbers, mask=digits == 0)
            is_coded = pa.types.is_dictionary(key.type)
            self.keys.append(key.dictionary.take(codes) if is_coded else codes.view(key.type))

    @property
    def rows(self) -> Totals:
        return self._tally[self._used]

    def sum(self, numbers: NDArray[Any]) -> Totals:
        return self._sum_by(self._slots, numbers)

    def _sum_by(self, slots: NDArray[np.intp], numbers: NDArray[Any]) -> Totals:
        sums = np.zeros(len(self._tally), np.int64)
        np.add.at(sums, slots, numbers.astype(np.int64, copy=False))
        return sums[self._used]

    def sum_of(self, values: pa.Array) -> pa.Array:
        if not 0 < values.null_count < len(values) * _FEW_NULLS:
            return super().sum_of(values)
        # What the nulls' places hold is added and taken away again, so wrapping does no harm.
        numbers, nulls = stored_numbers(values), np.flatnonzero(~_validity(values))
        slots = self._slots[nulls]
        sums = self.sum(numbers) - self._sum_by(slots, numbers[nulls])
        present = self._tally - np.bincount(slots, minlength=len(self._tally))
        return from_numbers(sums, present[self._used] > 0)


class _Runs(Grouping):
    """For rows that lie beside others with the same keys."""

    @classmethod
    def of(cls, keys: Sequence[pa.Array], keep: Mask | None) -> "_Runs | None":
        if any(key.null_count for key in keys):
            return None
        is_first = np.zeros(len(keys[0]), np.bool_)
        is_first[0] = True
        for numbers in (stored_numbers(_codes(key)) for key in keys):
            is_first[1:] |= numbers[1:] != numbers[:-1]
        if np.count_nonzero(is_first) * _SHORTEST_AVERAGE_RUN > len(is_first):
            return None
        return cls(keys, np.flatnonzero(is_first), keep)

    def __init__(
        self, keys: Sequence[pa.Array], starts: NDArray[np.intp], keep: Mask | None
    ) -> None:
        self._keep, self._length = keep, len(keys[0])
        self._lasts = np.append(starts[1:], self._length) - 1
        if keep is not None:
            self._lasts = self._lasts[self.sum(keep) > 0]
        self.keys = [key.take(self._lasts) for key in keys]

    @cached_property
    def rows(self) -> Totals:
        return self.sum(np.ones(self._length, np.bool_))

    def sum(self, numbers: NDArray[Any]) -> Totals:
        kept = numbers if self._keep is None else numbers * self._keep
        running: Totals = np.cumsum(kept, dtype=np.int64)[self._lasts]
        running[1:] -= running[:-1]
        return running


def _codes(key: pa.Array) -> pa.Array:
    return key.indices if pa.types.is_dictionary(key.type) else key


def _validity(values: pa.Array) -> Mask:
    """A call of `is_valid` would take as long as the rest."""
    bits = values.buffers()[0]
    if bits is None:  # No value is null, or the type is Arrow's null and all are.
        return np.full(len(values), not values.null_count)
    return to_mask(pa.Array.from_buffers(pa.bool_(), len(values), [None, bits], 0, values.offset))
