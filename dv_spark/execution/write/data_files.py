"""Writes data files and equality delete files, with their statistics."""

import io
import pickle
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dv_spark.errors import ConfigError
from dv_spark.execution.parquet.projection import has_forbidden_null
from dv_spark.execution.write.delete_files import Destination
from dv_spark.execution.write.parquet_schema import WRITER_OPTIONS, conformed, with_field_ids
from dv_spark.model.column_kinds import FLOATS, Kind
from dv_spark.model.pending_change import NewFile, Partition
from dv_spark.model.schema import Column
from dv_spark.model.transaction import NewFileRules, Partitioner

_ROW_GROUP_BYTES = 64 << 20


@dataclass(frozen=True)
class Layout:
    destination: Destination
    columns: tuple[Column, ...]
    rules: NewFileRules
    equality_ids: tuple[int, ...] = ()


def with_partitions(
    partitioner: Partitioner, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Adds a last column, of bytes that are equal for equal partitions."""
    for batch in batches:
        fields = partitioner(batch)
        # Pickled apart, since a tuple's bytes depend on which of its values are the same object.
        keys = [b"".join(map(pickle.dumps, row)) for row in zip(*fields, strict=True)]
        yield batch.append_column("partition", pa.array(keys, pa.binary()))


def write_files(layout: Layout, batches: Iterable[pa.RecordBatch]) -> Iterator[NewFile]:
    """Takes batches that are sorted by their last column, the partition, if they have that."""
    for key, runs in groupby(_runs(layout, batches), lambda run: run[0]):
        groups = _row_groups(
            (batch for _, batch in runs), min(_ROW_GROUP_BYTES, layout.rules.target_bytes)
        )
        for first in groups:
            yield _write_file(layout, _unpickled(key), chain([first], groups))


def _unpickled(key: bytes) -> Partition:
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


def _write_file(layout: Layout, partition: Partition, groups: Iterable[pa.Table]) -> NewFile:
    name = f"{uuid.uuid4()}{'-deletes' if layout.equality_ids else ''}.parquet"
    statistics = _Statistics(layout)
    with layout.destination.new_file(name) as file:
        schema = with_field_ids(layout.columns)
        with pq.ParquetWriter(file, schema, **WRITER_OPTIONS) as writer:
            for group in groups:
                writer.write_table(group, row_group_size=group.num_rows)
                statistics.add(group)
                if file.tell() >= layout.rules.target_bytes:
                    break
        size = file.tell()
    path = f"{layout.destination.folder}/{name}"
    return NewFile(
        path,
        size,
        statistics.rows,
        partition,
        statistics.null_counts,
        statistics.extremes(),
        layout.equality_ids,
    )


class _Statistics:
    """Of top-level primitives. Floats get no bounds, and so need no count of NaN."""

    def __init__(self, layout: Layout) -> None:
        self._columns = [c for c in layout.columns if c.is_primitive and not c.derived]
        self._longest = layout.rules.longest_bound
        self.rows = 0
        self.null_counts = {column.name: 0 for column in self._columns}
        self._extremes: dict[str, list[pa.Array]] = defaultdict(list)

    def add(self, rows: pa.Table) -> None:
        self.rows += rows.num_rows
        for column in self._columns:
            data = rows[column.name]
            self.null_counts[column.name] += data.null_count
            has_bounds = self._longest is not None and column.kind not in FLOATS
            if has_bounds and data.null_count < len(data):
                data = data.cast(pa.binary()) if column.kind is Kind.STRING else data
                self._extremes[column.name].append(_extremes(data))

    def extremes(self) -> pa.RecordBatch:
        found = {name: _extremes(pa.chunked_array(each)) for name, each in self._extremes.items()}
        return pa.record_batch({name: two for name, two in found.items() if self._is_short(two)})

    def _is_short(self, values: pa.Array) -> bool:
        if not pa.types.is_binary(values.type):
            return True
        return max(map(len, values.to_pylist())) <= (self._longest or 0)


def _extremes(values: pa.ChunkedArray) -> pa.Array:
    return pa.concat_arrays([pa.repeat(side, 1) for side in pc.min_max(values).values()])
