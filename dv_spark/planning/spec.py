"""What every task of one scan is told. It never holds a list of files."""

from dataclasses import dataclass, field

from dv_spark.model.delete_files import DeleteRules
from dv_spark.model.predicates import TRUE, AllOf
from dv_spark.model.schema import Column, Matching
from dv_spark.options import Settings
from dv_spark.planning.aggregation import Aggregation
from dv_spark.planning.calendar_rules import CalendarRules
from dv_spark.storage.store import Store


@dataclass(frozen=True)
class ScanSpec:
    store: Store
    matching: Matching
    columns: tuple[Column, ...]
    settings: Settings
    predicate: AllOf = TRUE
    aggregation: Aggregation | None = None  # Its inputs are then the columns.
    limit: int | None = None
    may_stop_early: bool = False  # Then fetching ahead starts small.
    delete_rules: DeleteRules = field(default_factory=DeleteRules)
    reads_deletes: bool = False  # A delete file must have every column that is asked for.
    calendar_rules: CalendarRules | None = None  # None takes every value as it is stored.
    lean: bool = False  # Then top-level columns may come in the forms of `model/lean.py`.

    @property
    def decoded_rows(self) -> int:
        """The most at once. An aggregate has a cost for each batch, and seldom hands one on."""
        return self.settings.batch_rows * (2 if self.aggregation else 1)
