"""Opens Delta tables of very many files or commits. Only their logs exist."""

import json
import os
import random
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import dv_spark
from benchmarks.arms import DELTA, OURS_DELTA, Reader, readers
from benchmarks.measure import Arm, Figure, WrongAnswer, alternate, peak_mb
from benchmarks.session import spark_session
from benchmarks.tables import built_once
from tests.support.delta import DeltaTable, struct, write_actions
from tests.support.proxy import Proxy
from tests.support.s3 import find_minio, s3_server, storage_options
from tests.support.vectors import z85

_FILES, _COMMITS = (100_000, 1_000_000), (2000, 20_000)
_COLUMNS = [f"c{index}" for index in range(32)]
_ROWS, _FILES_OF_A_PARTITION, _FILES_AT_ONCE = 20_000, 1000, 50_000
_ONE_PARTITION = [("day", "=", 7)]
_CHECKPOINT, _COMMITS_AFTER_IT = 10, 10
_BUCKET = "delta-opening"
_TEXTS = pa.map_(pa.string(), pa.string())


def many_files(data: Path, rounds: int) -> Iterator[Figure]:
    """Each round has a process of its own, so that its peak is that of one plan."""
    for files in _FILES:
        table = table_of(data, files)
        cases = {
            "one partition": (partial(_plan, table, _ONE_PARTITION), _FILES_OF_A_PARTITION),
            "unfiltered": (partial(_plan, table, None), files),
            "one partition, again after a commit": (
                partial(_plan_again, table),
                _FILES_OF_A_PARTITION + 1,
            ),
        }
        for case, (plan, expected) in cases.items():
            figure = Figure("delta-files", f"{files:,} files, {case}", "dv_spark.plan")
            for _ in range(rounds):
                _add_round(figure, plan, expected)
            yield figure


def on_spark(data: Path, rounds: int) -> Iterator[Figure]:
    """From opening the table to having the tasks of a scan. delta-spark takes minutes for it."""

    def has_tasks(reader: Reader, condition: str) -> bool:
        execution = reader.load().where(condition)._jdf.queryExecution()
        return execution.toRdd().getNumPartitions() > 1

    with spark_session() as spark:
        for files in _FILES:
            everyone = readers(spark, table_of(data, files), None, None)
            for case, condition in {"one partition": "day = 7", "unfiltered": "true"}.items():
                arms = {
                    name: Arm(
                        partial(has_tasks, everyone[name], condition),
                        True,
                        partial(everyone[name].prepare, True),
                        is_slow=name == DELTA and files == _FILES[-1],
                    )
                    for name in (OURS_DELTA, DELTA)
                }
                query = f"{files:,} files, {case}"
                warm_up = int(files == _FILES[0])
                yield from alternate(
                    "delta-files-spark", query, arms, min(rounds, 3), "cold", warm_up
                )


def many_commits(data: Path, rounds: int) -> Iterator[Figure]:
    if not find_minio():
        raise RuntimeError("This workload needs a real S3 server. Run scripts/install-minio.")
    with s3_server(data / "delta-opening-s3") as server, Proxy(server.port) as proxy:
        for commits in _COMMITS:
            local = built_once(data / f"delta-commits-{commits}", partial(_write_commits, commits))
            bucket = f"{_BUCKET}-{commits}"

            def upload(_: Path, local: Path = local, bucket: str = bucket) -> None:
                if bucket not in {b["Name"] for b in server.client.list_buckets()["Buckets"]}:
                    server.client.create_bucket(Bucket=bucket)
                server.upload(local, bucket)

            built_once(data / f"delta-commits-{commits}-uploaded", upload)
            plan = partial(_plan, f"s3://{bucket}/table", None, storage_options(proxy.url))
            place = {"Bucket": bucket, "Key": f"table/_delta_log/{commits + 1:020}.json"}
            first, again = (
                Figure("delta-commits", f"{commits:,} commits on S3, {case}", "dv_spark.plan")
                for case in ("first plan", "again after a commit")
            )
            for _ in range(rounds):
                server.client.delete_object(**place)
                with _new_process() as process:
                    for figure, expected in ((first, commits), (again, commits + 1)):
                        proxy.reset()
                        _record(figure, process.submit(plan).result(), expected)
                        listings = sum("list-type=" in each.path for each in proxy.requests)
                        figure.note = f"{len(proxy.requests)} requests, {listings} of them listings"
                        server.client.put_object(**place, Body=json.dumps(_add(commits + 1)))
            yield from (first, again)
        proxy.shutdown()


def _new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def _add_round(figure: Figure, plan: Callable[[], tuple[int, float, int]], expected: int) -> None:
    with _new_process() as process:
        _record(figure, process.submit(plan).result(), expected)


def _record(figure: Figure, measured: tuple[int, float, int], expected: int) -> None:
    files, seconds, peak = measured
    if files != expected:
        raise WrongAnswer(f"{figure.workload}, {figure.query}: {files:,} files were planned")
    figure.seconds.append(seconds)
    figure.peak_mb["process"] = max(figure.peak_mb.get("process", 0), peak)


