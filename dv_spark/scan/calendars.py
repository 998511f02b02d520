"""Files that Spark wrote in the hybrid Julian calendar. Dates are rebased; early timestamps,
which also depend on the writer's zone rules, are refused."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.tables.times import MICROS_PER_DAY

_GREGORIAN_FROM_DAY = -141_427  # 1582-10-15
_CALENDARS_AGREE_FROM = -25_567 * MICROS_PER_DAY  # 1900-01-01
_JULIAN_MARCH_OF_YEAR_0 = -719_470


def is_legacy(file_metadata: Mapping[bytes, bytes], int96: bool) -> bool:
    marker, since = (b"legacyINT96", (3, 1)) if int96 else (b"legacyDateTime", (3, 0))
    version = re.match(rb"(\d+)\.(\d+)", file_metadata.get(b"org.apache.spark.version", b""))
    is_old = version is not None and (int(version[1]), int(version[2])) < since
    return is_old or b"org.apache.spark." + marker in file_metadata


def rebase_dates(dates: pa.Array) -> pa.Array:
    """Keeps each date's year, month and day, as Spark does."""
    numbers = dates.view(pa.int32())
    if not pc.any(pc.less(numbers, _GREGORIAN_FROM_DAY)).as_py():
        return dates
    days = np.asarray(numbers.fill_null(0)).astype(np.int64)
    # Counted from 1 March, a day has the same place in its year in both calendars.
    year = (4 * (days - _JULIAN_MARCH_OF_YEAR_0) + 3) // 1461
    rebased = np.where(days < _GREGORIAN_FROM_DAY, days + 2 - year // 100 + year // 400, days)
    return pc.if_else(dates.is_valid(), rebased.astype(np.int32), None).view(pa.date32())


def require_modern(timestamps: pa.Array) -> pa.Array:
    if pc.any(pc.less(timestamps.view(pa.int64()), _CALENDARS_AGREE_FROM)).as_py():
        raise ValueError(
            "it has a timestamp before 1900 in Spark's legacy calendar, which would be shifted"
        )
    return timestamps
