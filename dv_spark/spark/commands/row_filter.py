"""Finds in Spark's plan of a query a filter that the driver can apply without a job."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from dv_spark.model.predicates import FALSE, TRUE, Condition, Operator, Predicate, all_of
from dv_spark.model.schema import Column, Reference, narrow
from dv_spark.spark.bridge import wire
from dv_spark.spark.bridge.expressions import to_predicate
from dv_spark.spark.compat import logical_plans
from dv_spark.spark.compat.jvm import (
    class_of,
    frame_of,
    has_jvm,
    items,
    jvm_of,
    query_execution,
    session_state,
)

_MOST_KEYS = 100_000
_KEEP_LEFT_ROWS = ("LeftSemi$", "LeftAnti$", "LeftOuter$", "ExistenceJoin")
_INTEGERS = ["tinyint", "smallint", "int", "bigint"]


class SparkCondition:
    """A plan's filter directly above the scan, compiled by Spark and run in the driver's JVM."""

    def __init__(self, jvm: Any, node: Any, columns: Sequence[Column]) -> None:
        self._holds, self._schema = jvm.dvspark.DvCondition.holds, node.child().schema()
        self.columns = narrow(columns, json.loads(self._schema.json()))
        predicates = jvm.org.apache.spark.sql.catalyst.expressions.Predicate
        self._compiled = predicates.create(node.condition(), node.child().output())
        self._compiled.initialize(0)

    def passing(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        frame = wire.batch_frame(batch.columns, batch.num_rows).to_pybytes()
        flags = self._holds(self._compiled, self._schema, frame)
        return batch.filter(pa.array(np.frombuffer(flags, np.bool_)))


@dataclass(frozen=True)
class RowFilter:
    """What every row of the query passes. If it is exact, every row that passes it is one."""

    predicate: Predicate = TRUE
    is_exact: bool = False
    rest: SparkCondition | None = None


def filter_of(rows: DataFrame, location: str, columns: Sequence[Column]) -> RowFilter:
    """`rows` selects from the table at `location`, and reads it once."""
    if not has_jvm(rows.sparkSession):
        return RowFilter()
    node, joins, filters = query_execution(rows).optimizedPlan(), [], []
    while (kind := class_of(node)) in ("Project", "Filter", "Join"):
        if kind == "Join":
            if class_of(node.joinType()) not in _KEEP_LEFT_ROWS:
                return RowFilter()
            joins.append(node)
        elif kind == "Filter":
            filters.append(node)
        node = node.children().head()
    if kind != "DataSourceV2ScanRelation" or not logical_plans.sources(node.relation(), location):
        return RowFilter()
    pushed = json.loads(node.scan().pushedJson())["filters"]
    by_join = [_key_filter(rows, join, node, columns) for join in joins]
    terms = [*(to_predicate(each, columns) for each in pushed), *filter(None, by_join)]
    predicate, is_exact = all_of(terms), None not in by_join
    if not filters or not is_exact:
        return RowFilter(predicate, is_exact)
    if len(filters) > 1 or not _runs_on_the_driver(rows, filters[0], columns):
        return RowFilter(predicate)
    return RowFilter(
        predicate, True, SparkCondition(jvm_of(rows.sparkSession), filters[0], columns)
    )


def _runs_on_the_driver(rows: DataFrame, node: Any, columns: Sequence[Column]) -> bool:
    spark = rows.sparkSession
    # Some expressions look up settings as they run, and find those of the thread's session.
    settings = jvm_of(spark).org.apache.spark.sql.internal.SQLConf.get()
    return (
        class_of(node.child()) == "DataSourceV2ScanRelation"
        and node.condition().deterministic()
        and node.subqueries().isEmpty()
        and settings.equals(session_state(spark).conf())
        and not any(part.holds_variant for column in columns for part in column.walk())
    )


def _key_filter(
    rows: DataFrame, join: Any, scan: Any, columns: Sequence[Column]
) -> Predicate | None:
    """Spark makes a semi join of EXISTS and IN. On one plain key, that is a list of values."""
    condition = join.condition()
    if class_of(join.joinType()) != "LeftSemi$" or condition.isEmpty():
        return None
    # A runtime filter there would keep only the keys of the rows that were planned.
    if class_of(condition.get()) != "EqualTo" or not join.right().subqueriesAll().isEmpty():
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
    other = frame_of(join.right(), beside=rows)
    other = other.toDF(*(f"c{index}" for index in range(len(other.columns))))
    # As bytes, text that is no valid UTF-8 can be told, and left to Spark.
    key = other[theirs].cast("binary" if is_text else "long")
    keys = [row[0] for row in other.select(key).dropna().limit(_MOST_KEYS + 1).collect()]
    if len(keys) > _MOST_KEYS:
        return None
    kind = reference.leaf.arrow_type
    if is_text:
        try:
            values = pa.array(keys, pa.binary()).cast(kind)
        except pa.ArrowInvalid:
            return None
    else:
        limit = 1 << (kind.bit_width - 1)
        values = pa.array([key for key in keys if -limit <= key < limit], kind)
    return Condition(reference, Operator.IN, values) if len(values) else FALSE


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
