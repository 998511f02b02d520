"""Keeps strings as the dictionary and the codes that a column chunk stores."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dv_spark.execution.parquet.pages import Page
from dv_spark.model.predicates import to_mask

# Each batch has its own copy of the dictionary, and its consumer works through all of that.
_MOST_ENTRIES, _MOST_BYTES = 8192, 256 << 10
# A batch is sized as if each row had the longest entry.
_LONGEST_ENTRY = 1024


def entries_worth_keeping(chunk: pq.ColumnChunkMetaData, pages: Sequence[Page]) -> int:
    """The size of the chunk's dictionary, or 0 if its values are better spelled out."""
    if not pages or not pages[0].is_dictionary or pages[0].size > _MOST_BYTES:
        return 0
    entries = pages[0].values
    if entries > min(_MOST_ENTRIES, chunk.num_values // 2):
        return 0
    return entries if all(page.uses_dictionary for page in pages[1:]) else 0


def sound_leaves(batch: pa.RecordBatch, entries: dict[int, int]) -> list[int]:
    """Those that may stay codes. `entries` has each dictionary's size, in the batch's order."""
    # Arrow drops an entry that repeats an earlier one, and leaves the codes as they were.
    return [
        leaf
        for (leaf, count), column in zip(entries.items(), _coded_columns(batch), strict=True)
        if len(column.dictionary) == count and _longest_entry(column) <= _LONGEST_ENTRY
    ]


def check_codes(batch: pa.RecordBatch) -> None:
    """Arrow checks a code only when it looks it up."""
    for column in _coded_columns(batch):
        codes, entries = column.indices, len(column.dictionary)
        slots = np.frombuffer(codes.buffers()[1], np.uint32, len(codes), 4 * codes.offset)
        # The slot of a null may hold anything.
        if slots.max() >= entries and (to_mask(codes.is_valid()) & (slots >= entries)).any():
            raise ValueError("a code lies beyond its dictionary")


def expansion_of_a_row(batch: pa.RecordBatch) -> int:
    """The most bytes that a row gains when its codes are replaced by their entries."""
    return sum(map(_longest_entry, _coded_columns(batch)))


def _coded_columns(batch: pa.RecordBatch) -> list[pa.DictionaryArray]:
    return [column for column in batch.columns if isinstance(column, pa.DictionaryArray)]


def _longest_entry(column: pa.DictionaryArray) -> int:
    entries = column.dictionary
    offsets = np.frombuffer(entries.buffers()[1], np.int32, len(entries) + 1, 4 * entries.offset)
    return int((offsets[1:] - offsets[:-1]).max(initial=0))
