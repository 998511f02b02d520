"""Takes the aggregates that Spark offers, where the partial results give exactly its answer."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model import decimals
from dv_spark.model.column_kinds import FLOATS, INTEGERS, Kind
from dv_spark.model.predicates import AnyOf, Condition, Operator
from dv_spark.model.schema import Column, Reference
from dv_spark.planning.aggregation import Aggregate, Aggregation, Function
from dv_spark.planning.query import Query
from dv_spark.spark.bridge.expressions import Expression, Inexact, to_reference
from dv_spark.spark.bridge.messages import OfferedAggregation

_ORDERED = (
    *INTEGERS,
    *FLOATS,
    *(Kind.DECIMAL, Kind.BOOLEAN, Kind.STRING, Kind.BINARY),
    *(Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMP_NTZ),
)
# Spark averages decimals of up to this many digits as doubles, which round differently.
_DIGITS_AVERAGED_AS_DOUBLES = 11


def to_aggregation(offered: OfferedAggregation, columns: Sequence[Column]) -> Aggregation:
    if not offered["groups"] and not offered["aggregates"]:
        raise Inexact
    groups = tuple(_plain(group, columns) for group in offered["groups"])
    aggregates = tuple(_aggregate(each, columns) for each in offered["aggregates"])
    # Spark makes a correlation into a group, and a pushed COUNT into a SUM of counts. It then no
    # longer knows that an outer row without a group is owed 0 rather than null.
    if (
        offered["in_subquery"]
        and groups
        and any(each.function is Function.COUNT for each in aggregates)
    ):
        raise Inexact
    return Aggregation(groups, aggregates)


def require_exact_averages(averaged: Sequence[Expression], query: Query) -> None:
    """Spark rewrites each AVG as SUM and COUNT, which is not always the same."""
    for expression in averaged:
        reference = _plain(expression, query.view.all_columns)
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
    reference = _plain(expression["arguments"][0], columns)
    is_number = reference.leaf.kind in INTEGERS + FLOATS
    if (
        function is Function.SUM
        and not is_number
        and not decimals.is_compact(reference.leaf.arrow_type)
    ):
        raise Inexact
    return Aggregate(function, reference)


def _plain(expression: Expression, columns: Sequence[Column]) -> Reference:
    reference = to_reference(expression, columns)
    leaf = reference.leaf
    is_special = leaf.collated or leaf.char_length or any(c.udt for c in reference.chain)
    if leaf.kind not in _ORDERED or is_special:
        raise Inexact
    return reference
