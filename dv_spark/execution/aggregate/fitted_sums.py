"""Makes partial decimal sums fit the type of their input, to which Spark casts those it pushes."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.execution.aggregate.batch_partials import Columns
from dv_spark.model import decimals
from dv_spark.planning.aggregation import Aggregation, Function

_OUTPUT_ROWS = 65_536


def fitted(aggregation: Aggregation, totals: Columns) -> Iterator[Columns]:
    return (_typed(aggregation, columns) for columns in _split(aggregation, totals))


def _decimal_sums(aggregation: Aggregation) -> dict[int, pa.DataType]:
    kinds = {
        index: aggregation.partials[index].arrow_type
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


def _split(aggregation: Aggregation, totals: Columns) -> Iterator[Columns]:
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
