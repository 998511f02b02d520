"""Cancels the rows that a commit both dropped and brought, and pairs the rest by their keys.

Spark moves a filter below these steps where that changes nothing, and never a choice of columns.
"""

from collections.abc import Callable, Collection, Sequence

from pyspark.sql import Column as Expression
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from dv_spark.model.changes import ChangeType
from dv_spark.model.schema import Column
from dv_spark.planning.changes import ADDED_COLUMNS
from dv_spark.spark.commands.changes.equality import Compared

_COMMIT = ("version", "timestamp", "ordinal")
# A row may have more copies than an array can hold.
_COPIES_AT_ONCE = 4096


def net_changes(
    scan: Callable[[Sequence[Column]], DataFrame], columns: Sequence[Column], keys: Collection[str]
) -> DataFrame:
    """`scan` gives these columns and then the added ones. In between, all go by plain names."""
    compared = [Compared(column, f"c{number}") for number, column in enumerate(columns)]
    scanned = {name: column for each in compared for name, column in each.scanned.items()}
    rows = scan(list(scanned.values())).toDF(*scanned, "change", *_COMMIT)
    is_new = F.col("change").isin(ChangeType.INSERT.value, ChangeType.UPDATE_POSTIMAGE.value)
    identities = [value.alias(name) for each in compared for name, value in each.identity.items()]
    counted = rows.groupBy(*_COMMIT, *identities).agg(
        F.sum(F.when(is_new, 1).otherwise(-1)).alias("net"),
        *(aggregate for each in compared for aggregate in each.carried),
    )
    changed = _repeated(counted.where(F.col("net") != 0), F.abs("net"))
    change = _either(ChangeType.DELETE, ChangeType.INSERT)
    if keys:
        updates = _either(ChangeType.UPDATE_PREIMAGE, ChangeType.UPDATE_POSTIMAGE)
        change = F.when(_has_partner(compared, keys), updates).otherwise(change)
    result = changed.select(*(each.value for each in compared), change, *_COMMIT)
    return result.toDF(*(column.name for column in (*columns, *ADDED_COLUMNS)))


def _repeated(rows: DataFrame, copies: Expression) -> DataFrame:
    starts = F.sequence(F.lit(0), copies - 1, F.lit(_COPIES_AT_ONCE))
    length = F.least(copies - F.col("start"), F.lit(_COPIES_AT_ONCE)).cast("int")
    rows = rows.withColumn("start", F.explode(starts))
    return rows.withColumn("copy", F.explode(F.array_repeat(F.lit(0), length)))


def _either(old: ChangeType, new: ChangeType) -> Expression:
    return F.when(F.col("net") < 0, old.value).otherwise(new.value)


def _has_partner(compared: Sequence[Compared], keys: Collection[str]) -> Expression:
    """Where a key repeats, its rows pair up in the order of their values."""
    names = [(name, each.column.name in keys) for each in compared for name in each.identity]
    is_new = F.col("net") > 0
    in_turn = Window.partitionBy(*_COMMIT, *(name for name, is_key in names if is_key)).orderBy(
        is_new, *(name for name, is_key in names if not is_key)
    )
    whole = in_turn.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    deletes, inserts = (F.count(F.when(side, 1)).over(whole) for side in (~is_new, is_new))
    rank = F.row_number().over(in_turn) - F.when(is_new, deletes).otherwise(0)
    return rank <= F.least(deletes, inserts)