def _plan(table: Path | str, filters: Any, options: Any = None) -> tuple[int, float, int]:
    began = time.perf_counter()
    plan = dv_spark.plan(table, filters=filters, storage_options=options)
    plan._query.tasks(2)
    return len(plan.files), time.perf_counter() - began, peak_mb(os.getpid())


def _plan_again(table: Path) -> tuple[int, float, int]:
    commit = table / "_delta_log" / f"{_CHECKPOINT + 1:020}.json"
    _plan(table, _ONE_PARTITION)
    try:
        write_actions(commit, [_add(7)])
        return _plan(table, _ONE_PARTITION)
    finally:
        commit.unlink()


def table_of(data: Path, files: int) -> Path:
    table = built_once(data / f"delta-files-{files}", partial(_write_files, files))
    (table / "_delta_log" / f"{_CHECKPOINT + 1:020}.json").unlink(missing_ok=True)
    return table


def _new_table(folder: Path) -> DeltaTable:
    return DeltaTable(folder, struct(**dict.fromkeys(_COLUMNS, "long"), day="integer"), ["day"])


def _add(day: int) -> dict:
    action = {"path": f"day={day}/part-{uuid.uuid4()}.parquet", "size": 10**6, "dataChange": True}
    action |= {"partitionValues": {"day": str(day)}, "modificationTime": 1}
    return {"add": {**action, "stats": json.dumps({"numRecords": _ROWS})}}


def _write_commits(commits: int, folder: Path) -> None:
    table, adds = _new_table(folder).commit(), []
    for version in range(1, commits + 1):
        adds.append(_add(version))
        table.commit(adds[-1])
        if version == commits - _COMMITS_AFTER_IT:
            table.checkpoint(*table.state, *adds)
            _point_at_checkpoint(table, len(adds))


def _point_at_checkpoint(table: DeltaTable, files: int) -> None:
    hint = {"version": table.version, "size": files + len(table.state)}
    (table.log / "_last_checkpoint").write_text(json.dumps(hint))


def _write_files(files: int, folder: Path) -> None:
    """A checkpoint of one row group. As in Spark's, a partition's files lie all over it."""
    table = _new_table(folder)
    table.version = _CHECKPOINT - 1
    table.commit({"commitInfo": {"timestamp": 1}})
    path = table.checkpoint(*table.state)
    state = pq.read_table(path)
    versions = dict.fromkeys(("minReaderVersion", "minWriterVersion"), pa.int32())
    features = dict.fromkeys(("readerFeatures", "writerFeatures"), pa.list_(pa.string()))
    state = state.set_column(0, "protocol", state["protocol"].cast(pa.struct(versions | features)))
    adds = [
        pa.table({"add": _adds(start, files // _FILES_OF_A_PARTITION)})
        for start in range(0, files, _FILES_AT_ONCE)
    ]
    rows = pa.concat_tables([state, *adds], promote_options="default")
    pq.write_table(rows, path, row_group_size=len(rows), store_schema=False)
    _point_at_checkpoint(table, files)


def _adds(start: int, partitions: int) -> pa.Array:
    """Every second file has a vector."""
    numbers, count = np.arange(start, start + _FILES_AT_ONCE), _FILES_AT_ONCE
    values, names = np.random.default_rng(start), random.Random(start)
    days = pa.array(numbers % partitions).cast(pa.string())

    def text(*parts: Any) -> pa.Array:
        return pc.binary_join_element_wise(*parts, "")

    def by_column(low: int, high: int) -> pa.Array:
        drawn = (pa.array(values.integers(low, high, count)).cast(pa.string()) for _ in _COLUMNS)
        pairs = (text(f'"{name}":', each) for name, each in zip(_COLUMNS, drawn, strict=True))
        return text("{", pc.binary_join_element_wise(*pairs, ","), "}")

    def repeated(value: Any, kind: pa.DataType | None = None) -> pa.Array:
        return pa.repeat(pa.scalar(value, kind), count)

    ids = pa.array([str(uuid.UUID(int=names.getrandbits(128))) for _ in numbers])
    vector = {
        "storageType": repeated("u"),
        "pathOrInlineDv": pa.array([z85(names.randbytes(16)) for _ in numbers]),
        "offset": repeated(1, pa.int32()),
        "sizeInBytes": repeated(4000, pa.int32()),
        "cardinality": repeated(2000),
    }
    add = {
        "path": text("day=", days, "/part-00000-", ids, ".c000.snappy.parquet"),
        "partitionValues": pa.MapArray.from_arrays(range(count + 1), repeated("day"), days, _TEXTS),
        "size": repeated(10**6),
        "modificationTime": repeated(1),
        "dataChange": repeated(False),
        "deletionVector": pa.StructArray.from_arrays(
            list(vector.values()), list(vector), mask=pa.array(numbers // partitions % 2 == 0)
        ),
        "stats": text(
            *(f'{{"numRecords":{_ROWS},"minValues":', by_column(10**15, 10**16)),
            *(',"maxValues":', by_column(10**16, 10**17)),
            *(',"nullCount":', by_column(0, 100), ',"tightBounds":false}'),
        ),
    }
    return pa.StructArray.from_arrays(list(add.values()), list(add))
