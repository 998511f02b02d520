"""Reads an upsert's changes from a file."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any, cast

from pyspark.errors import AnalysisException
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dv_spark.errors import ConfigError
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column
from dv_spark.spark.commands.upsert.casts import fitted
from dv_spark.spark.commands.upsert.table_shape import quoted
from dv_spark.spark.commands.upsert.text_records import (
    RECORDS,
    Parser,
    check_json,
    csv_fields,
    parsed,
)
from dv_spark.spark.compat.jvm import is_spark_3
from dv_spark.spark.worker import Task

_FORMATS = {".csv": "csv", ".json": "json", ".jsonl": "json", ".ndjson": "json", ".orc": "orc"}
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
_CODE = r"\A([0-9A-Za-z:]+|[A-Za-z][\w-]*[.][0-9]+)\z"
_ADVICE = "Read the changes with Spark, cast the columns, and pass the DataFrame."


def read_changes(
    spark: SparkSession,
    source: Any,
    columns: Sequence[Column],
    order_by: Sequence[str],
    deleted: str | None,
    keys: Sequence[str] = (),
    merge_schema: bool = False,
) -> DataFrame:
    if hasattr(source, "localCheckpoint"):
        return cast(DataFrame, source)
    if not isinstance(source, str | os.PathLike):
        raise ConfigError("Give the changes as a DataFrame, or as the path of a file.")
    path = os.fspath(source)
    kind = _FORMATS.get(os.path.splitext(path.lower().removesuffix(".gz"))[1], "parquet")
    if kind not in ("csv", "json"):
        return spark.read.load(path, kind)
    # The table's columns are read as text, as a guessed type could round them.
    known = {column.name.lower(): column for column in columns}
    ranks = {name.lower() for name in order_by} - known.keys()
    frame = (
        _read_csv(spark, path, known, ranks) if kind == "csv" else _read_json(spark, path, known)
    )
    for name, type_name in frame.dtypes:
        if name.lower() in ranks and type_name == "string":
            frame = frame.withColumn(name, _sortable(frame, name))
        elif name.lower() in known and any(
            c.kind is Kind.BINARY for c in known[name.lower()].walk()
        ):
            _refuse(
                frame, quoted(name).isNotNull(), f"The bytes of {name!r} have no known encoding."
            )
    # Cast at once, so that `deleted` compares numbers as numbers.
    frame = frame.withColumns(
        {f.name: fitted(f, known[f.name.lower()]) for f in frame.schema if f.name.lower() in known}
    )
    if kind == "csv" and deleted:
        # `Changes` explains a missing column or a faulty condition.
        with suppress(AnalysisException):
            _require_one_meaning(frame, deleted)
    return frame


def _read_csv(
    spark: SparkSession, path: str, known: dict[str, Column], ranks: set[str]
) -> DataFrame:
    """`ranks` stay text, for `_sortable` to type."""
    records = _records(spark, path, csv_fields)
    headers = records.where("is_header").select("fields").distinct().take(2)
    if len(headers) != 1:
        raise ConfigError(
            f"The files of changes have {'different headers' if headers else 'no header'}. "
            "Give each the same columns, in the same order."
        )
    names = [name or f"_c{index}" for index, name in enumerate(headers[0][0])]
    if len({name.lower() for name in names}) < len(names):
        raise ConfigError(f"The header {names} names a column twice. Keep one.")
    texts = records.where("NOT is_header").select(
        *(F.col("fields")[index].alias(name) for index, name in enumerate(names))
    )
    kinds = {name: known[name.lower()].type_name for name in names if name.lower() in known}
    others = [name for name in names if name not in kinds and name.lower() not in ranks]
    guessed = _guessed_types(texts, others)
    # Exports that quote every field write a null as "".
    return texts.withColumns(
        {name: _typed(name, guessed.get(name)) for name in others}
        | {name: _unless_empty(name) for name in kinds if kinds[name] != "string"}
    )


def _typed(name: str, kind: str | None) -> SparkColumn:
    if kind == "string":
        return quoted(name)
    return _unless_empty(name).cast(kind or "string")


def _unless_empty(name: str) -> SparkColumn:
    return F.when(quoted(name) != "", quoted(name))


def _guessed_types(texts: DataFrame, names: Sequence[str]) -> dict[str, str]:
    """Of those columns that hold anything."""
    if not names:
        return {}
    # Grouping by column keeps the plan small, however wide the file.
    cells = texts.select(F.posexplode(F.array(*map(quoted, names)))).where("col != ''")
    fits = (
        F.min(
            F.col("col").rlike(rf"\A({shape})\z") & F.expr(f"try_cast(col AS {kind}) IS NOT NULL")
        )
        for kind, shape in _GUESSES.items()
    )
    return {
        names[index]: next(compress(_GUESSES, found), "string")
        for index, *found in cells.groupBy("pos").agg(*fits).collect()
    }


def _read_json(spark: SparkSession, path: str, known: dict[str, Column]) -> DataFrame:
    texts = {
        part.name.lower()
        for column in known.values()
        for part in column.walk()
        if (part.children[0] if part.kind is Kind.ARRAY else part).kind is Kind.STRING
    }
    _records(spark, path, partial(check_json, is_spark_3(spark.version), texts))
    guess = spark.read.json(path, mode="FAILFAST").schema
    return spark.read.json(path, _fields_as_text(guess, known), mode="FAILFAST")


def _fields_as_text(guess: T.StructType, known: dict[str, Column]) -> T.StructType:
    return T.StructType(
        [T.StructField(f.name, _as_text(f.dataType, known.get(f.name.lower()))) for f in guess]
    )


def _as_text(guess: T.DataType, column: Column | None) -> T.DataType:
    if column is not None and column.is_primitive:
        return T.StringType()
    if column is not None and isinstance(guess, T.ArrayType):
        return T.ArrayType(_as_text(guess.elementType, column.children[0]))
    if column is not None and isinstance(guess, T.StructType):
        return _fields_as_text(guess, {child.name.lower(): child for child in column.children})
    return guess


def _records(spark: SparkSession, path: str, parse: Parser) -> DataFrame:
    text = spark.read.text(path, lineSep="\n")
    if len(text.columns) > 1:
        raise ConfigError(f"The folder of changes is partitioned. {_ADVICE}")
    lines = text.select(
        F.col("_metadata.file_path").alias("path"),
        F.col("_metadata.file_block_start").alias("block"),
        F.col("value").cast("binary").alias("line"),
    )
    # A quoted value may span lines, so one task reads a file from its start.
    numbered = lines.withColumn("number", F.monotonically_increasing_id())
    ordered = numbered.repartition("path").sortWithinPartitions("path", "block", "number")
    records = ordered.select("path", "line").mapInArrow(Task(partial(parsed, parse)), RECORDS)
    records = records.localCheckpoint()
    if problem := records.select(F.min("problem")).collect()[0][0]:
        raise ConfigError(problem)
    return records


def _sortable(frame: DataFrame, name: str) -> SparkColumn:
    """As text, 9 comes after 10, and 10:00:00Z after 10:00:00.250Z."""
    value = quoted(name)
    subject = f"The order_by column {name!r}"
    kind = _guessed_types(frame, [name]).get(name)
    if kind == "double":
        _refuse(frame, value.rlike(r"\A[0-9]+[eE][0-9]+\z"), f"{subject} may be hexadecimal.")
        # A false tie would let the next order_by column decide.
        counts = (F.count_distinct(each) for each in (_unless_empty(name), _typed(name, kind)))
        texts, numbers = frame.select(*counts).collect()[0]
        if numbers < texts:
            raise ConfigError(f"{subject} has values that are equal only as doubles. {_ADVICE}")
    if kind != "string":
        return _typed(name, kind)
    is_lower, is_upper = value != F.upper(value), value != F.lower(value)
    facts = F.length(value), is_lower & ~is_upper, is_upper & ~is_lower
    width, has_lower, has_upper = frame.select(*map(F.max, facts)).collect()[0]
    is_code = value.rlike(_CODE) & (F.length(value) == width) & (F.lower(value) != "null")
    _refuse(frame, ~is_code, f"{subject} would be sorted as text.")
    if has_lower and has_upper:
        raise ConfigError(f"{subject} mixes lower-case and upper-case codes. {_ADVICE}")
    return value


def _require_one_meaning(frame: DataFrame, deleted: str) -> None:
    is_delete = F.coalesce(F.expr(deleted), F.lit(False))
    nulls = {name: _unless_empty(name) for name, kind in frame.dtypes if kind == "string"}
    mark = "dv_spark.is_delete"
    _refuse(
        frame.withColumn(mark, is_delete).withColumns(nulls),
        quoted(mark) != is_delete,
        'Whether a row is deleted depends on whether "" means null, as it does in some exports.',
    )


def _refuse(frame: DataFrame, condition: SparkColumn, reason: str) -> None:
    if frame.where(condition).take(1):
        raise ConfigError(f"{reason} {_ADVICE}")
