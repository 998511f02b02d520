"""`dv-spark inspect`."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click
from rich.filesize import decimal as size_text

from dv_spark.cli.failures import reported
from dv_spark.cli.output import json_option, print_json, print_table, say
from dv_spark.cli.spark import conf_option
from dv_spark.cli.table_options import SnapshotOptions, request_with, snapshot_options
from dv_spark.cli.verbosity import verbose_option
from dv_spark.errors import counted
from dv_spark.planning.deletion_summary import Summary, summarise
from dv_spark.planning.table_view import open_table

if TYPE_CHECKING:
    from typing_extensions import Unpack

_BAR_WIDTH = 40


@click.command()
@snapshot_options
@click.option("--top", type=click.IntRange(0), default=10, show_default=True, help="Files to list.")
@conf_option
@json_option
@verbose_option
def inspect(
    top: int, conf: Mapping[str, str], as_json: bool, **snapshot: Unpack[SnapshotOptions]
) -> None:
    """Show how much of TABLE is deleted, and which files are most worth compacting.

    It reads only metadata, and needs no Spark.
    """
    with reported(as_json):
        view = open_table(request_with(conf, **snapshot))
        summary = summarise(view.snapshot, top)
    command = _purge_command(snapshot, summary["min_deleted"])
    if as_json:
        print_json({**summary, "purge_command": command})
        return
    _print(summary)
    if command:
        # The settings are not repeated, since they may hold secrets.
        say(f"\nTo rewrite the files{', with the same --conf' if conf else ''}:\n\n  {command}")


def _purge_command(options: SnapshotOptions, min_deleted: float | None) -> str | None:
    """None for a past or a relocated snapshot, which a purge cannot change."""
    is_past = options["version"] is not None or options["timestamp"] is not None
    if min_deleted is None or is_past or options["relocate"]:
        return None
    table, catalog = options["table"], options["catalog"]
    words = ["--min-deleted", str(min_deleted)] if min_deleted else []
    words += ["--catalog", catalog] if catalog else []
    words = [*words, "--", table] if table.startswith("-") else [table, *words]
    return shlex.join(["dv-spark", "purge", *words])


def _print(summary: Summary) -> None:
    rows, deleted = summary["rows"], summary["rows_deleted"]
    say(f"{summary['table']!r} at version {summary['version']}")
    say(f"{counted(summary['files'], 'file')}, {size_text(summary['bytes'])}.")
    verb = "deletes" if summary["vectors"] == 1 else "delete"
    say(
        f"{counted(summary['vectors'], 'vector')} {verb} {deleted:,} of {counted(rows, 'row')} "
        f"({deleted / max(rows, 1):.1%}), about {size_text(summary['bytes_reclaimable'])}."
    )
    if count := summary["files_without_row_count"]:
        say(f"That leaves out the rows of {counted(count, 'file')} without a row count.")
    if count := summary["files_with_delete_files"]:
        files = counted(count, "file")
        say(f"Delete files apply to {files}. Metadata cannot tell what they delete.")
    say()
    most = max(*summary["histogram"].values(), 1)
    print_table(
        ["deleted", "files", ""],
        [
            (bucket, f"{count:,}", "#" * -(-_BAR_WIDTH * count // most))
            for bucket, count in summary["histogram"].items()
        ],
    )
    if summary["candidates"]:
        say("\nMost worth compacting:\n")
        print_table(
            ["frees", "deleted", "file"],
            [
                (
                    size_text(file["bytes_reclaimable"]),
                    f"{file['rows_deleted'] / file['rows']:.1%}",
                    file["path"].removeprefix(f"{summary['table']}/"),
                )
                for file in summary["candidates"]
            ],
        )
