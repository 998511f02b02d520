"""Looks at the pages of a column chunk, which Arrow does not show."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from thrift.Thrift import TType

from dv_spark.execution.parquet import thrift_compact
from dv_spark.execution.parquet.enums import (
    CODED,
    Codec,
    Encoding,
    PageType,
    PhysicalType,
    Repetition,
)
from dv_spark.execution.parquet.footer import MAGIC, framed
from dv_spark.execution.parquet.thrift_compact import Field, Fields, Items
from dv_spark.storage.ranges import Range

# Takes a length and then an offset, as Arrow's `read_at` does.
ReadAt = Callable[[int, int], bytes]

USUAL_HEADER, _LONG_HEADERS = 1 << 10, (32 << 10, 1 << 20, 16 << 20)


class _Values(thrift_compact.Excerpt, count=(1, int), encoding=(2, int)):
    pass


class _ValuesV2(thrift_compact.Excerpt, count=(1, int), encoding=(4, int)):
    pass


class _Header(
    thrift_compact.Excerpt,
    kind=(1, int),
    size=(2, int),
    stored_size=(3, int),
    crc=(4, int),
    data=(5, _Values),
    dictionary=(7, _Values),
    data_v2=(8, _ValuesV2),
):
    @property
    def values(self) -> Any:
        """None for a kind of page that Arrow passes over, whatever else the header says."""
        if self.kind == PageType.DATA_PAGE:
            return self.data
        if self.kind == PageType.DATA_PAGE_V2:
            return self.data_v2
        return self.dictionary if self.kind == PageType.DICTIONARY_PAGE else None


@dataclass(slots=True)
class Page:
    start: int  # Of what follows its header.
    stored_size: int
    size: int  # Once it is decompressed.
    values: int  # Nulls count too.
    encoding: int  # An Encoding, or one that is not listed there.
    is_dictionary: bool
    crc: int | None

    @property
    def end(self) -> int:
        return self.start + self.stored_size

    @property
    def uses_dictionary(self) -> bool:
        return self.encoding in CODED

    @property
    def shares_prefixes(self) -> bool:
        return self.encoding == Encoding.DELTA_BYTE_ARRAY

    def fails_checksum(self, read: ReadAt) -> bool:
        if self.crc is None:
            return False
        return zlib.crc32(read(self.stored_size, self.start)) != self.crc & 0xFFFFFFFF


def range_of(chunk: pq.ColumnChunkMetaData) -> Range:
    start = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    return Range(start, start + chunk.total_compressed_size)


def pages_of(chunk: pq.ColumnChunkMetaData, read: ReadAt) -> Iterator[Page]:
    return pages_in(range_of(chunk), read)


def pages_in(span: Range, read: ReadAt) -> Iterator[Page]:
    """Ends early at a header that makes no sense, which is for the decoder to report."""
    (position, end), parser = span, thrift_compact.Parser(None)
    while 0 <= position < end:
        try:
            header = _Header()
            length = header.parse(read(min(USUAL_HEADER, end - position), position), parser)
        except thrift_compact.MALFORMED:
            (header, length), parser = (
                _long_header(position, end, read),
                thrift_compact.Parser(None),
            )
        if header.kind is None or header.size is None or header.stored_size is None:
            return
        start = position + length
        position = start + header.stored_size
        if not start <= position <= end:
            return
        if values := header.values:
            sizes = header.stored_size, header.size, values.count or 0
            yield Page(start, *sizes, values.encoding, values is header.dictionary, header.crc)


def _long_header(position: int, end: int, read: ReadAt) -> tuple[_Header, int]:
    for guess in _LONG_HEADERS:
        header, data = _Header(), read(min(guess, end - position), position)
        try:
            return header, header.parse(data)
        except thrift_compact.MALFORMED:
            if len(data) < guess:
                break
    return _Header(), 0


def longest_entry(dictionary: Page, codec: Codec | None, read: ReadAt) -> int:
    """A dictionary has the layout of a plain page, so Arrow can read it as a file of its own."""
    if codec is None or dictionary.values <= 1:
        return dictionary.size
    values = _fields({1: dictionary.values, 2: Encoding.PLAIN, 3: Encoding.RLE, 4: Encoding.RLE})
    header = _fields(
        {1: PageType.DATA_PAGE, 2: dictionary.size, 3: dictionary.stored_size, 5: values}
    )
    page = thrift_compact.serialize(header) + read(dictionary.stored_size, dictionary.start)
    room = 1 << len(page).bit_length()
    file = b"".join([MAGIC, page, bytes(room - len(page)), _footer(codec, room)])
    reader = pq.ParquetReader()
    reader.open(pa.BufferReader(file), pre_buffer=False)
    entries = next(reader.iter_batches(dictionary.values, [0], use_threads=False))[0]
    return int(pc.max(pc.binary_length(entries)).as_py())


@cache
def _footer(codec: Codec, size: int) -> bytes:
    """Of one chunk of binaries. It overstates their count, so that it can be used again."""
    name, count = Field(TType.STRING, b"entry"), _long(1 << 31)
    chunk = _fields({1: PhysicalType.BYTE_ARRAY, 2: _list(TType.I32), 3: _list(TType.STRING)})
    chunk |= _fields({4: codec, 5: count, 6: _long(size), 7: _long(size), 9: _long(len(MAGIC))})
    columns = _list(TType.STRUCT, _fields({2: _long(0), 3: chunk}))
    groups = _list(TType.STRUCT, _fields({1: columns, 2: _long(size), 3: count}))
    leaf = _fields({1: PhysicalType.BYTE_ARRAY, 3: Repetition.REQUIRED, 4: name})
    schema = _list(TType.STRUCT, _fields({4: name, 5: 1}), leaf)
    return framed(thrift_compact.serialize(_fields({1: 1, 2: schema, 3: count, 4: groups})))


def _fields(values: dict[int, int | Fields | Field]) -> Fields:
    return {number: _field(value) for number, value in values.items()}


def _field(value: int | Fields | Field) -> Field:
    if isinstance(value, Field):
        return value
    return Field(TType.I32 if isinstance(value, int) else TType.STRUCT, value)


def _long(number: int) -> Field:
    return Field(TType.I64, number)


def _list(kind: int, *items: Fields) -> Field:
    return Field(TType.LIST, Items(kind, items))
