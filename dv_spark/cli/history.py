"""`dv-spark history`."""

from collections.abc import Mapping
from typing import Any

import click

from dv_spark.api.history import history_of
from dv_spark.cli.failures import reported
from dv_spark.cli.output import json_option, print_json, print_table, say, utc_text
from dv_spark.cli.spark import conf_option
from dv_spark.cli.table_options import request_with, table_options
from dv_spark.cli.verbosity import verbose_option
from dv_spark.formats.opening import open_snapshot

_UNKNOWN = "?"


@click.command()
@table_options
@click.option("--limit", type=click.IntRange(1), help="Commits to print. [default: all]")
@conf_option
@json_option
@verbose_option
def history(limit: int | None, conf: Mapping[str, str], as_json: bool, **table: Any) -> None:
    """List the commits of TABLE, newest first, with the rows and vectors that each changed.

    It reads only metadata, and needs no Spark. Times are in UTC.
    """
    with reported(as_json):
        commits = history_of(open_snapshot(request_with(conf, **table))).to_pylist()
    shown = [{**commit, "timestamp": utc_text(commit["timestamp"])} for commit in commits[:limit]]
    is_cut = len(shown) < len(commits)
    if as_json:
        print_json({"commits": shown, "truncated": is_cut})
    elif shown:
        _print(shown)
        if is_cut:
            newest, verb = ("newest", "is") if limit == 1 else (f"newest {limit:,}", "are")
            say(f"Only the {newest} of {len(commits):,} commits {verb} shown.")
    else:
        say("The table has no commits.")


def _print(commits: list[dict[str, Any]]) -> None:
    rows = [[_cell(name, value) for name, value in commit.items()] for commit in commits]
    print_table([name.replace("_", " ") for name in commits[0]], rows, ("version", "timestamp"))
    if any(None in commit.values() for commit in commits):
        say(f"{_UNKNOWN} means that the table's metadata does not tell.")


def _cell(name: str, value: object) -> object:
    if value is None:
        return _UNKNOWN
    return f"{value:,}" if isinstance(value, int) and name != "version" else value
