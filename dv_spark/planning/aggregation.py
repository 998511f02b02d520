"""The partial aggregates that a scan is asked for, and the columns that it answers with."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from dv_spark.model.column_kinds import FLOATS, INTEGERS, Kind
from dv_spark.model.schema import Column, Reference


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
    def type_name(self) -> str:
        """Spark casts a partial decimal sum to its input's type, so that is the type it has."""
        if self.function is Function.COUNT or self.reference is None:
            return "long"
        leaf = self.reference.leaf
        if self.function is Function.SUM and leaf.kind in INTEGERS + FLOATS:
            return "long" if leaf.kind in INTEGERS else "double"
        return leaf.type_name

    @property
    def sums_floats(self) -> bool:
        return self.function is Function.SUM and Kind.of(self.type_name) in FLOATS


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
        names = [group.leaf.type_name for group in self.groups]
        names += [aggregate.type_name for aggregate in self.aggregates]
        return tuple(Column(f"partial{index}", name) for index, name in enumerate(names))

    @property
    def only_counts_rows(self) -> bool:
        return not self.inputs
