"""The arguments that choose a table and one of its snapshots."""

from collections.abc import Callable
from typing import Any, TypedDict, TypeVar

import click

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


def snapshot_options(command: Command) -> Command:
    for option in (
        click.option(
            "--relocate", is_flag=True, help="Read an Iceberg table that was copied or moved."
        ),
        catalog_option,
        click.option("--timestamp", help="Read the table as it was at this time."),
        click.option(
            "--version", help="Read this Delta version, or this Iceberg snapshot, branch or tag."
        ),
        click.argument("table"),
    ):
        command = option(command)
    return command
