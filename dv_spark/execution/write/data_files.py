"""Writes Iceberg's data files and equality delete files, with their statistics."""

import io
import pickle
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dv_spark.errors import ConfigError
from dv_spark.execution.parquet.projection import has_forbidden_null
from dv_spark.execution.write.delete_files import Destination
from dv_spark.execution.write.parquet_schema import WRITER_OPTIONS, conformed, with_field_ids
from dv_spark.formats.iceberg.metadata import values
from dv_spark.formats.iceberg.metadata.transforms import transformed
from dv_spark.model.schema import Column
from dv_spark.model.transaction import NewFile

_ROW_GROUP_BYTES = 64 << 20
_LONGEST_BOUND = 64

# For each partition field: its source's column, the way down from there, and its transform.
Partitioning = Sequence[tuple[int, tuple[str, ...], str]]


@dataclass(frozen=True)
class Layout:
    destination: Destination
    columns: tuple[Column, ...]
    target_bytes: int
    has_bounds: bool
    equality_ids: tuple[int, ...] = ()


def with_partitions(
    spec: Partitioning, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Adds a last column, of bytes that are equal for equal partitions."""
    for batch in batches:
        fields = [
            transformed(pc.struct_field(batch[top], list(below)) if below else batch[top], name)
            for top, below, name in spec
        ]
        # Pickled apart, since a tuple's bytes depend on which of its values are the same object.
        keys = [b"".join(map(pickle.dumps, row)) for row in zip(*fields, strict=True)]
        yield batch.append_column("partition", pa.array(keys, pa.binary()))


def write_files(layout: Layout, batches: Iterable[pa.RecordBatch]) -> Iterator[NewFile]:
    """Takes batches that are sorted by their last column, the partition, if they have that."""
    for key, runs in groupby(_runs(layout, batches), lambda run: run[0]):
        groups = _row_groups(
            (batch for _, batch in runs), min(_ROW_GROUP_BYTES, layout.target_bytes)
        )
        for first in groups:
            yield _write_file(layout, _unpickled(key), chain([first], groups))


def _unpickled(key: bytes) -> tuple[Any, ...]:
    stream, partition = io.BytesIO(key), []
    while stream.tell() < len(key):
        partition.append(pickle.load(stream))
    return tuple(partition)


def _runs(
    layout: Layout, batches: Iterable[pa.RecordBatch]
) -> Iterator[tuple[bytes, pa.RecordBatch]]:
    schema = with_field_ids(layout.columns)
    for batch in filter(len, batches):
        for column, given in zip(layout.columns, batch.columns, strict=False):
            if has_forbidden_null(given, column):
                raise ConfigError(f"The column {column.name!r} is required. Give it no nulls.")
        rows = pa.record_batch(list(map(conformed, batch.columns, schema)), schema=schema)
        if batch.num_columns == len(schema):
            yield b"", rows
            continue
        keys = batch.columns[-1]
        cuts = np.flatnonzero(np.asarray(pc.not_equal(keys[1:], keys[:-1]))) + 1
        for start, end in pairwise([0, *cuts.tolist(), len(keys)]):
            yield keys[start].as_py(), rows[start:end]


def _row_groups(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    total = 0
    for batch in batches:
        step = max(1, batch.num_rows * size // max(batch.nbytes, 1))
        for start in range(0, batch.num_rows, step):
            held.append(batch.slice(start, step))
            total += held[-1].nbytes
            if total >= size * 0.9:
                yield pa.Table.from_batches(held)
                held, total = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _write_file(layout: Layout, partition: tuple[Any, ...], groups: Iterable[pa.Table]) -> NewFile:
    name = f"{uuid.uuid4()}{'-deletes' if layout.equality_ids else ''}.parquet"
    statistics = _Statistics(layout)
    with layout.destination.new_file(name) as file:
        schema = with_field_ids(layout.columns)
        with pq.ParquetWriter(file, schema, **WRITER_OPTIONS) as writer:
            for group in groups:
                writer.write_table(group, row_group_size=group.num_rows)
                statistics.add(group)
                if file.tell() >= layout.target_bytes:
                    break
        size = file.tell()
    path = f"{layout.destination.folder}/{name}"
    return NewFile(path, size, statistics.rows, partition, statistics.by_id(), layout.equality_ids)


class _Statistics:
    """Of top-level primitives. Floats get no bounds, and so need no count of NaN."""

    def __init__(self, layout: Layout) -> None:
        self._columns = [c for c in layout.columns if c.is_primitive and not c.derived]
        self._has_bounds = layout.has_bounds
        self.rows = 0
        self._nulls: Counter[str] = Counter()
        self._extremes: dict[str, list[Any]] = {column.name: [] for column in self._columns}

    def add(self, rows: pa.Table) -> None:
        self.rows += rows.num_rows
        for column in self._columns:
            data = rows[column.name]
            self._nulls[column.name] += data.null_count
            if (
                self._has_bounds
                and data.null_count < len(data)
                and column.kind not in ("float", "double")
            ):
                if column.kind == "string":
                    data = data.cast(pa.binary())
                sides = pa.concat_arrays([pa.repeat(side, 1) for side in pc.min_max(data).values()])
                self._extremes[column.name] += values.to_stored(sides)

    def by_id(self) -> dict[str, dict[int, Any]]:
        found: dict[str, dict[Any, Any]] = {
            "value_counts": {column.field_id: self.rows for column in self._columns},
            "null_value_counts": {c.field_id: self._nulls[c.name] for c in self._columns},
            "lower_bounds": {},
            "upper_bounds": {},
        }
        for column in self._columns:
            if extremes := self._extremes[column.name]:
                low, high = (values.to_bound(pick(extremes), column) for pick in (min, max))
                if max(len(low), len(high)) <= _LONGEST_BOUND:
                    found["lower_bounds"][column.field_id] = low
                    found["upper_bounds"][column.field_id] = high
        return found
