"""The live files of a snapshot. They are held as Arrow columns, and become objects one batch at
a time, where they are read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.model.delete_files import SCOPES, Scope
from dv_spark.vectors.descriptor import DvDescriptor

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
# Further columns, one per constant key, hold struct<value>: null where the file has no constant.
_CONSTANT_PREFIX = "constant:"
_DESCRIPTOR_COLUMNS = ("dv_path", "dv_offset", "dv_size", "dv_cardinality", "dv_inline")
_ROWS_AT_ONCE = 1024


def constant_column(key: str) -> str:
    return _CONSTANT_PREFIX + key


def as_constants(values: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays([values], ["value"])


def constants_of(files: pa.Table, key: str | None) -> pa.Array | None:
    """A column's value in each file, if every one of the files has it as a constant."""
    if key is None or constant_column(key) not in files.schema.names:
        return None
    wrapped = files[constant_column(key)]
    return None if wrapped.null_count else wrapped.combine_chunks().field(0)


def live_rows(files: pa.Table) -> pa.Array:
    """Each file's count of live rows, or null where only reading it can tell."""
    live = pc.subtract(files["num_rows"], files["dv_cardinality"].fill_null(0))
    possible = pc.and_(pc.greater_equal(live, 0), pc.less_equal(live, files["num_rows"]))
    for name in set(SCOPES) & set(files.schema.names):
        possible = pc.and_(possible, files[name].is_null())
    return pc.if_else(possible, live, None).combine_chunks()


@dataclass(frozen=True)
class FileEntry:
    """One data file, or some of the `parts` equal shares of its rows, rounded to row groups."""

    path: str
    size: int
    num_rows: int | None
    dv: DvDescriptor | None
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)
    first_part: int = 0
    last_part: int = 0
    parts: int = 1
    # The rest is Iceberg's.
    recorded_path: str = ""
    sequence_number: int = 0
    first_row_id: int | None = None
    scopes: tuple[Scope, ...] = ()


def entries(files: pa.Table) -> Iterator[FileEntry]:
    constant_names = [name for name in files.schema.names if name.startswith(_CONSTANT_PREFIX)]
    scope_names = [name for name in SCOPES if name in files.schema.names]
    for chunk in files.to_batches():
        scopes = [_scopes(chunk[name]) for name in scope_names]
        constants = {name.removeprefix(_CONSTANT_PREFIX): chunk[name] for name in constant_names}
        for index, row in enumerate(_rows(chunk.drop_columns(constant_names + scope_names))):
            dv = DvDescriptor(*(row.pop(name) for name in _DESCRIPTOR_COLUMNS))
            yield FileEntry(
                dv=None if dv.size is None else dv,
                constants={
                    k: held[index][0] for k, held in constants.items() if held[index].is_valid
                },
                scopes=tuple(filter(None, [next(column) for column in scopes])),
                **row,
            )


def _rows(batch: pa.RecordBatch) -> Iterator[dict[str, Any]]:
    for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
        yield from batch.slice(start, _ROWS_AT_ONCE).to_pylist()


def _scopes(column: pa.DictionaryArray) -> Iterator[Scope | None]:
    decode = lru_cache(_ROWS_AT_ONCE)(lambda number: Scope(column.dictionary[number].as_py()))
    return (None if number is None else decode(number) for number in column.indices.to_pylist())


def without_unused_scopes(files: pa.Table) -> pa.Table:
    """Taking rows keeps whole dictionaries, and a task must carry only its own delete files."""
    for name in set(SCOPES) & set(files.schema.names):
        column = files[name].combine_chunks()
        used = column.indices.dictionary_encode()
        own = pa.DictionaryArray.from_arrays(used.indices, column.dictionary.take(used.dictionary))
        files = files.set_column(files.schema.get_field_index(name), name, own)
    return files
