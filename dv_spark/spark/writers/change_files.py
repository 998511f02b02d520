"""Reads an upsert's changes from a file."""

import os
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dv_spark.errors import ConfigError
from dv_spark.spark.writers.casts import fitted
from dv_spark.spark.writers.changes import quoted
from dv_spark.tables.schema import Column

_FORMATS = {".csv": "csv", ".json": "json", ".jsonl": "json", ".ndjson": "json", ".orc": "orc"}
_CSV = {"header": "true", "escape": '"'}


def read_changes(spark: SparkSession, source: Any, columns: Sequence[Column]) -> DataFrame:
    if hasattr(source, "localCheckpoint"):
        return source
    if not isinstance(source, str | os.PathLike):
        raise ConfigError("Give the changes as a DataFrame, or as the path of a file.")
    path = os.fspath(source)
    kind = _FORMATS.get(os.path.splitext(path.lower().removesuffix(".gz"))[1], "parquet")
    options = {"mode": "FAILFAST", **_CSV, "multiLine": str(kind == "csv")}
    try:
        frame = spark.read.load(path, kind, inferSchema=True, **options)
    except Exception as error:  # Its class differs between Spark's versions.
        if kind != "json" or "Malformed records" not in str(error):
            raise
        raise ConfigError(
            "The file of changes is not JSON Lines. Save it as UTF-8, with one object a line."
        ) from error
    if kind not in ("csv", "json"):
        return frame
    if kind == "csv":
        _require_plain_text(spark, path)
    # Guessing would turn the key 007 into 7, and round long decimals.
    known = {column.name.lower(): column for column in columns if column.is_primitive}
    fields = [
        T.StructField(f.name, T.StringType() if f.name.lower() in known else f.dataType)
        for f in frame.schema
    ]
    # Cast at once, so that `deleted` compares numbers as numbers.
    return spark.read.load(path, kind, T.StructType(fields), **options).withColumns(
        {f.name: fitted(f, known[f.name.lower()]) for f in fields if f.name.lower() in known}
    )


def _require_plain_text(spark: SparkSession, path: str) -> None:
    """Spark would replace foreign bytes, and keep a stray line end as part of a key or a mark."""
    line = F.col("value")
    # Formatting passes through a Java string, which changes only what is not UTF-8.
    found = F.count_if(F.format_string("%s", line) != line), F.count_if(line.contains("\r"))
    foreign, returns = spark.read.text(path, lineSep="\n").select(*found).collect()[0]
    if foreign:
        raise ConfigError("The file of changes is not UTF-8. Save it as UTF-8.")
    if not returns:
        return
    # Spark splits by the first line end that it meets. Splitting at every LF and trimming finds
    # the others, but none within quotes.
    rows, ends = _rows_and_ends(spark, path)
    all_rows, quoted_ends = _rows_and_ends(spark, path, lineSep="\n", ignoreTrailingWhiteSpace=True)
    if all_rows > rows or ends > quoted_ends:
        raise ConfigError("The file of changes mixes LF and CRLF line ends. Save it with one kind.")


def _rows_and_ends(spark: SparkSession, path: str, **options: Any) -> tuple[int, int]:
    """Counts the rows that hold anything, and those with a value that ends in a line end."""
    frame = spark.read.load(
        path, "csv", multiLine=True, recursiveFileLookup=True, **_CSV, **options
    )
    values = F.array(*(quoted(name) for name in frame.columns)).cast("array<string>")
    counts = (
        F.count_if(F.exists(values, lambda value: value.rlike(r"\S"))),
        F.count_if(F.exists(values, lambda value: value.rlike(r"[\r\n]\z"))),
    )
    return tuple(frame.select(*counts).collect()[0])
