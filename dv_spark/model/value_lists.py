"""Long lists of values, such as a join's keys: finding rows in them, and sending them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_MOST_FLAGS = 1 << 25
_FLAGS_PER_VALUE = 16
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_CODEC = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


def is_whole(kind: pa.DataType) -> bool:
    return bool(pa.types.is_signed_integer(kind) or kind == pa.date32())


def stored_numbers(values: pa.Array) -> NDArray[np.signedinteger]:
    """They are arbitrary where a value is null."""
    stored = np.frombuffer(values.buffers()[1] or b"", f"i{values.type.bit_width // 8}")
    return stored[values.offset :][: len(values)]


def from_numbers(numbers: NDArray[np.int64], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """`pa.array` would import pandas, which costs a new worker a quarter of a second."""
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    data = pa.py_buffer(np.ascontiguousarray(numbers, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(numbers), [validity, data])


def distinct(values: pa.Array) -> pa.Array:
    """In order, and without null."""
    values = values.drop_null()
    if not is_whole(values.type) or not len(values):
        return values.unique().sort()
    numbers = np.sort(stored_numbers(values))
    return pa.array(numbers[np.append(True, numbers[1:] != numbers[:-1])]).view(values.type)


class WholeNumbers:
    """A set that is built once. Arrow's `is_in` would hash the list again for each batch."""

    def __init__(self, values: pa.Array) -> None:
        self._sorted = np.sort(stored_numbers(values)).astype(np.int64, copy=False)
        self._lowest = self._sorted[0]
        span = int(self._sorted[-1]) - int(self._lowest) + 1
        self._is_dense = span <= _MOST_FLAGS
        self._bits = (min(len(values) * _FLAGS_PER_VALUE, _MOST_FLAGS) - 1).bit_length()
        # The last flag stays unset, for what lies outside the span.
        self._flags = np.zeros((span if self._is_dense else 1 << self._bits) + 1, np.bool_)
        self._flags[self._places(self._sorted)] = True

    def _places(self, numbers: NDArray[np.signedinteger]) -> NDArray[np.int64]:
        places: NDArray[np.uint64] = np.subtract(numbers, self._lowest, dtype=np.int64).view(
            np.uint64
        )
        if self._is_dense:
            np.minimum(places, np.uint64(len(self._flags) - 1), out=places)
        else:
            places *= _GOLDEN_RATIO
            places >>= np.uint64(64 - self._bits)
        return places.view(np.int64)

    def holds(self, values: pa.Array) -> NDArray[np.bool_]:
        numbers = stored_numbers(values)
        found = self._flags.take(self._places(numbers), mode="wrap")
        if not self._is_dense:
            likely = np.flatnonzero(found)
            nearest = self._sorted.take(self._sorted.searchsorted(numbers[likely]), mode="clip")
            found[likely] = nearest == numbers[likely]
        return found & np.asarray(values.is_valid()) if values.null_count else found


def pack(values: pa.Array) -> bytes:
    """Whole numbers travel as their differences, which are small if they are in order."""
    if is_whole(values.type):
        numbers = stored_numbers(values)
        values = pa.array(np.diff(numbers, prepend=numbers.dtype.type(0))).view(values.type)
    batch, sink = pa.record_batch([values], [""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=_CODEC) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def unpack(data: bytes) -> pa.Array:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    values = pa.ipc.open_stream(data, options=options).read_next_batch()[0]
    if not is_whole(values.type):
        return values
    steps = stored_numbers(values)
    return pa.array(np.cumsum(steps, dtype=steps.dtype)).view(values.type)


def common(first: pa.Array, second: pa.Array) -> pa.Array:
    if is_whole(first.type) and len(second):
        return first.filter(WholeNumbers(second).holds(first))
    return first.filter(pc.is_in(first, second))
