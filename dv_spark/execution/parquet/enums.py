"""The enums of parquet.thrift, as far as they are used here. Files hold their numbers."""

from enum import IntEnum

import pyarrow.parquet as pq


class PhysicalType(IntEnum):
    BOOLEAN = 0
    INT32 = 1
    INT64 = 2
    INT96 = 3
    FLOAT = 4
    DOUBLE = 5
    BYTE_ARRAY = 6
    FIXED_LEN_BYTE_ARRAY = 7

    @classmethod
    def of(cls, column: pq.ColumnSchema | pq.ColumnChunkMetaData) -> "PhysicalType | None":
        """None for a type that is newer than this list."""
        return cls.__members__.get(column.physical_type)

    @property
    def layout(self) -> str | None:
        """How a number of this type is stored, as a format of the module `struct`."""
        return {"INT32": "<i", "INT64": "<q", "FLOAT": "<f", "DOUBLE": "<d"}.get(self.name)


class Repetition(IntEnum):
    REQUIRED = 0
    REPEATED = 2


class ConvertedType(IntEnum):
    MAP = 1
    MAP_KEY_VALUE = 2
    LIST = 3
    DECIMAL = 5


class LogicalType(IntEnum):
    """A union, so these are the numbers of its fields."""

    MAP = 2
    LIST = 3
    DECIMAL = 5


class PageType(IntEnum):
    DATA_PAGE = 0
    DICTIONARY_PAGE = 2
    DATA_PAGE_V2 = 3


class Encoding(IntEnum):
    PLAIN = 0
    PLAIN_DICTIONARY = 2
    RLE = 3
    BIT_PACKED = 4
    DELTA_BYTE_ARRAY = 7
    RLE_DICTIONARY = 8

    def is_in(self, chunk: pq.ColumnChunkMetaData) -> bool:
        return self.name in chunk.encodings


class Codec(IntEnum):
    UNCOMPRESSED = 0
    SNAPPY = 1
    GZIP = 2
    BROTLI = 4
    LZ4_HADOOP = 5
    ZSTD = 6
    LZ4_RAW = 7

    @classmethod
    def of(cls, chunk: pq.ColumnChunkMetaData) -> "Codec | None":
        return _CODECS.get(chunk.compression)


# Arrow has no name for Hadoop's framing of LZ4, and calls the raw form LZ4.
_CODECS = {**Codec.__members__, "UNKNOWN": Codec.LZ4_HADOOP, "LZ4": Codec.LZ4_RAW}


# A data page with one of these holds codes into the dictionary.
CODED = (Encoding.PLAIN_DICTIONARY, Encoding.RLE_DICTIONARY)
