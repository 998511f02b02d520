"""Finds in Spark's plan of a query a filter that dv_spark can apply without Spark."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from dv_spark.spark import plans
from dv_spark.spark.conf import has_jvm
from dv_spark.spark.expressions import to_predicate
from dv_spark.spark.reflection import class_of, field_of, items
from dv_spark.tables.predicates import FALSE, TRUE, Condition, Predicate, all_of
from dv_spark.tables.schema import Column, Reference

_MOST_KEYS = 100_000
_KEEP_LEFT_ROWS = ("LeftSemi$", "LeftAnti$", "LeftOuter$", "ExistenceJoin")
_INTEGERS = ["tinyint", "smallint", "int", "bigint"]


@dataclass(frozen=True)
class RowFilter:
    """What every row of the query passes. If it is exact, every row that passes it is one."""

    predicate: Predicate = TRUE
    is_exact: bool = False


def filter_of(rows: DataFrame, location: str, columns: Sequence[Column]) -> RowFilter:
    """`rows` selects from the table at `location`, and reads it once."""
    if not has_jvm(rows.sparkSession):
        return RowFilter()
    node, joins, is_exact = rows._jdf.queryExecution().optimizedPlan(), [], True
    while (kind := class_of(node)) in ("Project", "Filter", "Join"):
        if kind == "Join":
            if class_of(node.joinType()) not in _KEEP_LEFT_ROWS:
                return RowFilter()
            joins.append(node)
        is_exact &= kind != "Filter"
        node = node.children().head()
    if kind != "DataSourceV2ScanRelation" or not plans.sources(node.relation(), location):
        return RowFilter()
    pushed = json.loads(field_of(node.scan(), "pushed").toString())["filters"]
    by_join = [_key_filter(rows, join, node, columns) for join in joins]
    terms = [*(to_predicate(each, columns) for each in pushed), *filter(None, by_join)]
    return RowFilter(all_of(terms), is_exact and None not in by_join)


def _key_filter(
    rows: DataFrame, join: Any, scan: Any, columns: Sequence[Column]
) -> Predicate | None:
    """Spark makes a semi join of EXISTS and IN. On one plain key, that is a list of values."""
    condition = join.condition()
    if class_of(join.joinType()) != "LeftSemi$" or condition.isEmpty():
        return None
    if class_of(condition.get()) != "EqualTo":
        return None
    sides = [_unwidened(side) for side in items(condition.get().children())]
    ours, theirs = (_place_among(sides, plan) for plan in (scan, join.right()))
    if ours is None or theirs is None:
        return None
    reference = Reference.to(columns, [scan.output().apply(ours).name()])
    kinds = {side.dataType().simpleString() for side in sides}
    is_text = kinds == {"string"} and not reference.leaf.char_length and not reference.leaf.collated
    if not is_text and not kinds <= set(_INTEGERS):
        return None
    dataset = getattr(rows.sparkSession._jvm, rows._jdf.getClass().getName())
    other = DataFrame(dataset.ofRows(rows._jdf.sparkSession(), join.right()), rows.sparkSession)
    other = other.toDF(*(f"c{index}" for index in range(len(other.columns))))
    # As bytes, text that is no valid UTF-8 arrives unchanged.
    key = other[theirs].cast("binary" if is_text else "long")
    keys = [row[0] for row in other.select(key).dropna().limit(_MOST_KEYS + 1).collect()]
    if len(keys) > _MOST_KEYS:
        return None
    kind = reference.leaf.arrow_type
    if is_text:
        values = pa.array(keys, pa.binary()).view(kind)
    else:
        limit = 1 << (kind.bit_width - 1)
        values = pa.array([key for key in keys if -limit <= key < limit], kind)
    return Condition(reference, "in", values) if len(values) else FALSE


def _unwidened(expression: Any) -> Any:
    if class_of(expression) == "Cast":
        kinds = [each.dataType().simpleString() for each in (expression.child(), expression)]
        if set(kinds) <= set(_INTEGERS) and kinds == sorted(kinds, key=_INTEGERS.index):
            return expression.child()
    return expression


def _place_among(expressions: Sequence[Any], plan: Any) -> int | None:
    """Which of the plan's columns is one of the expressions."""
    is_wanted = (any(map(column.semanticEquals, expressions)) for column in items(plan.output()))
    return next((index for index, wanted in enumerate(is_wanted) if wanted), None)
