"""Joins of an unpartitioned fact table, whose keys are random, with filtered dimensions."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from benchmarks import sales
from benchmarks.measure import Figure
from benchmarks.named_tables import Source, compare, session_with

_FACT_ROWS, _FACT_FILES = 24_000_000, 8
# Each has a key from 1 to its size, as `sales` draws them, and these further columns.
_DIMENSIONS = {
    "days": (1823, ["int(2020 + id DIV 365) year", "int(id % 365 DIV 31 + 1) month"]),
    "items": (204_000, ["concat('brand-', id % 700) brand", "concat('kind-', id % 50) kind"]),
    "stores": (402, ["concat('state-', id % 25) state", "concat('store-', id) name"]),
    "customers": (2_000_000, ["int(1930 + id % 70) born", "concat('land-', id % 211) land"]),
}
_KEYS = {"days": "sold_date", "items": "item", "stores": "store", "customers": "customer"}
# The totals, the dimensions that are joined, their filter, and the groups.
_QUERIES = {
    "brands in a month": (
        "sum(net_paid)",
        ("days", "items"),
        "month = 11 AND kind = 'kind-7'",
        "year, brand",
    ),
    "stores in a quarter": (
        "sum(quantity * sales_price), count(*)",
        ("days", "stores"),
        "year = 2022 AND month BETWEEN 4 AND 6 AND state IN ('state-3', 'state-4')",
        "name",
    ),
    "one country's buyers": (
        "avg(quantity), sum(net_profit)",
        ("customers", "items"),
        "land = 'land-42' AND born > 1970",
        "kind",
    ),
    "four dimensions": (
        "sum(net_paid), max(list_price)",
        ("days", "items", "stores", "customers"),
        "year = 2021 AND kind LIKE 'kind-1%' AND state < 'state-2' AND born < 1950",
        "state, month, channel",
    ),
}


def _facts(spark: SparkSession) -> DataFrame:
    columns = (f"{value} AS {name}" for name, value in sales.COLUMNS.items())
    return spark.range(0, _FACT_ROWS, 1, _FACT_FILES).selectExpr(*columns)


def _dimension(rows: int, columns: list[str], spark: SparkSession) -> DataFrame:
    return spark.range(rows).selectExpr("int(id + 1) key", *columns)


def _text(totals: str, dimensions: tuple[str, ...], condition: str, groups: str) -> str:
    joins = " ".join(f"JOIN {name} ON {name}.key = {_KEYS[name]}" for name in dimensions)
    return f"SELECT {groups}, {totals} FROM sales {joins} WHERE {condition} GROUP BY {groups}"


def run(data: Path, rounds: int) -> Iterator[Figure]:
    sources = {name: Source(partial(_dimension, *shape)) for name, shape in _DIMENSIONS.items()}
    sources["sales"] = Source(_facts, deleted="hash(ticket) % 20 = 0")
    with session_with(data / "star", sources) as spark:
        queries = {name: _text(*parts) for name, parts in _QUERIES.items()}
        yield from compare(spark, "star", queries, rounds)
