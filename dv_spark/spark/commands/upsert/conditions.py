"""Tells which columns a condition needs. Trying it without one would have Spark log an error."""

import re
from collections.abc import Iterator, Sequence

from pyspark.sql import DataFrame, SparkSession

from dv_spark.spark.compat import parsing
from dv_spark.spark.compat.jvm import has_jvm

_PART = r"(?:\w+|`(?:[^`]|``)*`)"
_TOKEN = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|--[^\n]*|/\*.*?\*/"""  # Text and comments.
    rf"""|\.\s*{_PART}|\w+\s*(?=[('])"""  # Fields of a result, functions and typed literals.
    rf"|(?P<name>{_PART}(?:\s*\.\s*{_PART})*)",
    re.DOTALL,
)


def columns_used(changes: DataFrame, sql: str) -> set[str]:
    """In lower case. Only a resolved subquery tells its own columns from those around it."""
    if has_jvm(changes.sparkSession):
        return set(map(str.lower, parsing.columns_read_by(changes, sql)))
    return names_in(sql, changes.sparkSession, changes.columns)


def names_in(sql: str, spark: SparkSession | None = None, columns: Sequence[str] = ()) -> set[str]:
    """In lower case. Spark Connect lends no parser, so there keywords are among them.

    Of a dotted name, it is the first part that is among `columns`: a table's name may precede it.
    """
    spark = spark or SparkSession.getActiveSession()
    names = parsing.names_in_expression(spark, sql) if spark and has_jvm(spark) else _scanned(sql)
    known, folded = set(map(str.lower, columns)), ([p.lower() for p in each] for each in names)
    return {next((part for part in parts if part in known), parts[0]) for parts in folded}


def _scanned(sql: str) -> Iterator[list[str]]:
    for name in filter(None, (match["name"] for match in _TOKEN.finditer(sql))):
        parts = re.findall(_PART, name)
        yield [part[1:-1].replace("``", "`") if part[0] == "`" else part for part in parts]
