"""Turns deleted positions into a mask over a run of rows."""

import numpy as np
from pyroaring import BitMap64

from dv_spark.tables.predicates import Mask
from dv_spark.vectors.bitmap import CONTAINER_ROWS, container_bits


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
