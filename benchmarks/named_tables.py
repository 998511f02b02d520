"""Tables that each connector writes with its defaults, and the arms that query them by name."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import add
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from benchmarks.arms import COMET, DELTA, ICEBERG, OURS_DELTA, OURS_ICEBERG
from benchmarks.measure import Arm, Figure, WrongAnswer, alternate
from benchmarks.session import COMET_CONF, spark_session
from benchmarks.tables import built_once

OURS_COMET = "dv_spark, Delta, under Comet"
ALL_QUERIES = "all"

_DELTA, _ICEBERG = "spark_catalog.default", "files.db"
# The only departure from the connectors' defaults: a DELETE is to write vectors.
_WRITTEN = {
    _DELTA: "USING delta LOCATION '{folder}' TBLPROPERTIES ('delta.enableDeletionVectors' = true)",
    _ICEBERG: "USING iceberg TBLPROPERTIES "
    "('format-version' = 3, 'write.delete.mode' = 'merge-on-read')",
}
# dv_spark sets these when it meets Comet. The peers are to have Comet's defaults.
_CONVERSIONS = ("enabled", "supportedOperatorList")


@dataclass(frozen=True)
class Source:
    rows: Callable[[SparkSession], DataFrame]
    deleted: str | None = None


@dataclass(frozen=True)
class Setup:
    namespace: str
    flag: bool = False
    comet: bool = False

    def apply(self, spark: SparkSession) -> None:
        spark.conf.set("spark.dv.enabled", self.flag)
        spark.conf.set("spark.comet.enabled", self.comet)
        for name in _CONVERSIONS:
            spark.conf.unset(f"spark.comet.sparkToColumnar.{name}")
        spark.sql(f"USE {self.namespace}")


SETUPS = {
    OURS_DELTA: Setup(_DELTA, flag=True),
    DELTA: Setup(_DELTA),
    OURS_ICEBERG: Setup(_ICEBERG, flag=True),
    ICEBERG: Setup(_ICEBERG),
    OURS_COMET: Setup(_DELTA, flag=True, comet=True),
    COMET: Setup(_ICEBERG, comet=True),
}


@contextmanager
def session_with(folder: Path, sources: Mapping[str, Source]) -> Iterator[SparkSession]:
    settings = {
        **COMET_CONF,
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.catalog.files": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.files.type": "hadoop",
        "spark.sql.catalog.files.warehouse": str(folder / "iceberg"),
    }
    with spark_session(extra=settings) as spark:
        for name, source in sources.items():
            write = partial(_write, spark, name, source)
            delta = built_once(folder / "delta" / name, partial(write, _DELTA))
            built_once(folder / "iceberg" / "db" / name, partial(write, _ICEBERG))
            spark.sql(f"CREATE TABLE IF NOT EXISTS {name} USING delta LOCATION '{delta}'")
        yield spark


def _write(spark: SparkSession, name: str, source: Source, namespace: str, folder: Path) -> None:
    table, how = f"{namespace}.{name}", _WRITTEN[namespace].format(folder=folder)
    source.rows(spark).createOrReplaceTempView("source")
    spark.sql(f"CREATE TABLE {table} {how} AS SELECT * FROM source")
    if source.deleted:
        spark.sql(f"DELETE FROM {table} WHERE {source.deleted}")


def compare(
    spark: SparkSession, workload: str, queries: Mapping[str, str], rounds: int
) -> Iterator[Figure]:
    """Each query's answer comes from delta-spark. Every arm first runs it once, off the clock."""
    totals = {name: [0.0] * rounds for name in SETUPS}
    for query, text in queries.items():
        SETUPS[DELTA].apply(spark)
        expected = _in_any_order(_collect(spark, text))
        if not expected:
            raise WrongAnswer(f"{workload}, {query}: no rows, which would prove nothing")
        arms = {
            name: Arm(
                partial(_collect, spark, text), expected, partial(setup.apply, spark), _in_any_order
            )
            for name, setup in SETUPS.items()
        }
        for figure in alternate(workload, query, arms, rounds, "warm", skip=1):
            totals[figure.arm] = list(map(add, totals[figure.arm], figure.seconds))
            yield figure
    yield from (Figure(workload, ALL_QUERIES, arm, "warm", sums) for arm, sums in totals.items())


def _collect(spark: SparkSession, text: str) -> list:
    return spark.sql(text).collect()


def _in_any_order(rows: list) -> list[tuple]:
    """Rows that tie under ORDER BY may come either way round."""
    return sorted(map(tuple, rows), key=repr)
