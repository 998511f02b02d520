"""The export job."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from dv_spark.cli.failures import reported
from dv_spark.cli.output import json_option
from dv_spark.cli.scan import queried, report_written, sql_option
from dv_spark.cli.spark import SparkOptions, spark_options, spark_session, task_progress
from dv_spark.cli.table_options import Command, SnapshotOptions, snapshot_options
from dv_spark.cli.verbosity import verbose_option

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from typing_extensions import Unpack

# Spark's defaults trim strings, cut timestamps and escape unlike RFC 4180.
_MOMENT = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"
_WHOLE_TIMES = {"timestampFormat": f"{_MOMENT}XXX", "timestampNTZFormat": _MOMENT}
_UNTRIMMED = {"ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false"}
_WRITER_OPTIONS: dict[str, dict[str, str]] = {
    "parquet": {},
    "orc": {},
    "json": _WHOLE_TIMES,
    "csv": {"header": "true", "escape": '"', **_UNTRIMMED, **_WHOLE_TIMES},
}


def file_options(command: Command) -> Command:
    formats = click.Choice(list(_WRITER_OPTIONS))
    for option in (
        click.option("--partition-by", multiple=True, metavar="COLUMN", help="May be repeated."),
        click.option("--format", "file_format", type=formats, default="parquet", show_default=True),
    ):
        command = option(command)
    return command


def save(rows: DataFrame, output: str, file_format: str, partition_by: Sequence[str]) -> None:
    writer = rows.write.format(file_format).options(**_WRITER_OPTIONS[file_format])
    writer.save(output, mode="errorifexists", partitionBy=list(partition_by) or None)


@click.command()
@snapshot_options
@click.argument("output")
@file_options
@sql_option
@spark_options
@json_option
@verbose_option
def export(
    output: str,
    file_format: str,
    partition_by: Sequence[str],
    sql: str | None,
    session: SparkOptions,
    as_json: bool,
    **snapshot: Unpack[SnapshotOptions],
) -> None:
    """Write the live rows of TABLE as plain files to the new folder OUTPUT."""
    with reported(as_json), spark_session("dv-spark export", session) as spark:
        began = time.perf_counter()
        with task_progress(spark, "Exporting"):
            save(queried(spark, snapshot, sql), output, file_format, partition_by)
        report_written(output, began, as_json)
