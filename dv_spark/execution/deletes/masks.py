"""Turns deleted positions into a bitmap, and that into a mask over a run of rows."""

from array import array
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from dv_spark.model.predicates import Mask
from dv_spark.storage.ranges import Range
from dv_spark.vectors.bitmap import CONTAINER_ROWS, container_bits

# A shorter run of deleted rows is cheaper to decode than to look for.
_RUN_ROWS = 8192


def to_bitmap(positions: pa.Array | np.ndarray) -> BitMap64:
    return BitMap64(array("Q", np.asarray(positions, np.int64).tobytes()))


def without_deleted_runs(ranges: Sequence[Range], deleted: BitMap64, base: int) -> list[Range]:
    """The ranges count rows from the position `base`."""
    left = []
    for start, end in ranges:
        for low in range(start, end - _RUN_ROWS + 1, _RUN_ROWS):
            # The first test is much the cheaper.
            if base + low in deleted and deleted.contains_range(base + low, base + low + _RUN_ROWS):
                left.append(Range(start, low))
                start = low + _RUN_ROWS
        left.append(Range(start, end))
    return [rows for rows in left if rows.start < rows.end]


def live_mask(deleted: BitMap64, first_row: int, length: int) -> Mask:
    mask, end = np.ones(length, np.bool_), first_row + length
    for base in range(first_row - first_row % CONTAINER_ROWS, end, CONTAINER_ROWS):
        low, high = max(base, first_row), min(base + CONTAINER_ROWS, end)
        if (bits := container_bits(deleted, base)) is not None:
            flags = np.unpackbits(~np.frombuffer(bits, np.uint8), bitorder="little")
            mask[low - first_row : high - first_row] = flags[low - base : high - base].view(
                np.bool_
            )
        else:
            window = BitMap64()
            window.add_range(low, high)
            mask[np.frombuffer((deleted & window).to_array(), np.int64) - first_row] = False
    return mask
