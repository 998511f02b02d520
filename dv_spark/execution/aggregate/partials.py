"""Aggregates a task's rows into partial rows, which Spark then merges.

Where merging here could differ from Spark, or would no longer pay, each remaining row goes to
Spark as a partial of its own. That is always right, since a row is a group of one.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.execution.aggregate.batch_partials import Batch
from dv_spark.execution.masked_rows import MaskedRows
from dv_spark.model import decimals
from dv_spark.planning.aggregation import Aggregation, Function

Columns = list[pa.Array]

_MOST_GROUPS = 200_000
_MOST_BYTES = 16 << 20
_OUTPUT_ROWS = 65_536
_LARGEST_SUM = (1 << 63) - 1


def partial_rows(aggregation: Aggregation, scanned: Iterable[MaskedRows]) -> Iterator[Columns]:
    """Decimal sums stay unscaled. Without groups there is always a row, or COUNT would be NULL."""
    totals: _Totals | None = _Totals(aggregation)
    for rows in scanned:
        batch = Batch(aggregation, rows)
        if totals is not None and not totals.add(batch):
            yield from totals.finish()
            totals = None
        if totals is None:
            yield _typed(aggregation, batch.one_partial_per_row())
    if totals is not None:
        yield from totals.finish()


def counted(aggregation: Aggregation, count: int) -> Columns:
    """The partial row, without groups, of `count` rows. Only counts can be above none."""
    return [
        pa.repeat(count, 1)
        if aggregate.function is Function.COUNT
        else pa.nulls(1, output.arrow_type)
        for aggregate, output in zip(aggregation.aggregates, aggregation.outputs, strict=True)
    ]


class _Totals:
    def __init__(self, aggregation: Aggregation) -> None:
        self._aggregation = aggregation
        self._names = [output.name for output in aggregation.outputs]
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = 0
        self._is_full = False
        self._sum_bounds = [0] * len(aggregation.aggregates)

    def add(self, batch: Batch) -> bool:
        """False if the batch must go to Spark row by row."""
        if self._is_full or not self._is_safe(batch):
            return False
        self._pending.append(pa.record_batch(batch.reduced(), self._names))
        # Counted with the objects around it, so that tiny batches are bounded too.
        self._pending_bytes += self._pending[-1].get_total_buffer_size() + 4096
        if self._pending_bytes > _MOST_BYTES:
            merged = self._merge()
            self._is_full = merged.num_rows > _MOST_GROUPS or merged.nbytes > _MOST_BYTES
        return True

    def _is_safe(self, batch: Batch) -> bool:
        for index, (aggregate, values) in enumerate(batch.operands):
            if values is None or aggregate.function is Function.COUNT:
                continue
            if pa.types.is_floating(values.type):
                if aggregate.function is not Function.SUM and _has_nan_or_negative_zero(values):
                    return False
            elif aggregate.function is Function.SUM:
                # Spark wraps or raises on overflow, by its settings. It must never happen here.
                self._sum_bounds[index] += len(values) * _magnitude(values)
        return max(self._sum_bounds, default=0) <= _LARGEST_SUM

    def _merge(self) -> pa.Table:
        """Earlier totals come first, so each sum is added up in row order."""
        table, groups = pa.Table.from_batches(self._pending), len(self._aggregation.groups)
        keys = self._names[:groups] or ["all"]
        if not groups:
            # Without a key, Arrow would add floats pairwise.
            table = table.append_column("all", pa.repeat(True, table.num_rows))
        functions = [
            (name, "sum" if aggregate.function is Function.COUNT else aggregate.function.value)
            for name, aggregate in zip(
                self._names[groups:], self._aggregation.aggregates, strict=True
            )
        ]
        merged = table.group_by(keys, use_threads=False).aggregate(functions)
        merged = merged.select([*self._names[:groups], *map("_".join, functions)])
        merged = merged.rename_columns(self._names)
        self._pending, self._pending_bytes = merged.to_batches(_OUTPUT_ROWS), 0
        return merged

    def finish(self) -> Iterator[Columns]:
        if self._pending:
            for batch in self._merge().to_batches(_OUTPUT_ROWS):
                for columns in _fitted(self._aggregation, batch.columns):
                    yield _typed(self._aggregation, columns)
        elif not self._aggregation.groups:
            yield counted(self._aggregation, 0)


def _magnitude(integers: pa.Array) -> int:
    if integers.type != pa.int64():
        return 1 << (int(integers.type.bit_width) - 1)
    return max(abs(side or 0) for side in pc.min_max(integers).as_py().values())


def _has_nan_or_negative_zero(floats: pa.Array) -> bool:
    """Spark orders NaN highest, and keeps whichever zero it meets first. Arrow does neither."""
    numbers = np.asarray(floats.fill_null(1))
    return bool((np.isnan(numbers) | ((numbers == 0) & np.signbit(numbers))).any())


def _decimal_sums(aggregation: Aggregation) -> dict[int, pa.DataType]:
    kinds = {
        index: aggregation.outputs[index].arrow_type
        for index, aggregate in enumerate(aggregation.aggregates, len(aggregation.groups))
        if aggregate.function is Function.SUM
    }
    return {index: kind for index, kind in kinds.items() if pa.types.is_decimal(kind)}


def _typed(aggregation: Aggregation, columns: Sequence[pa.Array]) -> Columns:
    sums = _decimal_sums(aggregation)
    return [
        column.cast(decimals.unscaled_type(sums[index])) if index in sums else column
        for index, column in enumerate(columns)
    ]


def _fitted(aggregation: Aggregation, totals: Columns) -> Iterator[Columns]:
    """Splits each decimal sum into a remainder, and rows of the largest value that fits."""
    remainders, largest, repeats = list(totals), {}, {}
    for index, kind in _decimal_sums(aggregation).items():
        sums = np.asarray(totals[index].fill_null(0))
        largest[index] = np.sign(sums) * (10**kind.precision - 1)
        repeats[index] = np.abs(sums) // (10**kind.precision - 1)
        remainders[index] = pc.subtract(totals[index], largest[index] * repeats[index])
    yield remainders
    if not repeats:
        return
    extra = np.maximum.reduce(list(repeats.values()))
    ends = np.cumsum(extra)
    starts = ends - extra
    for first in range(0, int(ends[-1]), _OUTPUT_ROWS):
        window = (first, first + _OUTPUT_ROWS)
        counts = ends.clip(*window) - starts.clip(*window)
        owners = np.repeat(np.arange(len(extra), dtype=np.int32), counts)
        columns = [key.take(owners) for key in totals[: len(aggregation.groups)]]
        for index in range(len(columns), len(totals)):
            if index in repeats:
                # A group that needs fewer rows for this sum than for another adds zeros.
                own = (starts + repeats[index]).clip(*window) - starts.clip(*window)
                values = np.column_stack([largest[index], np.zeros_like(own)]).ravel()
                added = pa.array(np.repeat(values, np.column_stack([own, counts - own]).ravel()))
                if totals[index].null_count:
                    added = pc.if_else(totals[index].is_valid().take(owners), added, None)
                columns.append(added)
            else:
                columns.append(pa.nulls(len(owners), totals[index].type))
        yield columns
