"""Decodes many Avro records at once, into the Arrow columns that are asked for.

Avro does not say where a record starts. But if one field of each record can be found by its bytes,
all records can be walked in step from there, with one NumPy operation for each value of a record.
The walk proves itself: each record must begin where the one before it ends.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.formats.iceberg.metadata.avro import Block, Schema, decoded, not_null

Path = tuple[str, ...]
Places = np.ndarray  # One offset into the data for each record.

# A step costs as much as fastavro takes for this many values, so fewer records gain nothing.
_FEWEST_RECORDS = 40
_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8}
_NUMBERS = ("int", "long")
_BYTES = ("bytes", "string")


class Irregular(Exception):
    """The records are few, unusual or damaged. Decoding them one by one will tell which."""


class Records:
    """`landmark` is a field that holds one of `words`, in any case, where no other field does.

    `schema` is as fastavro parses it, so each named type has its full name.
    """

    def __init__(
        self, schema: Schema, blocks: Sequence[Block], landmark: Path, words: Sequence[str]
    ) -> None:
        counts = [block.size for block in blocks]
        self.count = sum(counts)
        if self.count < _FEWEST_RECORDS or min(counts) < 1:
            raise Irregular
        self._data = np.frombuffer(b"".join(block.data for block in blocks), np.uint8)
        self._schema = schema
        fields = list(_flattened(schema, ()))
        self._kinds = dict(fields)
        self._spans: dict[Path, tuple[Places, Places]] = {}
        marks = self._find(words)
        if len(marks) != self.count or landmark not in self._kinds:
            raise Irregular
        self._longest = int(np.diff(marks, prepend=0, append=len(self._data)).max())
        if len(self._kinds) < len(fields) or self._longest * _FEWEST_RECORDS > 2 * len(self._data):
            raise Irregular
        split = list(self._kinds).index(landmark)
        try:
            ends = self._walk(fields[split:], marks)
            reached = self._walk(fields[:split], np.append(0, ends[:-1]))
        except IndexError:
            raise Irregular from None
        block_ends = np.cumsum([len(block.data) for block in blocks])
        if (reached != marks).any() or (ends[np.cumsum(counts) - 1] != block_ends).any():
            raise Irregular

    def column(self, path: Path, wanted: pa.DataType) -> pa.Array:
        """A field of numbers, text or bytes. It is all null if the schema lacks it."""
        if path not in self._kinds:
            return pa.nulls(self.count, wanted)
        return self._values(self._kinds[path], self._spans[path][0], wanted)

    def distinct(self, path: Path) -> tuple[list[Any], np.ndarray]:
        """A field's different values as fastavro gives them, and which one each record has."""
        if path not in self._kinds:
            return [None], np.zeros(self.count, np.int64)
        encoded = self._slices(*self._spans[path]).dictionary_encode()
        values = Block(len(encoded.dictionary), b"".join(encoded.dictionary.to_pylist()))
        try:
            return decoded(self._kinds[path], values), np.asarray(encoded.indices)
        except Exception as error:  # Such as a type that only an earlier field defines.
            raise Irregular from error

    def lookup(self, path: Path, keys: Sequence[int], wanted: pa.DataType) -> list[pa.Array]:
        """Each key's value in a field that is a list of pairs."""
        if path not in self._kinds or not keys:
            return [pa.nulls(self.count, wanted)] * len(keys)
        kind, at = self._kinds[path], self._spans[path][0]
        rows = np.arange(self.count)
        if isinstance(kind, list):
            is_there, at = self._branch(kind, at)
            kind, rows, at = not_null(kind), rows[is_there], at[is_there]
        pair = kind.get("items") if isinstance(kind, dict) else None
        fields: Any = pair.get("fields", ()) if isinstance(pair, dict) else ()
        if [each["name"] for each in fields] != ["key", "value"] or fields[0]["type"] != "int":
            raise Irregular
        places = np.full((len(keys), self.count), -1)

        def visit(members: np.ndarray, at: Places) -> Places:
            found, at = self._number(at)
            for key, own in zip(keys, places, strict=True):
                if (is_key := found == key).any():
                    own[rows[members[is_key]]] = at[is_key]
            return self._skip(fields[1]["type"], at)

        self._each_item(at, visit)
        return [
            self._values(fields[1]["type"], own[own >= 0], wanted).take(_ranks(own >= 0))
            for own in places
        ]

    @cached_property
    def _sizes_by_name(self) -> dict[str, int]:
        return dict(_fixed_sizes(self._schema))

    def _find(self, words: Sequence[str]) -> Places:
        found = []
        for word in words:
            at = np.flatnonzero(self._data[: -len(word)] == 2 * len(word))
            for offset, letter in enumerate(word.encode(), 1):
                at = at[self._data[at + offset] | 0x20 == letter]
            found.append(at)
        return np.sort(np.concatenate(found))

    def _walk(self, fields: Sequence[tuple[Path, Any]], at: Places) -> Places:
        for path, kind in fields:
            self._spans[path] = at, (at := self._skip(kind, at))
        return at

    def _skip(self, kind: Any, at: Places) -> Places:
        """Where the values that start at these places end."""
        if isinstance(kind, list):
            is_there, at = self._branch(kind, at)
            if is_there.any():
                at[is_there] = self._skip(not_null(kind), at[is_there])
            return at
        name = _name(kind)
        if name in _NUMBERS:
            return self._number_end(at)
        if name in _BYTES:
            return self._bytes(at)[1]
        if name == "array":
            return self._each_item(at, lambda _, at: self._skip(kind["items"], at))
        if name == "record":
            for field in kind["fields"]:
                at = self._skip(field["type"], at)
            return at
        width = kind["size"] if name == "fixed" else _WIDTHS.get(name)
        width = self._sizes_by_name.get(name) if width is None else width
        if not isinstance(width, int) or not 0 <= width <= self._longest:
            raise Irregular
        return np.asarray(at + width)

    def _each_item(self, at: Places, visit: Callable[[np.ndarray, Places], Places]) -> Places:
        """`visit` gets the numbers of the arrays that have another item, and skips those items."""
        ends, members = at.copy(), np.arange(len(at))
        steps = 0
        while len(members):
            left, at = self._number(at)
            if (is_sized := left < 0).any():  # The size in bytes then follows the count.
                at[is_sized] = self._number_end(at[is_sized])
            ends[members], goes_on = at, left != 0
            members, at, left = members[goes_on], at[goes_on], np.abs(left[goes_on])
            busy = np.arange(len(members))
            while len(busy):
                run = int(left[busy].min())
                steps += run
                if run < 1 or steps > self._longest:
                    raise Irregular
                place, own = at[busy], members[busy]
                for _ in range(run):
                    place, before = visit(own, place), place
                    if place[0] == before[0]:  # Nothing would bound arrays of empty items.
                        raise Irregular
                at[busy] = place
                left[busy] -= run
                busy = busy[left[busy] > 0]
        return ends

    def _branch(self, union: list[Any], at: Places) -> tuple[np.ndarray, Places]:
        """Which values of an optional field are not null, and where they start."""
        if len(union) != 2 or union.count("null") != 1:
            raise Irregular
        chosen = self._data.take(at)
        if (chosen & 0xFD).any():
            raise Irregular
        return chosen != 2 * union.index("null"), at + 1

    def _number(self, at: Places) -> tuple[np.ndarray, Places]:
        byte, at = self._data.take(at), at + 1
        value = (byte & 0x7F).astype(np.int64)
        for shift in range(7, 70, 7):
            if not (goes_on := byte > 0x7F).any():
                break
            byte = self._data.take(at - ~goes_on) * goes_on
            if shift == 63 and (byte > 1).any():
                raise Irregular
            value |= (byte & 0x7F).astype(np.int64) << shift
            at += goes_on
        return (value.view(np.uint64) >> 1).view(np.int64) ^ -(value & 1), at

    def _number_end(self, at: Places) -> Places:
        for _ in range(10):
            if not (goes_on := self._data.take(at) > 0x7F).any():
                return np.asarray(at + 1)
            at = at + goes_on
        raise Irregular

    def _bytes(self, at: Places) -> tuple[Places, Places]:
        byte = self._data.take(at)
        if not (byte & 0x81).any():
            start = at + 1
            return start, start + (byte >> 1)
        size, start = self._number(at)
        if size.min() < 0 or size.max() > self._longest:
            raise Irregular
        return start, start + size

    def _values(self, kind: Any, at: Places, wanted: pa.DataType) -> pa.Array:
        if isinstance(kind, list):
            is_there, at = self._branch(kind, at)
            if not is_there.any():
                return pa.nulls(len(at), wanted)
            values = self._values(not_null(kind), at[is_there], wanted)
            return values if is_there.all() else values.take(_ranks(is_there))
        if _name(kind) in _NUMBERS and pa.types.is_integer(wanted):
            values = pa.array(self._number(at)[0])
        elif (_name(kind), wanted) in (("bytes", pa.binary()), ("string", pa.string())):
            values = self._slices(*self._bytes(at))
        else:
            raise Irregular
        try:
            return pc.cast(values, wanted)
        except pa.ArrowInvalid as error:
            raise Irregular from error

    def _slices(self, starts: Places, ends: Places) -> pa.Array:
        if not len(starts):
            return pa.nulls(0, pa.large_binary())
        # Every other value of this array is the gap between two slices.
        offsets = np.column_stack([starts, ends]).ravel()
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._data)]
        with_gaps = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        return with_gaps.take(np.arange(0, len(offsets), 2))


def _ranks(is_there: np.ndarray) -> pa.Array:
    return pa.array(np.cumsum(is_there) - 1, mask=~is_there)


def _name(kind: Any) -> str:
    name = kind["type"] if isinstance(kind, dict) else kind
    if not isinstance(name, str):
        raise Irregular
    return name


def _flattened(record: Schema, path: Path) -> Iterator[tuple[Path, Any]]:
    """The fields of a record, with those of each record directly in it in that one's place."""
    for field in record["fields"]:
        kind = field["type"]
        if not path and isinstance(kind, dict) and kind["type"] == "record":
            yield from _flattened(kind, (field["name"],))
        else:
            yield (*path, field["name"]), kind


def _fixed_sizes(kind: Any) -> Iterator[tuple[str, int]]:
    if isinstance(kind, dict) and kind.get("type") == "fixed":
        yield kind["name"], kind["size"]
    elif isinstance(kind, dict | list):
        for part in kind.values() if isinstance(kind, dict) else kind:
            yield from _fixed_sizes(part)
