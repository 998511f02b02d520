"""Reads large values that start late in their row group, each time in a new process."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

import dv_spark
from benchmarks.measure import Figure, WrongAnswer, peak_mb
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
        for _ in range(rounds):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows, seconds, peak = pool.submit(_read, table).result()
            if rows != nulls + count:
                raise WrongAnswer(f"{figure.query}: {arm} gave {rows} rows")
            figure.seconds.append(seconds)
            figure.peak_mb["process"] = max(figure.peak_mb.get("process", 0), peak)
        yield figure


def _read(table: Path) -> tuple[int, float, int]:
    began = time.perf_counter()
    rows = sum(batch.num_rows for batch in dv_spark.plan(table).batches())
    return rows, time.perf_counter() - began, peak_mb(os.getpid())


def _write(nulls: int, count: int, length: int, in_list: bool, folder: Path) -> None:
    codes = pa.array(np.zeros(nulls + count, np.int32), mask=np.arange(nulls + count) < nulls)
    values = pa.DictionaryArray.from_arrays(codes, ["x" * length])
    if in_list:
        values = pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype=np.int32), values)
    table = DeltaTable(folder, struct(s=_LIST if in_list else "string"))
    table.commit(table.file(pa.table({"s": values}), write_statistics=False, store_schema=False))
