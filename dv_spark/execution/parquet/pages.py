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
from dv_spark.execution.parquet.footer import MAGIC, framed
from dv_spark.storage.ranges import Range

# Takes a length and then an offset, as Arrow's `read_at` does.
ReadAt = Callable[[int, int], bytes]

_HEADER_GUESSES = (1 << 10, 32 << 10, 1 << 20, 16 << 20)

# The numbers of parquet.thrift.
_DATA_PAGE, _BYTE_ARRAY = 0, 6
_PLAIN, _PLAIN_DICTIONARY, _RLE, _DELTA_BYTE_ARRAY, _RLE_DICTIONARY = 0, 2, 3, 7, 8
# Arrow has no name for Hadoop's framing of LZ4, and calls the raw form LZ4.
_CODECS = {"UNCOMPRESSED": 0, "SNAPPY": 1, "GZIP": 2, "BROTLI": 4, "UNKNOWN": 5, "ZSTD": 6}
_CODECS |= {"LZ4_HADOOP": 5, "LZ4": 7, "LZ4_RAW": 7}


class _Values(thrift_compact.Excerpt, count=(1, int), encoding=(2, int)):
    pass


class _ValuesV2(thrift_compact.Excerpt, count=(1, int), encoding=(4, int)):
    pass


class _Header(
    thrift_compact.Excerpt,
    size=(2, int),
    stored_size=(3, int),
    crc=(4, int),
    data=(5, _Values),
    dictionary=(7, _Values),
    data_v2=(8, _ValuesV2),
):
    pass


@dataclass(slots=True)
class Page:
    start: int  # Of what follows its header.
    stored_size: int
    size: int  # Once it is decompressed.
    values: int  # Nulls count too.
    encoding: int
    is_dictionary: bool
    crc: int | None

    @property
    def uses_dictionary(self) -> bool:
        return self.encoding in (_PLAIN_DICTIONARY, _RLE_DICTIONARY)

    @property
    def shares_prefixes(self) -> bool:
        return self.encoding == _DELTA_BYTE_ARRAY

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
    """Ends early at a header that makes no sense, which is for the decoder to report."""
    position, end = range_of(chunk)
    while 0 <= position < end:
        header, length = _header_at(position, end, read)
        if header.size is None or header.stored_size is None:
            return
        start = position + length
        position = start + header.stored_size
        if not start <= position <= end:
            return
        if values := header.dictionary or header.data or header.data_v2:
            sizes = header.stored_size, header.size, values.count or 0
            yield Page(start, *sizes, values.encoding, header.dictionary is not None, header.crc)


def _header_at(position: int, end: int, read: ReadAt) -> tuple[_Header, int]:
    for guess in _HEADER_GUESSES:
        header, data = _Header(), read(min(guess, end - position), position)
        try:
            return header, header.parse(data)
        except thrift_compact.MALFORMED:
            if len(data) < guess:
                break
    return _Header(), 0


def longest_entry(dictionary: Page, compression: str, read: ReadAt) -> int:
    """A dictionary has the layout of a plain page, so Arrow can read it as a file of its own."""
    if compression not in _CODECS or dictionary.values <= 1:
        return dictionary.size
    values = _fields({1: dictionary.values, 2: _PLAIN, 3: _RLE, 4: _RLE})
    header = _fields({1: _DATA_PAGE, 2: dictionary.size, 3: dictionary.stored_size, 5: values})
    page = thrift_compact.serialize(header) + read(dictionary.stored_size, dictionary.start)
    room = 1 << len(page).bit_length()
    file = b"".join([MAGIC, page, bytes(room - len(page)), _footer(_CODECS[compression], room)])
    reader = pq.ParquetReader()
    reader.open(pa.BufferReader(file), pre_buffer=False)
    entries = next(reader.iter_batches(dictionary.values, [0], use_threads=False))[0]
    return pc.max(pc.binary_length(entries)).as_py()


@cache
def _footer(codec: int, size: int) -> bytes:
    """Of one chunk of binaries. It overstates their count, so that it can be used again."""
    name, count = (TType.STRING, b"entry"), _long(1 << 31)
    chunk = _fields(
        {1: _BYTE_ARRAY, 2: _list(TType.I32), 3: _list(TType.STRING), 4: codec}
        | {5: count, 6: _long(size), 7: _long(size), 9: _long(len(MAGIC))}
    )
    columns = _list(TType.STRUCT, _fields({2: _long(0), 3: chunk}))
    groups = _list(TType.STRUCT, _fields({1: columns, 2: _long(size), 3: count}))
    schema = _list(TType.STRUCT, _fields({4: name, 5: 1}), _fields({1: _BYTE_ARRAY, 3: 0, 4: name}))
    return framed(thrift_compact.serialize(_fields({1: 1, 2: schema, 3: count, 4: groups})))


def _fields(values: dict[int, Any]) -> thrift_compact.Fields:
    """A dictionary is a struct and a number has 32 bits. Anything else has its type already."""
    kinds = {int: TType.I32, dict: TType.STRUCT}
    return {n: (kinds[type(v)], v) if type(v) in kinds else v for n, v in values.items()}


def _long(number: int) -> tuple[int, int]:
    return TType.I64, number


def _list(kind: int, *items: thrift_compact.Fields) -> tuple[int, Any]:
    return TType.LIST, (kind, items)
