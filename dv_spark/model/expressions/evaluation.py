"""Evaluates expressions on a batch, to exactly Spark's values or else to a `Doubt`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model import decimals
from dv_spark.model.column_kinds import FLOATS, Kind
from dv_spark.model.expressions import dates, numbers, texts
from dv_spark.model.expressions.tree import (
    Call,
    Doubt,
    Expression,
    Field,
    Literal,
    Op,
    Values,
    nodes,
)
from dv_spark.model.schema import Reference


class Evaluator:
    """`column` may give lean forms. A string that comes out may be a dictionary array too."""

    def __init__(
        self, length: int, column: Callable[[Reference], pa.Array], is_retry: bool = False
    ) -> None:
        self._length, self._column, self._is_retry = length, column, is_retry
        self._known: dict[Expression, Values] = {}

    def array(self, expression: Expression) -> pa.Array:
        return self._spread(self._values(expression))

    def _spread(self, values: Values) -> pa.Array:
        return pa.repeat(values, self._length) if isinstance(values, pa.Scalar) else values

    def _values(self, expression: Expression) -> Values:
        if isinstance(expression, Literal):
            return _scalar(expression)
        if (values := self._known.get(expression)) is None:
            compute = self._field if isinstance(expression, Field) else self._call
            values = self._known[expression] = compute(expression)  # type: ignore[arg-type]
        return values

    def _field(self, field: Field) -> pa.Array:
        values = self._column(field.reference)
        if field.kind is Kind.DECIMAL:
            return numbers.as_longs(values)
        return values.view(field.computed_type) if pa.types.is_temporal(values.type) else values

    def _call(self, call: Call) -> Values:
        if call.op in (Op.AND, Op.OR):
            return self._logic(call)
        if call.op is Op.CASE:
            return self._case(call.arguments)
        if call.op is Op.COALESCE:
            return self._coalesce(call.arguments)
        if call.op is Op.IS_NULL:
            return pc.is_null(self._values(call.arguments[0]))
        first, *rest = map(self._values, call.arguments)
        kernel = partial(_KERNELS[call.op], call)
        try:
            if _has_few_entries(first) and call.op is not Op.SAME and all(map(_is_scalar, rest)):
                return kernel(first.dictionary, *rest).take(first.indices)
            return kernel(*map(_decoded, (first, *rest)))
        except pa.ArrowInvalid:
            raise Doubt from None

    def _logic(self, call: Call) -> Values:
        combine, decisive = (pc.or_kleene, True) if call.op is Op.OR else (pc.and_kleene, False)
        result = self._values(call.arguments[0])
        for argument in call.arguments[1:]:
            is_open = pc.fill_null(pc.not_equal(result, decisive), True)
            result = combine(result, self._where(is_open, argument))
        return result

    def _case(self, arguments: Sequence[Expression]) -> Values:
        is_open, branches = pa.scalar(True), []
        for condition, value in zip(arguments[:-1:2], arguments[1::2], strict=True):
            is_taken = pc.and_(is_open, pc.fill_null(self._where(is_open, condition), False))
            branches.append((is_taken, self._where(is_taken, value)))
            is_open = pc.and_not(is_open, is_taken)
        result = self._where(is_open, arguments[-1])
        for is_taken, values in branches:
            result = pc.if_else(is_taken, values, result)
        return result

    def _coalesce(self, arguments: Sequence[Expression]) -> Values:
        result = _decoded(self._values(arguments[0]))
        for argument in arguments[1:]:
            result = pc.coalesce(result, self._where(pc.is_null(result), argument))
        return result

    def _where(self, is_needed: Values, expression: Expression) -> Values:
        """The other rows get any value. They are left out only once they may be why it fails.

        A retry leaves them out at once, or each level of nesting would double the work.
        """
        if not self._is_retry:
            with suppress(Doubt):
                return _decoded(self._values(expression))
        needed = np.asarray(self._spread(is_needed))
        rows = pa.array(np.flatnonzero(needed))
        if not len(rows):
            return pa.scalar(None, expression.computed_type)
        fewer = Evaluator(len(rows), cache(lambda each: self._column(each).take(rows)), True)
        places = pa.array(np.cumsum(needed) - 1, mask=~needed)
        return _decoded(fewer.array(expression)).take(places)


def may_doubt(expression: Expression) -> bool:
    """False where the types alone show that the scan can evaluate every row."""
    return any(map(_may_doubt, nodes(expression)))


def _may_doubt(node: Expression) -> bool:
    if node.kind is Kind.DECIMAL and not decimals.is_compact(node.arrow_type):
        return True
    if not isinstance(node, Call):
        return False
    if node.op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.NEGATE, Op.ABS):
        # Spark gives a decimal result enough digits for any operands, up to 38.
        return node.kind not in (Kind.DECIMAL, *FLOATS)
    if node.op is Op.CAST:
        return numbers.cast_may_doubt(node)
    if node.op is Op.LIKE:
        return texts.ANY_CHARACTER in _scalar(node.arguments[1]).as_py()
    return node.op not in _ALWAYS_EXACT


def _scalar(literal: Expression) -> pa.Scalar:
    assert isinstance(literal, Literal)
    value = float.fromhex(literal.value) if isinstance(literal.value, str) else literal.value
    return pa.scalar(value, literal.computed_type)


def _is_scalar(values: Values) -> bool:
    return isinstance(values, pa.Scalar)


def _has_few_entries(values: Values) -> bool:
    return isinstance(values, pa.DictionaryArray) and len(values.dictionary) <= len(values)


def _decoded(values: Values) -> Values:
    return values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values


def _equal(call: Call, left: Values, right: Values) -> Values:
    """In Spark, NaN equals NaN and is above every number."""
    equal = pc.equal(left, right)
    if call.arguments[0].kind in FLOATS:
        equal = pc.or_(equal, pc.and_(pc.is_nan(left), pc.is_nan(right)))
    if call.op is Op.SAME:
        return pc.coalesce(equal, pc.and_(pc.is_null(left), pc.is_null(right)))
    return equal


def _less(call: Call, left: Values, right: Values) -> Values:
    less = pc.less(left, right)
    if call.arguments[0].kind in FLOATS:
        return pc.or_(less, pc.and_not(pc.is_nan(right), pc.is_nan(left)))
    return less


def _is_in(call: Call, values: Values, *listed: pa.Scalar) -> Values:
    choices = pa.array(listed, values.type)
    found = pc.is_in(values, choices.drop_null())
    return pc.if_else(found if choices.null_count else pc.is_valid(values), found, None)


_KERNELS: dict[Op, Callable[..., Values]] = {
    Op.NOT: lambda _, values: pc.invert(values),
    Op.EQUAL: _equal,
    Op.SAME: _equal,
    Op.LESS: _less,
    Op.IN: _is_in,
    Op.ADD: numbers.add,
    Op.SUBTRACT: numbers.add,
    Op.MULTIPLY: numbers.multiply,
    Op.DIVIDE: numbers.divide,
    Op.REMAINDER: numbers.remainder,
    Op.POSITIVE_REMAINDER: numbers.remainder,
    Op.NEGATE: lambda _, values: pc.negate_checked(values),
    Op.ABS: lambda _, values: pc.abs_checked(values),
    Op.CAST: numbers.cast,
    Op.UNSCALED: lambda _, values: values,
    Op.LIKE: texts.like,
    Op.SUBSTRING: texts.substring,
    Op.LENGTH: texts.length,
    Op.DATE_OF: dates.date_of,
    **dict.fromkeys(dates.PARTS, dates.part),
}
_ALWAYS_EXACT = {
    *(Op.AND, Op.OR, Op.NOT, Op.CASE, Op.COALESCE, Op.IS_NULL),
    *(Op.EQUAL, Op.SAME, Op.LESS, Op.IN, Op.UNSCALED),
}
