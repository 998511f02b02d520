"""Reads a row group's page indexes and Bloom filters, where they can repay the reading."""

from collections.abc import Sequence

from dv_spark.execution.parquet.source import ParquetSource
from dv_spark.storage.ranges import Range

# A row group with fewer bytes and values is decoded about as fast as its indexes are.
_WORTH_A_LOOK_BYTES, _WORTH_A_LOOK_VALUES = 1 << 20, 1 << 19
# The scan waits for such a request, where it fetches column chunks ahead.
_WORTH_A_REQUEST = 8 << 20
# The indexes of a row group's columns lie side by side, so one request serves many.
_READ_AHEAD = 256 << 10


class IndexReader:
    def __init__(self, source: ParquetSource, row_group: int, leaves: Sequence[int]) -> None:
        self._source, self.footer, self.row_group = source, source.footer, row_group
        self.group = source.metadata.row_group(row_group)
        self._saves = sum(self.group.column(leaf).total_compressed_size for leaf in leaves)
        values = self.group.num_rows * len(leaves)
        self.is_worthwhile = self._saves >= _WORTH_A_LOOK_BYTES or values >= _WORTH_A_LOOK_VALUES
        self.may_request = not source.is_local and self._saves >= _WORTH_A_REQUEST
        self._last_start, self._last = 0, b""

    def read(self, place: Range) -> bytes | None:
        """None if the bytes are not in the file, or not worth getting."""
        start, end = place
        if not 0 < start < end <= self._source.size or end - start > max(self._saves, _READ_AHEAD):
            return None
        if (data := self._source.read_without_request(place)) is not None or not self.may_request:
            return data
        if not self._last_start <= start <= end <= self._last_start + len(self._last):
            last = min(max(end, start + _READ_AHEAD), self._source.size)
            self._last_start, self._last = start, self._source.read_at(last - start, start)
        return self._last[start - self._last_start : end - self._last_start]

    def read_each(self, places: Sequence[Range]) -> list[bytes] | None:
        """With one request at most."""
        if self._source.is_local:
            found = [data for place in places if (data := self.read(place)) is not None]
            return found if len(found) == len(places) else None
        first = min(start for start, _ in places)
        data = self.read(Range(first, max(end for _, end in places)))
        return None if data is None else [data[a - first : b - first] for a, b in places]
