"""Reads large values that start late in their row group, each time in a new process."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

import dv_spark
from benchmarks.measure import Figure, in_new_processes
from benchmarks.tables import built_once
from tests.support.delta import DeltaTable, struct

# The nulls that come first, then the number and the length of the strings.
_SHAPES = ((300, 60_000, 10_000), (70_000, 3_000, 300_000))
_LIST = {"type": "array", "elementType": "string", "containsNull": True}


def run(data: Path, rounds: int) -> Iterator[Figure]:
    for (nulls, count, length), arm in product(_SHAPES, ("string", "list")):
        write = partial(_write, nulls, count, length, arm == "list")
        table = built_once(data / f"large-values-{length}-{arm}", write)
        figure = Figure("large-values", f"{nulls:,} nulls, {count:,} of {length // 1000} KB", arm)
        in_new_processes(figure, partial(_count, table), nulls + count, rounds)
        yield figure


def _count(table: Path) -> int:
    return sum(batch.num_rows for batch in dv_spark.plan(table).batches())


def _write(nulls: int, count: int, length: int, in_list: bool, folder: Path) -> None:
    codes = pa.array(np.zeros(nulls + count, np.int32), mask=np.arange(nulls + count) < nulls)
    values = pa.DictionaryArray.from_arrays(codes, ["x" * length])
    if in_list:
        values = pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype=np.int32), values)
    table = DeltaTable(folder, struct(s=_LIST if in_list else "string"))
    table.commit(table.file(pa.table({"s": values}), write_statistics=False, store_schema=False))
