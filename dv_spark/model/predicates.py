"""Row filters, evaluated exactly as Spark would.

A `Condition` compares a column with literals, so statistics can rule it out. Any other test is a
`Computed` expression. There is no NOT node. Negation is pushed into the leaves when a filter is
built, and then SQL's unknown can count as false everywhere.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, reduce
from itertools import filterfalse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dv_spark.model import decimals, lean, value_lists
from dv_spark.model.expressions.evaluation import Evaluator, may_doubt
from dv_spark.model.expressions.tree import Doubt, Expression, fields_of
from dv_spark.model.schema import Reference

Mask = NDArray[np.bool_]

_LONGEST_SHORT_LIST = 8


class Operator(Enum):
    EQUAL = "="
    NOT_EQUAL = "!="
    LESS = "<"
    LESS_EQUAL = "<="
    GREATER = ">"
    GREATER_EQUAL = ">="
    IS_NULL = "is null"
    IS_NOT_NULL = "is not null"
    IN = "in"
    NOT_IN = "not in"
    STARTS_WITH = "starts with"
    NOT_STARTS_WITH = "not starts with"
    ENDS_WITH = "ends with"
    NOT_ENDS_WITH = "not ends with"
    HAS = "has"
    NOT_HAS = "not has"

    @property
    def opposite(self) -> "Operator":
        return _OPPOSITE[self]


# Each with the name of Arrow's function.
COMPARISONS = {
    Operator.EQUAL: "equal",
    Operator.NOT_EQUAL: "not_equal",
    Operator.LESS: "less",
    Operator.LESS_EQUAL: "less_equal",
    Operator.GREATER: "greater",
    Operator.GREATER_EQUAL: "greater_equal",
}
TEXT_MATCHES = {
    Operator.STARTS_WITH: "starts_with",
    Operator.ENDS_WITH: "ends_with",
    Operator.HAS: "match_substring",
}
BELOW = (Operator.LESS, Operator.LESS_EQUAL)
ABOVE = (Operator.GREATER, Operator.GREATER_EQUAL)
# These are evaluated by way of their opposites.
_NEGATIONS = {
    Operator.NOT_IN: Operator.IN,
    Operator.NOT_STARTS_WITH: Operator.STARTS_WITH,
    Operator.NOT_ENDS_WITH: Operator.ENDS_WITH,
    Operator.NOT_HAS: Operator.HAS,
}
_OPPOSITE = {
    Operator.EQUAL: Operator.NOT_EQUAL,
    Operator.LESS: Operator.GREATER_EQUAL,
    Operator.GREATER: Operator.LESS_EQUAL,
    Operator.IS_NULL: Operator.IS_NOT_NULL,
    **_NEGATIONS,
}
_OPPOSITE |= {second: first for first, second in _OPPOSITE.items()}


@dataclass(frozen=True)
class Condition:
    """`values` has no nulls, and has the column's type, except that floats are doubles."""

    reference: Reference
    operator: Operator
    values: pa.Array | None = None

    @property
    def lists_many_numbers(self) -> bool:
        values = self.values if self.operator is Operator.IN else None
        is_long = values is not None and len(values) > _LONGEST_SHORT_LIST
        return is_long and value_lists.is_whole(self.reference.leaf.arrow_type)

    @cached_property
    def number(self) -> np.signedinteger:
        """The one value, for a column that holds whole numbers."""
        first: np.signedinteger = value_lists.stored_numbers(lean.leanest(self.values))[0]
        return first

    @cached_property
    def numbers(self) -> value_lists.WholeNumbers:
        return value_lists.WholeNumbers(self.values)

    def __reduce__(self) -> tuple[object, ...]:
        if self.lists_many_numbers:
            return _one_of, (self.reference, value_lists.pack(self.values))
        return Condition, (self.reference, self.operator, self.values)


def _one_of(reference: Reference, packed: bytes) -> Condition:
    return Condition(reference, Operator.IN, value_lists.unpack(packed))


@dataclass(frozen=True)
class Computed:
    """A batch that raises a doubt passes whole, so Spark must test again what `may_doubt`."""

    expression: Expression


@dataclass(frozen=True)
class AllOf:
    terms: tuple["Predicate", ...]


@dataclass(frozen=True)
class AnyOf:
    terms: tuple["Predicate", ...]


Predicate = Condition | Computed | AllOf | AnyOf
TRUE = AllOf(())
FALSE = AnyOf(())


def all_of(predicates: Iterable[Predicate]) -> AllOf:
    return AllOf(tuple(term for predicate in predicates for term in conjuncts(predicate)))


def conjuncts(predicate: Predicate) -> tuple[Predicate, ...]:
    if isinstance(predicate, AllOf):
        return tuple(part for term in predicate.terms for part in conjuncts(term))
    if isinstance(predicate, AnyOf) and len(predicate.terms) == 1:
        return conjuncts(predicate.terms[0])
    return (predicate,)


def references(predicate: Predicate) -> list[Reference]:
    if isinstance(predicate, Condition):
        return [predicate.reference]
    if isinstance(predicate, Computed):
        return list(dict.fromkeys(fields_of(predicate.expression)))
    return list(dict.fromkeys(each for term in predicate.terms for each in references(term)))


