"""Plans tables of many files, each with a vector. Only their metadata exists."""

import io
import json
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import fastavro

from benchmarks.arms import COMET, ICEBERG, OURS_ICEBERG, PLAIN, Reader, readers
from benchmarks.measure import Arm, Figure, WrongAnswer, alternate
from benchmarks.session import spark_session
from benchmarks.tables import built_once
from tests.support.delta import DeltaTable, struct
from tests.support.iceberg import IcebergTable, bounds, column
from tests.support.vectors import z85

_ROWS = 20_000
_COLUMNS = [f"c{index}" for index in range(12)]
_FILES_PER_COMMIT = 5000
_FILTERED_FILES = 1000
_FASTAVRO = "fastavro alone"
_SIZES = {"Delta": (10_000, 100_000), "Iceberg": (5000, 10_000, 50_000, 100_000)}
# A process of its own, so that its peak is that of one case and nothing is cached.
_PLAN = """
import json, sys, time, psutil, dv_spark
table, small, earlier, filters = sys.argv[1], sys.argv[2], *map(json.loads, sys.argv[3:])
dv_spark.plan(small)._query.tasks(2)
before = psutil.Process().memory_info().rss
if earlier:
    dv_spark.plan(table, version=earlier)._query.tasks(2)
began = time.perf_counter()
plan = dv_spark.plan(table, filters=[tuple(each) for each in filters] or None)
plan._query.tasks(2)
seconds = time.perf_counter() - began
peak = int(next(l for l in open("/proc/self/status") if l.startswith("VmHWM")).split()[1]) * 1024
print(json.dumps([seconds, peak - before, sum(file.dv is not None for file in plan.files)]))
"""


def table_of(data: Path, kind: str, files: int) -> Path:
    write = {"Delta": _write_delta, "Iceberg": _write_iceberg}[kind]
    return built_once(data / f"planning-{kind}-{files}", partial(write, files))


def run(data: Path, rounds: int) -> Iterator[Figure]:
    for kind, sizes in _SIZES.items():
        for files in sizes:
            tables = table_of(data, kind, files), table_of(data, kind, 10)
            cases = {f"dv_spark.plan, {kind}": partial(_plan, tables, files)}
            if kind == "Iceberg":
                cases |= _iceberg_cases(tables, files)
            figures = {arm: Figure("planning", f"{files:,} files", arm) for arm in cases}
            for _ in range(rounds):
                for arm, case in cases.items():
                    case(figures[arm])
            if decoding := figures.get(_FASTAVRO):
                _compare(figures["dv_spark.plan, Iceberg"], decoding)
            yield from figures.values()


def _iceberg_cases(tables: tuple[Path, Path], files: int) -> dict[str, Callable[[Figure], None]]:
    if files == 50_000:
        return {_FASTAVRO: partial(_decode, tables[0], 2 * files)}
    if files not in (10_000, 100_000):
        return {}
    few = [("c3", "<", _FILTERED_FILES * _ROWS)]
    return {
        f"Iceberg, statistics leave {_FILTERED_FILES:,} files": partial(
            _plan, tables, _FILTERED_FILES, filters=few
        ),
        f"Iceberg, again after a commit of {_FILES_PER_COMMIT:,} files": partial(
            _plan, tables, files, earlier=len(_commits(files)) - 1
        ),
    }


