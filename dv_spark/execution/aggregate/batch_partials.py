"""Turns one batch into partial rows: the group keys, then a value for each aggregate.

Decimals of up to 18 digits are their unscaled integers throughout.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.execution.aggregate.groupings import Grouping, grouping
from dv_spark.execution.masked_rows import MaskedRows, to_arrow_mask
from dv_spark.model import decimals, lean
from dv_spark.model.column_kinds import FLOATS
from dv_spark.model.expressions.evaluation import Evaluator
from dv_spark.model.expressions.tree import Doubt, Expression, Field
from dv_spark.model.predicates import to_mask
from dv_spark.model.schema import Reference
from dv_spark.model.value_lists import from_numbers
from dv_spark.planning.aggregation import Aggregate, Aggregation, Function

Columns = list[pa.Array]

# Below this share of kept rows, copying them is cheaper than computing with the others too.
_COMPACT_BELOW = 0.4


class Operand(NamedTuple):
    aggregate: Aggregate
    values: pa.Array | None  # None counts rows.


class Batch:
    @classmethod
    def of(cls, aggregation: Aggregation, rows: MaskedRows) -> "Batch | None":
        """None if no row meets the condition. Raises a `Doubt` only for a row that is kept."""
        try:
            is_sparse = rows.kept < rows.length * _COMPACT_BELOW
            rows = _meeting_condition(aggregation, rows.compacted() if is_sparse else rows)
        except Doubt:
            if rows.keep is None:
                raise
            rows = _meeting_condition(aggregation, rows.compacted())
        try:
            return cls(aggregation, rows) if rows.kept else None
        except Doubt:
            if rows.keep is None:
                raise
            return cls(aggregation, rows.compacted())

    def __init__(self, aggregation: Aggregation, rows: MaskedRows) -> None:
        self._rows, inputs = rows, _inputs(aggregation, rows)
        evaluator = Evaluator(rows.length, inputs.__getitem__)

        def values(expression: Expression, is_summed: bool = False) -> pa.Array:
            if not isinstance(expression, Field):
                return evaluator.array(expression)
            column = inputs[expression.reference]
            is_wide = pa.types.is_decimal(column.type) and not decimals.is_compact(column.type)
            return evaluator.array(expression) if is_summed and is_wide else lean.leanest(column)

        self.keys = list(map(values, aggregation.groups))
        self.operands = [
            Operand(each, each.operand and values(each.operand, each.function is Function.SUM))
            for each in aggregation.aggregates
        ]

    def one_partial_per_row(self) -> Columns:
        keep = self._rows.keep
        chosen = None if keep is None else from_numbers(np.flatnonzero(keep))

        def kept(values: pa.Array) -> pa.Array:
            return values if chosen is None else values.take(chosen)

        partials = list(map(kept, self.keys))
        for aggregate, values in self.operands:
            if values is None:
                partials.append(pa.repeat(1, self._rows.kept))
            elif aggregate.function is Function.COUNT:
                partials.append(kept(values.is_valid()).cast(pa.int64()))
            elif aggregate.function is Function.SUM:
                is_float = pa.types.is_floating(values.type)
                partials.append(kept(values).cast(pa.float64() if is_float else pa.int64()))
            else:
                partials.append(kept(values))
        return partials

    def reduced(self) -> Columns:
        """As few partial rows as can be had without hashing."""
        # A sum of floats must be added in row order, or it would round differently from Spark's.
        needs_hashing = any(
            aggregate.sums(*FLOATS) or (self.keys and aggregate.function in _EXTREMES)
            for aggregate, _ in self.operands
        )
        groups = None if needs_hashing else grouping(self.keys, self._rows.keep, self._rows.kept)
        if groups is None:
            return self.one_partial_per_row()
        return groups.keys + [self._total(groups, *operand) for operand in self.operands]

    def _total(self, groups: Grouping, aggregate: Aggregate, values: pa.Array | None) -> pa.Array:
        if values is None or aggregate.function is Function.COUNT:
            return from_numbers(groups.count(values))
        if aggregate.function is Function.SUM:
            return groups.sum_of(values)
        if self._rows.keep is not None:
            values = values.filter(to_arrow_mask(self._rows.keep))
        if pa.types.is_dictionary(values.type):
            values = values.dictionary.take(values.indices.unique())
        return pa.repeat(pc.call_function(aggregate.function.value, [values]), 1)


_EXTREMES = (Function.MIN, Function.MAX)


def raw_rows(aggregation: Aggregation, rows: MaskedRows) -> Columns:
    """The rows themselves, for Spark to evaluate."""
    inputs, nothing = _inputs(aggregation, rows.compacted()), pa.nulls(rows.kept)
    return [
        *(inputs[g.reference] if isinstance(g, Field) else nothing for g in aggregation.groups),
        *[nothing] * len(aggregation.aggregates),
        pa.repeat(True, rows.kept),
        *(inputs[Reference((column,))] for column in aggregation.raw_columns),
    ]


def _inputs(aggregation: Aggregation, rows: MaskedRows) -> dict[Reference, pa.Array]:
    pairs = zip(aggregation.inputs, rows.columns, strict=True)
    return {reference: reference.descend(column) for reference, column in pairs}


def _meeting_condition(aggregation: Aggregation, rows: MaskedRows) -> MaskedRows:
    if aggregation.condition is None:
        return rows
    evaluator = Evaluator(rows.length, _inputs(aggregation, rows).__getitem__)
    keep = to_mask(evaluator.array(aggregation.condition))
    keep = keep if rows.keep is None else keep & rows.keep
    return replace(rows, keep=keep, kept=int(np.count_nonzero(keep)))
