"""Reads `--since` and `--until`: a version, a snapshot id, a branch, a tag or a time."""

import re
from collections.abc import Callable
from datetime import datetime, timezone, tzinfo

from dv_spark.cli.output import say
from dv_spark.errors import ConfigError
from dv_spark.model import times

_ADVICE = "Write a time year first, like '2026-01-05 22:00' or '2026-01-05T22:00:00+01:00'."
_ZONE = r"\s*(?P<zone>(?:[+-]\d|[A-Za-z])\S*)?"
_SECONDS = r"(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?"
_SPELLINGS = (
    re.compile(
        # In 2026-01-05-10 or 2026-01-05 22-10, the 10 is hardly meant as an offset.
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?!-)"
        rf"(?:(?:[Tt]|\s+)(?P<hour>\d\d?)(?!-)(?::(?P<minute>\d\d)(?::{_SECONDS})?)?)?{_ZONE}"
    ),
    re.compile(
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)"
        rf"[Tt](?P<hour>\d\d)(?P<minute>\d\d)(?:{_SECONDS})?{_ZONE}"
    ),
)
_FIELDS = ("year", "month", "day", "hour", "minute", "second")
_DATE_IN_DIGITS = re.compile(r"20\d\d(0[1-9]|1[0-2])[0-3]\d")
_NEARLY_TIMES = {
    r"\d\d?[-/.]\d\d?[-/.]\d\d+\b.*": "does not tell whether the day or the month comes first",
    r"\d\d?:\d\d.*": "has no date",
    r"\d{4}[-/.]\d\d?": "has no day",
    r"\d{4}[-/.]\d\d?[-/.]\d\d?([Tt ]\d\d?)?-\d.*": "may end in a time of day or in an offset",
    _DATE_IN_DIGITS.pattern: "is no version of the table, and digits alone are never a time",
}


def read_point(
    flag: str, text: str | None, time_zone: str, require_version: Callable[[str], object]
) -> int | str | datetime | None:
    """What `dv_spark.changes` takes. `require_version` raises ConfigError for an unknown one."""
    if text is None:
        return None
    text = text.strip()
    is_number = text.removeprefix("-").isdecimal()
    if is_number and not _DATE_IN_DIGITS.fullmatch(text):
        return int(text)
    given = f"{flag} {text!r}"
    time = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    # Tags are often named after days, so only the table can tell what the text is.
    try:
        require_version(text)
    except ConfigError as unknown:
        if time:
            return _moment(given, time, time_zone)
        for pattern, fault in _NEARLY_TIMES.items():
            if re.fullmatch(pattern, text):
                raise ConfigError(f"{given} {fault}. {_ADVICE}") from None
        raise ConfigError(f"{flag}: {unknown} {_ADVICE}") from None
    if time:
        raise ConfigError(
            f"{given} is both a time and the name of a branch or tag. Give its snapshot id, which "
            "`dv-spark inspect --version NAME` shows, or spell the time in another way."
        )
    return int(text) if is_number else text


def _moment(given: str, time: re.Match[str], time_zone: str) -> datetime:
    year, month, day, hour, minute, second = (int(time[field] or 0) for field in _FIELDS)
    micros = int((time["fraction"] or "").ljust(6, "0")[:6])
    zone = _zone(given, time["zone"]) if time["zone"] else times.zone(time_zone)
    try:
        moment = datetime(year, month, day, hour, minute, second, micros, zone)
        in_utc = moment.astimezone(timezone.utc)
    except (ValueError, OverflowError) as error:
        raise ConfigError(f"{given} is not a time: {error}. {_ADVICE}") from None
    other = moment.replace(fold=1)
    if moment.utcoffset() != other.utcoffset():
        fault = "comes twice" if moment.timestamp() < other.timestamp() else "is skipped"
        raise ConfigError(
            f"{given} {fault} in {zone}, where the clocks change then. Give it with an offset: "
            f"{moment.isoformat()} or {other.isoformat()}."
        )
    if not time["zone"]:
        where = f"in Spark's time zone, {time_zone}"
        say(f"{given} is read as {moment.isoformat(' ')}, {where}.", error=True)
    return in_utc


def _zone(given: str, name: str) -> tzinfo:
    if name.upper() in ("Z", "UTC", "GMT"):
        return timezone.utc
    if name.upper() in ("AM", "PM"):
        raise ConfigError(f"{given} needs a 24-hour clock. {_ADVICE}")
    if name.isalpha():
        raise ConfigError(
            f"{given} ends in {name!r}, and an abbreviation can stand for several time zones. "
            "Give an offset such as -06:00, or a name such as America/Chicago."
        )
    return times.zone(name)
