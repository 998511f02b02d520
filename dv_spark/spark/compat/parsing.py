"""Asks the session's own parser what a name or a statement says."""

from pyspark.errors import ParseException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from dv_spark.spark.compat.jvm import class_of, items, jvm_of, query_execution, session_state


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


def columns_read_by(frame: DataFrame, sql: str) -> list[str]:
    """Those of the frame that an expression resolves to, also from within a subquery."""
    source = query_execution(frame).analyzed()
    node, names = query_execution(frame.select(F.expr(sql))).analyzed(), []
    while node.children().size() == 1 and not node.fastEquals(source):
        read = node.references().intersect(source.outputSet())
        names += [attribute.name() for attribute in items(read.toSeq())]
        node = node.children().head()
    return names


def names_in_expression(spark: SparkSession, sql: str) -> list[list[str]]:
    """The parts of each name that may be a column."""
    parsed = session_state(spark).sqlParser().parseExpression(sql)
    plans = jvm_of(spark).org.apache.spark.sql.catalyst.plans.logical
    holder = plans.Filter(parsed, plans.OneRowRelation())
    # A subquery may name a column of the query around it.
    pending, names = [holder, *items(holder.subqueriesAll())], []
    while pending:
        node = pending.pop()
        pending += items(node.children())
        for leaf in (
            leaf for each in items(node.expressions()) for leaf in items(each.collectLeaves())
        ):
            if class_of(leaf) in ("UnresolvedAttribute", "UnresolvedNamedLambdaVariable"):
                names.append(list(items(leaf.nameParts())))
    return names
