"""Turns what the JVM has pushed into a scan of one table into a `Query`."""

import json
from contextlib import suppress
from functools import lru_cache, partial

import pyspark

from dv_spark.model.predicates import Computed, Predicate, all_of
from dv_spark.model.schema import narrow
from dv_spark.options import Settings
from dv_spark.planning.aggregation import Aggregation
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import TableView
from dv_spark.spark.bridge.aggregates import split_aggregation, to_aggregation
from dv_spark.spark.bridge.computed import to_expression
from dv_spark.spark.bridge.expressions import Inexact, to_predicate
from dv_spark.spark.bridge.join_keys import key_filters
from dv_spark.spark.bridge.messages import JoinKeys, Partial, Pushed
from dv_spark.spark.conf import calendar_rules


class PushedQueries:
    def __init__(self, view: TableView) -> None:
        self._columns = view.all_columns
        # Spark asks several questions about each query, and pruning once answers them all.
        self._filtered = lru_cache(maxsize=2)(partial(_filtered, view))

    def filtered(self, pushed: Pushed) -> Query:
        """With only the filters that Spark itself offered."""
        settings = Settings.from_conf(pushed["settings"])
        query = self._filtered(settings, json.dumps(pushed["filters"]))
        return query.with_calendar_rules(calendar_rules(pushed["settings"], pyspark.__version__))

    def scan(self, pushed: Pushed) -> Query:
        """With all that is known before the query runs."""
        computed = (Computed(to_expression(e, self._columns)) for e in pushed.get("computed", ()))
        query = self.filtered(pushed).narrowed(all_of(computed))
        if "partial" in pushed:
            return query.with_aggregation(self.split(pushed["partial"], pushed))
        if "aggregation" in pushed:
            return query.with_aggregation(to_aggregation(pushed["aggregation"], self._columns))
        query = query.with_columns(narrow(self._columns, pushed["schema"]))
        return query.with_limit(pushed["limit"]) if "limit" in pushed else query

    def joined(self, pushed: Pushed, keys: list[JoinKeys]) -> Query:
        """With the keys of other scans too."""
        query = self.scan(pushed)
        filters: list[Predicate] = [key_filters(query.spec, keys)]
        for expression in pushed.get("runtime", ()):
            with suppress(Inexact):  # Spark still applies the join, so ignoring one loses nothing.
                filters.append(to_predicate(expression, self._columns))
        return query.pruned(all_of(filters))

    def split(self, offered: Partial, pushed: Pushed) -> Aggregation:
        columns = narrow(self._columns, pushed["schema"])
        return split_aggregation(offered, columns, Settings.from_conf(pushed["settings"]))


def _filtered(view: TableView, settings: Settings, filters: str) -> Query:
    predicates = (to_predicate(expression, view.all_columns) for expression in json.loads(filters))
    return Query.of(view, settings, all_of(predicates))
