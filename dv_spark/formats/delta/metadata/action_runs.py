"""The file actions of a checkpoint or of a row of commits, held without their bulk.

Statistics are nine tenths of a log. They are kept only while they are small, and are otherwise
read again for the columns and files that a filter needs.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dv_spark.errors import CommitConflictError, DvError
from dv_spark.formats.delta.metadata.action_columns import ActionBatch, no_actions
from dv_spark.formats.delta.metadata.actions import LogFile, read_log_files, reading
from dv_spark.formats.delta.metadata.parquet_log import BATCH_ROWS
from dv_spark.formats.delta.metadata.shapes import ROW_ID_FIELDS
from dv_spark.formats.delta.metadata.stats import FileStats, count_rows
from dv_spark.formats.delta.metadata.uris import file_keys
from dv_spark.model.bounds import Bounds
from dv_spark.model.predicates import Mask
from dv_spark.model.schema import Reference
from dv_spark.storage.store import Store

VECTOR_KEY = ["storageType", "pathOrInlineDv", "offset"]
_KEPT_COLUMNS = 8
# A look at more than one file in this many parses them all, so that it serves any later look.
_SPARSE = 8

# Takes the columns of some adds, and says which of them are wanted.
Keep = Callable[[pa.Table], Mask]


class Reading(NamedTuple):
    """How log files become rows."""

    store: Store
    root: str
    partition_keys: Sequence[str]
    is_checkpoint: bool = False
    keep: Keep | None = None  # Only for a checkpoint, below which there is nothing to revive.


class Source(NamedTuple):
    path: str
    size: int
    rows: int


class TooManyFiles(Exception):
    pass


class _Look(NamedTuple):
    rows: np.ndarray | None  # None for all.
    bounds: Bounds


class ActionRun:
    """`actions` is as in an `ActionBatch`, with `num_rows`, and with `file_keys` for `path`."""

    def __init__(
        self, how: Reading, files: Iterable[LogFile], stats_room: int, most_rows: int | None = None
    ) -> None:
        self._how = how
        self.sources: list[Source] = []
        self.rows_read = 0  # With those that were not kept.
        self._looks: dict[Reference, _Look] = {}
        self._stats: list[tuple[pa.Array, pa.Array]] | None = []
        self.stats_bytes = 0
        self._row_ids: pa.Table | None = None
        tables = []
        for batch in _merged(self._read(files, stats_room, most_rows), how.partition_keys):
            with reading(f"{how.root}/_delta_log"):
                tables.append(self._compact(batch))
            if self._stats is not None:
                self._stats.append((batch.stats, batch.stats_parsed))
                self._make_room(batch.stats.nbytes + batch.stats_parsed.nbytes, stats_room)
        self.actions = pa.concat_tables(tables)
        self._action_bytes: int = self.actions.nbytes

    def _read(
        self, files: Iterable[LogFile], stats_room: int, most_rows: int | None
    ) -> Iterator[ActionBatch]:
        for file in files:
            if most_rows is not None and self.rows_read + file.stated_rows > most_rows:
                raise TooManyFiles
            if self.stats_bytes + file.parsed_stats_bytes() > stats_room:
                self._shed()
            rows = 0
            for count, batch in self._batches(file, () if self._stats is None else None):
                self.rows_read += count
                rows += len(batch.actions)
                yield batch
            self.sources.append(Source(file.path, file.size, rows))

    def _batches(
        self, file: LogFile, stats_of: Collection[str] | None, numbers: Sequence[str] = ()
    ) -> Iterator[tuple[int, ActionBatch]]:
        for batch in file.file_actions(self._how.partition_keys, stats_of, numbers):
            if self._how.is_checkpoint:
                batch = batch.filter(batch.actions["is_add"].combine_chunks())
            count, keep = len(batch.actions), self._how.keep
            yield count, batch.filter(pa.array(keep(batch.actions))) if keep and count else batch

    def _compact(self, batch: ActionBatch) -> pa.Table:
        file, location = file_keys(self._how.root, batch.actions["path"].combine_chunks())
        table = batch.actions.drop_columns("path").append_column("file", file)
        table = table.append_column("location", location)
        return table.append_column("num_rows", count_rows(batch.stats, batch.stats_parsed))

    def _make_room(self, more: int, stats_room: int) -> None:
        self.stats_bytes += more
        if self.stats_bytes > stats_room:
            self._shed()

    def _shed(self) -> None:
        self._stats, self.stats_bytes = None, 0

    @property
    def held_bytes(self) -> int:
        looks = (each.bounds for each in self._looks.values())
        bounds = sum(each.lower.nbytes + each.upper.nbytes + 2 * len(each.lower) for each in looks)
        row_ids = 0 if self._row_ids is None else self._row_ids.nbytes
        return self._action_bytes + self.stats_bytes + int(bounds + row_ids)

    def row_ids(self) -> pa.Table:
        """Each action's `ROW_ID_FIELDS`. Only writers ask, so the log is read again for them."""
        if self._row_ids is None:
            tables, start = [pa.schema(dict.fromkeys(ROW_ID_FIELDS, pa.int64())).empty_table()], 0
            for file in self._files_again():
                for _, batch in self._batches(file, (), ROW_ID_FIELDS):
                    if not self._has_at(start, batch):
                        break
                    tables.append(batch.actions.select(ROW_ID_FIELDS))
                    start += len(batch.actions)
            if start != len(self.actions):
                raise CommitConflictError(
                    f"The log of {self._how.root!r} was rewritten during the write. Retry."
                )
            self._row_ids = pa.concat_tables(tables).combine_chunks()
        return self._row_ids

    def _files_again(self) -> Iterator[LogFile]:
        sizes = {source.path: source.size for source in self.sources if source.rows}
        return read_log_files(self._how.store, sizes)

    def _has_at(self, start: int, batch: ActionBatch) -> bool:
        """Whether a batch that was read again is the one that was first read there."""
        file, _ = file_keys(self._how.root, batch.actions["path"].combine_chunks())
        keys = batch.actions.select(VECTOR_KEY).append_column("file", file)
        return bool(keys.equals(self.actions.select(keys.schema.names).slice(start, len(keys))))

    def can_tell(self, reference: Reference, rows: np.ndarray) -> bool:
        """Whether `bounds` needs no request."""
        return self._stats is not None or _from_look(self._looks.get(reference), rows) is not None

    def bounds(self, references: Sequence[Reference], rows: np.ndarray) -> list[Bounds]:
        """Of the actions with these ascending numbers, for columns that `has_bounds`."""
        found = {each: _from_look(self._looks.get(each), rows) for each in references}
        if missing := [reference for reference, bounds in found.items() if bounds is None]:
            parsed_rows = None if len(rows) * _SPARSE > len(self.actions) else rows
            looks = self._look_at(missing, parsed_rows)
            found |= {reference: _from_look(look, rows) for reference, look in looks.items()}
            # Replaced whole, since threads share it.
            self._looks = dict(list((self._looks | looks).items())[-_KEPT_COLUMNS:])
        return [bounds for reference in references if (bounds := found[reference])]

    def _look_at(
        self, references: Sequence[Reference], rows: np.ndarray | None
    ) -> dict[Reference, _Look]:
        pieces: list[list[Bounds]] = []
        start, num_rows = 0, self.actions["num_rows"]
        for texts, parsed in self._read_again(references) if self._stats is None else self._stats:
            columns = texts, parsed, num_rows.slice(start, len(texts)).combine_chunks()
            end = start + len(texts)
            if rows is not None:
                picked = rows[rows.searchsorted(start) : rows.searchsorted(end)] - start
                columns = texts.take(picked), parsed.take(picked), columns[2].take(picked)
            if len(columns[0]):
                pieces.append(FileStats(*columns).bounds(references))
            start = end
        by_column = zip(references, zip(*pieces, strict=True), strict=True)
        return {reference: _Look(rows, Bounds.concat(each)) for reference, each in by_column}

    def _read_again(self, references: Sequence[Reference]) -> Iterator[tuple[pa.Array, pa.Array]]:
        """Files whose statistics are gone from the log have none, and are not ruled out."""
        how, start = self._how, 0
        names = {reference.chain[0].stored_names[0] for reference in references}
        files = self._files_again()
        batches = (batch for file in files for _, batch in self._batches(file, names))
        try:
            for batch in _merged(batches, how.partition_keys):
                if not self._has_at(start, batch):
                    break
                yield batch.stats, batch.stats_parsed
                start += len(batch.actions)
        except DvError as error:
            if error._file is None:
                raise
        rest = len(self.actions) - start
        yield pa.nulls(rest, pa.large_string()), pa.nulls(rest)


