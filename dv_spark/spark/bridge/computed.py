"""Translates Catalyst's expressions, as Offers.java writes them, into the scan's own."""

import base64
from collections.abc import Callable, Sequence
from decimal import Decimal
from enum import Enum
from itertools import chain

from dv_spark.model.column_kinds import FLOATS, INTEGERS, Kind, primitive_type
from dv_spark.model.expressions import numbers, texts
from dv_spark.model.expressions.evaluation import may_doubt
from dv_spark.model.expressions.tree import Call, Expression, Field, Literal, Op
from dv_spark.model.schema import Column
from dv_spark.spark.bridge.expressions import Expression as Written
from dv_spark.spark.bridge.expressions import Inexact, to_reference

_NUMBERS = (*INTEGERS, *FLOATS, Kind.DECIMAL)
ORDERED = (
    *_NUMBERS,
    *(Kind.BOOLEAN, Kind.STRING, Kind.BINARY, Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMP_NTZ),
)
_TRUTH = Kind.BOOLEAN.value
_LONGEST_PATTERN = 1000  # RE2 has a limit on a pattern's size.


class Verdict(str, Enum):
    REFUSED = "refused"
    EXACT = "exact"
    MAY_DOUBT = "may doubt"


def verdict(written: Written, columns: Sequence[Column]) -> Verdict:
    try:
        return Verdict.MAY_DOUBT if may_doubt(to_expression(written, columns)) else Verdict.EXACT
    except Inexact:
        return Verdict.REFUSED


def to_field(written: Written, columns: Sequence[Column]) -> Field:
    reference = to_reference(written, columns)
    leaf = reference.leaf
    is_special = leaf.collated or leaf.char_length or any(c.udt for c in reference.chain)
    if leaf.kind not in ORDERED or is_special:
        raise Inexact
    return Field(reference)


def to_expression(written: Written, columns: Sequence[Column]) -> Expression:
    if "column" in written:
        return to_field(written, columns)
    type_name, function = written.get("type"), written.get("function")
    if not isinstance(type_name, str) or not primitive_type(type_name):
        raise Inexact
    if Kind.of(type_name) not in ORDERED:
        raise Inexact
    if "value" in written:
        return _literal(type_name, written["value"])
    if function not in _PLAIN and function not in _SPECIAL:
        raise Inexact
    arguments = [to_expression(argument, columns) for argument in written["arguments"]]
    if function in _SPECIAL:
        return _SPECIAL[function](written, type_name, *arguments)
    op, kinds = _PLAIN[function]
    return _call(op, type_name, arguments, kinds)


def _literal(type_name: str, value: str | int | None) -> Literal:
    kind = Kind.of(type_name)
    if isinstance(value, str) and kind in (Kind.STRING, Kind.BINARY):
        data = base64.b64decode(value)
        if kind is Kind.STRING and data.decode(errors="replace").encode() != data:
            raise Inexact
        return Literal(type_name, data)
    if isinstance(value, str) and kind is Kind.DECIMAL:
        numerator, denominator = Decimal(value).as_integer_ratio()
        value, rest = divmod(numerator * 10 ** Literal(type_name, None).scale, denominator)
        if rest or abs(value) >= 2**63:
            raise Inexact
    return Literal(type_name, value)


def _call(op: Op, type_name: str, arguments: Sequence[Expression], kinds: Sequence[Kind]) -> Call:
    """Spark has cast the operands to one type, but for the digits of decimals in arithmetic."""
    alike = {each.kind if op in _ARITHMETIC else each.computed_type for each in arguments}
    scales = {0 if op in _ARITHMETIC else each.scale for each in arguments}
    if len(alike) != 1 or len(scales) != 1 or arguments[0].kind not in kinds:
        raise Inexact
    return Call(op, type_name, tuple(arguments))


def _not(expression: Expression) -> Call:
    return Call(Op.NOT, _TRUTH, (expression,))


def _less(left: Expression, right: Expression) -> Call:
    return _call(Op.LESS, _TRUTH, (left, right), ORDERED)


def _case(_: Written, type_name: str, *arguments: Expression) -> Call:
    otherwise = [Literal(type_name, None)] * (len(arguments) % 2 == 0)
    return Call(Op.CASE, type_name, (*arguments, *otherwise))


def _is_in(_: Written, __: str, value: Expression, *listed: Expression) -> Call:
    # Spark's long lists tell -0.0 from 0.0, and its short ones do not.
    if not listed or value.kind in FLOATS or not all(isinstance(e, Literal) for e in listed):
        raise Inexact
    return _call(Op.IN, _TRUTH, (value, *listed), ORDERED)


def _cast(written: Written, type_name: str, value: Expression) -> Expression:
    cast = Call(Op.CAST, type_name, (value,))
    seconds = written.get("zone_seconds") if value.kind is Kind.TIMESTAMP else 0
    is_moment = value.kind in (Kind.TIMESTAMP, Kind.TIMESTAMP_NTZ)
    if cast.kind is Kind.DATE and is_moment and seconds is not None:
        return Call(Op.DATE_OF, type_name, (value, Literal("long", seconds)))
    if not numbers.can_cast(value, cast):
        raise Inexact
    return cast


