"""Bounds of a file's row groups, from its Parquet footer."""

import math
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dv_spark.errors import DvError
from dv_spark.scan.projection import Projection
from dv_spark.tables.pruning import Bounds
from dv_spark.tables.schema import Reference


def row_group_bounds(
    metadata: pq.FileMetaData, projection: Projection, reference: Reference
) -> Bounds | None:
    stored = projection.locate(reference)
    if stored is None or stored.children or reference.leaf.kind == "void":
        return None
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    stats = [group.column(stored.leaf).statistics for group in groups]
    nulls = np.array([s.null_count if s and s.has_null_count else -1 for s in stats])
    pairs: list[Any] = [
        (s.min_raw, s.max_raw) if s and s.has_min_max else (None, None) for s in stats
    ]
    try:
        if pa.types.is_floating(stored.type) and stored.type != pa.float16():
            pairs = [p if None in p or not any(map(math.isnan, p)) else (None, None) for p in pairs]
            sides = [pa.array(side, pa.float64()) for side in zip(*pairs, strict=True)]
        elif reference.leaf.kind in ("string", "binary") and pa.types.is_string(stored.type):
            sides = [pa.array(side, pa.binary()) for side in zip(*pairs, strict=True)]
        else:
            convert = projection.converter(reference.leaf, stored)
            sides = [convert(_typed(side, stored.type)) for side in zip(*pairs, strict=True)]
    except (DvError, ValueError, TypeError):
        sides = [pa.nulls(len(groups))] * 2
    return Bounds(
        sides[0],
        sides[1],
        may_have_null=nulls != 0,
        may_have_value=nulls != np.array([group.num_rows for group in groups]),
    )


def _typed(raw: tuple[Any, ...], kind: pa.DataType) -> pa.Array:
    """Raises TypeError where the order of the raw values is not known to be Spark's."""
    if pa.types.is_decimal(kind):
        unscaled = (int.from_bytes(v, "big", signed=True) if type(v) is bytes else v for v in raw)
        return pa.array([v if v is None else Decimal(f"{v}e{-kind.scale}") for v in unscaled], kind)
    if pa.types.is_signed_integer(kind) or kind == pa.date32():
        return pa.array(raw, kind)
    if pa.types.is_timestamp(kind) and kind.unit != "s":
        return pa.array(raw, pa.int64()).view(kind)
    raise TypeError(kind)