def _from_look(look: _Look | None, rows: np.ndarray) -> Bounds | None:
    if look is None:
        return None
    if look.rows is None:
        return look.bounds.take(rows)
    places = np.minimum(look.rows.searchsorted(rows), len(look.rows) - 1)
    return look.bounds.take(places) if (look.rows[places] == rows).all() else None


def _merged(batches: Iterable[ActionBatch], keys: Sequence[str]) -> Iterator[ActionBatch]:
    """Joins small neighbours, since most work has a cost for each batch. Gives at least one."""
    small, rows, size = [no_actions(keys)], 0, 0
    for batch in batches:
        count = len(batch.actions)
        is_alone = count * 2 > BATCH_ROWS or batch.stats_parsed.null_count < count
        if not is_alone:
            small.append(batch)
            rows, size = rows + count, size + batch.stats.nbytes
        if rows and (is_alone or rows >= BATCH_ROWS or size > BATCH_ROWS << 10):
            yield _joined(small)
            small, rows, size = small[:1], 0, 0
        if is_alone:
            yield batch
    yield _joined(small)


def _joined(batches: Sequence[ActionBatch]) -> ActionBatch:
    actions = pa.concat_tables(batch.actions for batch in batches).combine_chunks()
    stats = pa.concat_arrays([batch.stats for batch in batches])
    return ActionBatch(actions, stats, pa.nulls(len(stats)))
