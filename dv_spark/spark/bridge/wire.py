"""The frames that a Python worker sends to the bridge.

A frame is either a note, which is a JSON object, or a batch as `batch_frames` lays it out. The
batch that follows a `dictionary` note is no rows, but the new dictionary of that column.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from typing import TypeAlias, TypedDict

import pyarrow as pa

from dv_spark.errors import DvError
from dv_spark.execution.aggregate.partials import partial_rows
from dv_spark.execution.file_columns import input_file_name
from dv_spark.execution.masked_rows import MaskedRows
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.scan import scan
from dv_spark.planning.calendar_rules import LegacyZones
from dv_spark.planning.spec import ScanSpec
from dv_spark.planning.tasks import unpack_tasks
from dv_spark.spark.bridge.batch_frames import BatchEncoder, NewDictionary, whole_frame
from dv_spark.spark.worker import collecting_seldom

Frame: TypeAlias = bytes | pa.Buffer

# Below this share of kept rows, copying them is cheaper than sending the others too.
_COMPACT_BELOW = 0.6


class _InputFile(TypedDict):
    uri: str
    size: int


class _Note(TypedDict, total=False):
    """It has exactly one of these."""

    file: _InputFile
    dictionary: int
    metrics: dict[str, int]
    error: str


def describe_error(error: DvError) -> str:
    """Only text passes through the JVM, so the kind of error leads the message."""
    return f"{type(error).__name__}: {error}"


def task_frames(spec: ScanSpec, inputs: Iterable[bytes]) -> Iterator[Frame]:
    """A known error ends the stream as data, so that the worker and its cache live on."""
    zones, *tasks = inputs  # DvReaderFactory.java puts its note first.
    spec, metrics = _with_the_jvms_zones(spec, json.loads(zones)), Metrics()
    if spec.aggregation is None:
        spec = replace(spec, lean=True)
    files = unpack_tasks(tasks)
    try:
        with collecting_seldom(), closing(scan(spec, files, metrics)) as scanned:
            if spec.aggregation is None:
                yield from _row_frames(scanned)
            else:
                encoder = BatchEncoder()
                for columns in partial_rows(spec.aggregation, scanned, metrics):
                    yield from _announced(encoder.frames(columns, len(columns[0])))
    except DvError as error:
        yield _note({"error": describe_error(error)})
    counts = {name: round(value) for name, value in asdict(metrics).items()}
    del counts["files_skipped"]  # The driver counts those.
    yield _note({"metrics": counts})


def _with_the_jvms_zones(spec: ScanSpec, zones: Mapping[str, str]) -> ScanSpec:
    if not (spec.calendar_rules and zones):
        return spec
    rules = replace(spec.calendar_rules, zones=LegacyZones(**zones))
    return replace(spec, calendar_rules=rules)


def _row_frames(scanned: Iterable[MaskedRows]) -> Iterator[Frame]:
    current, encoder = None, BatchEncoder()
    for rows in scanned:
        if rows.file is not current:
            current = rows.file
            yield _note({"file": {"uri": input_file_name(current), "size": max(current.size, 0)}})
        if rows.kept < rows.length * _COMPACT_BELOW:
            rows = rows.compacted()
        yield from _announced(encoder.frames(rows.columns, rows.length, rows.keep))


def _announced(frames: Iterable[pa.Buffer | NewDictionary]) -> Iterator[Frame]:
    for frame in frames:
        if isinstance(frame, NewDictionary):
            yield _note({"dictionary": frame.column})
            yield frame.frame
        else:
            yield frame


def batch_frame(columns: Sequence[pa.Array], length: int) -> pa.Buffer:
    return whole_frame(columns, length)


def _note(content: _Note) -> bytes:
    return json.dumps(content).encode()
