"""The live files of a snapshot, with their deletes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model.delete_files import SCOPES, DeleteKind, Scope
from dv_spark.model.predicates import (
    AllOf,
    Mask,
    Predicate,
    all_of,
    conjuncts,
    evaluate,
    references,
)
from dv_spark.vectors.descriptor import DvDescriptor

# The columns that every set has.
FILE_SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "size": pa.int64(),
        "num_rows": pa.int64(),
        "dv_path": pa.string(),
        "dv_offset": pa.int64(),
        "dv_size": pa.int64(),
        "dv_cardinality": pa.int64(),
        "dv_inline": pa.string(),
    }
)
# A set may have these too. `FileEntry` gives their meaning, and their value where they are absent.
_OPTIONAL_COLUMNS = {
    "recorded_path": pa.string(),
    **dict.fromkeys(("sequence_number", "first_row_id"), pa.int64()),
    **dict.fromkeys(("first_part", "last_part", "parts"), pa.int64()),
    **dict.fromkeys(SCOPES, pa.dictionary(pa.int32(), pa.large_binary())),
}
_TYPES = {**dict(zip(FILE_SCHEMA.names, FILE_SCHEMA.types, strict=True)), **_OPTIONAL_COLUMNS}
# Further columns, one per constant key, hold struct<value>: null where the file has no constant.
_CONSTANT_PREFIX = "constant:"
_DESCRIPTOR_COLUMNS = ("dv_path", "dv_offset", "dv_size", "dv_cardinality", "dv_inline")
# A change read has the columns of deletes once more, for `FileEntry.only_deleted_by`.
_OTHER = "other_"
_TYPES |= {_OTHER + name: _TYPES[name] for name in (*_DESCRIPTOR_COLUMNS, *SCOPES)}
_ROWS_AT_ONCE = 1024

Numbers = Sequence[int] | np.ndarray


def constant_column(key: str) -> str:
    return _CONSTANT_PREFIX + key


def as_constants(values: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays([values], ["value"])


def origins_of(locations: pa.ChunkedArray) -> frozenset[str]:
    """Such as "/" and "s3://lake/"."""
    origins = pc.replace_substring_regex(locations.drop_null(), r"^([^/]*/(/[^/]*/)?).*", r"\1")
    return frozenset(origins.unique().to_pylist())


class Deletes(NamedTuple):
    dv: DvDescriptor | None
    scopes: tuple[Scope, ...]


@dataclass(frozen=True)
class FileEntry:
    """One data file, or some of the `parts` equal shares of its rows."""

    path: str
    size: int
    num_rows: int | None
    dv: DvDescriptor | None
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)
    first_part: int = 0
    last_part: int = 0
    parts: int = 1
    # The rest is for a format that has delete files and sequence numbers.
    recorded_path: str = ""
    sequence_number: int = 0
    first_row_id: int | None = None
    scopes: tuple[Scope, ...] = ()
    # For a change read, its deletes in another snapshot. Of its live rows, only those are wanted.
    only_deleted_by: Deletes | None = None

    @property
    def vector_bytes(self) -> int:
        other = self.only_deleted_by
        return sum(dv.size for dv in (self.dv, other.dv if other else None) if dv)


class FileSet:
    """Files are held as Arrow columns, and become objects one batch at a time, by iterating."""

    def __init__(self, table: pa.Table) -> None:
        # A misspelt column of deletes would otherwise be taken for having none.
        types = dict(zip(table.schema.names, table.schema.types, strict=True))
        own = {name: kind for name, kind in types.items() if not name.startswith(_CONSTANT_PREFIX)}
        if set(FILE_SCHEMA.names) - own.keys() or any(_TYPES.get(n) != t for n, t in own.items()):
            raise TypeError(f"These are not the columns of a FileSet: {own}")
        self.table = table
        self._scopes = [name for name in SCOPES if name in own]
        self._other_scopes = [_OTHER + name for name in SCOPES if _OTHER + name in own]
        self._is_paired = _OTHER + "dv_size" in own

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[FileEntry]:
        names = [name for name in self.table.schema.names if name.startswith(_CONSTANT_PREFIX)]
        for chunk in self.table.to_batches():
            scopes = [_scopes(chunk[name]) for name in self._scopes]
            other_scopes = [_scopes(chunk[name]) for name in self._other_scopes]
            constants = {name.removeprefix(_CONSTANT_PREFIX): chunk[name] for name in names}
            plain = chunk.drop_columns(names + self._scopes + self._other_scopes)
            for index, row in enumerate(_rows(plain)):
                own = _next_deletes(row, "", scopes)
                other = _next_deletes(row, _OTHER, other_scopes) if self._is_paired else None
                yield FileEntry(
                    dv=own.dv,
                    constants={
                        k: held[index][0] for k, held in constants.items() if held[index].is_valid
                    },
                    scopes=own.scopes,
                    only_deleted_by=other if other and any(other) else None,
                    **row,
                )

    @property
    def paths(self) -> pa.Array:
        return self.table["path"].combine_chunks()

    @property
    def sizes(self) -> pa.ChunkedArray:
        return self.table["size"]

    @property
    def stored_rows(self) -> pa.ChunkedArray:
        """Deleted rows count too. Null where the metadata does not say."""
        return self.table["num_rows"]

    @property
    def vector_paths(self) -> pa.Array:
        """Null where a file has no vector, or an inline one."""
        return self.table["dv_path"].combine_chunks()

    @property
    def vector_cardinalities(self) -> pa.ChunkedArray:
        return self.table["dv_cardinality"].fill_null(0)

    @property
    def live_rows(self) -> pa.Array:
        """Each file's count of live rows, or null where only reading it can tell."""
        live = pc.subtract(self.stored_rows, self.vector_cardinalities)
        possible = pc.and_(pc.greater_equal(live, 0), pc.less_equal(live, self.stored_rows))
        for name in self._scopes + self._other_scopes + [_OTHER + "dv_size"] * self._is_paired:
            possible = pc.and_(possible, self.table[name].is_null())
        return pc.if_else(possible, live, None).combine_chunks()

    def has_deletes(self, kinds: Collection[DeleteKind]) -> Mask:
        """Which files have deletes of one of these kinds, if only in the other snapshot."""
        kind_of = {**SCOPES, "dv_size": DeleteKind.VECTOR}
        found = np.zeros(len(self), np.bool_)
        for name in self.table.schema.names:
            if kind_of.get(name.removeprefix(_OTHER)) in kinds:
                found |= np.asarray(self.table[name].is_valid())
        return found

    def delete_paths(self) -> Iterator[tuple[int, str]]:
        """The files that hold the deletes, each with the last row that needs it."""
        for name in ["dv_path"] + [_OTHER + "dv_path"] * self._is_paired:
            yield from _last_rows(self.table[name].combine_chunks().dictionary_encode())
        for name in self._scopes + self._other_scopes:
            for row, encoded in _last_rows(self.table[name].combine_chunks()):
                yield from ((row, file.path) for file in Scope(encoded).files)

    def constants(self, key: str | None) -> pa.Array | None:
        """A column's value in each file, if every one of the files has it as a constant."""
        if key is None or constant_column(key) not in self.table.schema.names:
            return None
        wrapped = self.table[constant_column(key)]
        return None if wrapped.null_count else wrapped.combine_chunks().field(0)

    def meeting(self, predicate: Predicate) -> tuple["FileSet", AllOf]:
        """The files whose constants pass, and the terms that constants alone cannot decide."""
        files, residual = self, []
        for term in conjuncts(predicate):
            values = {r: files.constants(r.leaf.constant_key) for r in references(term)}
            if any(column is None for column in values.values()):
                residual.append(term)
            else:
                files = files.filter(evaluate(term, len(files), values.__getitem__))
        return files, all_of(residual)

    def filter(self, keep: Mask | pa.Array) -> "FileSet":
        return FileSet(self.table.filter(keep))

    def take(self, numbers: Numbers) -> "FileSet":
        return FileSet(self.table.take(pa.array(numbers, pa.int64())))

    def slice(self, start: int, length: int) -> "FileSet":
        return FileSet(self.table.slice(start, length))

    def has_same_deletes(self, own: Numbers, others: Numbers) -> Mask:
        """Compares the deletes of these rows with those of as many others."""
        same = np.ones(len(own), np.bool_)
        for name in (*_DESCRIPTOR_COLUMNS, *self._scopes):
            coded = self.table.select([name]).unify_dictionaries()[0].combine_chunks()
            codes = np.asarray(coded.dictionary_encode().indices.fill_null(-1))
            same &= codes[own] == codes[others]
        return same

    def take_pairs(self, own: Numbers, others: Numbers) -> "FileSet":
        """Each of these rows, `only_deleted_by` the deletes of another. -1 stands for none."""
        table, numbers = self.take(own).table, np.asarray(others, np.int64)
        chosen = pa.array(numbers, mask=numbers < 0)
        for name in (*_DESCRIPTOR_COLUMNS, *self._scopes):
            table = table.append_column(_OTHER + name, self.table[name].take(chosen))
        return FileSet(table)

    def with_constants(self, key: str, values: pa.Array) -> "FileSet":
        """A file for which the value is null has no constant."""
        wrapped = pc.if_else(values.is_valid(), as_constants(values), None)
        return FileSet(self.table.append_column(constant_column(key), wrapped))

    @classmethod
    def joined(cls, sets: Sequence["FileSet"]) -> "FileSet":
        tables = [FILE_SCHEMA.empty_table(), *(each.table for each in sets)]
        table = pa.concat_tables(tables, promote_options="default")
        return cls(table.unify_dictionaries().combine_chunks())

    def in_fetch_order(self) -> "FileSet":
        """Vectors that lie side by side then fall into the same task, and share a request."""
        order = [(name, "ascending") for name in ("dv_path", "dv_offset", "path")]
        return FileSet(self.table.sort_by(order))

    def cut(self, first_part: Numbers, last_part: Numbers, parts: Numbers) -> "FileSet":
        """Each file's share of its rows."""
        table = self.table
        shares = {"first_part": first_part, "last_part": last_part, "parts": parts}
        for name, values in shares.items():
            table = table.append_column(name, pa.array(values, pa.int64()))
        return FileSet(table)

    def to_bytes(self) -> bytes:
        """Arrow IPC, with the delete files of these data files and no others."""
        table = self.table
        for name in self._scopes + self._other_scopes:  # Taking rows has kept whole dictionaries.
            column = table[name].combine_chunks()
            used = column.indices.dictionary_encode()
            lists = column.dictionary.take(used.dictionary)
            own = pa.DictionaryArray.from_arrays(used.indices, lists)
            table = table.set_column(table.schema.get_field_index(name), name, own)
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())

    @classmethod
    def from_bytes(cls, data: bytes) -> "FileSet":
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return cls(pa.ipc.open_stream(pa.py_buffer(data), options=options).read_all())


def _rows(batch: pa.RecordBatch) -> Iterator[dict[str, Any]]:
    for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
        yield from batch.slice(start, _ROWS_AT_ONCE).to_pylist()


def _next_deletes(
    row: dict[str, Any], prefix: str, scopes: Sequence[Iterator[Scope | None]]
) -> Deletes:
    dv = DvDescriptor(*(row.pop(prefix + name) for name in _DESCRIPTOR_COLUMNS))
    found = tuple(filter(None, [next(column) for column in scopes]))
    return Deletes(None if dv.size is None else dv, found)


def _last_rows(column: pa.DictionaryArray) -> Iterator[tuple[int, Any]]:
    last = {code: row for row, code in enumerate(column.indices.to_pylist()) if code is not None}
    return ((row, column.dictionary[code].as_py()) for code, row in last.items())


def _scopes(column: pa.DictionaryArray) -> Iterator[Scope | None]:
    decode = lru_cache(_ROWS_AT_ONCE)(lambda number: Scope(column.dictionary[number].as_py()))
    return (None if number is None else decode(number) for number in column.indices.to_pylist())
