"""The export job."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import click

from dv_spark.cli.failures import reported
from dv_spark.cli.output import json_option
from dv_spark.cli.scan import queried, report_written, sql_option
from dv_spark.cli.spark import spark_options, spark_session, task_progress
from dv_spark.cli.table_options import snapshot_options


@click.command()
@snapshot_options
@click.argument("output")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["parquet", "orc", "json", "csv"]),
    default="parquet",
    show_default=True,
)
@click.option("--partition-by", multiple=True, metavar="COLUMN", help="May be repeated.")
@sql_option
@spark_options
@json_option
def export(
    output: str,
    file_format: str,
    partition_by: Sequence[str],
    sql: str | None,
    master: str | None,
    conf: Mapping[str, str],
    as_json: bool,
    **snapshot: Any,
) -> None:
    """Write the live rows of TABLE as plain files to the new folder OUTPUT."""
    with reported(as_json), spark_session("dv-spark export", master, conf) as spark:
        began = time.perf_counter()
        with task_progress(spark, "Exporting"):
            writer = queried(spark, snapshot, sql).write.format(file_format)
            if file_format == "csv":
                # Spark's defaults trim strings, cut timestamps and escape unlike RFC 4180.
                writer.options(header=True, escape='"', ignoreLeadingWhiteSpace=False)
                writer.options(ignoreTrailingWhiteSpace=False)
            if file_format in ("csv", "json"):
                moment = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"
                writer.options(timestampFormat=f"{moment}XXX", timestampNTZFormat=moment)
            writer.save(output, mode="errorifexists", partitionBy=list(partition_by) or None)
        report_written(output, began, as_json)
