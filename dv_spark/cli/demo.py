"""`dv-spark demo`."""

import tempfile
from pathlib import Path
from typing import Any

import click

import dv_spark
from dv_spark.cli.demo_table import build_demo_table
from dv_spark.cli.failures import reported
from dv_spark.cli.output import json_option, print_json, print_table, say
from dv_spark.cli.spark import spark_session

_QUERY = "SELECT region, count(id) AS orders, sum(amount) AS total FROM t GROUP BY 1 ORDER BY 1"
_POSITIONS_SHOWN = 4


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


def _run(root: Path) -> dict[str, Any]:
    from dv_spark.spark.bridge.query_metrics import scan_metrics

    with spark_session("dv-spark demo", "local[2]", {"spark.ui.enabled": "false"}) as spark:
        build_demo_table(root)
        dv_spark.read(spark, root).createOrReplaceTempView("t")
        result = spark.sql(_QUERY)
        rows, fetched = result.collect(), scan_metrics(result)
    plan = dv_spark.plan(root)
    files = [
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


def _print(report: dict[str, Any]) -> None:
    files, fetched = report["files"], report["fetched"]
    say("\nA Delta table of orders, with the cancelled ones deleted by vectors:\n")
    print_table([name.replace("_", " ") for name in files[0]], [list(f.values()) for f in files])
    say(f"\n{report['query']}\n")
    print_table(list(report["result"][0].asDict()), report["result"])
    say(
        f"\nExecutors fetched and checked {fetched['vectors_read']} vectors "
        f"({fetched['vector_bytes']:,} bytes in {fetched['requests']} range request(s)), and "
        f"dropped {fetched['rows_deleted']:,} of {sum(file['rows'] for file in files):,} rows."
    )
