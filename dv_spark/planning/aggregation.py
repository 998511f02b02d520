"""The partial aggregates that a scan is asked for, and the columns that it answers with."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from dv_spark.model.schema import Column, Reference

INTEGERS = ("byte", "short", "integer", "long")
FLOATS = ("float", "double")


class Function(Enum):
    """The values are the names of Arrow's functions."""

    COUNT = "count"
    SUM = "sum"
    MIN = "min"
    MAX = "max"


@dataclass(frozen=True)
class Aggregate:
    function: Function
    reference: Reference | None = None  # None counts rows.

    @property
    def kind(self) -> str:
        """Spark casts a partial decimal sum to its input's type, so that is the type it has."""
        if self.function is Function.COUNT or self.reference is None:
            return "long"
        kind = self.reference.leaf.kind
        if self.function is Function.SUM and kind in INTEGERS + FLOATS:
            return "long" if kind in INTEGERS else "double"
        return kind


@dataclass(frozen=True)
class Aggregation:
    groups: tuple[Reference, ...]
    aggregates: tuple[Aggregate, ...]

    @cached_property
    def inputs(self) -> tuple[Reference, ...]:
        aggregated = (each.reference for each in self.aggregates if each.reference)
        return tuple(dict.fromkeys([*self.groups, *aggregated]))

    @cached_property
    def outputs(self) -> tuple[Column, ...]:
        kinds = [*(group.leaf.kind for group in self.groups), *(a.kind for a in self.aggregates)]
        return tuple(Column(f"partial{index}", kind) for index, kind in enumerate(kinds))

    @property
    def only_counts_rows(self) -> bool:
        return not self.inputs
