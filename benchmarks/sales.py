"""The benchmark's rows, shaped like TPC-DS store_sales, and which of them are deleted."""

from pathlib import Path

import numpy as np
from pyspark.sql import SparkSession

_NULL_EVERY = 25


def _draw(seed: int, choices: int) -> str:
    return f"pmod(xxhash64(id, {seed}), {choices})"


def _nullable(seed: int, value: str) -> str:
    return f"IF({_draw(seed + 100, _NULL_EVERY)} = 0, NULL, {value})"


def _key(seed: int, choices: int) -> str:
    return _nullable(seed, f"CAST({_draw(seed, choices)} + 1 AS INT)")


def _money(seed: int, cents: int, least: int = 0) -> str:
    return _nullable(seed, f"CAST(({_draw(seed, cents)} + {least}) * 0.01 AS DECIMAL(7, 2))")


COLUMNS = {
    "ticket": "id",
    "sold_date": _key(1, 1823),
    "sold_time": _key(2, 86_400),
    "item": _key(3, 204_000),
    "customer": _key(4, 2_000_000),
    "store": _key(5, 402),
    "promo": _key(6, 1000),
    "quantity": _key(7, 100),
    "list_price": _money(8, 20_000),
    "sales_price": _money(9, 20_000),
    "net_paid": _money(10, 2_000_000),
    "net_profit": _money(11, 2_000_000, -1_000_000),
    "channel": _nullable(12, f"concat('channel-', {_draw(12, 20)})"),
}
TYPES = {
    name: "decimal(7,2)" if "DECIMAL" in value else "integer" for name, value in COLUMNS.items()
} | {"ticket": "long", "channel": "string"}


def write_files(spark: SparkSession, files: int, rows: int, row_groups: int, folder: Path) -> None:
    """Spark writes them, with field ids, so that every arm can read the very same files."""
    frame = spark.range(0, files * rows, 1, files).selectExpr(
        *(f"{value} AS {name}" for name, value in COLUMNS.items())
    )
    frame = frame.select(
        [
            frame[name].alias(name, metadata={"parquet.field.id": index + 1})
            for index, name in enumerate(COLUMNS)
        ]
    )
    writer = frame.write.option("parquet.block.row.count.limit", -(-rows // row_groups))
    writer.mode("overwrite").parquet(str(folder))
    for marker in [*folder.glob(".*"), *folder.glob("_*")]:
        marker.unlink()


def deleted_mask(pattern: str, file_index: int, rows: int) -> np.ndarray:
    """`random` deletes 10% of rows. `runs` deletes 90%, in runs of 10,000 to 2 million rows."""
    rng = np.random.default_rng(file_index)
    if pattern == "random":
        return rng.random(rows) < 0.1
    left, runs = rows * 9 // 10, []
    while left:
        run = min(left, int(rng.integers(10_000, 2_000_000)))
        runs.append(left if left - run < 10_000 and left <= 2_000_000 else run)
        left -= runs[-1]
    gaps = rng.multinomial(rows - sum(runs), rng.dirichlet(np.ones(len(runs) + 1)))
    mask, position = np.zeros(rows, np.bool_), 0
    for gap, run in zip(gaps, runs, strict=False):
        mask[position + gap : position + gap + run] = True
        position += gap + run
    return mask
