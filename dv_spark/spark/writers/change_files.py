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


def read_changes(spark: SparkSession, source: Any, columns: Sequence[Column]) -> DataFrame:
    if hasattr(source, "localCheckpoint"):
        return source
    if not isinstance(source, str | os.PathLike):
        raise ConfigError("Give the changes as a DataFrame, or as the path of a file.")
    path = os.fspath(source)
    kind = _FORMATS.get(os.path.splitext(path.lower().removesuffix(".gz"))[1], "parquet")
    options = {"mode": "FAILFAST", "header": "true", "escape": '"', "multiLine": str(kind == "csv")}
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
        _require_plain_text(spark, path, frame)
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


def _require_plain_text(spark: SparkSession, path: str, csv: DataFrame) -> None:
    """Spark would replace foreign bytes, and keep a stray CR, so that a delete's mark is missed."""
    line = F.col("value")
    # Formatting passes through a Java string, which changes only what is not UTF-8.
    found = F.count_if(F.format_string("%s", line) != line), F.count_if(line.endswith("\r"))
    foreign, returns = spark.read.text(path, lineSep="\n").select(*found).collect()[0]
    if foreign:
        raise ConfigError("The file of changes is not UTF-8. Save it as UTF-8.")
    if returns and csv.columns:
        last = quoted(csv.columns[-1]).cast("string")
        if not csv.where(last.endswith("\r")).isEmpty():
            raise ConfigError("The file of changes mixes LF and CRLF line ends. Save it with one.")
