"""What the flag's optimizer rule costs, and below which size the connector is faster."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks.measure import Arm, Figure, WrongAnswer, alternate
from benchmarks.session import spark_session

_CATALOGS = {"delta": "spark_catalog", "iceberg": "files"}
_PROPERTIES = {
    "delta": "'delta.enableDeletionVectors' = 'true'",
    "iceberg": "'format-version' = '3', 'write.delete.mode' = 'merge-on-read'",
}
# About 16 bytes a row in Parquet.
_ROWS = """
    SELECT id, int(id % {partitions}) p, xxhash64(id) h, int(id % 1000) n, string(id % 5000) s
    FROM range(0, {rows}, 1, {tasks})
"""
_WARM_UP = 30


@contextmanager
def _session(data: Path) -> Iterator[SparkSession]:
    with tempfile.TemporaryDirectory(dir=data) as folder:
        settings = {
            "spark.sql.warehouse.dir": f"{folder}/delta",
            "spark.sql.catalog.files": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.files.type": "hadoop",
            "spark.sql.catalog.files.warehouse": f"{folder}/iceberg",
        }
        with spark_session(extra=settings) as spark:
            yield spark


def _create(spark: SparkSession, kind: str, rows: int, partitions: int = 1) -> str:
    name = f"{_CATALOGS[kind]}.default.t{rows}_{partitions}"
    query = _ROWS.format(rows=rows, partitions=partitions, tasks=1 if partitions > 1 else 2)
    spark.sql(
        f"CREATE TABLE {name} USING {kind} {'PARTITIONED BY (p)' * (partitions > 1)} "
        f"TBLPROPERTIES ({_PROPERTIES[kind]}) AS {query}"
    )
    return name


def rule_cost(data: Path, rounds: int) -> Iterator[Figure]:
    with _session(data) as spark:
        spark.range(9).count()
        began = time.perf_counter()
        spark.conf.set("spark.dv.enabled", "true")
        yield Figure("flag-rule", "switching on", "dv_spark", seconds=[time.perf_counter() - began])
        for kind in _CATALOGS:
            plain, small = _create(spark, kind, 100), _create(spark, kind, 1000)
            large = _create(spark, kind, 100_000, partitions=2000)
            for table in (small, large):
                spark.sql(f"DELETE FROM {table} WHERE id % 97 = 0")
            joined = " JOIN ".join(f"{small} t{n}" + " USING (id)" * bool(n) for n in range(4))
            for query, text, is_served in [
                ("a tiny table, left to the connector", f"SELECT sum(n) FROM {plain}", False),
                ("2 files", f"SELECT sum(n) FROM {small} WHERE id > 5", True),
                ("2,000 files", f"SELECT sum(n) FROM {large} WHERE id > 5", True),
                ("four scans in a join", f"SELECT count(*) FROM {joined}", True),
            ]:
                times = [
                    _in_the_rule(spark, text, is_served) for _ in range(_WARM_UP + 10 * rounds)
                ]
                first, warm = times[0], sorted(times[_WARM_UP:])
                note = (
                    f"median {statistics.median(warm) * 1000:.1f} ms, 90th percentile "
                    f"{warm[len(warm) * 9 // 10] * 1000:.1f} ms, first query {first * 1000:.0f} ms"
                )
                yield Figure("flag-rule", query, kind, "open", warm, note=note)


def _in_the_rule(spark: SparkSession, text: str, is_served: bool) -> float:
    """By Spark's own tracker, so it includes what the rule asks of the connector and of Python."""
    execution = spark.sql(text)._jdf.queryExecution()
    if (" dv " in execution.optimizedPlan().toString()) != is_served:
        raise WrongAnswer(f"flag-rule: the wrong reader has {text}")
    return execution.tracker().rules().apply("dvspark.SwapScans").totalTimeNs() / 1e9


def small_scans(data: Path, rounds: int) -> Iterator[Figure]:
    with _session(data) as spark:
        spark.conf.set("spark.dv.minScanBytes", "0")
        for kind in _CATALOGS:
            for megabytes in (1, 16, 64, 256):
                rows = megabytes * 65_536
                table = _create(spark, kind, rows)
                odd = sum(range(1, 1000, 2)) * (rows // 1000) + sum(range(1, rows % 1000, 2))
                for query, text, expected in [
                    ("sum", f"SELECT sum(id) FROM {table}", rows * (rows - 1) // 2),
                    (
                        "expressions",
                        f"SELECT sum(n) FROM {table} WHERE n % 2 = 1 "
                        "AND length(s) + bit_count(h) > 0",
                        odd,
                    ),
                ]:
                    arms = {
                        name: Arm(
                            partial(_answer, spark, text),
                            expected,
                            partial(spark.conf.set, "spark.dv.enabled", is_on),
                        )
                        for name, is_on in (
                            (f"{kind} connector", False),
                            (f"dv_spark {kind}", True),
                        )
                    }
                    yield from alternate(
                        "flag-small", f"{query}, {megabytes} MB", arms, rounds, skip=3
                    )


def _answer(spark: SparkSession, text: str) -> int:
    return spark.sql(text).collect()[0][0]
