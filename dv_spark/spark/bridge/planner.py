"""Answers the bridge's calls about one table, on the driver."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial

from dv_spark.execution.aggregate.partials import counted
from dv_spark.execution.metrics import Metrics
from dv_spark.model.schema import require_spark_types, spark_struct
from dv_spark.options import Settings
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import TableView, latest, with_columns_of
from dv_spark.spark.batches import task_rdd
from dv_spark.spark.bridge import join_keys, wire
from dv_spark.spark.bridge.aggregates import (
    require_exact_averages,
    to_aggregation,
)
from dv_spark.spark.bridge.callback import Callback
from dv_spark.spark.bridge.computed import Verdict, verdict
from dv_spark.spark.bridge.expressions import Expression, Inexact, to_predicate
from dv_spark.spark.bridge.messages import (
    AggregationTaken,
    FiltersTaken,
    InputFiles,
    JoinKeys,
    Keys,
    OfferedAggregation,
    Partial,
    Partitions,
    Pushed,
    RuntimeFilterColumns,
    Statistics,
    TableDescription,
    Taken,
    Verdicts,
    Weight,
)
from dv_spark.spark.bridge.pushed_queries import PushedQueries
from dv_spark.spark.bridge.statistics import statistics
from dv_spark.spark.compat.jvm import (
    JavaObject,
    active_context,
    as_raw_java_rdd,
    with_a_raw_first_item,
)
from dv_spark.spark.worker import Task
from dv_spark.storage import paths

# Opens the same table with more reader options.
Reopen = Callable[[Mapping[str, str]], TableView]


class TablePlanner(Callback):
    """The JVM's table holds this, so a snapshot is freed once no DataFrame uses it."""

    _queries_type = PushedQueries

    def __init__(self, view: TableView, reopen: Reopen | None = None) -> None:
        self._view, self._reopen = view, reopen
        self._successor: TablePlanner | None = None
        self._queries = self._queries_type(view)

    def describe(self) -> TableDescription:
        snapshot = self._view.snapshot
        return {
            "name": f"dv {snapshot.location}@{snapshot.version}",
            "location": snapshot.location,
            "identity": self._view.identity,
            "schema": spark_struct(self._view.columns),
            "hidden": spark_struct(self._view.all_columns[len(self._view.columns) :]),
            "follows": self._view.stands_in,
            "metrics": {metric.name: metric.metadata["label"] for metric in fields(Metrics)},
        }

    def on_current(self, objects: JavaObject, options: Mapping[str, str]) -> TableDescription:
        if options and self._reopen:
            current = TablePlanner(with_columns_of(self._view, self._reopen(options)))
        else:
            current = self._latest()
        objects.add(current)
        return current.describe()

    def _latest(self) -> "TablePlanner":
        """Each query on a connector's DataFrame sees the commits made since it was loaded."""
        current = self._successor or self
        view = latest(current._view) if self._view.stands_in else self._view
        if view is not current._view:
            current = self._successor = TablePlanner(view)
        return current

    def on_files(self, objects: JavaObject) -> InputFiles:
        if self._view.stands_in and not self._view.snapshot.lists_input_files:
            return {"files": []}
        view = latest(self._view) if self._view.stands_in else self._view
        return input_files(Query.of(view, Settings()))

    def on_offer_filters(
        self, objects: JavaObject, pushed: Pushed, offered: list[Expression]
    ) -> FiltersTaken:
        enabled = Settings.from_conf(pushed["settings"]).push_filters
        return {"taken": [enabled and self._is_exact(expression) for expression in offered]}

    def on_offer_limit(self, objects: JavaObject, pushed: Pushed, offered: None) -> Taken:
        enabled = Settings.from_conf(pushed["settings"]).push_limit
        return {"taken": enabled and "aggregation" not in pushed}

    def on_offer_aggregation(
        self, objects: JavaObject, pushed: Pushed, offered: OfferedAggregation
    ) -> AggregationTaken:
        if "limit" in pushed or not Settings.from_conf(pushed["settings"]).push_aggregates:
            return {"taken": False}
        columns = self._view.all_columns
        try:
            aggregation = to_aggregation(offered, columns)
            if offered["averaged"]:
                require_exact_averages(offered["averaged"], self._queries.filtered(pushed))
        except Inexact:
            return {"taken": False}
        return {"taken": True, "schema": spark_struct(aggregation.outputs)}

    def on_offer_conditions(
        self, objects: JavaObject, pushed: Pushed, offered: list[Expression]
    ) -> Verdicts:
        settings = Settings.from_conf(pushed["settings"])
        if not (settings.push_filters and settings.push_expressions):
            return {"verdicts": [Verdict.REFUSED] * len(offered)}
        return self.on_offer_operands(objects, pushed, offered)

    def on_offer_operands(
        self, objects: JavaObject, pushed: Pushed, offered: list[Expression]
    ) -> Verdicts:
        return {"verdicts": [verdict(each, self._view.all_columns) for each in offered]}

    def on_offer_partial(
        self, objects: JavaObject, pushed: Pushed, offered: Partial
    ) -> AggregationTaken:
        try:
            aggregation = self._queries.split(offered, pushed)
        except Inexact:
            return {"taken": False}
        return {"taken": True, "schema": spark_struct(aggregation.outputs)}

    def on_weight(self, objects: JavaObject, pushed: Pushed) -> Weight:
        return join_keys.weigh(self._queries.scan(pushed))

    def on_keys(
        self, objects: JavaObject, pushed: Pushed, keys: list[JoinKeys], columns: list[int]
    ) -> Keys:
        return join_keys.read_keys(self._queries.joined(pushed, keys), columns, objects)

    def on_statistics(
        self, objects: JavaObject, pushed: Pushed, row_bytes: int, by_column: bool
    ) -> Statistics:
        is_enabled = Settings.from_conf(pushed["settings"]).push_statistics
        return statistics(self._queries.scan(pushed), row_bytes, by_column) if is_enabled else {}

    def on_runtime_filter_columns(
        self, objects: JavaObject, pushed: Pushed
    ) -> RuntimeFilterColumns:
        return {"columns": join_keys.runtime_filter_columns(self._queries.scan(pushed))}

    def on_partitions(
        self, objects: JavaObject, pushed: Pushed, keys: list[JoinKeys]
    ) -> Partitions:
        query = self._queries.joined(pushed, keys)
        require_spark_types(query.spec.columns)
        aggregation = query.spec.aggregation
        if aggregation and not aggregation.groups:
            is_countable = aggregation.only_counts_rows or not query.files
            count = query.known_count if query.files else 0
            if is_countable and count is not None and (count or aggregation.is_pushed_by_spark):
                frame = wire.batch_frame(counted(aggregation, count), 1)
                return {"batch": base64.b64encode(frame).decode()}
        if query.files:
            read = Task(partial(wire.task_frames, query.spec))
            frames = with_a_raw_first_item(task_rdd(active_context(), query)).mapPartitions(read)
            objects.add(as_raw_java_rdd(frames))
        skipped = max(0, self._view.snapshot.file_count - len(query.files))
        return {"metrics": {"files_skipped": skipped}}

    def _is_exact(self, expression: Expression) -> bool:
        try:
            to_predicate(expression, self._view.all_columns)
        except Inexact:
            return False
        return True


def input_files(query: Query) -> InputFiles:
    return {"files": [paths.to_hadoop(path) for path in query.files.paths.to_pylist()]}
