"""Time zones and timestamp text."""

import re
from datetime import date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from dateutil import parser

from dv_spark.errors import ConfigError

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_DAYS_IN_400_YEARS = 146_097
MICROS_PER_DAY = 86_400_000_000


@lru_cache
def zone(name: str) -> tzinfo:
    if name.upper() in ("UTC", "Z"):
        return timezone.utc
    offset = re.fullmatch(r"(?:UTC|GMT|UT)?([+-])([01]?\d)(?::?(\d\d))?(?::?(\d\d))?", name)
    if offset:
        hours, minutes, seconds = (int(part or 0) for part in offset.groups()[1:])
        span = timedelta(hours=hours, minutes=minutes, seconds=seconds)
        return timezone(span if offset[1] == "+" else -span)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ConfigError(
            f"Unknown time zone {name!r}. Use a name such as Europe/Paris, or an offset."
        ) from None


def to_datetime(value: str | date) -> datetime:
    """Reads ISO 8601, with `T` or a space. Raises ValueError or TypeError on anything else."""
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day)
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not a time")
    return parser.isoparse(value.strip())


def to_micros(moment: datetime, time_zone: str = "UTC") -> int:
    """Microseconds since the epoch. `time_zone` applies where the moment has none of its own."""
    offset = moment.utcoffset()
    if offset is None:
        offset = zone(time_zone).utcoffset(moment) or timedelta()
    return (moment.replace(tzinfo=None) - _EPOCH - offset) // _MICROSECOND


def stored_text_to_micros(text: str, time_zone: str | None) -> int:
    """As `to_micros`, for any year. Without a `time_zone`, the text's own offset is ignored."""
    match = re.fullmatch(r"([+-]?\d{4,7})(-.*)", text.strip())
    if match is None:
        raise ValueError(f"{text!r} is not a date")
    # The calendar repeats every 400 years, so a year can be moved to where datetime reaches.
    year = int(match[1])
    cycles = (year - 9599 + 399) // 400 if year > 9999 else (year - 400) // 400 if year < 1 else 0
    moment = to_datetime(f"{year - 400 * cycles:04}{match[2]}")
    micros = to_micros(moment, time_zone) if time_zone else to_micros(moment.replace(tzinfo=None))
    return micros + cycles * _DAYS_IN_400_YEARS * MICROS_PER_DAY


def format_millis(millis: int) -> str:
    return (_EPOCH + timedelta(milliseconds=millis)).isoformat(timespec="milliseconds") + "Z"
