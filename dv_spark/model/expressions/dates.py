"""The parts of dates."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model.expressions.numbers import magnitude
from dv_spark.model.expressions.tree import Call, Doubt, Op, Values
from dv_spark.model.times import MICROS_PER_DAY

PARTS: dict[Op, Callable[[Values], Values]] = {
    Op.YEAR: pc.year,
    Op.QUARTER: pc.quarter,
    Op.MONTH: pc.month,
    Op.DAY_OF_MONTH: pc.day,
    Op.DAY_OF_YEAR: pc.day_of_year,
    Op.DAY_OF_WEEK: partial(pc.day_of_week, count_from_zero=False, week_start=7),
}
# Arrow's calendar keeps a year in 16 bits.
_FARTHEST_DAY = 10_000_000


def part(call: Call, days: Values) -> Values:
    def of(some: Values) -> Values:
        return PARTS[call.op](some.cast(pa.date32())).cast(pa.int32())

    if magnitude(days) > _FARTHEST_DAY:
        raise Doubt
    first, last = pc.min_max(days).as_py().values()
    if isinstance(days, pa.Scalar) or first is None or last - first >= len(days):
        return of(days)
    # Rows outnumber the days that they span, and a look-up is quicker than the calendar.
    spanned = of(pa.array(np.arange(first, last + 1, dtype=np.int32)))
    return spanned.take(pc.subtract(days, pa.scalar(first, pa.int32())))


def date_of(call: Call, micros: Values, seconds_ahead: pa.Scalar) -> Values:
    local = pc.add_checked(micros, seconds_ahead.as_py() * 1_000_000)
    days = pc.divide(local, MICROS_PER_DAY)
    is_rounded_up = pc.less(local, pc.multiply(days, MICROS_PER_DAY))
    return pc.subtract(days, is_rounded_up.cast(pa.int64())).cast(pa.int32())
