"""Reads the wanted rows of one row group: the filter's columns first, and the others after."""

import copy
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from dv_spark.execution.deletes.masks import without_deleted_runs
from dv_spark.execution.masked_rows import MaskedRows
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.parquet.decoder import Decoder, is_worth_putting_off, side_by_side
from dv_spark.execution.parquet.row_group_bytes import RowGroupBytes
from dv_spark.execution.parquet.row_group_fetch import RowGroupFetch
from dv_spark.execution.row_selector import SPARSE, RowSelector
from dv_spark.model.predicates import Mask
from dv_spark.planning.spec import ScanSpec
from dv_spark.storage.ranges import Range

# Survivors that are closer than this are decoded in one go, with the rows between them.
_SHORTEST_GAP = 8192
# Each part of a row group maps all of its pages.
_MOST_PARTS = 64


class RowGroupReader:
    """Rows are numbered within the row group here. Its first has the position `first_row`."""

    def __init__(
        self,
        fetch: RowGroupFetch,
        first_row: int,
        own: Range,
        selector: RowSelector,
        spec: ScanSpec,
        metrics: Metrics,
        file_cost: int,
    ) -> None:
        self._fetch, self._first_row, self._selector = fetch, first_row, selector
        self._own, self._spec, self._metrics = own, spec, metrics
        self.cost = file_cost + fetch.cost

    def start(self) -> None:
        self._fetch.start()

    def cancel(self) -> None:
        self._fetch.cancel()

    @property
    def decoded_bytes(self) -> int:
        """An estimate."""
        return int(self._fetch.row_bytes * (self._own.end - self._own.start))

    def split(self, part_bytes: int) -> list["RowGroupReader"]:
        """Consecutive parts that threads may read side by side. They share its started fetch."""
        (start, end), step = self._own, self._spec.decoded_rows
        if end - start <= step or self.decoded_bytes <= part_bytes:
            return [self]
        count = min(math.ceil(self.decoded_bytes / part_bytes), self._fetch.most_parts, _MOST_PARTS)
        step *= math.ceil((end - start) / count / step)
        starts, parts = range(start, end, step), []
        for first in starts:
            part = copy.copy(self)
            part._fetch, part._own = copy.copy(self._fetch), Range(first, min(first + step, end))
            part.cost = self.cost // len(starts)
            parts.append(part)
        return parts

    def rows(self) -> Iterator[MaskedRows]:
        selector, batch_rows = self._selector, self._spec.decoded_rows
        stored, ranges = self._fetch.result()
        clipped = (Range(max(a, self._own.start), min(b, self._own.end)) for a, b in ranges)
        ranges = [rows for rows in clipped if rows.start < rows.end]
        self._metrics.row_groups_skipped += not ranges
        if self._spec.settings.push_late_decoding:
            ranges = without_deleted_runs(ranges, selector.dropped, self._first_row)
        early, late = self._decoders(stored)
        for start, end in ranges:
            while start < end:
                length = min(batch_rows, end - start)
                batch = self._read(early, start, length) if early else None
                length = length if batch is None else batch.num_rows
                keep = selector.survivors(batch, self._first_row + start, length)
                if late:
                    yield from self._completed(batch, late, start, length, keep)
                elif rows := selector.rows(batch, self._first_row + start, length, keep):
                    yield rows
                start += length
        with self._fetch.decoding(stored):
            for decoder in filter(None, (early, late)):
                decoder.finish()

    def _completed(
        self, early: pa.RecordBatch | None, late: Decoder, base: int, length: int, keep: Mask | None
    ) -> Iterator[MaskedRows]:
        for start, end in _stretches(keep, length):
            while start < end:
                batch = self._read(late, base + start, end - start)
                count = batch.num_rows
                if early is not None:
                    part = early if count == length else early.slice(start, count)
                    batch = side_by_side([part, batch])
                kept = None if keep is None else keep[start : start + count]
                if rows := self._selector.rows(batch, self._first_row + base + start, count, kept):
                    yield rows
                start += count
                if keep is not None and start < end:
                    start += int(keep[start:end].argmax())  # Wide rows make short pages.

    def _decoders(self, stored: RowGroupBytes) -> list[Decoder | None]:
        selector, rows = self._selector, self._spec.decoded_rows
        early, late = selector.early, selector.late
        if late and not is_worth_putting_off(late, stored):
            early, late = sorted(early + late), []
        coded, share = selector.coded_leaves, 0.5 if early and late else 1
        return [
            Decoder(stored, fields, coded, rows, share, self._metrics) if fields else None
            for fields in (early, late)
        ]

    def _read(self, decoder: Decoder, start: int, most: int) -> pa.RecordBatch:
        with self._fetch.decoding(decoder.stored):
            return decoder.read(start, most)


def _stretches(keep: Mask | None, length: int) -> Sequence[Range]:
    """Runs of rows that together hold every survivor."""
    if keep is None or np.count_nonzero(keep) > SPARSE * length:
        return [Range(0, length)]
    blocks = keep[: length - length % _SHORTEST_GAP].reshape(-1, _SHORTEST_GAP)
    if len(blocks) and blocks.any(axis=1).all():
        return [Range(0, length)]
    rows = np.flatnonzero(keep)
    if not len(rows):
        return []
    gaps = np.flatnonzero(np.diff(rows) > _SHORTEST_GAP)
    starts, ends = rows[[0, *gaps + 1]], rows[[*gaps, -1]] + 1
    return list(map(Range, starts.tolist(), ends.tolist()))
