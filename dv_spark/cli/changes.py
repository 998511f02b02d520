"""`dv-spark changes`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource
from rich.console import Console

import dv_spark
from dv_spark.cli.export import file_options, save
from dv_spark.cli.failures import reported
from dv_spark.cli.output import json_option, print_table, say
from dv_spark.cli.points import read_point
from dv_spark.cli.scan import limit_option, report_cut, report_rows, report_written, through_sql
from dv_spark.cli.spark import SparkOptions, spark_options, spark_session, task_progress
from dv_spark.cli.table_options import table_options
from dv_spark.cli.verbosity import verbose_option
from dv_spark.errors import suggestion
from dv_spark.model.schema import backquoted

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, Row, SparkSession

_TYPE, _ORDINAL = "_change_type", "_change_ordinal"
_ADDED = (_TYPE, "_commit_version", "_commit_timestamp", _ORDINAL)
_IMAGES = ("update_preimage", "update_postimage")
_OLD_ROWS = ("delete", "update_preimage")
_TYPES = {"update": _IMAGES} | {name: (name,) for name in ("insert", "delete", *_IMAGES)}


def _names(_: click.Context, __: click.Parameter, lists: Sequence[str]) -> list[str]:
    names = [name.strip() for listed in lists for name in listed.split(",")]
    if not all(names):
        raise click.BadParameter("a name is empty")
    return list(dict.fromkeys(names))


def _types(context: click.Context, parameter: click.Parameter, lists: Sequence[str]) -> list[str]:
    names = [name.lower() for name in _names(context, parameter, lists)]
    if unknown := [name for name in names if name not in _TYPES]:
        raise click.BadParameter(f"there is no {unknown[0]!r}. {suggestion(unknown[0], _TYPES)}")
    return [kind for name in names for kind in _TYPES[name]]


_list_option = partial(click.option, multiple=True, callback=_names, metavar="COLUMNS")


@click.command()
@table_options
@click.option("--since", metavar="POINT", help="The start, left out. [default: the beginning]")
@click.option("--until", metavar="POINT", help="The end, included. [default: the present]")
@_list_option("--keys", "--key", help="Show a delete and an insert of one key as an update.")
@_list_option("--type", "types", callback=_types, metavar="TYPES", help="insert, delete or update.")
@click.option("--where", metavar="PREDICATE", help="Only rows for which this Spark SQL is true.")
@_list_option("--columns", help="Only these of the table's columns.")
@click.option("--sql", metavar="QUERY", help="A query, in which the changes are called t.")
@limit_option
@click.option("--output", metavar="PATH", help="Write all rows to this new folder.")
@file_options
@spark_options
@json_option
@verbose_option
def changes(
    since: str | None,
    until: str | None,
    keys: list[str],
    types: list[str],
    where: str | None,
    columns: list[str],
    sql: str | None,
    limit: int,
    output: str | None,
    file_format: str,
    partition_by: Sequence[str],
    session: SparkOptions,
    as_json: bool,
    **table: Any,
) -> None:
    """Print or write the rows that commits inserted into TABLE, or deleted from it.

    A POINT is a Delta version, an Iceberg snapshot id, branch or tag, or a time such as
    "2026-01-05 22:00". A time is in Spark's time zone, unless it ends in one such as Z, +01:00 or
    Europe/Paris. Lists take commas, or their option may be repeated.

    \b
    The rows that were deleted since an evening:
      dv-spark changes /data/orders --since "2026-01-05 22:00" --keys id --type delete
    """
    _refuse_idle_options(output)
    if not keys and set(types) & set(_IMAGES):
        raise click.UsageError("Updates need --keys. Without, each is a delete and an insert.")
    if not keys and set(types) == {"delete"}:
        say("Without --keys, the old values of updated rows count as deletes too.", error=True)
    with reported(as_json), spark_session("dv-spark changes", session) as spark:
        began = time.perf_counter()
        with task_progress(spark, "Reading changes"):
            result = _in_range(spark, table, since, until, keys)
            result = result.where(result[_TYPE].isin(types)) if types else result
            result = result if where is None else result.where(where)
            result = _in_order(result, keys) if output is None else result
            result = through_sql(_with_columns(result, columns), sql)
            if output is not None:
                save(result, output, file_format, partition_by)
            else:
                rows = _first_rows(result, limit + 1)
        if output is not None:
            report_written(output, began, as_json)
        elif as_json or sql is not None:
            report_rows(result.columns, rows, limit, began, as_json)
        elif not rows:
            say("No changes match." if types or where else "No changes.")
        elif Console().is_terminal:
            _print_by_commit(result.columns, rows[:limit])
            report_cut(rows, limit)
        else:
            report_rows(result.columns, rows, limit, began, as_json)


def _refuse_idle_options(output: str | None) -> None:
    def is_given(name: str) -> bool:
        return click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT

    if output is None and (is_given("file_format") or is_given("partition_by")):
        raise click.UsageError("--format and --partition-by need --output.")
    if output is not None and is_given("limit"):
        raise click.UsageError("--output writes all rows. To write fewer, put LIMIT in --sql.")


def _in_range(
    spark: SparkSession,
    table: dict[str, Any],
    since: str | None,
    until: str | None,
    keys: list[str],
) -> DataFrame:
    from dv_spark.spark.conf import session_conf

    def point(flag: str, text: str | None) -> int | str | datetime | None:
        return read_point(
            flag, text, zone, lambda name: dv_spark.read(spark, version=name, **table)
        )

    zone = session_conf(spark).time_zone
    start, end = point("--since", since), point("--until", until)
    return dv_spark.changes(spark, since=start, until=end, keys=keys or None, **table)


def _in_order(rows: DataFrame, keys: Sequence[str]) -> DataFrame:
    """The two images of an update become neighbours."""
    from dv_spark.cli.cells import sortable

    by_key = (sortable(rows, backquoted(key)) for key in keys)
    return rows.orderBy(_ORDINAL, *by_key, ~rows[_TYPE].isin(*_OLD_ROWS))


def _with_columns(rows: DataFrame, columns: Sequence[str]) -> DataFrame:
    own = [backquoted(name) for name in columns if name.lower() not in _ADDED]
    return rows.select(*own, *_ADDED) if columns else rows


def _first_rows(rows: DataFrame, count: int) -> list[Row]:
    from dv_spark.cli.cells import legible_rows

    return legible_rows(rows, count)


def _print_by_commit(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A terminal has no room to repeat the commit in each row."""
    at = columns.index(_TYPE)
    for (version, moment, _), of_commit in groupby(rows, lambda row: row[at + 1 :]):
        say(f"\nVersion {version}, at {moment}")
        print_table([_TYPE, *columns[:at]], [(row[at], *row[:at]) for row in of_commit])
