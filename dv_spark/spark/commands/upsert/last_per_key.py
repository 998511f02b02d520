"""Evaluates an upsert's changes once, fits them to the table, and keeps each key's last one."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dv_spark.errors import ConfigError, suggestion
from dv_spark.model.schema import Column
from dv_spark.spark.commands.upsert.casts import fitted

IS_DELETE = "is_delete"


def quoted(name: str) -> SparkColumn:
    return F.col("`" + name.replace("`", "``") + "`")


@dataclass(frozen=True)
class Changes:
    """One row for each key. The table's columns are called c0, c1 and so on, then `IS_DELETE`."""

    rows: DataFrame
    keys: list[str]
    count: int
    deletes: int

    @classmethod
    def of(
        cls,
        given: DataFrame,
        columns: Sequence[Column],
        keys: Sequence[Column],
        order_by: Sequence[str],
        deleted: str | None,
    ) -> "Changes":
        is_delete = F.coalesce(F.expr(deleted), F.lit(False)) if deleted else F.lit(False)
        order = [_field(given, name, "order_by") for name in order_by]
        values = [fitted(_field(given, c.name, "The table"), c) for c in columns]
        _require_nothing_lost(given, columns, [field.name for field in order], is_delete)
        by_name = {column.name.lower(): column for column in columns}
        ranks = [
            fitted(f, by_name[f.name.lower()]) if f.name.lower() in by_name else quoted(f.name)
            for f in order
        ]
        rows = given.select(
            *(value.alias(f"c{index}") for index, value in enumerate(values)),
            F.struct(
                *(rank.alias(f"r{index}") for index, rank in enumerate(ranks)), F.lit(0).alias("r")
            ).alias("rank"),
            is_delete.alias(IS_DELETE),
        )
        if not isinstance(rows.schema[IS_DELETE].dataType, T.BooleanType):
            raise ConfigError(
                f"deleted={deleted!r} is no condition. Give one such as \"op = 'D'\"."
            )
        names = [f"c{columns.index(key)}" for key in keys]
        window = Window.partitionBy(*names).orderBy(F.desc("rank"))
        earlier = F.lead("rank").over(window)
        whole = window.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
        is_unranked = F.lit(False)
        for index in range(len(order)):
            is_unranked |= F.max(F.col(f"rank.r{index}").isNull()).over(whole)
        is_tied = earlier.isNotNull() & ((earlier == F.col("rank")) | is_unranked)
        last = rows.withColumns({"is_tied": is_tied, "nth": F.row_number().over(window)})
        # A checkpoint, unlike a cache, fails rather than evaluate the changes a second time.
        last = last.where("nth = 1").drop("nth", "rank").localCheckpoint()
        tied_key = F.first(F.when(F.col("is_tied"), F.struct(*names)), ignorenulls=True)
        count, deletes, tie = last.select(F.count("*"), F.count_if(IS_DELETE), tied_key).collect()[
            0
        ]
        if tie is not None:
            key = ", ".join(f"{k.name}={value!r}" for k, value in zip(keys, tie, strict=True))
            advice = "Make order_by unique and not null for each key" if order else "Give order_by"
            raise ConfigError(
                f"The key {key} changes more than once, and no change is the last. {advice}."
            )
        return cls(last.drop("is_tied"), names, count, deletes)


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


def _require_nothing_lost(
    given: DataFrame, columns: Sequence[Column], order_by: Sequence[str], is_delete: SparkColumn
) -> None:
    given.select(is_delete).schema  # noqa: B018 (This raises if the condition itself is wrong.)
    known = {name.lower() for name in (*(column.name for column in columns), *order_by)}
    for name in (name for name in given.columns if name.lower() not in known):
        try:
            given.drop(name).select(is_delete).schema  # noqa: B018
        except AnalysisException:
            continue
        raise ConfigError(
            f"The table has no column {name!r}, so its values would be lost. Drop it from the "
            f"changes, or add it to the table. {suggestion(name, [c.name for c in columns])}"
        )
