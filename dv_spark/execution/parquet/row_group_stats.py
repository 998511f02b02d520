"""Bounds of a file's row groups from its Parquet footer, and the same for pages."""

import math
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from dv_spark.errors import DvError
from dv_spark.execution.parquet.calendars import without_early_timestamps
from dv_spark.execution.parquet.enums import PhysicalType
from dv_spark.execution.parquet.footer import Footer
from dv_spark.execution.parquet.projection import Projection, Stored
from dv_spark.model.bounds import Bounds
from dv_spark.model.column_kinds import Kind
from dv_spark.model.lean import in_full
from dv_spark.model.schema import Reference

_BYTES = (PhysicalType.BYTE_ARRAY, PhysicalType.FIXED_LEN_BYTE_ARRAY)


def row_group_bounds(footer: Footer, projection: Projection, reference: Reference) -> Bounds | None:
    if (stored := bounded_field(footer, projection, reference)) is None:
        return None
    metadata = footer.metadata
    column = metadata.schema.column(stored.leaf)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(stored.leaf) for group in groups]
    # Arrow ends the process if it is asked for the statistics of a chunk of another type.
    stats = [c.statistics if c.physical_type == column.physical_type else None for c in chunks]
    nulls = np.array([s.null_count if s and s.has_null_count else -1 for s in stats])
    pairs = [(s.min_raw, s.max_raw) if s and s.has_min_max else (None, None) for s in stats]
    rows = np.array([group.num_rows for group in groups])
    return bounds_from_raw(footer, projection, reference, stored, pairs, nulls, rows)


def bounded_field(footer: Footer, projection: Projection, reference: Reference) -> Stored | None:
    """The field that holds a reference's values, if what the file says about it can be used."""
    stored = projection.locate(reference)
    if stored is None or stored.children or reference.leaf.kind is Kind.VOID:
        return None
    physical_type = PhysicalType.of(footer.metadata.schema.column(stored.leaf))
    is_usable = stored.leaf not in footer.int96_leaves and not _is_miscounted(footer, physical_type)
    return stored if is_usable else None


def bounds_from_raw(
    footer: Footer,
    projection: Projection,
    reference: Reference,
    stored: Stored,
    pairs: list[Any],
    nulls: np.ndarray,
    rows: np.ndarray,
) -> Bounds:
    """For row groups or pages. `pairs` has values of the physical type, and -1 nulls is unknown."""
    physical_type = PhysicalType.of(footer.metadata.schema.column(stored.leaf))
    if not _is_ordered(footer, stored.leaf, physical_type):
        pairs = [(None, None)] * len(pairs)
    try:
        if pa.types.is_floating(stored.type) and stored.type != pa.float16():
            pairs = [p if None in p or not any(map(math.isnan, p)) else (None, None) for p in pairs]
            sides = [pa.array(side, pa.float64()) for side in zip(*pairs, strict=True)]
        elif reference.leaf.kind in (Kind.STRING, Kind.BINARY) and pa.types.is_string(stored.type):
            sides = [pa.array(side, pa.binary()) for side in zip(*pairs, strict=True)]
        else:
            convert = projection.converter(reference.leaf, stored)
            sides = [convert(_typed(side, stored.type)) for side in zip(*pairs, strict=True)]
            if reference.leaf.kind is Kind.TIMESTAMP:
                # Rebasing does not keep the order of timestamps around a Julian leap day.
                sides = list(map(without_early_timestamps, sides))
    except (DvError, ArithmeticError, ValueError, TypeError):
        sides = [pa.nulls(len(pairs))] * 2
    return Bounds(sides[0], sides[1], may_have_null=nulls != 0, may_have_value=nulls != rows)


def _is_miscounted(footer: Footer, physical_type: PhysicalType | None) -> bool:
    """Arrow compared a decimal's bytes wrongly before 4.0. For columns that it was given as
    dictionaries, it counted no nulls before 6.0, and left out later batches before 11.0."""
    arrow = footer.arrow_version
    return arrow is not None and arrow < 11 and physical_type in _BYTES


def _is_ordered(footer: Footer, leaf: int, physical_type: PhysicalType | None) -> bool:
    """Without column orders, bounds come from comparing signed numbers, or signed bytes.

    That also covers parquet-mr before 1.8, whose binary bounds were corrupt.
    """
    by_type = footer.is_ordered_by_type
    return physical_type not in _BYTES if by_type is None else by_type[leaf]


def _typed(raw: tuple[Any, ...], kind: pa.DataType) -> pa.Array:
    """Raises TypeError where the order of the raw values is not known to be Spark's."""
    if pa.types.is_decimal(kind) and bytes not in map(type, raw):
        return in_full(pa.array(raw, pa.int64()), kind)
    if pa.types.is_decimal(kind):
        unscaled = (v if v is None else int.from_bytes(v, "big", signed=True) for v in raw)
        return pa.array([v if v is None else Decimal(f"{v}e{-kind.scale}") for v in unscaled], kind)
    if pa.types.is_signed_integer(kind) or kind == pa.date32():
        return pa.array(raw, kind)
    if pa.types.is_timestamp(kind):
        return pa.array(raw, pa.int64()).view(kind)
    raise TypeError(kind)
