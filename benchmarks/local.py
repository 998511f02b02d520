"""The workloads on local disk."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

import dv_spark
from benchmarks.arms import (
    COMET,
    DELTA,
    OURS_DELTA,
    OURS_ICEBERG,
    PLAIN,
    Reader,
    readers,
    sum_arms,
)
from benchmarks.measure import Arm, Figure, alternate
from benchmarks.session import COMET_CONF, spark_session
from benchmarks.tables import USUAL, Shape, Tables, build

Readers = dict[str, Reader]


@contextmanager
def _opened(data: Path, shape: Shape) -> Iterator[tuple[SparkSession, Tables, Readers]]:
    with spark_session(extra=COMET_CONF) as spark:
        tables = build(spark, data, shape)
        yield spark, tables, readers(spark, tables.delta, tables.iceberg, tables.plain)


def _only(everyone: Readers, *names: str) -> Readers:
    return {name: everyone[name] for name in names}


def _noted(figures: list[Figure], everyone: Readers) -> list[Figure]:
    everyone[COMET].prepare()
    plan = everyone[COMET].load()._jdf.queryExecution().executedPlan().toString()
    for figure in figures:
        if figure.arm == COMET:
            figure.note = "native scan" if "CometIcebergNativeScan" in plan else "Iceberg's scan"
    return figures


def sums(data: Path, rounds: int) -> Iterator[Figure]:
    with _opened(data, USUAL) as (_, tables, everyone):
        for kind, column in (("integer", "quantity"), ("decimal", "net_paid")):
            for query, keys in (("sum", ()), ("grouped sum", ("store",))):
                for state, skip in (("warm", 1), ("cold", 0)):
                    arms = sum_arms(everyone, tables, keys, column, state == "cold")
                    figures = alternate("local", f"{query}, {kind}", arms, rounds, state, skip)
                    yield from _noted(figures, everyone)


def runs(data: Path, rounds: int) -> Iterator[Figure]:
    with _opened(data, replace(USUAL, deletes="runs")) as (_, tables, everyone):
        for state, skip in (("warm", 2), ("cold", 0)):
            arms = sum_arms(everyone, tables, (), "quantity", state == "cold")
            yield from _noted(alternate("runs", "sum", arms, rounds, state, skip), everyone)


def join(data: Path, rounds: int) -> Iterator[Figure]:
    with _opened(data, USUAL) as (spark, tables, everyone):
        pairs = spark.range(0, 403_000, 10)
        pairs = pairs.selectExpr("int(id DIV 1000) AS store", "int(id % 1000) AS promo", "id")

        def run(reader: Reader) -> int:
            joined = reader.load().join(pairs.hint("broadcast"), ["store", "promo"])
            return joined.groupBy().sum("id").first()[0]

        @cache
        def expected(live_only: bool) -> int:
            rows = pa.concat_tables(tables.read(["store", "promo"], live_only)).drop_null()
            store, promo = (np.asarray(column).astype(np.int64) for column in rows.columns)
            return int((1000 * store + promo)[(promo % 10 == 0) & (promo < 1000)].sum())

        arms = {
            name: Arm(partial(run, reader), expected(reader.applies_deletes), reader.prepare)
            for name, reader in everyone.items()
        }
        yield from _noted(alternate("local", "join", arms, rounds, "warm", 1), everyone)


def _to_noop(reader: Reader) -> None:
    # delta-spark fails under this sink unless its scan was prepared first, so every arm's is.
    prepared = reader.load()._jdf.queryExecution().optimizedPlan()
    datasets = reader.spark._jvm.org.apache.spark.sql.classic.Dataset
    datasets.ofRows(reader.spark._jsparkSession, prepared).write().format("noop").mode(
        "append"
    ).save()


def _checksum(reader: Reader) -> tuple:
    reader.prepare()
    return tuple(reader.load().selectExpr("count(*)", "bit_xor(xxhash64(*))").first())


def wide(data: Path, rounds: int) -> Iterator[Figure]:
    """The sink shows no rows, so each reader's are hashed once, untimed, against delta-spark's."""
    with _opened(data, USUAL) as (_, _, everyone):
        found = {name: _checksum(reader) for name, reader in everyone.items()}
        found[PLAIN] = found[PLAIN][0]
        arms = {
            name: Arm(
                partial(_to_noop, reader),
                found[DELTA] if reader.applies_deletes else USUAL.files * USUAL.rows,
                reader.prepare,
                lambda _, name=name: found[name],
            )
            for name, reader in everyone.items()
        }
        yield from _noted(alternate("local", "all columns", arms, rounds, "warm"), everyone)


def rewrite(data: Path, rounds: int) -> Iterator[Figure]:
    output = data / "rewritten"

    def totals(parts: Iterable[pa.Table]) -> list[Any]:
        return [pc.sum(column).as_py() for column in pa.concat_tables(parts).columns]

    def written(_: None) -> list[Any]:
        found = totals([pq.read_table(output, columns=["ticket", "net_paid"])])
        shutil.rmtree(output)
        return found

    def run(reader: Reader) -> None:
        reader.load().write.mode("overwrite").parquet(str(output))

    with _opened(data, USUAL) as (_, tables, everyone):
        expected = totals(tables.read(["ticket", "net_paid"]))
        arms = {
            name: Arm(partial(run, reader), expected, reader.prepare, written)
            for name, reader in _only(everyone, OURS_DELTA, OURS_ICEBERG, DELTA).items()
        }
        yield from alternate("local", "rewrite", arms, rounds, "warm")


def python(data: Path, rounds: int) -> Iterator[Figure]:
    columns, schema = ["quantity", "store"], "total long"

    def weigh(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            total = pc.sum(pc.multiply(batch["quantity"], batch["store"])).as_py()
            yield pa.record_batch({"total": pa.array([total], pa.int64())})

    def total(frame: DataFrame) -> int:
        return frame.groupBy().sum("total").first()[0]

    with _opened(data, USUAL) as (spark, tables, everyone):

        def ours(table: Path) -> int:
            return total(dv_spark.plan(table, columns=columns).map_batches(spark, weigh, schema))

        def theirs() -> int:
            spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", "65536")
            return total(everyone[DELTA].load().select(columns).mapInArrow(weigh, schema))

        expected = sum(batch[0][0].as_py() for batch in weigh(tables.read(columns)))
        runners = {OURS_DELTA: partial(ours, tables.delta), DELTA: theirs}
        runners[OURS_ICEBERG] = partial(ours, tables.iceberg)
        arms = {name: Arm(run, expected, everyone[name].prepare) for name, run in runners.items()}
        yield from alternate("local", "Python function", arms, rounds, "warm", 1)


def memory(data: Path, rounds: int) -> Iterator[Figure]:
    """One round each: the figure that matters is the worker's peak."""
    shapes = {"one 2 GB file": Shape(1, 52_000_000, 18), "ten times": replace(USUAL, copies=10)}
    for name, shape in shapes.items():
        with _opened(data, shape) as (_, tables, everyone):
            live = sum(rows.num_rows for rows in tables.read(["ticket"])) * shape.copies

            def count(reader: Reader) -> int:
                return reader.load().selectExpr("count(xxhash64(*) % 2)").first()[0]

            arms = {
                arm: Arm(partial(count, reader), live, reader.prepare)
                for arm, reader in _only(everyone, OURS_DELTA, OURS_ICEBERG).items()
            }
            yield from alternate("memory", name, arms, 1, "cold")
