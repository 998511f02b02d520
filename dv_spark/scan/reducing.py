"""Turns one batch into partial rows: the group keys, then a value for each aggregate.

Decimals are summed as their unscaled integers.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dv_spark.scan import decimals
from dv_spark.scan.aggregation import Aggregate, Aggregation
from dv_spark.scan.rows import MaskedRows, to_arrow_mask
from dv_spark.tables.predicates import Mask
from dv_spark.tables.schema import Reference

# Keys are used as array indices while there are this many rows for each possible key.
_ROWS_PER_SLOT = 4


class Batch:
    def __init__(self, aggregation: Aggregation, rows: MaskedRows) -> None:
        self._aggregation, self._rows = aggregation, rows
        inputs: Mapping[Reference, pa.Array] = {
            reference: reference.descend(column)
            for reference, column in zip(aggregation.inputs, rows.columns, strict=True)
        }
        self.keys = [inputs[group] for group in aggregation.groups]
        self.operands = [
            (each, _operand(each, each.reference and inputs[each.reference]))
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
            elif aggregate.function == "count":
                partials.append(kept(values.is_valid()).cast(pa.int64()))
            elif aggregate.function == "sum":
                partials.append(kept(values).cast(_sum_type(values)))
            else:
                partials.append(kept(values))
        return partials

    def reduced(self) -> list[pa.Array]:
        """As few partial rows as can be had without hashing."""
        # A sum of floats must be added in row order, or it would round differently from Spark's.
        if any(a.function == "sum" and a.kind == "double" for a, _ in self.operands):
            return self.one_partial_per_row()
        if not self.keys:
            return [self._total(*operand) for operand in self.operands]
        return self._by_slot() or self.one_partial_per_row()

    def _total(self, aggregate: Aggregate, values: pa.Array | None) -> pa.Array:
        if values is None:
            return pa.repeat(self._rows.kept, 1)
        if self._rows.keep is not None:
            values = _with_nulls_outside(values, self._rows.keep)
        return pa.repeat(pc.call_function(aggregate.function, [values]), 1)

    def _by_slot(self) -> list[pa.Array] | None:
        """For integer keys of a small range. Slot 0 takes the rows that do not count."""
        if any(aggregate.function not in ("count", "sum") for aggregate, _ in self.operands):
            return None
        slots, count, ranges = None, 1, []
        for key in self.keys:
            if not pa.types.is_signed_integer(key.type) and not pa.types.is_date32(key.type):
                return None
            numbers = _numbers(key)
            lowest = int(numbers.min())
            size = int(numbers.max()) - lowest + 2
            count *= size
            if count * _ROWS_PER_SLOT > len(key):
                return None
            digits = np.subtract(numbers, lowest, dtype=np.intp)
            digits += 1
            if key.null_count:
                digits *= _validity(key)
            slots = digits if slots is None else slots * size + digits
            ranges.append((lowest, size))
        assert slots is not None
        slots += 1
        if self._rows.keep is not None:
            slots *= self._rows.keep
        rows = np.bincount(slots, minlength=count + 1)
        used = np.flatnonzero(rows[1:]) + 1
        digits_of = np.unravel_index(used - 1, [size for _, size in ranges])
        partials = [
            pa.array((digit - 1 + lowest).astype(_number_type(key)), mask=digit == 0).view(key.type)
            for key, digit, (lowest, _) in zip(self.keys, digits_of, ranges, strict=True)
        ]
        return partials + [_slot_totals(*each, slots, rows, used) for each in self.operands]


def _slot_totals(
    aggregate: Aggregate,
    values: pa.Array | None,
    slots: NDArray[np.intp],
    rows: NDArray[np.intp],
    used: NDArray[np.intp],
) -> pa.Array:
    if values is None:
        return pa.array(rows[used], pa.int64())
    if values.null_count:
        slots = slots * _validity(values)
        rows = np.bincount(slots, minlength=len(rows))
    if aggregate.function == "count":
        return pa.array(rows[used], pa.int64())
    sums = np.zeros(len(rows), np.int64)
    np.add.at(sums, slots, _numbers(values).astype(np.int64, copy=False))
    return pa.array(sums[used], mask=rows[used] == 0)


def _operand(aggregate: Aggregate, values: pa.Array | None) -> pa.Array | None:
    if values is not None and aggregate.function == "sum" and pa.types.is_decimal(values.type):
        return decimals.unscaled(values)
    return values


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
    valid = to_arrow_mask(keep & _validity(values) if values.null_count else keep)
    return pa.Array.from_buffers(
        values.type, len(values), [valid.buffers()[1], *values.buffers()[1:]]
    )
