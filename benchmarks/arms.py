"""The readers that are compared, and the sums that most workloads time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

import dv_spark
from benchmarks.measure import Arm
from benchmarks.session import forget_delta_logs
from benchmarks.tables import Tables
from dv_spark.formats.delta.metadata.kept_replays import forget_replays
from dv_spark.formats.iceberg.scan.manifest_reader import forget_manifests

OURS_DELTA, OURS_ICEBERG = "dv_spark, Delta", "dv_spark, Iceberg"
DELTA, ICEBERG, COMET, PLAIN = "delta-spark", "Iceberg runtime", "Comet", "plain Parquet"


@dataclass(frozen=True)
class Reader:
    spark: SparkSession
    load: Callable[[], DataFrame]
    conf: Mapping[str, str] = field(default_factory=dict)
    applies_deletes: bool = True

    def prepare(self, cold: bool = False) -> None:
        conf = {"spark.comet.enabled": "false", "spark.dv.cacheBytes": "0" if cold else "128m"}
        for key, value in {**conf, **self.conf}.items():
            self.spark.conf.set(key, value)
        if cold:
            forget_delta_logs(self.spark)
            forget_manifests()
            forget_replays()


def readers(
    spark: SparkSession, delta: object, iceberg: object, plain: object
) -> dict[str, Reader]:
    def native(kind: str, path: object) -> Callable[[], DataFrame]:
        return lambda: spark.read.format(kind).load(str(path))

    return {
        OURS_DELTA: Reader(spark, partial(dv_spark.read, spark, delta)),
        OURS_ICEBERG: Reader(spark, partial(dv_spark.read, spark, iceberg)),
        DELTA: Reader(spark, native("delta", delta)),
        ICEBERG: Reader(spark, native("iceberg", iceberg)),
        COMET: Reader(spark, native("iceberg", iceberg), {"spark.comet.enabled": "true"}),
        PLAIN: Reader(spark, native("parquet", plain), applies_deletes=False),
    }


@cache
def _totals(tables: Tables, keys: tuple[str, ...], column: str, live_only: bool) -> set[tuple]:
    rows = pa.concat_tables(tables.read([*keys, column], live_only))
    totals = rows.group_by(list(keys)).aggregate([(column, "sum")])
    return {tuple(row.values()) for row in totals.to_pylist()}


def sum_arms(
    chosen: Mapping[str, Reader], tables: Tables, keys: tuple[str, ...], column: str, cold: bool
) -> dict[str, Arm]:
    def run(reader: Reader) -> set[tuple]:
        return set(map(tuple, reader.load().groupBy(*keys).sum(column).collect()))

    return {
        name: Arm(
            partial(run, reader),
            _totals(tables, keys, column, reader.applies_deletes),
            partial(reader.prepare, cold),
        )
        for name, reader in chosen.items()
    }
