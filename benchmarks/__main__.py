"""Runs the workloads, prints their figures as Markdown, and draws the chart."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from benchmarks import chart
from benchmarks.measure import Figure
from benchmarks.workloads import WORKLOADS, run_workload


@click.command()
@click.argument("workloads", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--data", type=Path, default=".cache/benchmark", help="Holds tables and results.")
@click.option("--rounds", default=5, show_default=True)
def main(workloads: tuple[str, ...], data: Path, rounds: int) -> None:
    """Run the named workloads, or all of them. tpch also draws the chart."""
    results = data.absolute() / "results"
    results.mkdir(parents=True, exist_ok=True)
    click.echo("| Workload | Query | Arm | Cache | Median seconds (range) | Peak memory | Note |")
    click.echo("|---" * 7 + "|")
    for name in workloads or WORKLOADS:
        # A JVM keeps the settings of its first session, so each workload gets its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures = pool.submit(run_workload, name, results.parent, rounds).result()
        (results / f"{name}.json").write_text(json.dumps(figures))
        if name == "tpch":
            chart.draw([Figure(**row) for row in figures], results / "benchmark.svg")
            click.echo(f"The chart is {results / 'benchmark.svg'}", err=True)


if __name__ == "__main__":
    main()
