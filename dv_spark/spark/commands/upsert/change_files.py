"""Reads an upsert's changes from a file."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dv_spark.errors import ConfigError
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column
from dv_spark.spark.commands.upsert import text_records, text_values
from dv_spark.spark.commands.upsert.casts import fitted, spark_type
from dv_spark.spark.commands.upsert.conditions import names_in
from dv_spark.spark.commands.upsert.table_shape import quoted
from dv_spark.spark.commands.upsert.text_values import ADVICE, unless_empty, with_columns
from dv_spark.spark.compat.jvm import is_spark_3
from dv_spark.spark.worker import Task

_CSV, _JSON = (".csv", ".tsv"), (".json", ".jsonl", ".ndjson")
_SPELLED = T.NumericType | T.DateType | T.TimestampType | T.TimestampNTZType
_log = logging.getLogger("dv_spark")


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
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    if suffix not in _CSV + _JSON:
        return spark.read.load(path, "orc" if suffix == ".orc" else "parquet")
    # The table's columns are read as text, as a guessed type could round them.
    known = {column.name.lower(): column for column in columns}
    ranks = {name.lower() for name in order_by} - known.keys()
    marks = names_in(deleted, spark) if deleted else set()
    if suffix in _CSV:
        names = {*known, *ranks, *marks, *(key.lower() for key in keys)}
        frame, points_group = _read_csv(spark, path, names, known, ranks)
    else:
        frame, points_group = _read_json(spark, path, known), False
    texts = [name for name, kind in frame.dtypes if kind == "string"]
    spelled = ranks | {name for name in known if isinstance(spark_type(known[name]), _SPELLED)}
    frame = text_values.respelled(frame, [n for n in texts if n.lower() in spelled], points_group)
    typed = {name: text_values.sortable(frame, name) for name in texts if name.lower() in ranks}
    # Cast at once, so that `deleted` compares numbers as numbers.
    for field in (field for field in frame.schema if field.name.lower() in known):
        name, column = field.name, known[field.name.lower()]
        if any(part.kind is Kind.BINARY for part in column.walk()):
            reason = f"The bytes of {name!r} have no known encoding."
            _refuse(frame, quoted(name).isNotNull(), reason)
        typed[name] = fitted(field, column, keeps_new_fields=merge_schema)
    frame = with_columns(frame, typed)
    nulls = {n: unless_empty(n) for n, k in frame.dtypes if k == "string" and n.lower() in marks}
    has_empty = F.array_contains(F.array(*map(quoted, nulls)), "")
    if suffix in _CSV and deleted and nulls and frame.where(has_empty).take(1):
        is_delete, mark = F.expr(deleted).eqNullSafe(True), "dv_spark.is_delete"
        reason = 'Whether a row is deleted depends on whether "" means null, as in some exports.'
        both = frame.withColumn(mark, is_delete).withColumns(nulls)
        _refuse(both, quoted(mark) != is_delete, reason)
    return frame


def _read_csv(
    spark: SparkSession, path: str, wanted: set[str], known: dict[str, Column], ranks: set[str]
) -> tuple[DataFrame, bool]:
    """Also tells whether 1.234 may be 1234. Where it is, spreadsheets do not separate by commas."""
    records = _records(spark, path, partial(text_records.csv_fields, wanted))
    headers = records.where("separator IS NOT NULL").groupBy("fields")
    found = headers.agg(F.expr("any(separator != ',')"), F.max("note"), F.max("is_quoted")).take(2)
    if len(found) != 1:
        raise ConfigError(
            f"The files of changes have {'different headers' if found else 'no header'}. "
            "Give each the same columns, in the same order."
        )
    header, points_group, title, is_quoted = found[0]
    names = [name or f"_c{index}" for index, name in enumerate(header)]
    if len({name.lower() for name in names}) < len(names):
        raise ConfigError(f"The header {names} names a column twice. Keep one.")
    if title:
        _log.warning("The text above the header of the changes is skipped: %.200r", title)
    prose = {n for n, column in known.items() if column.kind is Kind.STRING and not column.is_uuid}
    rows = records.where("separator IS NULL AND array_max(fields) IS NOT NULL")
    # A row of "" is empty in an export that quotes every field, or if it cannot be all text.
    if len(names) > 1 and (is_quoted or {name.lower() for name in names} & (known.keys() - prose)):
        rows = rows.where("array_distinct(fields) != array('')")
    texts = rows.select(*(F.col("fields")[index].alias(name) for index, name in enumerate(names)))
    kinds = text_values.guessed_types(
        texts, [n for n in names if n.lower() not in {*known, *ranks}]
    )
    fractions = [name for name in kinds if kinds[name] == "double" and points_group]
    texts = text_values.respelled(texts, fractions, points_group)
    unused = {n for n in names if known and n not in {*header, *kinds} and n.lower() not in wanted}
    names = [name for name in names if name not in unused]
    # Exports that quote every field write a null as "".
    typed = {
        name: unless_empty(name).cast(kinds.get(name, "string"))
        for name in names
        if kinds.get(name) != "string" and name.lower() not in prose
    }
    return with_columns(texts.select(*map(quoted, names)), typed), points_group


def _read_json(spark: SparkSession, path: str, known: dict[str, Column]) -> DataFrame:
    texts = {
        part.name.lower()
        for column in known.values()
        for part in column.walk()
        if (part.children[0] if part.kind is Kind.ARRAY else part).kind is Kind.STRING
    }
    check = partial(text_records.check_json, is_spark_3(spark.version), texts)
    spellings: dict[str, str] = {}
    for (name,) in _records(spark, path, check).select(F.explode("fields")).distinct().collect():
        # Spark would keep one of them, and read the other's values as null.
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise ConfigError(f"The changes have both {other!r} and {name!r}. Use one spelling.")
    if not spellings:
        raise ConfigError("The files of changes are empty. Give one JSON object a line.")
    guess = spark.read.json(path, mode="FAILFAST").schema
    schema = _as_text(guess, Column("", "struct", children=tuple(known.values())))
    return spark.read.json(path, cast(T.StructType, schema), mode="FAILFAST")


def _as_text(guess: T.DataType, column: Column | None) -> T.DataType:
    if column is not None and column.is_primitive:
        return T.StringType()
    if column is not None and isinstance(guess, T.ArrayType):
        return T.ArrayType(_as_text(guess.elementType, column.children[0]))
    if column is not None and isinstance(guess, T.StructType):
        known = {child.name.lower(): child for child in column.children}
        return T.StructType(
            [T.StructField(f.name, _as_text(f.dataType, known.get(f.name.lower()))) for f in guess]
        )
    return guess


def _records(spark: SparkSession, path: str, parse: text_records.Parser) -> DataFrame:
    text = spark.read.text(path, lineSep="\n")
    if len(text.columns) > 1:
        raise ConfigError(f"The folder of changes is partitioned. {ADVICE}")
    lines = text.selectExpr(
        *("_metadata.file_path AS path", "_metadata.file_block_start AS block"),
        *("monotonically_increasing_id() AS number", "binary(value) AS line"),
    )
    # A quoted value may span lines, so one task reads a file from its start.
    ordered = lines.repartition("path").sortWithinPartitions("path", "block", "number")
    task = Task(partial(text_records.parsed, parse))
    records = ordered.select("path", "line").mapInArrow(task, text_records.RECORDS)
    records = records.localCheckpoint()
    if fault := records.where("separator IS NULL").select(F.min("note")).collect()[0][0]:
        raise ConfigError(fault)
    return records


def _refuse(frame: DataFrame, condition: SparkColumn, reason: str) -> None:
    if frame.where(condition).take(1):
        raise ConfigError(f"{reason} {ADVICE}")
