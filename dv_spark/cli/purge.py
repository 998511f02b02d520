"""`dv-spark purge`."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click
from rich.filesize import decimal as size_text

import dv_spark
from dv_spark.cli.failures import reported
from dv_spark.cli.output import json_option, print_json, say
from dv_spark.cli.spark import SparkOptions, spark_options, spark_session, task_progress
from dv_spark.cli.table_options import catalog_option
from dv_spark.cli.verbosity import verbose_option
from dv_spark.errors import ConfigError

if TYPE_CHECKING:
    from dv_spark.spark.commands.purge.command import PurgeResult

_EXAMPLE = """'[["day", "<", "2026-01-01"]]'"""


@click.command()
@click.argument("table")
@click.option(
    "--min-deleted",
    type=click.FloatRange(0, 1),
    default=0.0,
    metavar="SHARE",
    help="Leave files with a smaller share of deleted rows, such as 0.2.",
)
@click.option("--filters", metavar="JSON", help=f"Only files that may match, such as {_EXAMPLE}.")
@catalog_option
@click.option("--dry-run", is_flag=True, help="Show the files and bytes, and write nothing.")
@spark_options
@json_option
@verbose_option
def purge(filters: str | None, session: SparkOptions, as_json: bool, **arguments: Any) -> None:
    """Rewrite the files of TABLE without their deleted rows. Readers see no change."""
    with reported(as_json):
        parsed = _parsed(filters)
        with spark_session("dv-spark purge", session) as spark, task_progress(spark, "Purging"):
            result = dv_spark.purge(spark, filters=parsed, **arguments)
    if as_json:
        print_json({**asdict(result), "dry_run": arguments["dry_run"]})
    else:
        _print(result, arguments["dry_run"])


def _parsed(filters: str | None) -> Any:
    try:
        # As text, a number keeps every digit on its way to a decimal column.
        return None if filters is None else json.loads(filters, parse_float=str)
    except (ValueError, RecursionError):
        raise ConfigError(f"--filters is not JSON. Write it like {_EXAMPLE}.") from None


def _print(result: PurgeResult, dry_run: bool) -> None:
    if result.version is None and not result.files_removed:
        say("No file needs to be rewritten.")
        return
    about = "about " if dry_run else ""
    if dry_run:
        say("A dry run: nothing was written. It would have changed:")
    else:
        say(f"Committed version {result.version}.")
    say(f"  rows purged: {result.rows_purged:,}")
    say(f"  files removed: {result.files_removed:,} ({size_text(result.bytes_removed)})")
    say(f"  files added: {about}{result.files_added:,} ({size_text(result.bytes_added)})")
    say(f"  vectors retired: {result.vectors_retired:,}")
    if result.files_removed and not dry_run:
        say("The old files stay in storage until VACUUM or snapshot expiry removes them.")
