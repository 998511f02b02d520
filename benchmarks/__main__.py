"""Times a sum and a grouped sum in each arm, and checks every answer."""

import os
import statistics
import sys
import time
from pathlib import Path

import click
import pyarrow as pa
from pyspark.sql import SparkSession

import dv_spark
from benchmarks.tables import Shape, Tables, build
from tests.support import jars


def expected(tables: Tables, keys: list[str], live_only: bool) -> set[tuple]:
    rows = pa.concat_tables(tables.read([*keys, "quantity"], live_only))
    totals = rows.group_by(keys).aggregate([("quantity", "sum")])
    return {tuple(row.values()) for row in totals.to_pylist()}


@click.command()
@click.option("--data", type=Path, default=Path(".cache/benchmark"), help="Where tables are kept.")
@click.option("--rounds", default=5)
def main(data: Path, rounds: int) -> None:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    conf = {
        "spark.driver.extraClassPath": jars.class_path(jars.DELTA + jars.ICEBERG),
        **jars.CONNECTOR_CONF,
    }
    conf |= {"spark.driver.memory": "6g", "spark.sql.shuffle.partitions": "2"}
    conf |= {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    spark = SparkSession.builder.master("local[2]").config(map=conf).getOrCreate()
    tables = build(spark, data.absolute(), Shape(24, 2_900_000, 8))
    arms = {
        "dv_spark": lambda: dv_spark.read(spark, tables.delta),
        "delta-spark": lambda: spark.read.format("delta").load(str(tables.delta)),
        "plain Parquet": lambda: spark.read.parquet(str(tables.plain)),
    }
    for query, keys in (("sum", []), ("grouped sum", ["store"])):
        answers = {live: expected(tables, keys, live) for live in (True, False)}
        seconds = {arm: [] for arm in arms}
        for _ in range(rounds + 1):
            for arm, load in arms.items():
                began = time.perf_counter()
                rows = load().groupBy(*keys).sum("quantity").collect()
                seconds[arm].append(time.perf_counter() - began)
                if set(map(tuple, rows)) != answers[arm != "plain Parquet"]:
                    raise click.ClickException(f"{arm} gave a wrong answer to the {query}")
        for arm, (_, *warm) in seconds.items():
            spread = f"{min(warm):.2f} to {max(warm):.2f}"
            click.echo(f"{query:12} {arm:14} {statistics.median(warm):.2f} s ({spread})")


main()
