"""`dv-spark verify`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

import dv_spark
from dv_spark.cli.failures import ExitStatus, reported
from dv_spark.cli.output import json_option, print_json, say
from dv_spark.cli.spark import SparkOptions, spark_options, spark_session, task_progress
from dv_spark.cli.table_options import SnapshotOptions, snapshot_options
from dv_spark.cli.verbosity import verbose_option
from dv_spark.errors import counted

if TYPE_CHECKING:
    from typing_extensions import Unpack


@click.command()
@snapshot_options
@spark_options
@json_option
@verbose_option
def verify(session: SparkOptions, as_json: bool, **snapshot: Unpack[SnapshotOptions]) -> None:
    """Check every live deletion vector of TABLE, and list all problems. Exits with 1 on any."""
    with (
        reported(as_json),
        spark_session("dv-spark verify", session) as spark,
        task_progress(spark, "Verifying"),
    ):
        report = dv_spark.verify(spark, **snapshot)
    counts = report._counts
    if as_json:
        print_json({"ok": report.ok, **counts, "problems": list(map(asdict, report.problems))})
    else:
        for problem in report.problems:
            say(f"{problem.kind}: {problem.message}")
        version = "" if counts["version"] is None else f" at version {counts['version']}"
        vectors = counted(counts["vectors"] or 0, "vector")
        files = counted(counts["files"] or 0, "data file")
        found = counted(len(report.problems), "problem") if report.problems else "no problems"
        say(f"Checked {vectors} and {files}{version}, and found {found}.")
    raise click.exceptions.Exit((ExitStatus.DONE if report.ok else ExitStatus.FAILED).value)
