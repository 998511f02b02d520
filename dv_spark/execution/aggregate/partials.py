"""Aggregates a task's rows into partial rows, which Spark then merges.

Where merging here could differ from Spark, or would no longer pay, each remaining row goes to
Spark as a partial of its own. That is always right, since a row is a group of one.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.execution.aggregate.batch_partials import Batch, Columns, Operand, raw_rows
from dv_spark.execution.aggregate.fitted_sums import fitted
from dv_spark.execution.aggregate.sum_bounds import SumBounds
from dv_spark.execution.masked_rows import MaskedRows
from dv_spark.execution.metrics import Metrics
from dv_spark.model import lean
from dv_spark.model.column_kinds import FLOATS, INTEGERS, Kind
from dv_spark.model.expressions.tree import Doubt
from dv_spark.model.value_lists import from_numbers
from dv_spark.planning.aggregation import Aggregation, Function

_MOST_BYTES = 16 << 20
# Hashing goes on while it leaves no more than this share of the rows.
_WORTH_HASHING = 0.7
_OUTPUT_ROWS = 16_384


def partial_rows(
    aggregation: Aggregation, scanned: Iterable[MaskedRows], metrics: Metrics
) -> Iterator[Columns]:
    """Decimals stay unscaled. A column that is all null may have no type."""
    totals = _Totals(aggregation)
    for rows in scanned:
        try:
            batch = Batch.of(aggregation, rows)
        except Doubt as doubt:
            if not aggregation.may_doubt:
                raise doubt.unforeseen() from None
            metrics.rows_in_doubt += rows.kept
            yield from totals.give_up_order()
            yield raw_rows(aggregation, rows)
        else:
            yield from totals.add(batch) if batch else ()
    yield from totals.flush()
    if aggregation.is_pushed_by_spark and not aggregation.groups:
        yield counted(aggregation, 0)


def counted(aggregation: Aggregation, count: int) -> Columns:
    """The partial row, without groups, of `count` rows. Only counts can be above none."""
    partials = [
        from_numbers(np.array([count])) if aggregate.function is Function.COUNT else pa.nulls(1)
        for aggregate in aggregation.aggregates
    ]
    return _completed(aggregation, partials)


def _completed(aggregation: Aggregation, partials: Columns) -> Columns:
    """Its flag is null, and so are its raw columns."""
    return partials + [pa.nulls(len(partials[0]))] * (len(aggregation.outputs) - len(partials))


class _Totals:
    def __init__(self, aggregation: Aggregation) -> None:
        self._aggregation = aggregation
        self._names = [partial.name for partial in aggregation.partials]
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = self._pending_rows = 0
        self._is_hashing, self._is_reducing = True, True
        self._bounds = SumBounds(aggregation.aggregates)

    def add(self, batch: Batch) -> Iterator[Columns]:
        if self._is_reducing:
            yield from self._make_room(batch)
        if not self._is_reducing or self._bounds.would_overflow(Kind.DECIMAL):
            yield from self.give_up_order()
            yield from self._sent(batch.one_partial_per_row())
        elif self._is_hashing:
            self._bounds.accept(*INTEGERS, Kind.DECIMAL)
            yield from self._hold(batch.reduced())
        else:
            self._bounds.accept(*INTEGERS)
            yield from self._sent(batch.reduced())

    def _make_room(self, batch: Batch) -> Iterator[Columns]:
        """Sends the totals that this batch could not be added to."""
        self._bounds.propose(batch.operands)
        # Spark wraps or raises where integers overflow, by its settings, so it must see each row.
        may_wrap = self._bounds.would_overflow(*INTEGERS)
        if may_wrap or any(map(_is_ordered_differently, batch.operands)):
            return self._stop_reducing()
        return self.flush() if self._bounds.would_overflow(Kind.DECIMAL) else iter(())

    def _stop_reducing(self) -> Iterator[Columns]:
        self._is_reducing = False
        return self.flush()

    def give_up_order(self) -> Iterator[Columns]:
        """Before rows overtake the totals. Floats and overflowing integers would show that."""
        is_order_seen = any(
            each.sums(*INTEGERS, *FLOATS) or (each.operand and each.operand.kind in FLOATS)
            for each in self._aggregation.aggregates
        )
        return self._stop_reducing() if is_order_seen else iter(())

    def _hold(self, partials: Columns) -> Iterator[Columns]:
        held = pa.record_batch([lean.in_full(c, c.type) for c in partials], self._names)
        self._pending.append(held)
        self._pending_rows += held.num_rows
        # Counted with the objects around it, so that tiny batches are bounded too.
        self._pending_bytes += held.get_total_buffer_size() + 4096
        if self._pending_bytes > _MOST_BYTES:
            merged = self._merge()
            self._is_hashing = merged.num_rows <= self._pending_rows * _WORTH_HASHING
            if merged.nbytes > _MOST_BYTES or not self._is_hashing:
                yield from self._flush_merged()

    def _merge(self) -> pa.Table:
        merged = _merged(self._aggregation, pa.Table.from_batches(self._pending))
        self._pending, self._pending_bytes = merged.to_batches(_OUTPUT_ROWS), 0
        return merged

    def flush(self) -> Iterator[Columns]:
        if self._pending:
            self._merge()
        return self._flush_merged()

    def _flush_merged(self) -> Iterator[Columns]:
        merged, self._pending, self._pending_rows = self._pending, [], 0
        self._bounds.reset(Kind.DECIMAL)
        # A second total of floats would be added to the first, and so out of row order.
        self._is_reducing &= not any(each.sums(*FLOATS) for each in self._aggregation.aggregates)
        return (columns for batch in merged for columns in self._sent(batch.columns))

    def _sent(self, partials: Columns) -> Iterator[Columns]:
        for start in range(0, len(partials[0]), _OUTPUT_ROWS):
            piece = [column.slice(start, _OUTPUT_ROWS) for column in partials]
            for columns in fitted(self._aggregation, piece):
                yield _completed(self._aggregation, columns)


def _merged(aggregation: Aggregation, partials: pa.Table) -> pa.Table:
    """Earlier totals come first, so each sum is added up in row order."""
    names, groups = partials.column_names, len(aggregation.groups)
    functions = [
        (name, "sum" if aggregate.function is Function.COUNT else aggregate.function.value)
        for name, aggregate in zip(names[groups:], aggregation.aggregates, strict=True)
    ]
    if not groups and not any(map(pa.types.is_floating, partials.schema.types)):
        # That spares a new worker the imports of `group_by`.
        totals = (pc.call_function(function, [partials[name]]) for name, function in functions)
        return pa.Table.from_arrays([pa.repeat(total, 1) for total in totals], names)
    if not groups:
        # Without a key, Arrow would add floats pairwise.
        partials = partials.append_column("all", pa.repeat(True, partials.num_rows))
    merged = partials.group_by(names[:groups] or ["all"], use_threads=False).aggregate(functions)
    return merged.select([*names[:groups], *map("_".join, functions)]).rename_columns(names)


def _is_ordered_differently(operand: Operand) -> bool:
    """Spark orders NaN highest, and keeps whichever zero it meets first. Arrow does neither."""
    aggregate, values = operand
    is_extreme = aggregate.function in (Function.MIN, Function.MAX)
    if values is None or not is_extreme or not pa.types.is_floating(values.type):
        return False
    numbers = np.asarray(values.fill_null(1))
    return bool((np.isnan(numbers) | ((numbers == 0) & np.signbit(numbers))).any())
