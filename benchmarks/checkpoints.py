"""Writes the checkpoint of a Delta table of very many files. Only its log exists."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import psutil
import pyarrow.parquet as pq

from benchmarks.delta_opening import table_of
from benchmarks.measure import Figure, WrongAnswer, peak_mb
from dv_spark.formats.delta.checkpoints.schedule import after_commit
from tests.support.checkpoints import checkpoint_versions, last_checkpoint, snapshot_of

_FILES = (100_000, 1_000_000)
_INTERVAL = 10


def run(data: Path, rounds: int) -> Iterator[Figure]:
    """Each round has a process of its own, which opens the table first, as a writer has."""
    for files in _FILES:
        built = table_of(data, files)
        for case, lay_out in {"after a checkpoint": _linked, "in one commit": _as_json}.items():
            figure = Figure("checkpoints", f"{files:,} files, {case}", "dv_spark")
            for _ in range(min(rounds, 3)):
                with (
                    tempfile.TemporaryDirectory(dir=data) as table,
                    ProcessPoolExecutor(1, get_context("spawn")) as process,
                ):
                    lay_out(built / "_delta_log", Path(table, "_delta_log"))
                    seconds, memory = process.submit(_checkpoint, Path(table)).result()
                    hint = last_checkpoint(table)
                if hint["numOfAddFiles"] != files:
                    raise WrongAnswer(f"{figure.query}: the checkpoint is {hint}")
                figure.seconds.append(seconds)
                figure.peak_mb = {k: max(v, figure.peak_mb.get(k, 0)) for k, v in memory.items()}
                figure.note = f"{hint['sizeInBytes'] >> 20} MB written"
            yield figure


def _linked(built: Path, log: Path) -> None:
    shutil.copytree(built, log, copy_function=os.link)


def _as_json(built: Path, log: Path) -> None:
    (checkpoint,) = built.glob("*.checkpoint.parquet")
    log.mkdir()
    with pq.ParquetFile(checkpoint) as rows, (log / f"{0:020}.json").open("w") as commit:
        for batch in rows.iter_batches(10_000):
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                print(json.dumps({kind: row[kind] for kind in row if row[kind]}), file=commit)


def _checkpoint(table: Path) -> tuple[float, dict[str, int]]:
    snapshot = snapshot_of(table)
    version = max([0, *checkpoint_versions(table)]) + _INTERVAL
    for later in range(snapshot.version + 1, version + 1):
        (table / "_delta_log" / f"{later:020}.json").write_text('{"commitInfo":{}}\n')
    before = psutil.Process().memory_info().rss >> 20
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of opening the table.
    began = time.perf_counter()
    after_commit(snapshot, version)
    return time.perf_counter() - began, {"before": before, "peak": peak_mb(os.getpid())}
