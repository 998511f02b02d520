"""Cancels the rows that a commit both dropped and brought, and pairs the rest by their keys.

Spark moves a filter below these steps where that changes nothing, and never a choice of columns.
The steps are SQL over names of our own, since each `Column` object costs many calls to the JVM.
"""

from collections.abc import Callable, Collection, Sequence

from pyspark.sql import DataFrame
from pyspark.sql.functions import expr

from dv_spark.model.schema import Column
from dv_spark.planning.changes import ADDED_COLUMNS
from dv_spark.spark.commands.changes.equality import Compared

_COMMIT = ("version", "moment", "ordinal")
_NET = "sum(IF(change IN ('insert', 'update_postimage'), 1, -1)) AS net"
# In two steps, because a row may have more copies than an array can hold.
_COPIES = (
    "explode(sequence(0, abs(net) - 1, 4096)) AS copied",
    "explode(array_repeat(0, int(least(abs(net) - copied, 4096))))",
)


def net_changes(
    scan: Callable[[Sequence[Column]], DataFrame], columns: Sequence[Column], keys: Collection[str]
) -> DataFrame:
    """`scan` gives the columns that it is asked for, and then the added ones."""
    compared = [Compared(column, f"c{number}") for number, column in enumerate(columns)]
    scanned = {name: column for each in compared for name, column in each.scanned.items()}
    rows = scan(list(scanned.values())).toDF(*scanned, "change", *_COMMIT)
    if derived := {name: value for each in compared for name, value in each.derived.items()}:
        rows = rows.withColumns(derived)
    by_key = [*_COMMIT, *(n for each in compared if each.column.name in keys for n in each.groups)]
    others = [name for each in compared if each.column.name not in keys for name in each.groups]
    change = "IF(net < 0, 'delete', 'insert')"
    if keys:
        rows = rows.repartition(*by_key)  # One shuffle then serves both steps.
        image = "IF(net < 0, 'update_preimage', 'update_postimage')"
        change = f"IF({_has_partner(by_key, others)}, {image}, {change})"
    aggregates = [_NET, *(aggregate for each in compared for aggregate in each.aggregates)]
    rows = rows.groupBy(*by_key, *others).agg(*map(expr, aggregates)).where("net != 0")
    for step in _COPIES:
        rows = rows.selectExpr("*", step)
    rows = rows.selectExpr(*(each.value for each in compared), change, *_COMMIT)
    return rows.toDF(*(column.name for column in (*columns, *ADDED_COLUMNS)))


def _has_partner(by_key: Sequence[str], others: Sequence[str]) -> str:
    """Where a key repeats, its deletes and its inserts pair up in the order of their values."""
    in_turn = f"PARTITION BY {', '.join(by_key)} ORDER BY {', '.join(['net > 0', *others])}"
    whole = f"{in_turn} ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
    deletes, inserts = (f"count(IF(net {side} 0, 1, NULL)) OVER ({whole})" for side in "<>")
    rank = f"row_number() OVER ({in_turn}) - IF(net > 0, {deletes}, 0)"
    return f"{rank} <= least({deletes}, {inserts})"
