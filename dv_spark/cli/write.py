"""`dv-spark delete`, `upsert` and `migrate`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import click

import dv_spark
from dv_spark.cli.failures import reported
from dv_spark.cli.output import json_option, print_json, say
from dv_spark.cli.spark import SparkOptions, spark_options, spark_session, task_progress
from dv_spark.cli.table_options import catalog_option
from dv_spark.cli.verbosity import verbose_option


def _writer_options(command: Callable[..., None]) -> Callable[..., None]:
    upgrade = "Allow the one-way change of the table's format that vectors need."
    for option in (
        verbose_option,
        json_option,
        spark_options,
        click.option("--dry-run", is_flag=True, help="Show what would change, and write nothing."),
        click.option("--upgrade", is_flag=True, help=upgrade),
        catalog_option,
    ):
        command = option(command)
    return command


@click.command()
@click.argument("table")
@click.argument("predicate")
@click.option(
    "--delete-mode",
    type=click.Choice(["dv", "pos"]),
    default="dv",
    show_default=True,
    help="pos keeps an Iceberg table at format version 2.",
)
@_writer_options
def delete(**arguments: Any) -> None:
    """Delete the rows of TABLE for which the Spark SQL PREDICATE is true."""
    _run(dv_spark.delete, **arguments)


@click.command()
@click.argument("table")
@click.argument("changes")
@click.option(
    "--key", "keys", multiple=True, required=True, metavar="COLUMN", help="May be repeated."
)
@click.option("--order-by", multiple=True, metavar="COLUMN", help="A key's last change by it wins.")
@click.option("--deleted", metavar="PREDICATE", help="True for the changes that are deletes.")
@click.option(
    "--delete-mode", type=click.Choice(["dv", "pos", "eq"]), default="dv", show_default=True
)
@click.option("--partition-by", multiple=True, metavar="FIELD", help="For a table that is created.")
@click.option("--app-id", help="With --batch-id, makes a repeated batch do nothing.")
@click.option("--batch-id", type=int)
@click.option("--merge-schema", is_flag=True, help="Add new columns, and widen types.")
@click.option(
    "--only-newer", is_flag=True, help="Skip changes that are no newer than the table's rows."
)
@click.option(
    "--format",
    type=click.Choice(["delta", "iceberg"], case_sensitive=False),
    help="For a table that is created.",
)
@_writer_options
def upsert(partition_by: Sequence[str], **arguments: Any) -> None:
    """Apply the Parquet, ORC, CSV or JSON Lines file CHANGES to TABLE, by key."""
    _run(dv_spark.upsert, partition_by=partition_by or None, **arguments)


@click.command()
@click.argument("table")
@click.option("--to", type=click.Choice(["dv", "pos"]), default="dv", show_default=True)
@_writer_options
def migrate(**arguments: Any) -> None:
    """Turn the delete files of the Iceberg TABLE into vectors, or into position files."""
    _run(dv_spark.migrate, **arguments)


def _run(
    writer: Callable[..., Any],
    session: SparkOptions,
    as_json: bool,
    **arguments: Any,
) -> None:
    with (
        reported(as_json),
        spark_session(f"dv-spark {writer.__name__}", session) as spark,
        task_progress(spark, "Writing"),
    ):
        result = asdict(writer(spark, **arguments))
    if as_json:
        print_json({**result, "dry_run": arguments["dry_run"]})
        return
    version = result.pop("version")
    if not arguments.get("only_newer"):
        del result["skipped"]
    if arguments["dry_run"]:
        say("A dry run: nothing was written. It would have changed:")
    else:
        say("Nothing to commit." if version is None else f"Committed version {version}.")
    for name, count in result.items():
        say(f"  {name.replace('_', ' ')}: {'not counted' if count is None else format(count, ',')}")
