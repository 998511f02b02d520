"""Decimals of up to 18 digits as their unscaled integers."""

import numpy as np
import pyarrow as pa

LONG_DIGITS = 18
_INT_DIGITS = 9


def is_compact(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(kind) and kind.precision <= LONG_DIGITS)


def unscaled_type(kind: pa.DataType) -> pa.DataType:
    return pa.int32() if kind.precision <= _INT_DIGITS else pa.int64()


def unscaled(decimals: pa.Array) -> pa.Array:
    validity, data = decimals.buffers()
    kind = unscaled_type(decimals.type)
    word = np.dtype(f"i{kind.byte_width}")
    words = np.frombuffer(data or b"", word)[:: 16 // word.itemsize]
    buffers = [validity, pa.py_buffer(words[: decimals.offset + len(decimals)].copy())]
    return pa.Array.from_buffers(kind, len(decimals), buffers, decimals.null_count, decimals.offset)
