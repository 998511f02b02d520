"""Writes data files and equality delete files, with their statistics."""

import io
import pickle
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dv_spark.errors import ConfigError
from dv_spark.execution.parquet.projection import has_forbidden_null
from dv_spark.execution.write.delete_files import Destination
from dv_spark.execution.write.file_statistics import Measurer
from dv_spark.execution.write.parquet_schema import (
    KEY_VALUES,
    conformed,
    is_stored,
    with_field_ids,
)
from dv_spark.execution.write.writer_options import writer_options
from dv_spark.model.pending_change import NewFile, Partition
from dv_spark.model.schema import Column
from dv_spark.model.transaction import NewFileRules, Partitioner

_ROW_GROUP_BYTES = 64 << 20


@dataclass(frozen=True)
class Layout:
    """Making one refuses the columns that cannot be written."""

    destination: Destination
    columns: tuple[Column, ...]
    rules: NewFileRules
    equality_ids: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        _ = self.schema

    @property
    def stored(self) -> dict[int, Column]:
        """The columns that files hold, by their place among those that are given."""
        columns = enumerate(self.columns)
        return {n: c for n, c in columns if is_stored(c) and c.name not in self.rules.omitted}

    @property
    def schema(self) -> pa.Schema:
        return with_field_ids(list(self.stored.values()), self.rules.uses_stored_names)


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
        while file := _write_file(layout, _unpickled(key), groups):
            yield file


def _unpickled(key: bytes) -> Partition:
    stream, partition = io.BytesIO(key), []
    while stream.tell() < len(key):
        partition.append(pickle.load(stream))
    return tuple(partition)


def _runs(
    layout: Layout, batches: Iterable[pa.RecordBatch]
) -> Iterator[tuple[bytes, pa.RecordBatch]]:
    schema, stored = layout.schema, layout.stored
    for batch in filter(len, batches):
        for column, given in zip(layout.columns, batch.columns, strict=False):
            if has_forbidden_null(given, column):
                raise ConfigError(f"The column {column.name!r} is required. Give it no nulls.")
        arrays = map(conformed, map(batch.column, stored), stored.values(), schema)
        rows = pa.record_batch(list(arrays), schema=schema)
        if batch.num_columns == len(layout.columns):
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


def _write_file(layout: Layout, partition: Partition, groups: Iterator[pa.Table]) -> NewFile | None:
    """Takes row groups until the file is full. None if there are no more."""
    if (group := next(groups, None)) is None:
        return None
    name = f"{uuid.uuid4()}{'-deletes' if layout.equality_ids else ''}.parquet"
    measurer = Measurer(list(layout.stored.values()), layout.rules)
    footers: list[pq.FileMetaData] = []
    options = writer_options(group, layout.rules.compression)
    with layout.destination.new_file(name) as file:
        with pq.ParquetWriter(file, layout.schema, metadata_collector=footers, **options) as writer:
            writer.add_key_value_metadata(KEY_VALUES)
            while group is not None:
                writer.write_table(group, row_group_size=group.num_rows)
                measurer.add(group)
                del group  # Before the next is gathered.
                group = next(groups, None) if file.tell() < layout.rules.target_bytes else None
        size = file.tell()
    (footer,) = footers
    path, statistics = f"{layout.destination.folder}/{name}", measurer.statistics(footer)
    return NewFile(path, size, footer.num_rows, partition, layout.equality_ids, statistics)
