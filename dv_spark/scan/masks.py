"""Turns deleted positions into a mask over a run of rows."""

import numpy as np
from pyroaring import BitMap64

from dv_spark.tables.predicates import Mask


def live_mask(deleted: BitMap64, first_row: int, length: int) -> Mask:
    window = BitMap64()
    window.add_range(first_row, first_row + length)
    positions = np.frombuffer((deleted & window).to_array(), np.int64)
    mask = np.ones(length, np.bool_)
    mask[positions - first_row] = False
    return mask
