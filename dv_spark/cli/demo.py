"""`dv-spark demo`."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import click

import dv_spark
from dv_spark.cli.demo_table import build_demo_table
from dv_spark.cli.failures import reported
from dv_spark.cli.output import json_option, print_json, print_table, say
from dv_spark.cli.spark import SparkOptions, spark_session

if TYPE_CHECKING:
    from pyspark.sql import Row

    from dv_spark.spark.bridge.query_metrics import ScanMetrics

_QUERY = "SELECT region, count(id) AS orders, sum(amount) AS total FROM t GROUP BY 1 ORDER BY 1"
_POSITIONS_SHOWN = 4


class _File(TypedDict):
    file: str
    rows: int | None
    deleted: int
    vector_offset: int | None
    vector_bytes: int
    first_deleted: list[int]


class _Report(TypedDict):
    files: list[_File]
    query: str
    result: list[Row]
    fetched: ScanMetrics


@click.command()
@click.option(
    "--keep",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Build the table in this new folder, and leave it there.",
)
@json_option
def demo(keep: Path | None, as_json: bool) -> None:
    """Build a small table with deletion vectors, and query it on local Spark."""
    if keep is not None and keep.exists():
        raise click.BadParameter("it exists already; name a new folder", param_hint="--keep")
    with reported(as_json), tempfile.TemporaryDirectory(prefix="dv-spark-demo-") as scratch:
        report = _run(keep or Path(scratch, "orders"))
    if as_json:
        print_json(report)
    else:
        _print(report)


def _run(root: Path) -> _Report:
    from dv_spark.spark.bridge.query_metrics import scan_metrics

    session = SparkOptions("local[2]", {"spark.ui.enabled": "false"})
    with spark_session("dv-spark demo", session) as spark:
        build_demo_table(root)
        dv_spark.read(spark, root).createOrReplaceTempView("t")
        result = spark.sql(_QUERY)
        rows, fetched = result.collect(), scan_metrics(result)
    plan = dv_spark.plan(root)
    files: list[_File] = [
        {
            "file": Path(file.path).name,
            "rows": file.num_rows,
            "deleted": file.dv.cardinality,
            "vector_offset": file.dv.offset,
            "vector_bytes": file.dv.size,
            "first_deleted": list(plan.load_vector(file))[:_POSITIONS_SHOWN],
        }
        for file in plan.files
        if file.dv
    ]
    return {"files": files, "query": _QUERY, "result": rows, "fetched": fetched}


def _print(report: _Report) -> None:
    files, fetched = report["files"], report["fetched"]
    stored = sum(file["rows"] or 0 for file in files)
    say("\nA Delta table of orders, with the cancelled ones deleted by vectors:\n")
    print_table([name.replace("_", " ") for name in files[0]], [list(f.values()) for f in files])
    say(f"\n{report['query']}\n")
    print_table(list(report["result"][0].asDict()), report["result"])
    say(
        f"\nExecutors fetched and checked {fetched['vectors_read']} vectors "
        f"({fetched['vector_bytes']:,} bytes in {fetched['requests']} range request(s)), and "
        f"dropped {fetched['rows_deleted']:,} of {stored:,} rows."
    )
