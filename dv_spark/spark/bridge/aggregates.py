"""Takes the aggregates that are offered, where the partial results give exactly Spark's answer."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model import decimals
from dv_spark.model.column_kinds import FLOATS, INTEGERS
from dv_spark.model.expressions.tree import Field, Literal
from dv_spark.model.predicates import AnyOf, Condition, Operator
from dv_spark.model.schema import Column, Reference, find
from dv_spark.options import Settings
from dv_spark.planning.aggregation import Aggregate, Aggregation, Function
from dv_spark.planning.query import Query
from dv_spark.spark.bridge.computed import to_expression, to_field
from dv_spark.spark.bridge.expressions import Expression, Inexact
from dv_spark.spark.bridge.messages import OfferedAggregation, Partial

# Spark averages decimals of up to this many digits as doubles, which round differently.
_DIGITS_AVERAGED_AS_DOUBLES = 11


def split_aggregation(offered: Partial, columns: Sequence[Column], on: Settings) -> Aggregation:
    """For the optimizer rule, whose plan merges the partial results."""
    groups = tuple(to_expression(group, columns) for group in offered["groups"])
    aggregates = tuple(_split_aggregate(each, columns) for each in offered["aggregates"])
    condition = to_expression(offered["condition"], columns) if "condition" in offered else None
    operands = (each.operand for each in aggregates if each.operand)
    if (
        not (groups or aggregates)
        or not on.push_aggregates
        or (offered["below_join"] and not on.push_aggregates_below_joins)
        or (condition and not (on.push_filters and on.push_expressions))
        or not (on.push_expressions or all(isinstance(e, Field) for e in (*groups, *operands)))
        # Spark takes 0.0 and -0.0 for one key, and would add their floats in another order.
        or (any(g.kind in FLOATS for g in groups) and any(a.sums(*FLOATS) for a in aggregates))
    ):
        raise Inexact
    aggregation = Aggregation(groups, aggregates, condition)
    if not aggregation.may_doubt:
        return aggregation
    return replace(aggregation, raw_columns=tuple(find(columns, name) for name in offered["raw"]))


def _split_aggregate(expression: Expression, columns: Sequence[Column]) -> Aggregate:
    function = Function[expression["function"]]
    operand = to_expression(expression["arguments"][0], columns)
    is_never_null = isinstance(operand, Literal) and operand.value is not None
    return Aggregate(function, None if function is Function.COUNT and is_never_null else operand)


def to_aggregation(offered: OfferedAggregation, columns: Sequence[Column]) -> Aggregation:
    """For what Spark itself offers a scan."""
    if not offered["groups"] and not offered["aggregates"]:
        raise Inexact
    groups = tuple(to_field(group, columns) for group in offered["groups"])
    aggregates = tuple(_aggregate(each, columns) for each in offered["aggregates"])
    # Spark makes a correlation into a group, and a pushed COUNT into a SUM of counts. It then no
    # longer knows that an outer row without a group is owed 0 rather than null.
    if (
        offered["in_subquery"]
        and groups
        and any(each.function is Function.COUNT for each in aggregates)
    ):
        raise Inexact
    return Aggregation(groups, aggregates, is_pushed_by_spark=True)


def require_exact_averages(averaged: Sequence[Expression], query: Query) -> None:
    """Spark rewrites each AVG as SUM and COUNT, which is not always the same."""
    for expression in averaged:
        reference = to_field(expression, query.view.all_columns).reference
        kind = reference.leaf.arrow_type
        if pa.types.is_decimal(kind) and kind.precision <= _DIGITS_AVERAGED_AS_DOUBLES:
            raise Inexact
        if pa.types.is_integer(kind) and not _adds_exactly_as_doubles(reference, query):
            raise Inexact


def _adds_exactly_as_doubles(integers: Reference, query: Query) -> bool:
    """That is how Spark averages them. The type or the files' statistics must show it."""
    if (rows := query.most_rows) is None:
        return False
    kind, largest = integers.leaf.arrow_type, (1 << 53) // max(rows, 1)
    if largest >= 1 << (kind.bit_width - 1):
        return True
    beyond = [(Operator.GREATER, largest), (Operator.LESS, -largest)]
    too_large = AnyOf(tuple(Condition(integers, op, pa.array([n], kind)) for op, n in beyond))
    suspects = query.view.snapshot.files(too_large).paths
    return not pc.any(pc.is_in(query.files.paths, suspects)).as_py()


def _aggregate(expression: Expression, columns: Sequence[Column]) -> Aggregate:
    function = Function.__members__.get(expression.get("function", "").upper())
    if function is None or expression.get("distinct"):
        raise Inexact
    if function is Function.COUNT and not expression["arguments"]:
        return Aggregate(Function.COUNT)
    field = to_field(expression["arguments"][0], columns)
    is_summable = field.kind in INTEGERS + FLOATS or decimals.is_compact(field.arrow_type)
    if function is Function.SUM and not is_summable:
        raise Inexact
    return Aggregate(function, field)
