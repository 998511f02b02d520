"""`dv-spark demo`."""

from __future__ import annotations

import shlex
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import click

import dv_spark
from dv_spark.cli.demo_table import build_demo_table
from dv_spark.cli.failures import reported
from dv_spark.cli.output import json_option, print_json, print_table, say
from dv_spark.cli.spark import SparkOptions, spark_session, task_progress
from dv_spark.cli.verbosity import verbose_option

if TYPE_CHECKING:
    from pyspark.sql import Row, SparkSession

    from dv_spark.spark.bridge.query_metrics import ScanMetrics

_PREDICATE = "status = 'cancelled'"
_QUERY = "SELECT region, count(id) AS orders, sum(amount) AS total FROM t GROUP BY 1 ORDER BY 1"
_POSITIONS_SHOWN = 4
_CHANGES_SHOWN = 3
_SETTINGS = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "1"}


class _File(TypedDict):
    file: str
    rows: int | None
    deleted: int
    vector_offset: int | None
    vector_bytes: int
    first_deleted: list[int]


class _Report(TypedDict):
    delete: dict[str, Any]
    files: list[_File]
    query: str
    result: list[Row]
    fetched: ScanMetrics
    changes: int
    first_changes: list[Row]
    purge: dict[str, Any]


@click.command()
@click.option(
    "--keep",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Leave the table, as it is after the delete, in this new folder.",
)
@json_option
@verbose_option
def demo(keep: Path | None, as_json: bool) -> None:
    """Delete rows from a small table on local Spark, read the changes, and purge it."""
    if keep is not None and keep.exists():
        raise click.BadParameter("it exists already; name a new folder", param_hint="--keep")
    with (
        reported(as_json),
        tempfile.TemporaryDirectory(prefix="dv-spark-demo-") as scratch,
        spark_session("dv-spark demo", SparkOptions("local[2]", _SETTINGS)) as spark,
        task_progress(spark, "Running the demo"),
    ):
        report = _run(spark, keep or Path(scratch, "orders"), Path(scratch, "copy"))
    if as_json:
        print_json(report)
        return
    _print(report)
    if keep is not None:
        table = shlex.quote(str(keep.absolute()))
        say("\nThe purge ran on a copy, so your table still has its vectors. Try:\n")
        say(f"  dv-spark history {table}\n  dv-spark changes {table} --since 0")


def _run(spark: SparkSession, root: Path, copy: Path) -> _Report:
    from dv_spark.spark.bridge.query_metrics import scan_metrics

    try:
        build_demo_table(root)
    except OSError as error:
        raise dv_spark.DvError(f"Cannot build the table: {error}. Name another folder.") from None
    deleted = dv_spark.delete(spark, root, _PREDICATE)
    dv_spark.read(spark, root).createOrReplaceTempView("t")
    result = spark.sql(_QUERY)
    rows = result.collect()
    changes = dv_spark.changes(spark, root, since=0).drop("_commit_timestamp", "_change_ordinal")
    changed = sorted(changes.collect())
    return {
        "delete": asdict(deleted),
        "files": _files(root),
        "query": _QUERY,
        "result": rows,
        "fetched": scan_metrics(result),
        "changes": len(changed),
        "first_changes": changed[:_CHANGES_SHOWN],
        "purge": asdict(dv_spark.purge(spark, shutil.copytree(root, copy))),
    }


def _files(root: Path) -> list[_File]:
    plan = dv_spark.plan(root)
    return [
        {
            "file": Path(file.path).name,
            "rows": file.num_rows,
            "deleted": file.dv.cardinality,
            "vector_offset": file.dv.offset,
            "vector_bytes": file.dv.size,
            "first_deleted": list(plan.load_vector(file))[:_POSITIONS_SHOWN],
        }
        for file in sorted(plan.files, key=lambda file: file.path)
        if file.dv
    ]


def _print(report: _Report) -> None:
    files, fetched, purge = report["files"], report["fetched"], report["purge"]
    stored = sum(file["rows"] or 0 for file in files)
    say(f"A Delta table has {stored:,} orders in {len(files)} files.")

    say(f'\n1. Delete: dv_spark.delete(spark, table, "{_PREDICATE}")\n')
    print_table(
        ["file", "rows", "deleted", "vector bytes", "first positions"],
        [
            (f["file"], f["rows"], f["deleted"], f["vector_bytes"], f["first_deleted"])
            for f in files
        ],
    )
    say("\nNo file was rewritten. Each got a vector, which lists its deleted rows.")

    say("\n2. Query what is left: dv_spark.read(spark, table), grouped by region\n")
    _print_rows(report["result"])
    say(
        f"\nExecutors checked {fetched['vectors_read']} vectors, "
        f"and dropped {fetched['rows_deleted']:,} of {stored:,} rows."
    )

    say("\n3. See what changed: dv_spark.changes(spark, table, since=0)\n")
    _print_rows(report["first_changes"])
    say(f"\nThese are the first of {report['changes']:,} rows, found from the vectors.")

    say("\n4. Purge: dv_spark.purge(spark, table)\n")
    say(
        f"It rewrote {purge['files_removed']} files without their {purge['rows_purged']:,} deleted "
        f"rows, and retired {purge['vectors_retired']} vectors.\n"
        "Readers see no change. The old files stay until VACUUM removes them."
    )


def _print_rows(rows: list[Row]) -> None:
    print_table(list(rows[0].asDict()), rows)