def _round(_: Written, type_name: str, value: Expression, digits: Expression) -> Call:
    if value.kind is not Kind.DECIMAL or _number(digits) < 0:
        raise Inexact
    return Call(Op.CAST, type_name, (value,))


def _days(op: Op) -> Callable[..., Call]:
    def build(_: Written, type_name: str, day: Expression, days: Expression) -> Call:
        if days.kind in (Kind.BYTE, Kind.SHORT):
            days = Call(Op.CAST, "integer", (days,))
        return Call(op, type_name, (day, days))

    return build


def _substring(_: Written, type_name: str, text: Expression, *span: Expression) -> Call:
    if text.kind is not Kind.STRING or min(map(_number, span)) < 0:
        raise Inexact
    return Call(Op.SUBSTRING, type_name, (text, *span))


def _number(expression: Expression) -> int:
    if not isinstance(expression, Literal) or not isinstance(expression.value, int):
        raise Inexact
    return expression.value


def _pattern(expression: Expression) -> bytes:
    is_text = isinstance(expression, Literal) and expression.kind is Kind.STRING
    if not is_text or not isinstance(value := getattr(expression, "value", None), bytes):
        raise Inexact
    if len(value) > _LONGEST_PATTERN:
        raise Inexact
    return value


def _matching(before: bytes, after: bytes) -> Callable[..., Call]:
    def build(_: Written, __: str, text: Expression, part: Expression) -> Call:
        return Call(Op.LIKE, _TRUTH, (text, Literal("binary", before + _pattern(part) + after)))

    return build


def _like(written: Written, _: str, text: Expression, pattern: Expression) -> Call:
    escape, characters, parts = written["escape"], iter(_pattern(pattern).decode()), []
    wildcards = {"%": texts.ANY_TEXT, "_": texts.ANY_CHARACTER}
    for character in characters:
        if character == escape:
            character = next(characters, "")
            if character not in chain(wildcards, escape):
                raise Inexact  # Spark has an error for that.
            parts.append(character.encode())
        else:
            parts.append(wildcards.get(character) or character.encode())
    # Spark matches after it has made broken bytes into this character.
    if "\ufffd".encode() in parts:
        raise Inexact
    return Call(Op.LIKE, _TRUTH, (text, Literal("binary", b"".join(parts))))


_ARITHMETIC = (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE)
_DATES = (Kind.DATE,)
# By the name of Catalyst's class: the operation, and the kinds of operands that it takes here.
_PLAIN: dict[str | None, tuple[Op, Sequence[Kind]]] = {
    "And": (Op.AND, ORDERED),
    "Or": (Op.OR, ORDERED),
    "Not": (Op.NOT, ORDERED),
    "Coalesce": (Op.COALESCE, ORDERED),
    "IsNull": (Op.IS_NULL, ORDERED),
    "EqualTo": (Op.EQUAL, ORDERED),
    "EqualNullSafe": (Op.SAME, ORDERED),
    "LessThan": (Op.LESS, ORDERED),
    "Add": (Op.ADD, _NUMBERS),
    "Subtract": (Op.SUBTRACT, _NUMBERS),
    "Multiply": (Op.MULTIPLY, _NUMBERS),
    "Divide": (Op.DIVIDE, (Kind.DOUBLE, Kind.DECIMAL)),
    "IntegralDivide": (Op.DIVIDE, (Kind.LONG,)),
    "Remainder": (Op.REMAINDER, INTEGERS),
    "Pmod": (Op.POSITIVE_REMAINDER, INTEGERS),
    "UnaryMinus": (Op.NEGATE, _NUMBERS),
    "Abs": (Op.ABS, _NUMBERS),
    "UnscaledValue": (Op.UNSCALED, (Kind.DECIMAL,)),
    "Length": (Op.LENGTH, (Kind.STRING,)),
    "Year": (Op.YEAR, _DATES),
    "Quarter": (Op.QUARTER, _DATES),
    "Month": (Op.MONTH, _DATES),
    "DayOfMonth": (Op.DAY_OF_MONTH, _DATES),
    "DayOfYear": (Op.DAY_OF_YEAR, _DATES),
    "DayOfWeek": (Op.DAY_OF_WEEK, _DATES),
    "DateDiff": (Op.SUBTRACT, _DATES),
}
_SPECIAL: dict[str | None, Callable[..., Expression]] = {
    "IsNotNull": lambda _, __, value: _not(Call(Op.IS_NULL, _TRUTH, (value,))),
    "GreaterThan": lambda _, __, left, right: _less(right, left),
    "LessThanOrEqual": lambda _, __, left, right: _not(_less(right, left)),
    "GreaterThanOrEqual": lambda _, __, left, right: _not(_less(left, right)),
    "If": _case,
    "CaseWhen": _case,
    "In": _is_in,
    "InSet": _is_in,
    "Cast": _cast,
    "Round": _round,
    "DateAdd": _days(Op.ADD),
    "DateSub": _days(Op.SUBTRACT),
    "Substring": _substring,
    "StartsWith": _matching(b"", texts.ANY_TEXT),
    "EndsWith": _matching(texts.ANY_TEXT, b""),
    "Contains": _matching(texts.ANY_TEXT, texts.ANY_TEXT),
    "Like": _like,
}
