"""Asks the session's own parser what a name or a statement says."""

from pyspark.errors import ParseException
from pyspark.sql import SparkSession

from dv_spark.spark.compat.jvm import items, session_state


def name_parts(spark: SparkSession, name: str) -> list[str]:
    return list(items(session_state(spark).sqlParser().parseMultipartIdentifier(name)))


def provider_of_new_table(spark: SparkSession, statement: str) -> str | None:
    """In lower case, for a CREATE TABLE that neither replaces a table nor is LIKE one."""
    try:
        plan = session_state(spark).sqlParser().parsePlan(statement)
    except ParseException:
        return None
    if plan.getClass().getSimpleName() not in ("CreateTable", "CreateTableAsSelect"):
        return None
    provider = plan.tableSpec().provider()
    return str(provider.get()).lower() if provider.isDefined() else None
