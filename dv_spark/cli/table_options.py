"""The arguments that choose a table and one of its snapshots."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict, TypeVar

import click

from dv_spark.formats.table_request import TableRequest
from dv_spark.storage.hadoop_keys import store_keys

Command = TypeVar("Command", bound=Callable[..., Any])

catalog_option = click.option(
    "--catalog", metavar="NAME", help="Look TABLE up in this Iceberg catalog."
)


class SnapshotOptions(TypedDict):
    """Their names are those of `dv_spark.read`."""

    table: str
    version: str | None
    timestamp: str | None
    catalog: str | None
    relocate: bool


def table_options(command: Command) -> Command:
    for option in (
        click.option(
            "--relocate", is_flag=True, help="Read an Iceberg table that was copied or moved."
        ),
        catalog_option,
        click.argument("table"),
    ):
        command = option(command)
    return command


def snapshot_options(command: Command) -> Command:
    for option in (
        table_options,
        click.option("--timestamp", help="Read the table as it was at this time."),
        click.option(
            "--version", help="Read this Delta version, or this Iceberg snapshot, branch or tag."
        ),
    ):
        command = option(command)
    return command


def request_with(conf: Mapping[str, str], **options: Any) -> TableRequest:
    """For a command without Spark, which still takes stores and catalogs from Spark's settings."""
    hadoop = store_keys(conf, "spark.hadoop.") | store_keys(conf)
    return TableRequest(**options, hadoop=hadoop, spark_catalogs=conf)
