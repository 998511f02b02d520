"""A Parquet file's footer, as Arrow is to see it."""

import re
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from thrift.Thrift import TType

from dv_spark.execution.parquet import restated_schema, thrift_compact
from dv_spark.execution.parquet.enums import CODED, PageType
from dv_spark.execution.parquet.thrift_compact import Empty, Field, Items, Long
from dv_spark.storage.ranges import Range

MAGIC = b"PAR1"
_SCHEMA = 2
# Arrow's note of the types that its writer had, with the bytes that frame such a key. Spark ignores
# it, and a dictionary type in it would hide how large a batch becomes.
_ARROW_TYPES, _IGNORED = b"ARROW:schema", b"ARROW:unused"
_KEY = b"\x18\x0c%b\x18"
_ARROW_WRITER = re.compile(r"parquet-cpp(?:-arrow version (\d+))?")


@dataclass(frozen=True)
class _Opening:
    """The bytes of a footer up to the end of its schema."""

    stored: bytes
    restated: bytes
    int96_leaves: frozenset[int]
    unscaled_leaves: dict[int, pa.DataType]


# The files of a table have few schemas, and parsing one in Python is slow.
_recent: deque[_Opening] = deque(maxlen=16)


def _opening_of(footer: bytes) -> _Opening:
    for opening in tuple(_recent):
        if footer.startswith(opening.stored):
            return opening
    fields, end = thrift_compact.leading_fields(footer, _SCHEMA)
    _, (_, elements) = fields[_SCHEMA]
    if max(fields) != _SCHEMA:
        raise ValueError("the fields of its footer are out of order")
    fields[_SCHEMA] = Field(TType.LIST, Items(TType.STRUCT, restated_schema.restated(elements)))
    # The last byte would end the struct, of which more follows.
    opening = _Opening(
        footer[:end],
        thrift_compact.serialize(fields)[:-1],
        restated_schema.int96_leaves(elements),
        restated_schema.unscaled_leaves(elements),
    )
    _recent.appendleft(opening)
    return opening


class _ColumnOrder(thrift_compact.Excerpt, by_type=(1, Empty)):
    pass


class _ColumnOrders(thrift_compact.Excerpt, orders=(7, [_ColumnOrder])):
    pass


class _PageCount(thrift_compact.Excerpt, kind=(1, int), encoding=(2, int), pages=(3, int)):
    pass


class _ChunkMetadata(thrift_compact.Excerpt, counts=(13, [_PageCount]), bloom_filter=(14, Long)):
    pass


class _Chunk(
    thrift_compact.Excerpt,
    metadata=(3, _ChunkMetadata),
    offset_index=(4, Long),
    offset_index_size=(5, int),
    column_index=(6, Long),
    column_index_size=(7, int),
):
    pass


class _RowGroup(thrift_compact.Excerpt, chunks=(1, [_Chunk])):
    pass


class _RowGroups(thrift_compact.Excerpt, groups=(4, [_RowGroup])):
    pass


class IndexPlaces(NamedTuple):
    """Where a column chunk's indexes lie, which Arrow does not show."""

    offset_index: Range | None = None
    column_index: Range | None = None
    bloom_filter: int | None = None


class Footer:
    """Bytes that it cannot parse raise `thrift_compact.MALFORMED`, or an error of Arrow's."""

    def __init__(self, stored: bytes) -> None:
        opening = _opening_of(stored)
        self.int96_leaves, self.unscaled_leaves = opening.int96_leaves, opening.unscaled_leaves
        self._bytes = opening.restated + stored[len(opening.stored) :]
        before, found, after = self._bytes.rpartition(_KEY % _ARROW_TYPES)
        reader = _parsed(before + _KEY % _IGNORED + after if found else after)
        if found and _IGNORED not in (reader.metadata.metadata or {}):
            reader = _parsed(self._bytes)  # Those bytes were a column's bound.
        self.metadata: pq.FileMetaData = reader.metadata
        self.schema: pa.Schema = reader.schema_arrow
        self.key_values: dict[bytes, bytes] = self.metadata.metadata or {}

    @cached_property
    def created_by(self) -> str:
        try:
            return self.metadata.created_by or ""
        except UnicodeDecodeError:
            return ""

    @property
    def is_by_parquet_mr(self) -> bool:
        return self.created_by.startswith("parquet-mr")

    @cached_property
    def arrow_version(self) -> int | None:
        """The major version, if Arrow's C++ wrote the file. It is 0 for the older parquet-cpp."""
        writer = _ARROW_WRITER.match(self.created_by)
        return int(writer[1] or 0) if writer else None

    @cached_property
    def is_ordered_by_type(self) -> list[bool] | None:
        """For each leaf, or None where the file declares no column orders."""
        declared = _ColumnOrders()
        try:
            declared.parse(self._bytes)
        except thrift_compact.MALFORMED:
            return [False] * self.metadata.num_columns
        return [order.by_type is not None for order in declared.orders] if declared.orders else None

    def index_places(self, row_group: int, leaf: int) -> IndexPlaces:
        try:
            chunk = self._row_groups[row_group].chunks[leaf]
        except thrift_compact.MALFORMED:
            return IndexPlaces()
        return IndexPlaces(
            _place(chunk.offset_index, chunk.offset_index_size),
            _place(chunk.column_index, chunk.column_index_size),
            chunk.metadata and chunk.metadata.bloom_filter,
        )

    def coded_pages(self, row_group: int, leaf: int, data_pages: int) -> int | None:
        """How many of a chunk's data pages hold codes, if the writer has counted them all."""
        try:
            chunk = self._row_groups[row_group].chunks[leaf]
        except thrift_compact.MALFORMED:
            return None
        counts = (chunk.metadata and chunk.metadata.counts) or []
        counts = [each for each in counts if each.kind != PageType.DICTIONARY_PAGE and each.pages]
        if sum(each.pages for each in counts) != data_pages:
            return None
        return sum(each.pages for each in counts if each.encoding in CODED)

    @cached_property
    def _row_groups(self) -> Any:
        parsed = _RowGroups()
        parsed.parse(self._bytes)
        return parsed.groups


def _place(start: int | None, size: int | None) -> Range | None:
    return Range(start, start + size) if start and size else None


def framed(footer: bytes) -> bytes:
    return footer + len(footer).to_bytes(4, "little") + MAGIC


def _parsed(footer: bytes) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(pa.BufferReader(framed(footer)), pre_buffer=False)
    return reader
