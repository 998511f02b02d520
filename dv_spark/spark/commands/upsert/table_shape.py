"""Gives an upsert's changes the table's columns and types, and loses nothing on the way."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dv_spark.errors import ConfigError, suggestion
from dv_spark.model.schema import Column, backquoted, find
from dv_spark.model.schema_changes import AddedField, changes_to_hold
from dv_spark.model.transaction import RowRules
from dv_spark.spark.commands.upsert.arguments import Upsert
from dv_spark.spark.commands.upsert.bounded_text import at_its_length
from dv_spark.spark.commands.upsert.casts import fitted, spark_type
from dv_spark.spark.commands.upsert.conditions import columns_used

# For a while they stand beside the table's own names.
IS_DELETE, RANK = "dv_spark_is_delete", "dv_spark_rank"


def quoted(name: str) -> SparkColumn:
    return F.col(backquoted(name))


def value_names(columns: Sequence[Column]) -> list[str]:
    return [f"c{index}" for index in range(len(columns))]


def fields_to_store(
    given: DataFrame, columns: Sequence[Column], job: Upsert
) -> list[dict[str, Any]]:
    """In Spark's JSON form. A table need not gain those that only tell how to apply a change."""
    ordering = {name.lower() for name in job.order_by}
    marks = columns_used(given, job.deleted) if job.deleted else set()
    needed = {name.lower() for name in (*job.keys, *(column.name for column in columns))}
    left_out = (ordering | marks) - needed - (ordering if job.only_newer else set())
    return [field.jsonValue() for field in given.schema if field.name.lower() not in left_out]


def in_table_shape(
    given: DataFrame, columns: Sequence[Column], rules: RowRules, job: Upsert
) -> DataFrame:
    """The table's columns under `value_names`, then `RANK` and `IS_DELETE`."""
    have, known = {n.lower() for n in given.columns}, {column.name.lower() for column in columns}
    computed = {name for name in rules.generated if name.lower() not in have}
    fields = {c.name: _field(given, c.name, "The table") for c in columns if c.name not in computed}
    unstored = {
        name: _field(given, name, "order_by") for name in job.order_by if name.lower() not in known
    }
    is_delete = _is_delete(given, job.deleted)
    _require_nothing_lost(given, columns, job)
    rows = given.select(
        *(
            _as_stored(fitted(fields[c.name], c), c, rules).alias(c.name)
            for c in columns
            if c.name in fields
        ),
        *map(quoted, {field.name for field in unstored.values()}),
        is_delete.alias(IS_DELETE),
    )
    needed_by_deletes = {name.lower() for name in (*job.keys, *job.order_by)}

    def value(column: Column) -> SparkColumn:
        if column.name not in computed:
            return quoted(column.name)
        result = generated(column, rules)
        # A delete's other values may be placeholders, on which the expression fails.
        is_needed = column.name.lower() in needed_by_deletes
        return result if is_needed else F.when(~F.col(IS_DELETE), result)

    ranks = [
        quoted(unstored[name].name) if name in unstored else value(find(columns, name))
        for name in job.order_by
    ]
    return rows.select(
        *(value(c).alias(name) for c, name in zip(columns, value_names(columns), strict=True)),
        rank_of(ranks).alias(RANK),
        IS_DELETE,
    )


def generated(column: Column, rules: RowRules) -> SparkColumn:
    return _as_stored(F.expr(rules.generated[column.name]).cast(spark_type(column)), column, rules)


def _as_stored(value: SparkColumn, column: Column, rules: RowRules) -> SparkColumn:
    """As a reader will find it. A required column keeps an empty value, for the checks to name."""
    value = at_its_length(value, column)
    if column.name in rules.never_empty and column.nullable:
        return F.when(F.length(value) > 0, value)
    return value


def rank_of(values: Sequence[SparkColumn]) -> SparkColumn:
    """Its fields are r0, r1 and so on. The last is there because a struct needs one."""
    return F.struct(*(each.alias(f"r{n}") for n, each in enumerate(values)), F.lit(0).alias("r"))


def _field(given: DataFrame, name: str, asker: str) -> T.StructField:
    fields = [f for f in given.schema if f.name == name] or [
        f for f in given.schema if f.name.lower() == name.lower()
    ]
    if len(fields) != 1:
        raise ConfigError(
            f"{asker} needs the column {name!r}, and the changes have {len(fields)} of that name. "
            f"{suggestion(name, given.columns)}"
        )
    return fields[0]


def _is_delete(given: DataFrame, deleted: str | None) -> SparkColumn:
    is_delete = F.coalesce(F.expr(deleted), F.lit(False)) if deleted else F.lit(False)
    if deleted and not isinstance(given.select(is_delete).schema[0].dataType, T.BooleanType):
        raise ConfigError(f"deleted={deleted!r} is no condition. Give one such as \"op = 'D'\".")
    return is_delete


def _require_nothing_lost(given: DataFrame, columns: Sequence[Column], job: Upsert) -> None:
    for new in changes_to_hold(columns, fields_to_store(given, columns, job), lambda *_: False):
        if isinstance(new, AddedField):
            hint = "" if new.parent else suggestion(new.name, [column.name for column in columns])
            raise ConfigError(
                f"The table has no column {'.'.join((*new.parent, new.name))!r}, so its values "
                "would be lost. Drop it from the changes, or pass merge_schema=True "
                f"(--merge-schema) to add it. {hint}"
            )
