"""Looks for the files of a range before it is read, so that an error can say where to start."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
from pyspark.sql import SparkSession

from dv_spark.errors import MissingFileError
from dv_spark.model.changes import Obstacle
from dv_spark.planning.changes import ChangePlan
from dv_spark.spark.worker import Task
from dv_spark.storage.store import Store

# The driver asks for this many sizes sooner than it could start a job.
_FEW_FILES = 1000
_REQUESTS_AT_ONCE = 32


def first_gap(spark: SparkSession, plan: ChangePlan) -> Obstacle | None:
    """The newest commit that needs a file which is gone. No file is read."""
    last_rows = {path: row for row, path in enumerate(plan.files.paths.to_pylist())}
    for row, path in plan.files.delete_paths():
        last_rows[path] = max(row, last_rows.get(path, row))
    if len(last_rows) <= _FEW_FILES:
        missing = _missing(plan.end.store, list(last_rows))
    else:
        paths = spark.createDataFrame([(path,) for path in last_rows], "path string")
        found = paths.mapInArrow(Task(partial(_missing_in_batches, plan.end.store)), "path string")
        missing = [row.path for row in found.collect()]
    if not missing:
        return None
    path = max(missing, key=last_rows.__getitem__)
    version = plan.commits[plan.ordinals[last_rows[path]]].version
    reason = f"the commit {version} needs {path!r}, which has expired or is missing"
    return Obstacle(version, MissingFileError, reason)


def _missing(store: Store, paths: list[str]) -> list[str]:
    def is_missing(path: str) -> bool:
        try:
            store.size(path)
        except MissingFileError:
            return True
        return False

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return [path for path, gone in zip(paths, pool.map(is_missing, paths), strict=True) if gone]


def _missing_in_batches(
    store: Store, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        missing = _missing(store, batch[0].to_pylist())
        yield pa.record_batch({"path": pa.array(missing, pa.string())})
