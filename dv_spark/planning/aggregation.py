"""The partial aggregates that a scan is asked for, and the columns that it answers with."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from dv_spark.model.column_kinds import FLOATS, INTEGERS, Kind
from dv_spark.model.expressions.evaluation import may_doubt
from dv_spark.model.expressions.tree import Expression, Field, fields_of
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
    operand: Expression | None = None  # None counts rows.

    def sums(self, *kinds: Kind) -> bool:
        return self.function is Function.SUM and bool(self.operand and self.operand.kind in kinds)

    @property
    def may_doubt(self) -> bool:
        """Only a sum computes with a plain column."""
        if self.operand is None:
            return False
        is_computed = self.function is Function.SUM or not isinstance(self.operand, Field)
        return is_computed and may_doubt(self.operand)


@dataclass(frozen=True)
class Aggregation:
    """A partial row has the groups, and then the aggregates.

    If it `may_doubt`, it goes on with a flag and the `raw_columns`. A batch that raises a doubt
    is sent in those, row by row and flagged, with only the groups that are plain columns besides.
    """

    groups: tuple[Expression, ...]
    aggregates: tuple[Aggregate, ...]
    condition: Expression | None = None  # A filter that may raise a doubt.
    raw_columns: tuple[Column, ...] = ()
    # Spark then casts each partial decimal sum to its input's type, and sums no counts to null.
    is_pushed_by_spark: bool = False

    @cached_property
    def may_doubt(self) -> bool:
        computed = (group for group in self.groups if not isinstance(group, Field))
        return (
            self.condition is not None
            or any(map(may_doubt, computed))
            or any(aggregate.may_doubt for aggregate in self.aggregates)
        )

    @cached_property
    def inputs(self) -> tuple[Reference, ...]:
        operands = (aggregate.operand for aggregate in self.aggregates)
        expressions = filter(None, [*self.groups, *operands, self.condition])
        fields = [field for expression in expressions for field in fields_of(expression)]
        return tuple(dict.fromkeys([*fields, *(Reference((raw,)) for raw in self.raw_columns)]))

    @cached_property
    def partials(self) -> tuple[Column, ...]:
        names = [*map(_type_of_value, self.groups), *map(self._type_of, self.aggregates)]
        return tuple(Column(f"partial{index}", name) for index, name in enumerate(names))

    @property
    def outputs(self) -> tuple[Column, ...]:
        flag = (Column("is_raw", "boolean"),) if self.may_doubt else ()
        return (*self.partials, *flag, *self.raw_columns)

    @property
    def only_counts_rows(self) -> bool:
        return not self.inputs and all(each.operand is None for each in self.aggregates)

    def _type_of(self, aggregate: Aggregate) -> str:
        if aggregate.function is Function.COUNT or aggregate.operand is None:
            return "long"
        if aggregate.sums(*INTEGERS, *[Kind.DECIMAL] * (not self.is_pushed_by_spark)):
            return "long"
        return "double" if aggregate.sums(*FLOATS) else _type_of_value(aggregate.operand)


def _type_of_value(expression: Expression) -> str:
    is_unscaled = expression.kind is Kind.DECIMAL and not isinstance(expression, Field)
    return "long" if is_unscaled else expression.type_name