def describe(predicate: Predicate) -> str:
    """Text that differs for any two predicates that differ."""
    if isinstance(predicate, Computed):
        return repr(predicate)
    if not isinstance(predicate, Condition):
        return f"{type(predicate).__name__}({', '.join(map(describe, predicate.terms))})"
    values = predicate.values
    if values is not None and pa.types.is_temporal(values.type):
        values = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    return f"{predicate.reference.path} {predicate.operator.value} {values and values.to_pylist()}"


def fold(
    predicate: Predicate,
    length: int,
    test: Callable[[Condition], Mask],
    compute: Callable[[Expression], Mask] | None = None,
) -> Mask:
    """Combines the masks of the leaves. Without `compute`, an expression rules nothing out."""
    if isinstance(predicate, Condition):
        return test(predicate)
    if isinstance(predicate, Computed):
        return compute(predicate.expression) if compute else np.ones(length, np.bool_)
    every = isinstance(predicate, AllOf)
    if not predicate.terms:
        return np.full(length, every)
    masks = (fold(term, length, test, compute) for term in predicate.terms)
    return reduce(np.logical_and if every else np.logical_or, masks)


def evaluate(predicate: Predicate, length: int, column: Callable[[Reference], pa.Array]) -> Mask:
    """The columns may be in their lean forms."""
    columns = {reference: column(reference) for reference in references(predicate)}

    def is_needless(term: Predicate) -> bool:
        if isinstance(term, Condition) and term.operator is Operator.IS_NOT_NULL:
            return not columns[term.reference].null_count
        return False

    def test(condition: Condition) -> Mask:
        values = columns[condition.reference]
        if condition.lists_many_numbers:
            return condition.numbers.holds(values)
        if condition.operator in COMPARISONS and value_lists.is_whole(values.type):
            # numpy gives the mask itself, where Arrow gives bits that must be unpacked.
            compare = getattr(np, COMPARISONS[condition.operator])
            passed: Mask = compare(value_lists.stored_numbers(values), condition.number)
            return passed & to_mask(values.is_valid()) if values.null_count else passed
        return to_mask(_holds(condition, values))

    def compute(expression: Expression) -> Mask:
        try:
            return to_mask(Evaluator(length, columns.__getitem__).array(expression))
        except Doubt as doubt:
            if not may_doubt(expression):
                raise doubt.unforeseen() from None
            return np.ones(length, np.bool_)

    return fold(AllOf(tuple(filterfalse(is_needless, conjuncts(predicate)))), length, test, compute)


def to_mask(flags: pa.Array | pa.ChunkedArray, unknown: bool = False) -> Mask:
    flags = flags.fill_null(unknown) if flags.null_count else flags
    if isinstance(flags, pa.ChunkedArray) or not len(flags):
        return np.asarray(flags, np.bool_)
    # Many times as fast as Arrow's own conversion.
    bits = np.unpackbits(np.frombuffer(flags.buffers()[1], np.uint8), bitorder="little")
    return bits[flags.offset :][: len(flags)].view(np.bool_)


def _holds(condition: Condition, column: pa.Array) -> pa.Array:
    operator, values = condition.operator, condition.values
    if values is None:
        return column.is_null() if operator is Operator.IS_NULL else column.is_valid()
    if pa.types.is_dictionary(column.type):
        return _holds(condition, column.dictionary).take(column.indices)
    if pa.types.is_decimal(values.type) and pa.types.is_integer(column.type):
        values = decimals.unscaled(values)
    if operator in _NEGATIONS:
        positive = Condition(condition.reference, operator.opposite, values)
        return pc.and_(pc.invert(_holds(positive, column)), column.is_valid())
    if operator in TEXT_MATCHES:
        return getattr(pc, TEXT_MATCHES[operator])(column, values[0].as_py())
    if length := condition.reference.leaf.char_length:
        width = max(length, pc.max(pc.utf8_length(values)).as_py() or 0)
        column, values = pc.utf8_rpad(column, width), pc.utf8_rpad(values, width)
    if pa.types.is_floating(column.type):
        return _holds_for_floats(operator, column.cast(pa.float64()), values)
    if operator is Operator.IN:
        return pc.is_in(column, values)
    return pc.call_function(COMPARISONS[operator], [column, values[0]])


def _holds_for_floats(operator: Operator, column: pa.Array, values: pa.Array) -> pa.Array:
    """In Spark, NaN equals NaN and is above every number, and -0.0 equals 0.0."""
    is_nan = pc.is_nan(column)
    if operator is Operator.IN:
        listed = pc.is_in(pc.add(column, 0.0), pc.add(values, 0.0))
        return pc.or_(listed, is_nan) if pc.any(pc.is_nan(values)).as_py() else listed
    if math.isnan(values[0].as_py()):
        return pc.call_function(COMPARISONS[operator], [is_nan, True])
    compared = pc.call_function(COMPARISONS[operator], [column, values[0]])
    return pc.or_(compared, is_nan) if operator in ABOVE else compared
