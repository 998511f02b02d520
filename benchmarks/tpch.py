"""Queries derived from TPC-H, on tables from which 5% of the orders have been deleted."""

import subprocess
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from benchmarks.measure import Figure
from benchmarks.named_tables import Source, compare, session_with
from benchmarks.tables import built_once
from tests.support import jars

_SCALE = 2
_DELETED = {
    **dict.fromkeys(("region", "nation", "supplier", "customer", "part", "partsupp")),
    "orders": "hash(o_orderkey) % 20 = 0",
    "lineitem": "hash(l_orderkey) % 20 = 0",
}
_QUERIES_JAR = "org.apache.spark:spark-sql_2.13:4.1.1:tests"


def opened(data: Path) -> AbstractContextManager[SparkSession]:
    folder = data / f"tpch-{_SCALE}"
    folder.mkdir(exist_ok=True)
    generated = built_once(folder / "generated", _generate)

    def rows(name: str, spark: SparkSession) -> DataFrame:
        return spark.read.parquet(str(generated / f"{name}.parquet"))

    sources = {name: Source(partial(rows, name), deleted) for name, deleted in _DELETED.items()}
    return session_with(folder, sources)


def _generate(folder: Path) -> None:
    subprocess.run(["tpchgen-cli", "parquet", "-s", str(_SCALE), "-o", folder], check=True)


def query_texts() -> dict[str, str]:
    with zipfile.ZipFile(jars.class_path([_QUERIES_JAR])) as jar:
        return {f"{number}": jar.read(f"tpch/q{number}.sql").decode() for number in range(1, 23)}


def run(data: Path, rounds: int) -> Iterator[Figure]:
    with opened(data) as spark:
        yield from compare(spark, "TPC-H", query_texts(), rounds)


def lookups(data: Path, rounds: int) -> Iterator[Figure]:
    """The generator writes line items in the order of their order keys."""
    queries = {
        "sorted key": "SELECT * FROM lineitem WHERE l_orderkey = 7000001",
        "unsorted key": "SELECT * FROM lineitem WHERE l_partkey = 123456",
    }
    with opened(data) as spark:
        yield from compare(spark, "lookup", queries, rounds)
