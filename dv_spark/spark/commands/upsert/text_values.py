"""Decides what a column of text means, from all of its values."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dv_spark.errors import ConfigError
from dv_spark.spark.commands.upsert.table_shape import quoted

ADVICE = "Read the changes with Spark, cast the columns, and pass the DataFrame."
_WHOLE, _DAY = "-?(0|[1-9][0-9]*)", "[0-9]{4}-[0-9]{2}-[0-9]{2}"
# The first that fits every value. Leading zeros make text, or the keys 007 and 7 would be one.
# So do nanoseconds and numbers too long for a decimal, which would lose digits.
_GUESSES = {
    "bigint": _WHOLE,
    "decimal(38,0)": _WHOLE,
    "double": "(?!-?[0-9]{39})" + _WHOLE + "([.][0-9]+)?([eE][+-]?[0-9]+)?",
    "boolean": "(?i)true|false",
    "date": _DAY,
    "timestamp": _DAY + "(?!.*[.][0-9]{6}0*[1-9])([ T].+)?",
}
# Hexadecimal positions, ULIDs and numbered log files sort as text, if they have one width.
_CODE = r"\A(?!(?i)null\z)([0-9A-Za-z:]+|[A-Za-z][\w-]*[.][0-9]+)\z"
_LOWER = "any(col = lower(col) AND col != upper(col))"
_UPPER = "any(col = upper(col) AND col != lower(col))"
_UNSORTABLE = (
    ("double", "may be hexadecimal", "any(col RLIKE '^[0-9]+[eE][0-9]+$')"),
    # A false tie would let the next order_by column decide.
    ("double", "ties as a double", "count(DISTINCT double(col)) < count(DISTINCT col)"),
    ("string", "would be sorted as text", f"any(col NOT RLIKE r'{_CODE}')"),
    ("string", "would be sorted as text", "min(length(col)) < max(length(col))"),
    ("string", "mixes lower-case and upper-case codes", f"{_LOWER} AND {_UPPER}"),
)
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_GAPS = " '\u00a0\u202f"


def unless_empty(name: str) -> SparkColumn:
    return F.when(quoted(name) != "", quoted(name))


def with_columns(frame: DataFrame, columns: dict[str, SparkColumn]) -> DataFrame:
    return frame.withColumns(columns) if columns else frame  # Spark Connect refuses none.


def _facts(frame: DataFrame, names: Sequence[str], *facts: SparkColumn) -> dict[str, list[Any]]:
    """Aggregates of `col`, for each column that holds anything. The plan is small at any width."""
    if not names:
        return {}
    cells = frame.select(F.posexplode(F.array(*map(quoted, names)))).where("col != ''")
    return {names[index]: found for index, *found in cells.groupBy("pos").agg(*facts).collect()}


def guessed_types(frame: DataFrame, names: Sequence[str]) -> dict[str, str]:
    fits = (
        F.expr(rf"every(col RLIKE r'\A({shape})\z' AND try_cast(col AS {kind}) IS NOT NULL)")
        for kind, shape in _GUESSES.items()
    )
    found = _facts(frame, names, *fits)
    return {name: next(compress(_GUESSES, found[name]), "string") for name in found}


def sortable(frame: DataFrame, name: str) -> SparkColumn:
    """As text, 9 comes after 10, and 10:00:00Z after 10:00:00.250Z."""
    kind = guessed_types(frame, [name]).get(name)
    if checks := [(fault, F.expr(sql)) for of, fault, sql in _UNSORTABLE if of == kind]:
        faults, facts = zip(*checks, strict=True)
        for fault in compress(faults, _facts(frame, [name], *facts)[name]):
            raise ConfigError(f"The order_by column {name!r} {fault}. {ADVICE}")
    return unless_empty(name).cast(kind or "string")


def respelled(frame: DataFrame, names: Sequence[str], points_group: bool) -> DataFrame:
    """With ISO dates and plain numbers. A value that has one reading settles those with two."""
    text, plain = F.col("col"), {}
    us, other, anywhere = _readings(text)
    # Outside of files where points may group, 1.234 speaks for the US reading.
    is_plain = text.rlike("^[^,]*[0-9][.][0-9]{3} *$") & F.lit(not points_group)
    facts = (
        F.max(F.coalesce(us, other, anywhere) != text),
        F.max(us.isNotNull() & (other.isNull() | is_plain)),
        F.max(other.isNotNull() & us.isNull()),
        F.min(F.when(us != other, F.array(text, us, other))),
    )
    for name, (is_spelled, is_us, is_other, doubt) in _facts(frame, names, *facts).items():
        if doubt and is_us == is_other:
            raise ConfigError(
                f"The value {doubt[0]!r} of the column {name!r} may mean {doubt[1]} or {doubt[2]}, "
                "and the other values do not settle which. Write dates as 2024-01-31, and numbers "
                "without thousands separators, as 1234 or 1.2340."
            )
        if is_spelled:
            us, other, anywhere = _readings(quoted(name))
            plain[name] = F.coalesce(*((other, us) if is_other else (us, other)), anywhere)
    return with_columns(frame, plain)


def _readings(text: SparkColumn) -> list[SparkColumn]:
    """As in the US, as in Europe (each null if it is impossible), and the same everywhere."""

    def reading(date: str, point: str, group: str) -> SparkColumn:
        date = rf"^ *{date}[./-](?<y>\d{{4}})\b"
        number = rf"^ *[+-]?([1-9]\d?\d?([{group}]\d{{3}})+|\d+)([{point}]\d+)? *$"
        iso = F.regexp_replace(text, date, "${y}-${m}-${d}")
        digits = F.translate(text, point + group, ".")
        return F.when(text.rlike(date), iso).when(text.rlike(number), digits)

    day, month = r"0?(?<d>[1-9]\d?)", "0?(?<m>[1-9]|1[0-2])"
    name = "(?i:" + "|".join(f"{each}|{each[:3]}" for each in _MONTHS) + "|sept)"
    short = F.lower(F.regexp_extract(text, "[A-Za-z]{3}", 0))
    number = F.call_function("array_position", F.lit([each[:3] for each in _MONTHS]), short)
    anywhere = F.regexp_replace(text, r"^ *(\d{4})[./](\d\d?)[./](\d\d?)(?!\d)", "$1-$2-$3")
    for date in (f"{name}[ .-]+{day}", f"{day}[ .-]+{name}"):
        iso = F.format_string("${y}-%s-${d}", number)
        anywhere = F.regexp_replace(anywhere, F.lit(rf"^ *{date}[ .,-]+(?<y>\d{{4}})\b"), iso)
    us = reading(f"{month}[./-]{day}", ".", "," + _GAPS)
    readings = us, reading(f"{day}[./-]{month}", ",", "." + _GAPS), anywhere
    return [F.regexp_replace(r, r"(?<=^\d{4}-|^\d{4}-\d\d?-)\d(?!\d)", "0$0") for r in readings]
