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


def with_all_files(spark: SparkSession, plan: ChangePlan) -> ChangePlan:
    """A plan of the same range whose files all exist, or else an error. No file is read."""
    last_rows = _last_rows(plan)
    missing = _missing_among(spark, plan.end.store, list(last_rows))
    if missing and (other := plan.avoiding(set(missing))) is not plan:
        return with_all_files(spark, other)
    obstacle = plan.obstacle
    if missing:
        path = max(missing, key=last_rows.__getitem__)
        version = plan.commits[plan.ordinals[last_rows[path]]].version
        reason = f"the commit {version} needs {path!r}, which has expired or is missing"
        gap = Obstacle(version, MissingFileError, reason)
        obstacle = obstacle.followed_by(gap) if obstacle else gap
    if obstacle:
        raise obstacle.error(plan.end.location)
    return plan


def _last_rows(plan: ChangePlan) -> dict[str, int]:
    """Each file of data or deletes, with the last row of the plan that needs it."""
    last_rows = {path: row for row, path in enumerate(plan.files.paths.to_pylist())}
    for row, path in plan.files.delete_paths():
        last_rows[path] = max(row, last_rows.get(path, row))
    return last_rows


def _missing_among(spark: SparkSession, store: Store, paths: list[str]) -> list[str]:
    if len(paths) <= _FEW_FILES:
        return _missing(store, paths)
    frame = spark.createDataFrame([(path,) for path in paths], "path string")
    found = frame.mapInArrow(Task(partial(_missing_in_batches, store)), "path string")
    return [row.path for row in found.collect()]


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
