"""Carries a change over to the files that other writers appended after it was planned.

The next append may be a moment away, so each step is the cheapest that will do: statistics, then
for a few rows the driver, and only then Spark's executors.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import pyarrow as pa
from pyspark.sql import DataFrame

from dv_spark.execution.scan import scan_batches
from dv_spark.model.pending_change import Deletion
from dv_spark.model.snapshot import Snapshot
from dv_spark.planning.query import Query
from dv_spark.spark.commands.positions import Positions
from dv_spark.spark.commands.row_filter import RowFilter, filter_of

_FEW_FILES, _FEW_ROWS, _FEW_BYTES = 32, 100_000, 16 << 20


class CatchUp:
    """`matches` gives the rows to delete, and must judge each row without the table's others."""

    def __init__(self, planned: Positions, matches: Callable[[Positions], DataFrame]) -> None:
        self._planned, self._matches = planned, matches

    def deletes_in(self, appended: Snapshot) -> Sequence[Deletion]:
        positions = self._planned.among(appended, self._filter.predicate)
        found = self._few_matches(positions)
        if found is None:
            return positions.delete(self._matches(positions))
        return positions.delete_on_driver(found) if found else []

    def matches_in(self, appended: Snapshot) -> bool:
        positions = self._planned.among(appended, self._filter.predicate)
        found = self._few_matches(positions)
        return not self._matches(positions).isEmpty() if found is None else bool(found)

    def _few_matches(self, positions: Positions) -> list[pa.RecordBatch] | None:
        """Their files and positions, or None where the driver is not the place to find them."""
        query, rest = positions.query(), self._filter.rest
        query = query.with_columns(rest.columns) if rest else query
        if not _is_small(query):
            return None
        batches = scan_batches(query.spec, query.files)
        batches = map(rest.passing, batches) if rest else batches
        passing = [batch.select(positions.names) for batch in batches if batch.num_rows]
        if self._filter.is_exact or not passing:
            return passing
        rows = self._matches(positions).select(positions.names).collect()
        columns = [pa.array(column, pa.int64()) for column in zip(*rows, strict=True)]
        return [pa.record_batch(columns, positions.names)] if rows else []

    @cached_property
    def _filter(self) -> RowFilter:
        planned = self._planned
        rows = self._matches(planned).select(planned.names)
        return filter_of(rows, planned.location, planned.all_columns)


def _is_small(query: Query) -> bool:
    """A file that came with deletes never is, since the driver reads none."""
    files, rows = query.files, query.most_rows
    if any(file.dv or file.scopes for file in files.slice(0, _FEW_FILES)):
        return False
    is_short = len(files) <= _FEW_FILES and query.stored_bytes <= _FEW_BYTES
    return is_short and rows is not None and rows <= _FEW_ROWS
