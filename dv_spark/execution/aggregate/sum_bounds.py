"""Tells whether a task's exact sums would still fit 64 bits with one more batch."""

from collections.abc import Sequence

import pyarrow as pa

from dv_spark.execution.aggregate.batch_partials import Operand
from dv_spark.model.column_kinds import INTEGERS, Kind
from dv_spark.model.value_lists import stored_numbers
from dv_spark.planning.aggregation import Aggregate

_LARGEST_SUM = (1 << 63) - 1


class SumBounds:
    """Each method acts on the sums of the given kinds of column, and on the last proposal."""

    def __init__(self, aggregates: Sequence[Aggregate]) -> None:
        self._aggregates = aggregates
        self._accepted, self._proposed = [0] * len(aggregates), [0] * len(aggregates)

    def propose(self, operands: Sequence[Operand]) -> None:
        self._proposed = [
            _largest_sum(values) if aggregate.sums(*INTEGERS, Kind.DECIMAL) else 0
            for aggregate, values in operands
        ]

    def would_overflow(self, *kinds: Kind) -> bool:
        return any(self._accepted[i] + self._proposed[i] > _LARGEST_SUM for i in self._sums(kinds))

    def accept(self, *kinds: Kind) -> None:
        for index in self._sums(kinds):
            self._accepted[index] += self._proposed[index]

    def reset(self, *kinds: Kind) -> None:
        for index in self._sums(kinds):
            self._accepted[index] = 0

    def _sums(self, kinds: Sequence[Kind]) -> list[int]:
        return [index for index, each in enumerate(self._aggregates) if each.sums(*kinds)]


def _largest_sum(integers: pa.Array) -> int:
    if integers.type != pa.int64():
        return len(integers) << (int(integers.type.bit_width) - 1)
    numbers = stored_numbers(integers.drop_null() if integers.null_count else integers)
    return len(numbers) * max(int(numbers.max(initial=0)), -int(numbers.min(initial=0)))
