"""`dv-spark scan`."""

import time
from collections.abc import Mapping

import click

import dv_spark
from dv_spark.cli.failures import reported
from dv_spark.cli.output import json_option, print_json, print_table, say
from dv_spark.cli.spark import spark_options, spark_session, task_progress

_VIEW = "t"


@click.command()
@click.argument("table")
@click.option("--sql", metavar="QUERY", help=f"A query, in which the table is called {_VIEW}.")
@click.option("--output", metavar="PATH", help="Write the result as Parquet to this new folder.")
@click.option("--version", help="Read this Delta version, or this Iceberg snapshot, branch or tag.")
@click.option("--timestamp", help="Read the table as it was at this time.")
@click.option("--catalog", metavar="NAME", help="Look TABLE up in this Iceberg catalog.")
@click.option("--relocate", is_flag=True, help="Read an Iceberg table that was copied or moved.")
@click.option(
    "--limit", type=click.IntRange(0, 1 << 30), default=20, show_default=True, help="Rows to print."
)
@spark_options
@json_option
def scan(
    table: str,
    sql: str | None,
    output: str | None,
    version: str | None,
    timestamp: str | None,
    catalog: str | None,
    relocate: bool,
    limit: int,
    master: str | None,
    conf: Mapping[str, str],
    as_json: bool,
) -> None:
    """Print or write the live rows of TABLE, or the result of a query over them."""
    with reported(as_json), spark_session("dv-spark scan", master, conf) as spark:
        began = time.perf_counter()
        with task_progress(spark, "Scanning"):
            result = dv_spark.read(
                spark,
                table,
                version=version,
                timestamp=timestamp,
                catalog=catalog,
                relocate=relocate,
            )
            if sql is not None:
                dv_spark.install(spark)
                result.createOrReplaceTempView(_VIEW)
                result = spark.sql(sql)
            if output is None:
                rows = result.limit(limit + 1).collect()
            else:
                result.write.mode("errorifexists").parquet(output)
        seconds = round(time.perf_counter() - began, 2)

        if output is not None and as_json:
            print_json({"output": output, "seconds": seconds})
        elif output is not None:
            say(f"Wrote {output} in {seconds} s.")
        elif as_json:
            shown = {"columns": result.columns, "rows": [list(row) for row in rows[:limit]]}
            print_json({**shown, "truncated": len(rows) > limit, "seconds": seconds})
        else:
            print_table(result.columns, rows[:limit])
            if len(rows) > limit:
                say(f"Only the first {limit} rows are shown. Use --limit or --output for more.")
