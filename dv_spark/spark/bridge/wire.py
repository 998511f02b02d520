"""The frames that a Python worker sends to the bridge.

A frame is either a JSON object (`file`, `metrics` or `error`) or an Arrow IPC record batch. A
batch's first column says which rows to keep, and is null where all are; it also gives a batch
without columns its length. The rest follow the scan's schema, except that top-level decimals of
up to 9 or 18 digits are unscaled 32- or 64-bit integers.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from typing import TypeAlias, TypedDict

import pyarrow as pa
from pyspark import TaskContext

from dv_spark.errors import DvError
from dv_spark.execution.aggregate.partials import partial_rows
from dv_spark.execution.file_columns import input_file_name
from dv_spark.execution.masked_rows import MaskedRows, to_arrow_mask
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.scan import scan
from dv_spark.model import decimals
from dv_spark.model.predicates import Mask
from dv_spark.planning.calendar_rules import LegacyZones
from dv_spark.planning.spec import ScanSpec
from dv_spark.planning.tasks import unpack_tasks

Frame: TypeAlias = bytes | pa.Buffer

# Below this share of kept rows, copying them is cheaper than sending the others too.
_COMPACT_BELOW = 0.6
# A frame becomes one Java array, and from 512 KiB on G1 may treat that as a costly humongous one.
_FRAME_BYTES = 480 << 10


class _InputFile(TypedDict):
    uri: str
    size: int


class _Note(TypedDict, total=False):
    """It has exactly one of these."""

    file: _InputFile
    metrics: dict[str, int]
    error: str


def describe_error(error: DvError) -> str:
    """Only text passes through the JVM, so the kind of error leads the message."""
    return f"{type(error).__name__}: {error}"


def task_frames(spec: ScanSpec, tasks: Iterable[bytes]) -> Iterator[Frame]:
    """A known error ends the stream as data, so that the worker and its cache live on."""
    spec, metrics = _with_the_jvms_zones(spec), Metrics()
    files = unpack_tasks(list(tasks))
    try:
        with closing(scan(spec, files, metrics)) as scanned:
            if spec.aggregation is None:
                yield from _row_frames(scanned)
            else:
                partials = partial_rows(spec.aggregation, scanned)
                yield from (batch_frame(columns, len(columns[0])) for columns in partials)
    except DvError as error:
        yield _note({"error": describe_error(error)})
    counts = {name: round(value) for name, value in asdict(metrics).items()}
    del counts["files_skipped"]  # The driver counts those.
    yield _note({"metrics": counts})


def _with_the_jvms_zones(spec: ScanSpec) -> ScanSpec:
    """DvReaderFactory.java has left them among the task's properties."""
    task = TaskContext.get()
    tables = task and task.getLocalProperty("dvspark.rebaseTables")
    zone = task and task.getLocalProperty("dvspark.defaultZone")
    if not (spec.calendar_rules and tables and zone):
        return spec
    rules = replace(spec.calendar_rules, zones=LegacyZones(tables, zone))
    return replace(spec, calendar_rules=rules)


def _row_frames(scanned: Iterable[MaskedRows]) -> Iterator[Frame]:
    current = None
    for rows in scanned:
        if rows.file is not current:
            current = rows.file
            yield _note({"file": {"uri": input_file_name(current), "size": max(current.size, 0)}})
        if rows.kept < rows.length * _COMPACT_BELOW:
            rows = rows.compacted()
        batch = _batch(rows.columns, rows.length, rows.keep)
        # A multiple of 8 rows, so that no bitmap has to be shifted.
        step = max(8, rows.length * _FRAME_BYTES // max(batch.nbytes, 1) // 8 * 8)
        for start in range(0, rows.length, step):
            if rows.keep is None or rows.keep[start : start + step].any():
                yield batch.slice(start, step).serialize()


def batch_frame(columns: Sequence[pa.Array], length: int) -> pa.Buffer:
    return _batch(columns, length, None).serialize()


def _batch(columns: Sequence[pa.Array], length: int, keep: Mask | None) -> pa.RecordBatch:
    flags = pa.nulls(length, pa.bool_()) if keep is None else to_arrow_mask(keep)
    arrays = [flags, *(decimals.unscaled(c) if decimals.is_compact(c.type) else c for c in columns)]
    return pa.RecordBatch.from_arrays(arrays, [""] * len(arrays))


def _note(content: _Note) -> bytes:
    return json.dumps(content).encode()
