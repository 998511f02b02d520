"""Gives an upsert's changes the table's columns and types, and loses nothing on the way."""

from collections.abc import Sequence

from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dv_spark.errors import ConfigError, suggestion
from dv_spark.model.schema import Column, find
from dv_spark.model.transaction import RowRules
from dv_spark.spark.commands.upsert.arguments import Upsert
from dv_spark.spark.commands.upsert.bounded_text import at_its_length
from dv_spark.spark.commands.upsert.casts import fitted, spark_type
from dv_spark.spark.commands.upsert.conditions import names_in

# For a while they stand beside the table's own names.
IS_DELETE, RANK = "dv_spark_is_delete", "dv_spark_rank"


def quoted(name: str) -> SparkColumn:
    return F.col("`" + name.replace("`", "``") + "`")


def value_names(columns: Sequence[Column]) -> list[str]:
    return [f"c{index}" for index in range(len(columns))]


def instructions(given: DataFrame, job: Upsert) -> set[str]:
    """In lower case, the columns that tell how to apply a change, which a table need not store."""
    ordering = {name.lower() for name in job.order_by}
    names = ordering | (names_in(job.deleted, given.sparkSession) if job.deleted else set())
    return names - {name.lower() for name in job.keys} - (ordering if job.only_newer else set())


def in_table_shape(
    given: DataFrame, columns: Sequence[Column], rules: RowRules, job: Upsert
) -> DataFrame:
    """The table's columns under `value_names`, then `RANK` and `IS_DELETE`."""
    have, known = {n.lower() for n in given.columns}, {column.name.lower() for column in columns}
    computed = {name: sql for name, sql in rules.generated.items() if name.lower() not in have}
    fields = {c.name: _field(given, c.name, "The table") for c in columns if c.name not in computed}
    unstored = {
        name: _field(given, name, "order_by") for name in job.order_by if name.lower() not in known
    }
    _require_nothing_lost(given, columns, instructions(given, job))
    is_delete = F.coalesce(F.expr(job.deleted), F.lit(False)) if job.deleted else F.lit(False)
    rows = given.select(
        *(
            at_its_length(fitted(fields[c.name], c), c).alias(c.name)
            for c in columns
            if c.name in fields
        ),
        *map(quoted, {field.name for field in unstored.values()}),
        is_delete.alias(IS_DELETE),
    )
    if not isinstance(rows.schema[IS_DELETE].dataType, T.BooleanType):
        raise ConfigError(
            f"deleted={job.deleted!r} is no condition. Give one such as \"op = 'D'\"."
        )
    needed_by_deletes = {name.lower() for name in (*job.keys, *job.order_by)}

    def value(column: Column) -> SparkColumn:
        if column.name not in computed:
            return quoted(column.name)
        result = at_its_length(F.expr(computed[column.name]).cast(spark_type(column)), column)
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


def _require_nothing_lost(given: DataFrame, columns: Sequence[Column], unstored: set[str]) -> None:
    known = unstored | {column.name.lower() for column in columns}
    for field in given.schema:
        if field.name.lower() not in known and not isinstance(field.dataType, T.NullType):
            raise ConfigError(
                f"The table has no column {field.name!r}, so its values would be lost. Drop it "
                "from the changes, or pass merge_schema=True (--merge-schema) to add it. "
                f"{suggestion(field.name, [column.name for column in columns])}"
            )
