"""Applies the predicate of a `delete`, in which the table is called `t`."""

import re
import uuid

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from dv_spark.spark.commands.positions import Positions
from dv_spark.spark.compat import logical_plans
from dv_spark.spark.compat.jvm import (
    class_of,
    has_jvm,
    items,
    jvm_of,
    query_execution,
    session_state,
)

_NAME = "t"
_MAY_HAVE_SUBQUERY = re.compile(r"\b(select|from|table)\b", re.IGNORECASE)


def matching(predicate: str, positions: Positions) -> DataFrame:
    """Whatever else is called `t` keeps the name: a nested column, or a table of the session."""
    rows = positions.rows(positions.columns)
    if any(column.name.lower() == _NAME and column.children for column in positions.columns):
        return rows.where(F.expr(predicate))
    spark = rows.sparkSession
    if not _selects_from_the_name(spark, predicate) or spark.catalog.tableExists(_NAME):
        return rows.alias(_NAME).where(F.expr(predicate))
    numbered, plain = (f"dv_spark_{uuid.uuid4().hex}" for _ in range(2))
    try:
        rows.createTempView(numbered)
        rows.drop(*positions.names).createTempView(plain)
        # The predicate has been parsed as one expression. Its last line may be a comment.
        return spark.sql(
            f"WITH {_NAME} AS (SELECT * FROM {plain}) "
            f"SELECT * FROM {numbered} AS {_NAME} WHERE ({predicate}\n)"
        )
    finally:
        spark.catalog.dropTempView(numbered)
        spark.catalog.dropTempView(plain)


def _selects_from_the_name(spark: SparkSession, predicate: str) -> bool:
    if not _MAY_HAVE_SUBQUERY.search(predicate) or not has_jvm(spark):
        return False
    parsed = session_state(spark).sqlParser().parseExpression(predicate)
    logical = jvm_of(spark).org.apache.spark.sql.catalyst.plans.logical
    return any(
        [part.lower() for part in items(leaf.multipartIdentifier())] == [_NAME]
        for leaf in logical_plans.leaves(logical.Filter(parsed, logical.OneRowRelation()))
        if class_of(leaf) == "UnresolvedRelation"
    )


def reads_the_table(predicate: str, matches: DataFrame, location: str) -> bool:
    """Whether a subquery may read the table too, so that a new row can change an old one's fate."""
    is_local = has_jvm(matches.sparkSession)
    reads = logical_plans.sources(query_execution(matches).analyzed(), location) if is_local else []
    # Without the bridge, no leaf tells which table it reads.
    return len(reads) > 1 if reads else bool(_MAY_HAVE_SUBQUERY.search(predicate))
