"""The forms in which a column is cheaper to decode, compute on and send than in its own type.

A decimal of up to 18 digits may be its unscaled integers, of the type `decimals.unscaled_type`.
A string may be a dictionary array, whose dictionary has no nulls and may change between batches.
"""

import numpy as np
import pyarrow as pa

from dv_spark.model import decimals


def leanest(values: pa.Array) -> pa.Array:
    return decimals.unscaled(values) if decimals.is_compact(values.type) else values


def in_full(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Values in either form, as an array of the column's own type."""
    if pa.types.is_dictionary(values.type):
        return values.dictionary_decode()
    if not (pa.types.is_decimal(kind) and pa.types.is_integer(values.type)):
        return values
    words = np.empty((len(values), 2), np.int64)
    words[:, 0] = values.fill_null(0) if values.null_count else values
    words[:, 1] = words[:, 0] >> 63
    validity = values.is_valid().buffers()[1] if values.null_count else None
    return pa.Array.from_buffers(kind, len(values), [validity, pa.py_buffer(words)])
