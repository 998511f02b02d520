"""Decodes the columns of a Parquet checkpoint in batches, however large its row groups are."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from dv_spark.formats.delta.metadata import large_file
from dv_spark.formats.delta.metadata.large_file import LargeFile
from dv_spark.storage.ranges import Range

BATCH_ROWS = 8192
# Each column that is being decoded has a buffer, and they share this many blocks.
_BUFFERED_BLOCKS = 8
_OF_EVERY_ADD = [f"add.{name}" for name in ("path", "size", "partitionValues", "deletionVector")]
_PARSED = "add.stats_parsed"


class ParquetLog:
    def __init__(self, content: bytes | LargeFile) -> None:
        self._content = content
        self._file = self._opened()
        self.num_rows: int = self._file.metadata.num_rows
        self.kinds: list[str] = self._file.schema_arrow.names

    def rare(self, kind: str) -> list[pa.Scalar]:
        """The actions of a kind that few rows have."""
        if kind not in self.kinds:
            return []
        if isinstance(self._content, bytes):
            return list(self._file.read([kind], use_threads=False)[kind].drop_null())
        leaves = self._leaves([kind])
        groups = [g for g in self._groups if not all(self._is_empty(g, leaf) for leaf in leaves)]
        return [action for actions in self._batches(kind, [kind], groups) for action in actions]

    def whole_adds(self) -> Iterator[pa.Array]:
        return self._batches("add", ["add"], self._groups)

    def fields_of(self, kind: str, fields: Sequence[str]) -> Iterator[pa.Array]:
        """With `stats_parsed` too, if some add may have no other statistics."""
        parsed = [_PARSED] if kind == "add" and not self._has_all_texts else []
        return self._batches(kind, [f"{kind}.{name}" for name in fields] + parsed, self._groups)

    def adds(
        self, stats_of: Collection[str] | None, more: Sequence[str] = ()
    ) -> Iterator[pa.Array]:
        """With the fields that a scan needs, and `more`."""
        parsed = [] if self._has_all_texts else [_PARSED]
        if parsed and stats_of is not None:
            sides = ("minValues", "maxValues", "nullCount")
            parsed = [f"{_PARSED}.{side}.{name}" for side in sides for name in stats_of]
            parsed.append(f"{_PARSED}.numRecords")
        others = [f"add.{name}" for name in ("stats", *more)]
        return self._batches("add", [*_OF_EVERY_ADD, *others, *parsed], self._groups)

    def parsed_stats_bytes(self) -> int:
        return 0 if self._has_all_texts else 8 * self.num_rows * len(self._leaves([_PARSED]))

    @cached_property
    def _has_all_texts(self) -> bool:
        """Whether the footer shows that every add has `stats`, which outrank `stats_parsed`."""
        leaves = self._leaves(["add.path", "add.stats"])
        counts = ({self._null_count(group, leaf) for leaf in leaves} for group in self._groups)
        return len(leaves) == 2 and all(len(each) == 1 and None not in each for each in counts)

    @property
    def _groups(self) -> range:
        return range(self._file.num_row_groups)

    def _leaves(self, columns: Sequence[str]) -> list[int]:
        prefixes = tuple(f"{column}." for column in columns)
        paths = enumerate(self._file.reader.column_paths)
        return [leaf for leaf, path in paths if f"{'.'.join(path)}.".startswith(prefixes)]

    def _chunk(self, group: int, leaf: int) -> pq.ColumnChunkMetaData:
        return self._file.metadata.row_group(group).column(leaf)

    def _null_count(self, group: int, leaf: int) -> int | None:
        chunk = self._chunk(group, leaf)
        # Arrow ends the process if it is asked for the statistics of a chunk of another type.
        is_sound = chunk.physical_type == self._file.schema.column(leaf).physical_type
        statistics = chunk.statistics if is_sound else None
        return statistics.null_count if statistics and statistics.has_null_count else None

    def _is_empty(self, group: int, leaf: int) -> bool:
        return bool(self._null_count(group, leaf) == self._chunk(group, leaf).num_values)

    def _batches(self, kind: str, columns: list[str], groups: Sequence[int]) -> Iterator[pa.Array]:
        if not (leaves := self._leaves(columns)):
            return
        block = large_file.BLOCK_BYTES
        buffer_bytes = min(block, _BUFFERED_BLOCKS * block // len(leaves) + 1)
        file = self._opened(self._file.metadata, buffer_bytes)
        for group in groups:
            if isinstance(self._content, LargeFile):
                spans = (_span(self._chunk(group, leaf)) for leaf in leaves)
                self._content.expect(s for s in spans if s.end - s.start <= buffer_bytes)
            for batch in file.iter_batches(BATCH_ROWS, [group], columns, use_threads=False):
                yield batch[kind].drop_null()
        if isinstance(self._content, LargeFile):
            self._content.expect([])

    def _opened(self, footer: pq.FileMetaData | None = None, buffer: int = 0) -> pq.ParquetFile:
        is_held = isinstance(self._content, bytes)
        return pq.ParquetFile(
            pa.BufferReader(self._content) if is_held else self._content,
            metadata=footer,
            buffer_size=0 if is_held else buffer,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            pre_buffer=False,
        )


def _span(chunk: pq.ColumnChunkMetaData) -> Range:
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return Range(start, start + chunk.total_compressed_size)
