"""Tells which columns a condition needs, without resolving it: Spark logs every failure to."""

import re

from pyspark.sql import SparkSession

from dv_spark.spark.compat import parsing
from dv_spark.spark.compat.jvm import has_jvm

_TOKEN = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|--[^\n]*|/\*.*?\*/"""  # Text and comments.
    r"""|\.\s*(?:\w+|`(?:[^`]|``)*`)|\w+\s*(?=[('])"""  # Fields, functions and typed literals.
    r"|`(?P<quoted>(?:[^`]|``)*)`|(?P<plain>\w+)",
    re.DOTALL,
)


def names_in(sql: str, spark: SparkSession | None = None) -> set[str]:
    """In lower case. Spark Connect lends no parser, so there keywords are among them."""
    spark = spark or SparkSession.getActiveSession()
    if spark is not None and has_jvm(spark):
        return {name.lower() for name in parsing.names_in_expression(spark, sql)}
    found = (m["plain"] or (m["quoted"] or "").replace("``", "`") for m in _TOKEN.finditer(sql))
    return {name.lower() for name in found if name}
