"""Turns equality deletes into positions, where their keys are too many to hold while reading.

Each share of the keys takes one pass over the key columns of the data files.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Protocol

import numpy as np
from pyroaring import BitMap64

from dv_spark.execution.deletes.key_index import KeyIndex
from dv_spark.execution.deletes.masks import to_bitmap
from dv_spark.execution.lookahead import Startable, look_ahead
from dv_spark.execution.masked_rows import MaskedRows
from dv_spark.model.files import FileEntry
from dv_spark.model.predicates import TRUE
from dv_spark.model.schema import Column, Derived, Reference
from dv_spark.planning.spec import ScanSpec

POSITION = Column("position", "long", False, derived=Derived.POSITION)
# Bitmaps for so many rows take 32 MiB at most.
ROWS_AT_ONCE = 1 << 28


class Reader(Startable, Protocol):
    """What the loading of deletes needs of `FileReader`, which in turn needs that."""

    def rows(self) -> Iterator[MaskedRows]: ...


OpenFile = Callable[[FileEntry, ScanSpec], Reader]


def leading_files(files: Sequence[FileEntry]) -> Iterator[FileEntry]:
    """As many as can have their positions in memory together, and at least one."""
    rows = 0
    for file in files:
        yield file
        rows += file.num_rows or 0
        if rows >= ROWS_AT_ONCE:
            return


def mark_deleted(
    index: KeyIndex,
    keys: Sequence[Reference],
    files: Sequence[tuple[FileEntry, BitMap64]],
    spec: ScanSpec,
    open_file: OpenFile,
) -> None:
    """Adds the positions of the rows that have a key of the index to each file's bitmap."""
    columns = (*(key.as_column() for key in keys), POSITION)
    spec = replace(spec, columns=columns, predicate=TRUE, aggregation=None, limit=None, lean=False)
    readers = (open_file(replace(file, dv=None, scopes=()), spec) for file, _ in files)
    window = (spec.settings.prefetch_bytes // 4, spec.settings.prefetch_files, False)
    with closing(look_ahead(readers, *window)) as opened:
        for reader, (file, deleted) in zip(opened, files, strict=True):
            for rows in reader.rows():
                *values, positions = rows.columns
                found = [key.descend(v) for key, v in zip(keys, values, strict=True)]
                is_deleted = index.deleted(found, file.sequence_number)
                deleted.update(to_bitmap(np.asarray(positions)[is_deleted]))
