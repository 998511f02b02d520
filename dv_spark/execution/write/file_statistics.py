"""The statistics of a new file, most of which Parquet's writer leaves in the footer."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dv_spark.execution.write.parquet_schema import is_stored
from dv_spark.model.column_kinds import FLOATS, Kind
from dv_spark.model.pending_change import Statistics
from dv_spark.model.schema import Column, ColumnPath
from dv_spark.model.transaction import NewFileRules

_TEXTS = (Kind.STRING, Kind.BINARY)
_LONGEST_IN_FOOTER = 4096
_SURROGATES = range(0xD800, 0xE000)


@dataclass
class _Leaf:
    column: Column
    path: ColumnPath
    indices: tuple[int, ...]  # The way to it, in the file's schema.
    number: int  # Among the file's Parquet columns.
    # The rest is what the footer lacks: all about floats, and the extremes of long text.
    nulls: int = 0
    nans: int = 0
    has_minus_zero: bool = False  # Looked for only where zero is the lowest value.
    extremes: list[Any] = field(default_factory=list)


class Measurer:
    """For one file, whose top-level columns are `columns`."""

    def __init__(self, columns: Sequence[Column], rules: NewFileRules) -> None:
        self._longest = rules.longest_bound
        self._leaves = [
            leaf
            for leaf in _leaves(columns, (), (), count())
            if rules.measured is None
            or any(leaf.path[: n + 1] in rules.measured for n in range(len(leaf.path)))
        ]

    def add(self, rows: pa.Table) -> None:
        for leaf in self._leaves:
            if leaf.column.kind in FLOATS:
                floats = _values(rows, leaf)
                nans = pc.sum(pc.is_nan(floats), min_count=0).as_py()
                leaf.nulls, leaf.nans = leaf.nulls + floats.null_count, leaf.nans + nans
                if floats.null_count + nans < len(floats):
                    numbers = floats.filter(pc.invert(pc.is_nan(floats))) if nans else floats
                    low, high = pc.min_max(numbers).as_py().values()
                    leaf.extremes += [low, high]
                    if low == 0:
                        leaf.has_minus_zero |= bool(np.signbit(numbers.drop_null()).any())
            elif leaf.column.kind in _TEXTS and self._longest is not None:
                texts = _values(rows, leaf).cast(pa.binary())
                if (pc.max(pc.binary_length(texts)).as_py() or 0) >= _LONGEST_IN_FOOTER:
                    # A byte more than a bound may have tells that the value must be cut.
                    starts = pc.binary_slice(texts, 0, (self._longest or 0) + 1)
                    leaf.extremes += pc.min_max(starts).as_py().values()

    def statistics(self, footer: pq.FileMetaData) -> dict[ColumnPath, Statistics]:
        groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        found = {}
        for leaf in self._leaves:
            chunks = [group.column(leaf.number).statistics for group in groups]
            if leaf.column.kind in FLOATS:
                chunks = []
            elif any(chunk is None for chunk in chunks):
                continue  # Its dotted path is also that of a float or a UUID.
            nulls = leaf.nulls + sum(chunk.null_count for chunk in chunks)
            bounds = (None, None) if self._longest is None else self._bounds(leaf, chunks)
            found[leaf.path] = Statistics(nulls, leaf.nans, *bounds)
        return found

    def _bounds(
        self, leaf: _Leaf, chunks: Sequence[pq.Statistics]
    ) -> tuple[pa.Scalar | None, pa.Scalar | None]:
        kind = leaf.column.arrow_type
        raw = [side for c in chunks if c.has_min_max for side in (c.min_raw, c.max_raw)]
        values = [_comparable(value, kind) for value in raw] + leaf.extremes
        if not values:
            return None, None
        low, high = min(values), max(values)
        if leaf.column.kind in FLOATS:
            # Java tells the two zeros apart, and connectors answer min() with the bound itself.
            low, high = low or (-0.0 if leaf.has_minus_zero else 0.0), high or 0.0
        elif leaf.column.kind in _TEXTS:
            cut = _text_bounds if leaf.column.kind is Kind.STRING else _binary_bounds
            low, high = cut(low, high, self._longest or 0)
        if low is None or high is None:
            return None, None
        return pa.scalar(low, kind), pa.scalar(high, kind)


def _leaves(
    columns: Sequence[Column], path: ColumnPath, indices: tuple[int, ...], numbers: Iterator[int]
) -> Iterator[_Leaf]:
    for index, column in enumerate(filter(is_stored, columns)):
        place = (*path, column.name), (*indices, index)
        is_plain = not (column.udt or column.holds_variant or column.derived or column.is_uuid)
        if column.is_primitive:
            number = next(numbers)
            if is_plain:
                yield _Leaf(column, *place, number)
        else:
            below = list(_leaves(column.children, *place, numbers))
            if is_plain and column.kind is Kind.STRUCT:
                yield from below


def _values(rows: pa.Table, leaf: _Leaf) -> pa.ChunkedArray:
    top, *below = leaf.indices
    return pc.struct_field(rows[top], below) if below else rows[top]


def _comparable(raw: Any, kind: pa.DataType) -> Any:
    if not pa.types.is_decimal(kind):
        return raw
    unscaled = int.from_bytes(raw, "big", signed=True) if isinstance(raw, bytes) else raw
    return Decimal(f"{unscaled}e-{kind.scale}")


def _binary_bounds(low: bytes, high: bytes, longest: int) -> tuple[bytes, bytes | None]:
    if len(high) <= longest:
        return low[:longest], high
    start = high[:longest].rstrip(b"\xff")
    return low[:longest], start[:-1] + bytes([start[-1] + 1]) if start else None


def _text_bounds(low: bytes, high: bytes, longest: int) -> tuple[str, str | None]:
    """Each is cut before its first byte that is no part of a whole character."""
    least, most = _whole_characters(low[:longest]), _whole_characters(high[:longest])
    if most.encode() == high:
        return least, most
    for end in reversed(range(len(most))):
        code = ord(most[end]) + 1
        code = _SURROGATES.stop if code in _SURROGATES else code
        if code <= sys.maxunicode and len((above := most[:end] + chr(code)).encode()) <= longest:
            return least, above
    return least, None


def _whole_characters(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError as error:
        return text[: error.start].decode()
