"""Answers the bridge's calls about one table, on the driver."""

import base64
import json
import traceback
from collections.abc import Mapping
from dataclasses import fields
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import DvError
from dv_spark.options import Settings
from dv_spark.scan.metrics import Metrics
from dv_spark.scan.query import Query
from dv_spark.spark import wire
from dv_spark.spark.batches import task_rdd
from dv_spark.spark.conf import active_context
from dv_spark.spark.expressions import Expression, Inexact, to_predicate
from dv_spark.storage import paths
from dv_spark.tables.files import live_rows
from dv_spark.tables.opening import TableView
from dv_spark.tables.predicates import all_of
from dv_spark.tables.schema import Column, narrow, require_spark_types, spark_struct

Json = Mapping[str, Any]


class Callback:
    """An object that Planner.java can call. A call named `x` goes to the method `on_x`."""

    class Java:
        implements = ("java.util.function.BiFunction",)

    def apply(self, request: str, objects: Any) -> str:
        call = json.loads(request)
        try:
            reply = getattr(self, f"on_{call['call']}")(objects, **call["arguments"])
        except DvError as error:
            reply = {"error": wire.describe_error(error)}
        except Exception:
            reply = {"error": f"dv_spark failed while planning.\n{traceback.format_exc()}"}
        return json.dumps(reply)


class TablePlanner(Callback):
    """The JVM's table holds this, so a snapshot is freed once no DataFrame uses it."""

    def __init__(self, view: TableView) -> None:
        self._view = view
        # Spark asks several questions about each query, and pruning once answers them all.
        self._filtered = lru_cache(maxsize=2)(partial(_filtered, view))

    def describe(self) -> Json:
        snapshot = self._view.snapshot
        return {
            "name": f"dv {snapshot.location}@{snapshot.version}",
            "identity": self._view.identity,
            "schema": spark_struct(self._view.columns),
            "hidden": spark_struct(self._view.all_columns[len(self._view.columns) :]),
            "metrics": {metric.name: metric.metadata["label"] for metric in fields(Metrics)},
        }

    def on_files(self, objects: Any) -> Json:
        files = self._query({"settings": {}, "filters": []}).files
        return {"files": [paths.to_hadoop(path) for path in files["path"].to_pylist()]}

    def on_offer_filters(self, objects: Any, pushed: Json, offered: list[Expression]) -> Json:
        enabled = Settings.from_conf(pushed["settings"]).push_filters
        return {"taken": [enabled and self._is_exact(expression) for expression in offered]}

    def on_offer_limit(self, objects: Any, pushed: Json, offered: None) -> Json:
        enabled = Settings.from_conf(pushed["settings"]).push_limit
        return {"taken": enabled and "aggregation" not in pushed}

    def on_offer_aggregation(self, objects: Any, pushed: Json, offered: Json) -> Json:
        count_star = {"function": "COUNT", "arguments": []}
        if offered["groups"] or any(each != count_star for each in offered["aggregates"]):
            return {"taken": False}
        query = self._query(pushed)
        is_known = not query.spec.predicate.terms and not live_rows(query.files).null_count
        columns = [Column(f"count{i}", "long") for i in range(len(offered["aggregates"]))]
        taken = query.spec.settings.push_aggregates and is_known and "limit" not in pushed
        return {"taken": taken, "schema": spark_struct(columns)}

    def on_partitions(self, objects: Any, pushed: Json) -> Json:
        query = self._query(pushed)
        if "aggregation" in pushed:
            count = pa.array([pc.sum(live_rows(query.files), min_count=0).as_py()], pa.int64())
            frame = wire.batch_frame([count] * len(pushed["schema"]["fields"]), 1)
            return {"batch": base64.b64encode(frame).decode()}
        query = query.with_columns(narrow(self._view.all_columns, pushed["schema"]))
        require_spark_types(query.spec.columns)
        if "limit" in pushed:
            query = query.with_limit(pushed["limit"])
        if query.files.num_rows:
            frames: Any = task_rdd(active_context(), query).mapPartitions(
                partial(wire.task_frames, query.spec)
            )
            frames._bypass_serializer = True  # The JVM gets each frame as it is, unpickled.
            objects.add(frames._jrdd)
        return {}

    def _is_exact(self, expression: Expression) -> bool:
        try:
            to_predicate(expression, self._view.all_columns)
        except Inexact:
            return False
        return True

    def _query(self, pushed: Json) -> Query:
        return self._filtered(Settings.from_conf(pushed["settings"]), json.dumps(pushed["filters"]))


def _filtered(view: TableView, settings: Settings, filters: str) -> Query:
    predicates = (to_predicate(expression, view.all_columns) for expression in json.loads(filters))
    return Query.of(view, settings, all_of(predicates))