def _plan(
    tables: tuple[Path, Path],
    expected: int,
    figure: Figure,
    earlier: int | None = None,
    filters: Sequence[tuple] = (),
) -> None:
    """The version `earlier` is planned first. Its memory counts, and its time does not."""
    arguments = [*tables, json.dumps(earlier), json.dumps(filters)]
    seconds, growth, found = json.loads(
        subprocess.check_output([sys.executable, "-c", _PLAN, *arguments])
    )
    if found != expected:
        raise WrongAnswer(f"{figure.arm} found {found} of {expected} vectors")
    figure.seconds.append(seconds)
    figure.peak_mb["growth"] = max(figure.peak_mb.get("growth", 0), growth // 10**6)


def _decode(table: Path, expected: int, figure: Figure) -> None:
    manifests = [path.read_bytes() for path in table.glob("metadata/manifest-*.avro")]
    began = time.perf_counter()
    found = sum(1 for data in manifests for _ in fastavro.reader(io.BytesIO(data)))
    figure.seconds.append(time.perf_counter() - began)
    if found != expected:
        raise WrongAnswer(f"{figure.arm} found {found} of {expected} entries")


def _compare(ours: Figure, other: Figure) -> None:
    ours.note = f"{ours.median / other.median:.2f}x the time of {other.arm}"


def on_spark(data: Path, rounds: int) -> Iterator[Figure]:
    """From opening the table to having the tasks of a full scan."""

    def has_tasks(reader: Reader) -> bool:
        return reader.load()._jdf.queryExecution().toRdd().getNumPartitions() > 1

    with spark_session() as spark:
        for files in (10_000, 100_000):
            tables = (table_of(data, kind, files) for kind in ("Delta", "Iceberg"))
            arms = {
                name: Arm(partial(has_tasks, reader), True, partial(reader.prepare, True))
                for name, reader in readers(spark, *tables, None).items()
                if name not in (COMET, PLAIN)
            }
            figures = alternate("planning", f"{files:,} files", arms, rounds, "cold", 1)
            by_arm = {figure.arm: figure for figure in figures}
            _compare(by_arm[OURS_ICEBERG], by_arm[ICEBERG])
            yield from figures


def _commits(files: int) -> list[range]:
    return [range(files)[n : n + _FILES_PER_COMMIT] for n in range(0, files, _FILES_PER_COMMIT)]


def _write_delta(files: int, folder: Path) -> None:
    table = DeltaTable(folder, struct(**dict.fromkeys(_COLUMNS, "long")))

    def add(index: int) -> dict:
        stats = {"numRecords": _ROWS, "nullCount": dict.fromkeys(_COLUMNS, 0), "tightBounds": False}
        stats["minValues"] = dict.fromkeys(_COLUMNS, index * _ROWS)
        stats["maxValues"] = dict.fromkeys(_COLUMNS, (index + 1) * _ROWS - 1)
        vector = {"storageType": "u", "pathOrInlineDv": z85(uuid.uuid4().bytes), "offset": 1}
        vector |= {"sizeInBytes": 4000, "cardinality": 2000}
        action = {"path": f"part-{uuid.uuid4()}.parquet", "size": 10**6, "partitionValues": {}}
        action |= {"modificationTime": 1, "dataChange": True, "stats": json.dumps(stats)}
        return {"add": {**action, "deletionVector": vector}}

    for commit in _commits(files):
        table.commit(*map(add, commit))


def _write_iceberg(files: int, folder: Path) -> None:
    ids = range(1, len(_COLUMNS) + 1)
    table = IcebergTable(folder, [column(n, _COLUMNS[n - 1], "long") for n in ids])

    def entries(index: int) -> tuple[dict, dict]:
        low, high = (n.to_bytes(8, "little") for n in (index * _ROWS, (index + 1) * _ROWS - 1))
        each = [bounds(field_id, low, high) for field_id in ids]
        stats = {side: [one[side][0] for one in each] for side in each[0]}
        stats["null_value_counts"] = [{"key": field_id, "value": 0} for field_id in ids]
        file = table.entry(folder / "data" / f"{uuid.uuid4()}.parquet", _ROWS, **stats)
        place = {"content_offset": 4, "content_size_in_bytes": 4008}
        place["referenced_data_file"] = file["file_path"]
        return file, table.entry(folder / "data" / f"{uuid.uuid4()}.puffin", 2000, 1, **place)

    for commit in _commits(files):
        table.commit(*(entry for index in commit for entry in entries(index)))
