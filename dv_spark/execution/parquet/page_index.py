"""Rules out pages by a file's column indexes, and finds pages by its offset indexes.

Both are optional and have no checksum, so one that makes no sense counts as absent.
"""

import struct
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow.parquet as pq

from dv_spark.execution.parquet.enums import PhysicalType
from dv_spark.execution.parquet.index_reader import IndexReader
from dv_spark.execution.parquet.page_map import PageMap
from dv_spark.execution.parquet.pages import range_of
from dv_spark.execution.parquet.projection import Projection
from dv_spark.execution.parquet.row_group_stats import bounded_field, bounds_from_raw
from dv_spark.execution.parquet.thrift_compact import MALFORMED, Excerpt, Long
from dv_spark.model.bounds import Bounds, may_match
from dv_spark.model.predicates import Mask, Predicate, references
from dv_spark.model.schema import Reference
from dv_spark.storage.ranges import Range

_Index = TypeVar("_Index", bound=Excerpt)


class _Location(Excerpt, offset=(1, Long), size=(2, int), first_row=(3, Long)):
    pass


class _OffsetIndex(Excerpt, pages=(1, [_Location])):
    pass


class _ColumnIndex(
    Excerpt, only_nulls=(1, [bool]), lower=(2, [bytes]), upper=(3, [bytes]), nulls=(5, [Long])
):
    pass


@dataclass(frozen=True)
class WantedRows:
    ranges: list[Range]  # Ascending, and within the row group.
    relies_on: dict[int, PageMap]  # By leaf. The pages' headers have yet to confirm these.


def rows_that_may_match(
    predicate: Predicate, projection: Projection, indexes: IndexReader
) -> WantedRows | None:
    """None where the indexes rule nothing out."""
    maps: dict[int, PageMap] = {}
    known: dict[Reference, tuple[PageMap, Bounds]] = {}
    for reference in references(predicate):
        stored = bounded_field(indexes.footer, projection, reference)
        if stored is None or not indexes.group.column(stored.leaf).has_column_index:
            continue
        pages = indexed_map(indexes, stored.leaf)
        if pages and len(pages) > 1 and (raw := _raw_bounds(indexes, stored.leaf, pages)):
            maps[stored.leaf] = pages
            bounds = bounds_from_raw(indexes.footer, projection, reference, stored, *raw)
            known[reference] = pages, bounds
    if not known:
        return None
    # Columns break their pages at different rows, so the unit is a stretch without any break.
    edges = np.unique(np.concatenate([pages.first_rows for pages in maps.values()]))

    def bounds_of(reference: Reference) -> Bounds | None:
        if reference not in known:
            return None
        pages, bounds = known[reference]
        page = np.searchsorted(pages.first_rows, edges[:-1], "right") - 1
        sides = bounds.lower.take(page), bounds.upper.take(page)
        return Bounds(*sides, bounds.may_have_null[page], bounds.may_have_value[page])

    possible = may_match(predicate, len(edges) - 1, bounds_of)
    return None if possible.all() else WantedRows(_runs(possible, edges), maps)


def _runs(flags: Mask, edges: np.ndarray) -> list[Range]:
    changes = edges[np.flatnonzero(np.diff(flags, prepend=False, append=False))].tolist()
    return list(map(Range, changes[::2], changes[1::2]))


def indexed_map(indexes: IndexReader, leaf: int) -> PageMap | None:
    places = indexes.footer.index_places(indexes.row_group, leaf)
    index = _parsed(_OffsetIndex(), indexes, places.offset_index)
    if not index or not index.pages:
        return None
    start, end = range_of(indexes.group.column(leaf))
    offsets = [*(page.offset for page in index.pages), end]
    first_rows = [*(page.first_row for page in index.pages), indexes.group.num_rows]
    if None in offsets or None in first_rows or offsets[0] < start or first_rows[0]:
        return None
    if not all(a < b for numbers in (offsets, first_rows) for a, b in pairwise(numbers)):
        return None
    coded = indexes.footer.coded_pages(indexes.row_group, leaf, len(index.pages))
    return PageMap(Range(start, offsets[0]), offsets, first_rows, coded)


def _raw_bounds(
    indexes: IndexReader, leaf: int, pages: PageMap
) -> tuple[list[Any], np.ndarray, np.ndarray] | None:
    """For each page its pair of bounds, its number of nulls or -1, and its number of rows."""
    places = indexes.footer.index_places(indexes.row_group, leaf)
    index = _parsed(_ColumnIndex(), indexes, places.column_index)
    if not index:
        return None
    counts = index.nulls or [-1] * len(pages)
    lists = index.only_nulls, index.lower, index.upper, counts
    if any(each is None or len(each) != len(pages) for each in lists):
        return None
    nulls, rows, only_nulls = np.array(counts), np.diff(pages.first_rows), np.array(lists[0])
    # Told to keep no statistics, some writers call each page empty. So both claims must agree.
    nulls[(only_nulls != (nulls == rows)) | (nulls > rows)] = -1
    column = indexes.footer.metadata.schema.column(leaf)
    try:
        lower, upper = (_unpacked(side, lists[0], column) for side in (index.lower, index.upper))
    except struct.error:
        return None
    return list(zip(lower, upper, strict=True)), nulls, rows


def _unpacked(bounds: list[bytes], only_nulls: list[bool], column: pq.ColumnSchema) -> list[Any]:
    kind, pairs = PhysicalType.of(column), zip(bounds, only_nulls, strict=True)
    if kind is PhysicalType.BYTE_ARRAY:
        return [None if is_empty else bound for bound, is_empty in pairs]
    unpack = struct.Struct((kind is not None and kind.layout) or f"{column.length}s").unpack
    return [None if is_empty else unpack(bound)[0] for bound, is_empty in pairs]


def _parsed(index: _Index, indexes: IndexReader, place: Range | None) -> _Index | None:
    if place is None or (data := indexes.read(place)) is None:
        return None
    try:
        index.parse(data)
    except MALFORMED:
        return None
    return index
