"""Collects the distinct keys of one side of a join, by which the other side's scan drops rows.

The join still runs, so keys that are too many or cannot be read are simply not used.
"""

from collections.abc import Iterable, Sequence
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import DvError
from dv_spark.execution.metrics import Metrics
from dv_spark.execution.scan import scan
from dv_spark.model import value_lists
from dv_spark.model.files import FileEntry
from dv_spark.model.predicates import FALSE, TRUE, Condition, Operator, Predicate
from dv_spark.model.schema import Reference
from dv_spark.planning.spec import ScanSpec

NOT_KNOWN = b"?"

_MOST_NUMBERS = 2_000_000
# Arrow hashes a list of any other type anew for each batch.
_MOST_OTHERS = 20_000
_MOST_BYTES = 8 * _MOST_NUMBERS
# No task may have more than this many times its even share, which bounds what the driver gets.
_SKEW = 4


def collect(
    spec: ScanSpec, keys: Sequence[Reference], tasks: int, files: Iterable[FileEntry]
) -> list[bytes]:
    """One task's piece for each key. The keys' columns are those of the spec."""
    found = [DistinctKeys(key.leaf.arrow_type, min(1, _SKEW / tasks)) for key in keys]
    try:
        with closing(scan(spec, files, Metrics())) as scanned:
            for rows in scanned:
                for key, own, column in zip(keys, found, rows.compacted().columns, strict=True):
                    own.add(key.descend(column))
                if all(own.are_too_many for own in found):
                    break
    except DvError:  # The scan itself will meet it too, and report it.
        return [NOT_KNOWN] * len(keys)
    return [own.packed() for own in found]


def key_filter(column: Reference, lists: Sequence[Sequence[bytes]]) -> Predicate:
    """The column's value must be in each of the lists, which come in pieces."""
    kind, values = column.leaf.arrow_type, None
    for pieces in lists:
        if NOT_KNOWN in pieces:
            continue
        keys = DistinctKeys(kind, 1)
        for piece in pieces:
            keys.add(_as_type(value_lists.unpack(piece), kind))
        if (listed := keys.distinct()) is not None:
            values = listed if values is None else value_lists.common(values, listed)
    if values is None:
        return TRUE
    return Condition(column, Operator.IN, values) if len(values) else FALSE


def _as_type(keys: pa.Array, kind: pa.DataType) -> pa.Array:
    """The two sides may have integers of different widths."""
    if not pa.types.is_integer(kind):
        return keys
    narrowed = keys.cast(kind, safe=False)
    return narrowed.filter(pc.equal(narrowed, keys))


class DistinctKeys:
    """`share` is how much of the limits is its own."""

    def __init__(self, kind: pa.DataType, share: float) -> None:
        self._most = share * (_MOST_NUMBERS if value_lists.is_whole(kind) else _MOST_OTHERS)
        self._most_bytes = share * _MOST_BYTES
        self._held, self._count, self._bytes = [pa.nulls(0, kind)], 0, 0
        self.are_too_many = False

    def add(self, values: pa.Array) -> None:
        if not self.are_too_many:
            self._held.append(values)
            self._count, self._bytes = self._count + len(values), self._bytes + values.nbytes
            if self._count > 1.5 * self._most or self._bytes > 1.5 * self._most_bytes:
                self.distinct()

    def distinct(self) -> pa.Array | None:
        values = value_lists.distinct(pa.concat_arrays(self._held))
        self._held, self._count, self._bytes = [values], len(values), values.nbytes
        self.are_too_many |= self._count > self._most or self._bytes > self._most_bytes
        return None if self.are_too_many else values

    def packed(self) -> bytes:
        values = self.distinct()
        return NOT_KNOWN if values is None else value_lists.pack(values)
