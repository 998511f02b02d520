"""What the scan yields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dv_spark.model.files import FileEntry
from dv_spark.model.lean import in_full
from dv_spark.model.predicates import Mask
from dv_spark.model.value_lists import from_numbers


def to_arrow_mask(mask: Mask) -> pa.BooleanArray:
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits], null_count=0)


@dataclass(frozen=True)
class MaskedRows:
    """Decoded rows, of which only those set in `keep` may be used; None keeps them all.

    The mask travels beside the columns, because most consumers can skip rows for less than it
    costs to copy the others.
    """

    file: FileEntry
    columns: Sequence[pa.Array]
    length: int
    keep: Mask | None
    kept: int

    def compacted(self) -> "MaskedRows":
        if self.keep is None:
            return self
        rows = from_numbers(np.flatnonzero(self.keep))
        columns = [column.take(rows) for column in self.columns]
        return replace(self, columns=columns, length=self.kept, keep=None)

    def first(self, count: int) -> "MaskedRows":
        columns = [column[:count] for column in self.compacted().columns]
        return MaskedRows(self.file, columns, count, None, count)

    def to_batch(self, schema: pa.Schema) -> pa.RecordBatch:
        if not self.columns:
            # Built any other way, a batch without columns loses its row count.
            return pa.record_batch({"row": pa.nulls(self.kept)}).select([])
        columns = list(map(in_full, self.compacted().columns, schema.types))
        return pa.RecordBatch.from_arrays(columns, schema=schema)
