"""Scans without Spark, on one thread and on all cores."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import dv_spark
from benchmarks.measure import Arm, Figure, alternate
from benchmarks.tables import built_once
from tests.support.delta import DeltaTable, struct

_ROWS = 10_000_000
_DELETED_EVERY = 100


def run(data: Path, rounds: int) -> Iterator[Figure]:
    """Each file is one row group."""
    cores = pa.cpu_count()
    expected = sum(range(_ROWS)) - sum(range(0, _ROWS, _DELETED_EVERY))
    for files in (1, 10, 200, 2000):
        table = built_once(data / f"cores-{files}", partial(_write, files))
        scan = partial(_sum_of_ids, dv_spark.plan(table))
        arms = {
            name: Arm(scan, expected, partial(pa.set_cpu_count, threads))
            for name, threads in (("one thread", 1), (f"{cores} threads", cores))
        }
        yield from alternate("cores", f"{files:,} of {_ROWS // files:,} rows", arms, rounds, skip=1)


def _sum_of_ids(plan: dv_spark.Plan) -> int:
    return sum(pc.sum(batch["id"]).as_py() for batch in plan.batches())


def _write(files: int, folder: Path) -> None:
    table, adds = DeltaTable(folder, struct(id="long", price="double", city="string")), []
    random, cities = np.random.default_rng(0), pa.array([f"city {n}" for n in range(500)])
    for ids in np.split(np.arange(_ROWS), files):
        city = cities.take(random.integers(len(cities), size=len(ids)))
        rows = pa.table({"id": ids, "price": random.random(len(ids)), "city": city})
        deleted = range(0, len(ids), _DELETED_EVERY)
        adds.append(table.file(rows, deleted, row_group_size=len(ids), compression="zstd"))
    table.commit(*adds)
