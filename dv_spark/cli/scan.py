"""`dv-spark scan`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

import dv_spark
from dv_spark.cli.failures import reported
from dv_spark.cli.output import json_option, print_json, print_table, say
from dv_spark.cli.spark import SparkOptions, spark_options, spark_session, task_progress
from dv_spark.cli.table_options import SnapshotOptions, snapshot_options
from dv_spark.cli.verbosity import verbose_option

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from typing_extensions import Unpack

_VIEW = "t"

sql_option = click.option(
    "--sql", metavar="QUERY", help=f"A query, in which the table is called {_VIEW}."
)
limit_option = click.option(
    "--limit", type=click.IntRange(0, 1 << 30), default=20, show_default=True, help="Rows to print."
)


@click.command()
@snapshot_options
@sql_option
@click.option("--output", metavar="PATH", help="Write the result as Parquet to this new folder.")
@limit_option
@spark_options
@json_option
@verbose_option
def scan(
    sql: str | None,
    output: str | None,
    limit: int,
    session: SparkOptions,
    as_json: bool,
    **snapshot: Unpack[SnapshotOptions],
) -> None:
    """Print or write the live rows of TABLE, or the result of a query over them."""
    with reported(as_json), spark_session("dv-spark scan", session) as spark:
        began = time.perf_counter()
        with task_progress(spark, "Scanning"):
            result = queried(spark, snapshot, sql)
            if output is None:
                rows = result.limit(limit + 1).collect()
            else:
                result.write.mode("errorifexists").parquet(output)

        if output is not None:
            report_written(output, began, as_json)
        else:
            report_rows(result.columns, rows, limit, began, as_json)


def queried(spark: SparkSession, snapshot: SnapshotOptions, sql: str | None) -> DataFrame:
    return through_sql(dv_spark.read(spark, **snapshot), sql)


def through_sql(rows: DataFrame, sql: str | None) -> DataFrame:
    if sql is None:
        return rows
    dv_spark.install(rows.sparkSession)
    rows.createOrReplaceTempView(_VIEW)
    return rows.sparkSession.sql(sql)


def report_rows(
    columns: list[str], rows: Sequence[Sequence[object]], limit: int, began: float, as_json: bool
) -> None:
    """A row beyond the limit shows that there are more."""
    if as_json:
        shown = {"columns": columns, "rows": [list(row) for row in rows[:limit]]}
        print_json({**shown, "truncated": len(rows) > limit, "seconds": _since(began)})
    else:
        print_table(columns, rows[:limit])
        report_cut(rows, limit)


def report_cut(rows: Sequence[object], limit: int) -> None:
    if len(rows) > limit:
        shown = "row is" if limit == 1 else f"{limit} rows are"
        cut = f"Only the first {shown} shown" if limit else "No rows are shown"
        say(f"{cut}. Use --limit or --output for more.")


def report_written(output: str, began: float, as_json: bool) -> None:
    if as_json:
        print_json({"output": output, "seconds": _since(began)})
    else:
        say(f"Wrote {output} in {_since(began)} s.")


def _since(began: float) -> float:
    return round(time.perf_counter() - began, 2)
