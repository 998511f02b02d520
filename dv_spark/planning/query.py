"""A scan as the driver plans it: which files, and what to do with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow.compute as pc

from dv_spark.model.files import FileSet
from dv_spark.model.predicates import TRUE, AllOf, Predicate, all_of, references
from dv_spark.model.schema import Column, Reference
from dv_spark.options import Settings
from dv_spark.planning.aggregation import Aggregation
from dv_spark.planning.calendar_rules import CalendarRules
from dv_spark.planning.spec import ScanSpec
from dv_spark.planning.table_view import TableView
from dv_spark.planning.tasks import enough_for, pack_tasks


@dataclass(frozen=True)
class Query:
    view: TableView
    spec: ScanSpec
    files: FileSet
    selected_by: Predicate = TRUE  # The whole filter, of which the spec has what is left to do.

    @classmethod
    def of(cls, view: TableView, settings: Settings, predicate: Predicate = TRUE) -> "Query":
        snapshot = view.snapshot
        predicate = all_of([view.predicate, predicate])
        files, residual = snapshot.select(predicate)
        spec = ScanSpec(
            snapshot.store,
            snapshot.matching,
            view.columns,
            settings,
            residual,
            delete_rules=snapshot.delete_rules,
        )
        return cls(view, spec, files, predicate).with_calendar_rules(CalendarRules())

    def with_calendar_rules(self, rules: CalendarRules) -> "Query":
        if not self.view.snapshot.rebases_dates:
            return self
        return replace(self, spec=replace(self.spec, calendar_rules=rules))

    def with_columns(self, columns: Sequence[Column]) -> "Query":
        return replace(self, spec=replace(self.spec, columns=tuple(columns)))

    def with_aggregation(self, aggregation: Aggregation) -> "Query":
        query = self.with_columns([reference.as_column() for reference in aggregation.inputs])
        return replace(query, spec=replace(query.spec, aggregation=aggregation, lean=True))

    def with_only(self, references: Sequence[Reference]) -> "Query":
        """The rows that pass the filter, with one column for each reference."""
        columns = tuple(reference.as_column() for reference in references)
        return replace(self, spec=replace(self.spec, columns=columns, aggregation=None, lean=False))

    def narrowed(self, predicate: AllOf) -> "Query":
        """With a further filter. It picks no files anew, so statistics rule nothing more out."""
        if not predicate.terms:
            return self
        files, residual = self.files.meeting(predicate)
        spec = replace(self.spec, predicate=all_of([self.spec.predicate, residual]))
        return Query(self.view, spec, files, all_of([self.selected_by, predicate]))

    def pruned(self, predicate: AllOf) -> "Query":
        """The same, with statistics. That takes as long as picking the files did."""
        query = self.narrowed(predicate)
        if len(query.files) < 2 or not predicate.terms:
            return query
        possible = self.view.snapshot.files(query.selected_by).paths
        return replace(query, files=query.files.filter(pc.is_in(query.files.paths, possible)))

    @property
    def most_rows(self) -> int | None:
        """An upper bound on the rows, if every file has a count."""
        rows = pc.coalesce(self.files.live_rows, self.files.stored_rows)
        return None if rows.null_count else pc.sum(rows, min_count=0).as_py()

    @property
    def known_count(self) -> int | None:
        """The number of rows, if metadata alone can tell it."""
        is_known = not self.spec.predicate.terms and not self.files.live_rows.null_count
        return self.most_rows if is_known else None

    @property
    def file_bytes(self) -> int:
        return int(pc.sum(self.files.sizes, min_count=0).as_py())

    @property
    def stored_bytes(self) -> int:
        return int(self.file_bytes * self.share_read)

    def with_limit(self, limit: int) -> "Query":
        files = self.files if self.spec.predicate.terms else enough_for(self.files, limit)
        return replace(self, spec=replace(self.spec, limit=limit, may_stop_early=True), files=files)

    @property
    def share_read(self) -> float:
        names = {column.name for column in self.spec.columns}
        filtered = [r.leaf for r in references(self.spec.predicate) if r.path[0] not in names]
        read = _stored_leaves([*self.spec.columns, *filtered])
        return min(1.0, read / max(1, _stored_leaves(self.view.snapshot.columns)))

    def tasks(self, slots: int) -> list[bytes]:
        return pack_tasks(self.files, slots, self.share_read, self.spec.settings.task_bytes)


def _stored_leaves(columns: Sequence[Column]) -> int:
    return sum(part.is_primitive for column in columns for part in column.walk())
