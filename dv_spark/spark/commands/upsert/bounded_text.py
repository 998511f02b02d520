"""CHAR(n) and VARCHAR(n), which Spark shows as strings and enforces as it writes."""

import json
import re

from pyspark.sql import Column as SparkColumn
from pyspark.sql import functions as F

from dv_spark.errors import UnsupportedTableError
from dv_spark.model.schema import Column

_BOUNDED = re.compile(r"(?:var)?char\((\d+)\)", re.IGNORECASE)


def most_characters(column: Column) -> int | None:
    declared = [
        json.loads(part.metadata).get("__CHAR_VARCHAR_TYPE_STRING", "") for part in column.walk()
    ]
    if match := _BOUNDED.fullmatch(declared[0]):
        return int(match[1])
    if any(map(_BOUNDED.search, declared)):
        raise UnsupportedTableError(
            f"The column {column.name!r} has a CHAR or VARCHAR inside it, whose length upsert "
            "cannot enforce. Write to the table with delta-spark."
        )
    return None


def at_its_length(value: SparkColumn, column: Column) -> SparkColumn:
    """Only spaces are added or cut. What is still too long is left for the table's checks."""
    most = most_characters(column)
    if most is None:
        return value
    fitting = F.rpad(value, most, " ") if column.char_length else F.substring(value, 1, most)
    return F.when(F.length(F.rtrim(value)) <= most, fitting).otherwise(value)
