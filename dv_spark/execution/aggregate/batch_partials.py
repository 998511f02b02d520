"""Turns one batch into partial rows: the group keys, then a value for each aggregate.

Decimals are summed as their unscaled integers.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dv_spark.execution.masked_rows import MaskedRows, to_arrow_mask
from dv_spark.model import decimals
from dv_spark.model.predicates import Mask
from dv_spark.model.schema import Reference
from dv_spark.planning.aggregation import Aggregate, Aggregation, Function

# Keys are used as array indices while there are this many rows for each possible key.
_ROWS_PER_SLOT = 4
_MOST_SLOTS = 30_000


class Operand(NamedTuple):
    aggregate: Aggregate
    values: pa.Array | None  # None counts rows.


class Batch:
    def __init__(self, aggregation: Aggregation, rows: MaskedRows) -> None:
        self._aggregation, self._rows = aggregation, rows
        inputs: Mapping[Reference, pa.Array] = {
            reference: reference.descend(column)
            for reference, column in zip(aggregation.inputs, rows.columns, strict=True)
        }
        self.keys = [inputs[group] for group in aggregation.groups]
        self.operands = [
            _operand(each, each.reference and inputs[each.reference])
            for each in aggregation.aggregates
        ]

    def one_partial_per_row(self) -> list[pa.Array]:
        keep = self._rows.keep
        chosen = None if keep is None else pa.array(np.flatnonzero(keep))

        def kept(values: pa.Array) -> pa.Array:
            return values if chosen is None else values.take(chosen)

        partials = list(map(kept, self.keys))
        for aggregate, values in self.operands:
            if values is None:
                partials.append(pa.repeat(1, self._rows.kept))
            elif aggregate.function is Function.COUNT:
                partials.append(kept(values.is_valid()).cast(pa.int64()))
            elif aggregate.function is Function.SUM:
                partials.append(kept(values).cast(_sum_type(values)))
            else:
                partials.append(kept(values))
        return partials

    def reduced(self) -> list[pa.Array]:
        """As few partial rows as can be had without hashing."""
        # A sum of floats must be added in row order, or it would round differently from Spark's.
        if any(aggregate.sums_floats for aggregate, _ in self.operands):
            return self.one_partial_per_row()
        if not self.keys:
            return [self._total(*operand) for operand in self.operands]
        return self._by_slot() or self.one_partial_per_row()

    def _total(self, aggregate: Aggregate, values: pa.Array | None) -> pa.Array:
        keep = self._rows.keep
        if values is None:
            return pa.array([self._rows.kept], pa.int64())
        if values.null_count:
            keep = _validity(values) if keep is None else keep & _validity(values)
        if aggregate.function is Function.SUM:
            # Arrow's own sum takes several times as long where there are nulls.
            numbers = _numbers(values) if keep is None else _numbers(values) * keep
            is_null = keep is not None and not keep.any()
            return pa.array([None if is_null else int(numbers.sum(dtype=np.int64))], pa.int64())
        if keep is not None:
            values = _with_nulls_outside(values, keep)
        return pa.repeat(pc.call_function(aggregate.function.value, [values]), 1)

    def _by_slot(self) -> list[pa.Array] | None:
        """For integer keys of a small range. Slot 0 takes the rows that do not count."""
        if any(each.function in (Function.MIN, Function.MAX) for each, _ in self.operands):
            return None
        slots, count, ranges = None, 1, []
        for key in self.keys:
            if not pa.types.is_signed_integer(key.type) and not pa.types.is_date32(key.type):
                return None
            numbers = _numbers(key)
            lowest = int(numbers.min())
            size = int(numbers.max()) - lowest + 2
            count *= size
            if count > min(len(key) // _ROWS_PER_SLOT, _MOST_SLOTS):
                return None
            # Both sides wrap to 16 bits, and their difference is still right.
            digits = numbers.astype(np.uint16) - np.uint16((lowest - 1) & 0xFFFF)
            if key.null_count:
                digits *= _validity(key)
            slots = digits if slots is None else slots * np.uint16(size) + digits
            ranges.append((lowest, size))
        assert slots is not None
        slots += 1
        if self._rows.keep is not None:
            slots *= self._rows.keep
        totals = [_slot_totals(*operand, slots, count + 1) for operand in self.operands]
        rows = totals[0][0] if totals else np.bincount(slots)
        used = np.flatnonzero(rows[1:]) + 1
        digits_of = np.unravel_index(used - 1, [size for _, size in ranges])
        keys = [
            pa.array((digit - 1 + lowest).astype(_number_type(key)), mask=digit == 0).view(key.type)
            for key, digit, (lowest, _) in zip(self.keys, digits_of, ranges, strict=True)
        ]
        return keys + [values.take(used) for _, values in totals]


def _slot_totals(
    aggregate: Aggregate, values: pa.Array | None, slots: NDArray[np.uint16], count: int
) -> tuple[NDArray[np.intp], pa.Array]:
    """The rows and the total of each slot. One pass counts nulls in even cells, values in odd."""
    has_nulls = values is not None and values.null_count
    cells = (slots + slots + (_validity(values) if has_nulls else np.uint16(1))).astype(np.intp)
    tally = np.bincount(cells, minlength=2 * count)
    rows, present = tally[::2] + tally[1::2], tally[1::2]
    if values is None or aggregate.function is Function.COUNT:
        return rows, pa.array(present, pa.int64())
    sums = np.zeros(2 * count, np.int64)
    np.add.at(sums, cells, _numbers(values).astype(np.int64, copy=False))
    return rows, pa.array(sums[1::2], mask=present == 0)


def _operand(aggregate: Aggregate, values: pa.Array | None) -> Operand:
    if (
        values is not None
        and aggregate.function is Function.SUM
        and pa.types.is_decimal(values.type)
    ):
        values = decimals.unscaled(values)
    return Operand(aggregate, values)


def _sum_type(values: pa.Array) -> pa.DataType:
    return pa.float64() if pa.types.is_floating(values.type) else pa.int64()


def _number_type(values: pa.Array) -> str:
    return f"i{values.type.bit_width // 8}"


def _numbers(values: pa.Array) -> NDArray[Any]:
    """The stored integers, which are arbitrary where the value is null."""
    return np.frombuffer(values.buffers()[1], _number_type(values), values.offset + len(values))[
        values.offset :
    ]


def _validity(values: pa.Array) -> Mask:
    bits = np.unpackbits(np.frombuffer(values.buffers()[0], np.uint8), bitorder="little")
    return bits[values.offset :][: len(values)].view(np.bool_)


def _with_nulls_outside(values: pa.Array, keep: Mask) -> pa.Array:
    """Replaces the validity bits, and copies no value."""
    if values.offset:
        return values.filter(to_arrow_mask(keep))
    valid = to_arrow_mask(keep)
    return pa.Array.from_buffers(
        values.type, len(values), [valid.buffers()[1], *values.buffers()[1:]]
    )
