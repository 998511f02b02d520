"""Lays columns out as the frames that BatchDecoder.java reads.

A frame is an Arrow IPC record batch. Its first column is a constant, with a byte for the form of
each of the scan's columns. Its second says which rows to keep, and is null where all are; it also
gives a batch without columns its length. The scan's columns follow, each in any form that fits it:

- Its own Arrow type. The form is the bytes of a value for a number, and otherwise `_OWN_TYPE`.
- For a decimal, its unscaled 32- or 64-bit integers, with the same forms as those have.
- For a string, `_INDICES` of 32 bits into the dictionary that was last sent for the column.
- For any type, `_ALL_NULL`, which takes no bytes.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa

from dv_spark.execution.masked_rows import to_arrow_mask
from dv_spark.model.lean import leanest
from dv_spark.model.predicates import Mask

_OWN_TYPE, _ALL_NULL, _INDICES = 0, 100, 101
# A frame becomes one Java array, and from 512 KiB on G1 may treat that as a costly humongous one.
_FRAME_BYTES = 480 << 10


@dataclass(frozen=True)
class NewDictionary:
    column: int
    frame: pa.Buffer


class BatchEncoder:
    """Serves one stream, and remembers which dictionaries its reader holds."""

    def __init__(self) -> None:
        self._dictionaries: dict[int, pa.Array] = {}

    def frames(
        self, columns: Sequence[pa.Array], length: int, keep: Mask | None = None
    ) -> Iterator[pa.Buffer | NewDictionary]:
        columns = list(columns)
        for number, column in enumerate(columns):
            if not pa.types.is_dictionary(column.type):
                continue
            held, dictionary = self._dictionaries.get(number), column.dictionary
            if held is not None and held.equals(dictionary):
                continue
            if _is_worth_sending(dictionary, length):
                self._dictionaries[number] = dictionary
                yield NewDictionary(number, whole_frame([dictionary], len(dictionary)))
            else:
                columns[number] = column.dictionary_decode()
        batch = _batch(columns, length, keep)
        # A multiple of 8 rows, so that no bitmap has to be shifted.
        step = max(8, length * _FRAME_BYTES // max(batch.nbytes, 1) // 8 * 8)
        for start in range(0, length, step):
            if keep is None or keep[start : start + step].any():
                yield batch.slice(start, step).serialize()


def whole_frame(columns: Sequence[pa.Array], length: int) -> pa.Buffer:
    """One frame that needs no other."""
    decoded = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in columns]
    return _batch(decoded, length, None).serialize()


def _is_worth_sending(dictionary: pa.Array, rows: int) -> bool:
    is_readable = dictionary.type == pa.string() and not dictionary.null_count
    return is_readable and 0 < len(dictionary) <= rows


def _batch(columns: Sequence[pa.Array], length: int, keep: Mask | None) -> pa.RecordBatch:
    columns = [leanest(column) for column in columns]
    forms = bytes(_form_of(column.type) for column in columns)
    arrays = [
        _constant(forms, length),
        pa.nulls(length) if keep is None else to_arrow_mask(keep),
        *(c.indices.cast(pa.int32()) if pa.types.is_dictionary(c.type) else c for c in columns),
    ]
    return pa.RecordBatch.from_arrays(arrays, [""] * len(arrays))


def _form_of(kind: pa.DataType) -> int:
    if pa.types.is_null(kind):
        return _ALL_NULL
    if pa.types.is_dictionary(kind):
        return _INDICES
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return int(kind.byte_width) if is_number else _OWN_TYPE


@lru_cache(maxsize=8)
def _constant(value: bytes, length: int) -> pa.Array:
    """A single run, which takes the same few bytes in every slice."""
    end = pa.py_buffer(struct.pack("=i", max(length, 1)))
    offsets = pa.py_buffer(struct.pack("=ii", 0, len(value)))
    children = [
        pa.Array.from_buffers(pa.int32(), 1, [None, end]),
        pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(value)]),
    ]
    kind = pa.run_end_encoded(pa.int32(), pa.binary())
    return pa.RunEndEncodedArray.from_buffers(kind, length, [None], 0, 0, children)
