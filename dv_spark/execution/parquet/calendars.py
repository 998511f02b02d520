"""Brings a file's dates and timestamps into the Gregorian calendar.

Dates in the hybrid Julian calendar are rebased. Early timestamps in it also depend on the writer's
zone rules, and are refused.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model.times import MICROS_PER_DAY
from dv_spark.planning.calendar_rules import Rebase

_GREGORIAN_FROM_DAY = -141_427  # 1582-10-15
_CALENDARS_AGREE_FROM = -25_567 * MICROS_PER_DAY  # 1900-01-01
_JULIAN_MARCH_OF_YEAR_0 = -719_470


def gregorian_dates(dates: pa.Array, mode: Rebase) -> pa.Array:
    if mode is Rebase.CORRECTED or not _any_below(dates.view(pa.int32()), _GREGORIAN_FROM_DAY):
        return dates
    if mode is Rebase.EXCEPTION:
        raise _ambiguous("a date before 1582-10-15", "datetime")
    return _rebased(dates)


def gregorian_timestamps(micros: pa.Array, mode: Rebase, int96: bool) -> pa.Array:
    if mode is Rebase.CORRECTED or not _any_below(micros.view(pa.int64()), _CALENDARS_AGREE_FROM):
        return micros
    if mode is Rebase.EXCEPTION:
        raise _ambiguous("a timestamp before 1900", "int96" if int96 else "datetime")
    raise ValueError(
        "it has a timestamp before 1900 in Spark's legacy calendar, which would be shifted"
    )


def _any_below(numbers: pa.Array, limit: int) -> bool:
    return bool(pc.any(pc.less(numbers, limit)).as_py())


def _ambiguous(value: str, kind: str) -> ValueError:
    return ValueError(
        f"it has {value}, and does not say in which calendar. Spark refuses that too, until "
        f"spark.sql.parquet.{kind}RebaseModeInRead is set to CORRECTED or LEGACY"
    )


def _rebased(dates: pa.Array) -> pa.Array:
    """Keeps each date's year, month and day, as Spark does."""
    days = np.asarray(dates.view(pa.int32()).fill_null(0)).astype(np.int64)
    # Counted from 1 March, a day has the same place in its year in both calendars.
    year = (4 * (days - _JULIAN_MARCH_OF_YEAR_0) + 3) // 1461
    rebased = np.where(days < _GREGORIAN_FROM_DAY, days + 2 - year // 100 + year // 400, days)
    return pc.if_else(dates.is_valid(), rebased.astype(np.int32), None).view(pa.date32())
