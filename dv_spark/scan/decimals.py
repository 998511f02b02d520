"""Decimals of up to 18 digits as their unscaled integers."""

import numpy as np
import pyarrow as pa

LONG_DIGITS = 18
_INT_DIGITS = 9


def is_compact(kind: pa.DataType) -> bool:
    return pa.types.is_decimal(kind) and kind.precision <= LONG_DIGITS


def unscaled(decimals: pa.Array) -> pa.Array:
    """32-bit integers for up to 9 digits, and otherwise 64-bit ones."""
    validity, data = decimals.buffers()
    word = np.dtype(np.int32 if decimals.type.precision <= _INT_DIGITS else np.int64)
    words = np.frombuffer(data or b"", word)[:: 16 // word.itemsize]
    buffers = [validity, pa.py_buffer(words[: decimals.offset + len(decimals)].copy())]
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(word), len(decimals), buffers, decimals.null_count, decimals.offset
    )


def from_unscaled(integers: pa.Array, kind: pa.DataType) -> pa.Array:
    low = np.asarray(integers.fill_null(0), np.int64)
    validity = integers.is_valid().buffers()[1] if integers.null_count else None
    words = np.column_stack([low, low >> 63])
    return pa.Array.from_buffers(kind, len(low), [validity, pa.py_buffer(words)])
