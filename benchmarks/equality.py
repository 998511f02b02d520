"""Applies more and more equality keys to the same rows."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import dv_spark
from benchmarks.measure import Arm, Figure, alternate, in_new_processes
from benchmarks.tables import built_once
from dv_spark.storage.cache import process_cache
from tests.support.iceberg import IcebergTable, rows

_FILES, _ROWS = 10, 1_000_000
_MOST_MATCHES = 1_000_000


def run(data: Path, rounds: int) -> Iterator[Figure]:
    arms = {}
    for keys in (10_000, 100_000, 1_000_000):
        table = built_once(data / f"equality-{keys}", partial(_write, keys))
        expected = _FILES * _ROWS - keys
        arms[f"{keys:,} keys"] = Arm(partial(_count, table), expected, partial(process_cache, 0))
    yield from alternate("equality", f"{_FILES * _ROWS:,} rows", arms, rounds, "cold")


def many_keys(data: Path, rounds: int) -> Iterator[Figure]:
    """A million of the keys match a row."""
    for keys in (10_000_000, 100_000_000):
        table = built_once(data / f"equality-{keys}", partial(_write, keys))
        figure = Figure("many-keys", f"{_FILES * _ROWS:,} rows", f"{keys:,} keys", "cold")
        in_new_processes(figure, partial(_count, table), _FILES * _ROWS - _MOST_MATCHES, rounds)
        yield figure


def _count(table: Path) -> int:
    return sum(batch.num_rows for batch in dv_spark.plan(table).batches())


def _write(keys: int, folder: Path) -> None:
    table = IcebergTable(folder)

    def entry(name: str, ids: np.ndarray, *content: int, **more: object) -> dict:
        pq.write_table(rows(id_1=ids), folder / "data" / name)
        return table.entry(folder / "data" / name, len(ids), *content, **more)

    ids = np.random.default_rng(0).permutation(_FILES * _ROWS)
    table.commit(*(entry(f"{n}.parquet", part) for n, part in enumerate(np.split(ids, _FILES))))
    step = len(ids) // min(keys, _MOST_MATCHES)
    deletes = [entry("keys.parquet", ids[::step], 2, equality_ids=[1])]
    for start in range(_MOST_MATCHES, keys, _ROWS):
        absent = len(ids) + start + ids[ids < _ROWS]
        deletes.append(entry(f"keys-{start}.parquet", absent, 2, equality_ids=[1]))
    table.commit(*deletes)
