"""Carries a change over to the files that other writers appended after it was planned.

The next append may be a moment away, so each step is the cheapest that will do: statistics, then
for a few rows the driver, and only then Spark's executors.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from dv_spark.scan.query import Query
from dv_spark.scan.reader import scan_batches
from dv_spark.spark import plans
from dv_spark.spark.conf import has_jvm
from dv_spark.spark.expressions import to_predicate
from dv_spark.spark.reflection import class_of, field_of, items
from dv_spark.spark.writers.positions import Positions
from dv_spark.tables.changes import NewDeletes
from dv_spark.tables.files import entries
from dv_spark.tables.predicates import TRUE, Predicate, all_of
from dv_spark.tables.snapshot import Snapshot

_FEW_FILES, _FEW_ROWS, _FEW_BYTES = 32, 100_000, 16 << 20


@dataclass(frozen=True)
class _Filter:
    """What every matching row passes. If it is exact, every row that passes it matches."""

    predicate: Predicate = TRUE
    is_exact: bool = False


class CatchUp:
    """`matches` gives the rows to delete, and must judge each row without the table's others."""

    def __init__(self, planned: Positions, matches: Callable[[Positions], DataFrame]) -> None:
        self._planned, self._matches = planned, matches

    def deletes_in(self, appended: Snapshot) -> Sequence[NewDeletes]:
        positions = self._planned.among(appended, self._filter.predicate)
        query = positions.query()
        if not query.files.num_rows:
            return []
        if not _is_small(query):
            return positions.delete(self._matches(positions))
        if self._filter.is_exact:
            return positions.delete_on_driver(scan_batches(query.spec, entries(query.files)))
        found = self._matches(positions).select(positions.names).collect()
        columns = [pa.array(column, pa.int64()) for column in zip(*found, strict=True)]
        batches = [pa.record_batch(columns, positions.names)] if found else []
        return positions.delete_on_driver(batches)

    def matches_in(self, appended: Snapshot) -> bool:
        positions = self._planned.among(appended, self._filter.predicate)
        return bool(positions.query().files.num_rows) and not self._matches(positions).isEmpty()

    @cached_property
    def _filter(self) -> _Filter:
        """What Spark pushed into the scan of the table."""
        rows = self._matches(self._planned).select(self._planned.names)
        if not has_jvm(rows.sparkSession):
            return _Filter()
        plan = rows._jdf.queryExecution().optimizedPlan()
        scans = [leaf for leaf in items(plan.collectLeaves()) if self._is_ours(leaf)]
        if len(scans) != 1:
            return _Filter()
        pushed = json.loads(field_of(scans[0].scan(), "pushed").toString())
        columns = self._planned.all_columns
        while class_of(plan) == "Project":
            plan = plan.child()
        predicate = all_of(to_predicate(each, columns) for each in pushed["filters"])
        return _Filter(predicate, is_exact=class_of(plan) == "DataSourceV2ScanRelation")

    def _is_ours(self, leaf: Any) -> bool:
        return class_of(leaf) == "DataSourceV2ScanRelation" and bool(
            plans.sources(leaf.relation(), self._planned.location)
        )


def _is_small(query: Query) -> bool:
    """A file that came with deletes never is, since the driver reads none."""
    files, rows = query.files, query.most_rows
    if any(file.dv or file.scopes for file in entries(files.slice(0, _FEW_FILES))):
        return False
    is_short = files.num_rows <= _FEW_FILES and query.stored_bytes <= _FEW_BYTES
    return is_short and rows is not None and rows <= _FEW_ROWS
