"""Reads back the counters that the Spark UI shows on a scan's node."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from typing import TypedDict, cast

from pyspark.sql import DataFrame

from dv_spark.execution.metrics import Metrics
from dv_spark.spark.compat.jvm import JavaObject, class_of, is_a, items, query_execution


class ScanMetrics(TypedDict, total=False):
    """The fields of `Metrics`. It is empty for a query without a scan."""

    files_read: int
    files_skipped: int
    row_groups_skipped: int
    rows_deleted: int
    values_decoded: int
    rows_in_doubt: int
    vectors_read: int
    vector_bytes: int
    delete_files_read: int
    cache_hits: int
    requests: int
    bytes_fetched: int
    wait_ms: int


def scan_metrics(frame: DataFrame) -> ScanMetrics:
    """The totals over a DataFrame's scans, once it has been collected."""
    totals: Counter[str] = Counter()
    for node in _leaves(query_execution(frame).executedPlan()):
        metrics = node.metrics()
        for name in (metric.name for metric in fields(Metrics)):
            totals[name] += metrics.apply(name).value() if metrics.contains(name) else 0
    return cast(ScanMetrics, dict(totals))


def _leaves(plan: JavaObject) -> Iterator[JavaObject]:
    for leaf in items(plan.collectLeaves()):
        kind = class_of(leaf)
        if kind == "AdaptiveSparkPlanExec":
            yield from _leaves(leaf.executedPlan())
        elif is_a(leaf, "org.apache.spark.sql.execution.adaptive.QueryStageExec"):
            yield from _leaves(leaf.plan())
        elif kind == "BatchScanExec":
            yield leaf
