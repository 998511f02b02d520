"""The live files of a snapshot, with their deletes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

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

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[FileEntry]:
        names = [name for name in self.table.schema.names if name.startswith(_CONSTANT_PREFIX)]
        for chunk in self.table.to_batches():
            scopes = [_scopes(chunk[name]) for name in self._scopes]
            constants = {name.removeprefix(_CONSTANT_PREFIX): chunk[name] for name in names}
            for index, row in enumerate(_rows(chunk.drop_columns(names + self._scopes))):
                dv = DvDescriptor(*(row.pop(name) for name in _DESCRIPTOR_COLUMNS))
                yield FileEntry(
                    dv=None if dv.size is None else dv,
                    constants={
                        k: held[index][0] for k, held in constants.items() if held[index].is_valid
                    },
                    scopes=tuple(filter(None, [next(column) for column in scopes])),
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
        for name in self._scopes:
            possible = pc.and_(possible, self.table[name].is_null())
        return pc.if_else(possible, live, None).combine_chunks()

    def has_deletes(self, kinds: Collection[DeleteKind]) -> Mask:
        """Which files have deletes of one of these kinds."""
        names = [name for name in self._scopes if SCOPES[name] in kinds]
        found = np.zeros(len(self), np.bool_)
        for name in names + ["dv_size"] * (DeleteKind.VECTOR in kinds):
            found |= np.asarray(self.table[name].is_valid())
        return found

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
        for name in self._scopes:  # Taking rows has kept whole dictionaries.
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


def _scopes(column: pa.DictionaryArray) -> Iterator[Scope | None]:
    decode = lru_cache(_ROWS_AT_ONCE)(lambda number: Scope(column.dictionary[number].as_py()))
    return (None if number is None else decode(number) for number in column.indices.to_pylist())
