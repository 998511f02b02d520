"""Brings a file's dates and timestamps into the Gregorian calendar.

Values in the hybrid Julian calendar are rebased. Timestamps also depend on the zone rules of Java's
old classes, which Spark has tabulated in one of its jars.
"""

import json
import re
import zipfile
from functools import lru_cache
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dv_spark.model.times import MICROS_PER_DAY
from dv_spark.planning.calendar_rules import Calendar, LegacyZones, Rebase

_GREGORIAN_FROM_DAY = -141_427  # 1582-10-15
_CALENDARS_AGREE_FROM = -25_567 * MICROS_PER_DAY  # 1900-01-01
_JULIAN_MARCH_OF_YEAR_0 = -719_470
_JULIAN_DAY_ONE = -719_164  # 0001-01-01

Numbers = NDArray[np.int64]


def gregorian_dates(dates: pa.Array, mode: Rebase) -> pa.Array:
    if mode is Rebase.CORRECTED or not _any_below(dates.view(pa.int32()), _GREGORIAN_FROM_DAY):
        return dates
    if mode is Rebase.EXCEPTION:
        raise _ambiguous("a date before 1582-10-15", "datetime")
    return _rebased(dates)


def gregorian_timestamps(micros: pa.Array, calendar: Calendar, int96: bool) -> pa.Array:
    mode = calendar.mode
    if mode is Rebase.CORRECTED or not _any_below(micros.view(pa.int64()), _CALENDARS_AGREE_FROM):
        return micros
    if mode is Rebase.EXCEPTION:
        raise _ambiguous("a timestamp before 1900", "int96" if int96 else "datetime")
    shifts = calendar.zones and _shifts_in(calendar.zones)
    if not shifts:
        raise ValueError(
            "it has a timestamp before 1900 in Spark's legacy calendar, which would be shifted"
        )
    return _shifted(micros, *shifts)


def without_early_dates(dates: pa.Array) -> pa.Array:
    return pc.if_else(pc.greater_equal(dates.view(pa.int32()), _GREGORIAN_FROM_DAY), dates, None)


def without_early_timestamps(micros: pa.Array) -> pa.Array:
    is_late = pc.greater_equal(micros.view(pa.int64()), _CALENDARS_AGREE_FROM + MICROS_PER_DAY)
    return pc.if_else(is_late, micros, None)


@lru_cache(maxsize=8)
def _shifts_in(zones: LegacyZones) -> tuple[Numbers, Numbers] | None:
    """The moments at which the difference between the calendars changes, and each difference."""
    jar, _, name = zones.tables_url.removeprefix("jar:file:").partition("!/")
    with zipfile.ZipFile(unquote(jar)) as archive:
        tables = {table["tz"]: table for table in json.loads(archive.read(name))}
    is_offset = re.fullmatch(r"Z|UT|(GMT|UTC?)?[+-].*", zones.zone)
    if (table := tables.get("GMT" if is_offset else zones.zone)) is None:
        return None
    switches, differences = (np.array(table[key], np.int64) for key in ("switches", "diffs"))
    # Java's old classes take any other spelling of an offset for GMT itself.
    if offset := re.fullmatch(r"GMT([+-])(\d\d?)(?::?(\d\d))?", zones.zone):
        switches -= int(offset[1] + "60") * (int(offset[2]) * 60 + int(offset[3] or 0))
    return switches * 1_000_000, differences * 1_000_000


def _shifted(micros: pa.Array, switches: Numbers, differences: Numbers) -> pa.Array:
    values = np.asarray(micros.view(pa.int64()).fill_null(0))
    shifted = values + differences[np.maximum(np.searchsorted(switches, values, "right") - 1, 0)]
    # The tables begin at local midnight of the year 1. Before it, only leap days differ further.
    days = (values - switches[0]) // MICROS_PER_DAY + _JULIAN_DAY_ONE
    further = _days_ahead(days) - _days_ahead(np.array(_JULIAN_DAY_ONE))
    shifted += np.where(values < switches[0], further * MICROS_PER_DAY, 0)
    shifted = np.where(values < _CALENDARS_AGREE_FROM, shifted, values)
    return pc.if_else(micros.is_valid(), shifted, None).view(micros.type)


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
    rebased = np.where(days < _GREGORIAN_FROM_DAY, days + _days_ahead(days), days)
    return pc.if_else(dates.is_valid(), rebased.astype(np.int32), None).view(pa.date32())


def _days_ahead(julian_days: Numbers) -> Numbers:
    # Counted from 1 March, a day has the same place in its year in both calendars.
    year = (4 * (julian_days - _JULIAN_MARCH_OF_YEAR_0) + 3) // 1461
    return 2 - year // 100 + year // 400
