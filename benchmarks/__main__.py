"""Runs the workloads, prints their figures as Markdown, and draws the chart."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from benchmarks import chart, equality, local, planning, remote
from benchmarks.measure import Figure

WORKLOADS = {
    "sums": local.sums,
    "runs": local.runs,
    "join": local.join,
    "wide": local.wide,
    "rewrite": local.rewrite,
    "python": local.python,
    "memory": local.memory,
    "s3": remote.run,
    "planning": planning.run,
    "spark-planning": planning.on_spark,
    "equality": equality.run,
}


@click.command()
@click.argument("workloads", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--data", type=Path, default=".cache/benchmark", help="Holds tables and results.")
@click.option("--rounds", default=5, show_default=True)
def main(workloads: tuple[str, ...], data: Path, rounds: int) -> None:
    """Run the named workloads, or all of them."""
    results = data.absolute() / "results"
    results.mkdir(parents=True, exist_ok=True)
    click.echo("| Workload | Query | Arm | Cache | Median seconds (range) | Peak memory | Note |")
    click.echo("|---" * 7 + "|")
    for name in workloads or WORKLOADS:
        figures = []
        for figure in WORKLOADS[name](results.parent, rounds):
            click.echo(figure)
            figures.append(asdict(figure))
        (results / f"{name}.json").write_text(json.dumps(figures))
    kept = [row for file in results.glob("*.json") for row in json.loads(file.read_text())]
    chart.draw([Figure(**row) for row in kept], results / "benchmark.svg")
    click.echo(f"\nThe chart is {results / 'benchmark.svg'}")


main()
