"""Arithmetic and casts. Arrow's checked kernels raise `ArrowInvalid` where Spark must decide."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model import decimals
from dv_spark.model.column_kinds import FLOATS, INTEGERS, Kind
from dv_spark.model.expressions.tree import Call, Doubt, Expression, Op, Values

_DIGITS_OF_INTEGERS = dict(zip(INTEGERS, (3, 5, 10, 19), strict=True))
# Up to here a double holds both the unscaled value and the power of ten, so one division is exact.
_DIGITS_OF_DOUBLES, _SCALE_OF_DOUBLES = 15, 22


def add(call: Call, left: Values, right: Values) -> Values:
    scales = [argument.scale for argument in call.arguments]
    left, right = _rescaled(left, scales[0], max(scales)), _rescaled(right, scales[1], max(scales))
    combine = pc.subtract_checked if call.op is Op.SUBTRACT else pc.add_checked
    return _rescaled(combine(left, right), max(scales), call.scale)


def multiply(call: Call, left: Values, right: Values) -> Values:
    scale = sum(argument.scale for argument in call.arguments)
    return _rescaled(pc.multiply_checked(left, right), scale, call.scale)


def divide(call: Call, left: Values, right: Values) -> Values:
    if call.kind is not Kind.DECIMAL:
        return pc.divide_checked(left, right)
    # One digit more than is wanted decides the rounding.
    dividend, divisor = call.arguments
    scale = max(call.scale + 1, dividend.scale - divisor.scale)
    quotient = pc.divide_checked(_rescaled(left, dividend.scale, scale + divisor.scale), right)
    return _rescaled(quotient, scale, call.scale)


def remainder(call: Call, left: Values, right: Values) -> Values:
    rest = _remainder(left, right)
    if call.op is Op.REMAINDER:
        return rest
    return pc.if_else(pc.less(rest, 0), _remainder(pc.add_checked(rest, right), right), rest)


def _remainder(left: Values, right: Values) -> Values:
    return pc.subtract(left, pc.multiply(pc.divide_checked(left, right), right))


def cast(call: Call, values: Values) -> Values:
    (source,) = call.arguments
    if call.kind in FLOATS and source.kind is Kind.DECIMAL:
        if source.arrow_type.precision > _DIGITS_OF_DOUBLES:
            _require_digits(values, _DIGITS_OF_DOUBLES)
        return pc.divide(pc.cast(values, pa.float64(), safe=False), 10.0**source.scale)
    if call.kind in FLOATS:
        return pc.cast(values, call.arrow_type, safe=False)
    if call.kind in INTEGERS:
        whole = pc.divide(values, _ten_to(source.scale)) if source.scale else values
        return pc.cast(whole, call.arrow_type)
    rescaled = _rescaled(pc.cast(values, pa.int64()), source.scale, call.scale)
    if not _always_fits(source, call):
        _require_digits(rescaled, call.arrow_type.precision)
    return rescaled


def can_cast(source: Expression, target: Expression) -> bool:
    if source.kind is Kind.DECIMAL and target.kind is Kind.DOUBLE:
        return source.scale <= _SCALE_OF_DOUBLES
    if source.kind is Kind.DECIMAL:
        return target.kind in (*INTEGERS, Kind.DECIMAL)
    if source.kind in INTEGERS:
        return target.kind in (*INTEGERS, *FLOATS, Kind.DECIMAL)
    if source.kind is Kind.BOOLEAN:
        return target.kind in INTEGERS
    return source.kind is Kind.FLOAT and target.kind is Kind.DOUBLE


def cast_may_doubt(call: Call) -> bool:
    (source,) = call.arguments
    if call.kind in FLOATS:
        return source.kind is Kind.DECIMAL and source.arrow_type.precision > _DIGITS_OF_DOUBLES
    if call.kind in INTEGERS:
        return bool(source.arrow_type.bit_width > call.arrow_type.bit_width)
    return not _always_fits(source, call)


def _always_fits(source: Expression, target: Expression) -> bool:
    digits = _DIGITS_OF_INTEGERS.get(source.kind) or source.arrow_type.precision - source.scale
    carried = source.scale > target.scale
    return bool(digits + carried <= target.arrow_type.precision - target.scale)


def as_longs(values: pa.Array) -> pa.Array:
    """The unscaled integers of a decimal column, in either form and of any precision."""
    if not pa.types.is_decimal(values.type):
        return values.cast(pa.int64())
    if not decimals.is_compact(values.type):
        present = values.drop_null()
        words = np.frombuffer(present.buffers()[1] or b"", np.int64)[2 * present.offset :]
        low, high = words[: 2 * len(present)].reshape(-1, 2).T
        if (high != low >> 63).any():
            raise Doubt
    return decimals.unscaled(values).cast(pa.int64())


def _rescaled(values: Values, scale: int, wanted: int) -> Values:
    """Halves are rounded away from zero."""
    if wanted == scale:
        return values
    if wanted > scale:
        return pc.multiply_checked(values, _ten_to(wanted - scale))
    unit = _ten_to(scale - wanted)
    half = pc.multiply(pc.sign(values), unit // 2)
    return pc.divide(pc.add_checked(values, half), unit)


def _ten_to(power: int) -> int:
    if power > decimals.LONG_DIGITS:
        raise Doubt
    return int(10**power)


def _require_digits(values: Values, digits: int) -> None:
    if digits <= decimals.LONG_DIGITS and magnitude(values) >= 10**digits:
        raise Doubt


def magnitude(integers: Values) -> int:
    return max(abs(side or 0) for side in pc.min_max(integers).as_py().values())
