"""Loads and caches Iceberg's position and equality delete files, on executors."""

from array import array
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from dv_spark.errors import CorruptVectorError, UnsupportedTableError
from dv_spark.scan.key_index import KeyIndex
from dv_spark.scan.lookahead import look_ahead
from dv_spark.scan.metrics import Metrics
from dv_spark.scan.spec import ScanSpec
from dv_spark.scan.vectors import memory_of
from dv_spark.storage import paths
from dv_spark.storage.cache import Cache
from dv_spark.tables.delete_files import DeleteFile
from dv_spark.tables.files import FileEntry
from dv_spark.tables.predicates import TRUE
from dv_spark.tables.schema import Column, Reference

POSITION_COLUMNS = (
    Column("file_path", "string", False, stored_names=("file_path",), field_id=2147483546),
    Column("pos", "long", False, stored_names=("pos",), field_id=2147483545),
)

# The columns of one delete file, batch by batch.
Contents = Iterable[Sequence[pa.Array]]
KeyDeletes = list[tuple[Sequence[Reference], KeyIndex]]


@dataclass(frozen=True)
class _Need:
    """Something to build from delete files, and to cache."""

    key: Hashable
    files: Sequence[DeleteFile]
    spec: ScanSpec
    build: Callable[[Iterable[tuple[DeleteFile, Contents]]], tuple[Any, int]]


class DeleteLoader:
    """Serves some data files in their order, and fetches their delete files ahead in that order.

    `open_file` makes a FileReader, which in turn needs this class.
    """

    def __init__(
        self,
        data_files: Sequence[FileEntry],
        spec: ScanSpec,
        cache: Cache,
        metrics: Metrics,
        open_file: Callable[[FileEntry, ScanSpec], Any],
    ) -> None:
        self._spec, self._cache, self._metrics, self._open = spec, cache, metrics, open_file
        self._recent: dict[Hashable, Any] = {}
        self._in_use: dict[Hashable, Any] = {}
        self._plain = replace(spec, predicate=TRUE, limit=None, reads_deletes=True)
        self._position_spec = replace(self._plain, columns=POSITION_COLUMNS, matching="id or name")
        uncached = {
            need.key: need
            for file in data_files
            for need in (*self._position_needs(file), *(n for _, n in self._key_needs(file)))
            if cache.get(need.key) is None
        }
        self._upcoming = deque(uncached)
        readers = (self._reader(file, need) for need in uncached.values() for file in need.files)
        settings = spec.settings
        self._ahead = look_ahead(
            readers, settings.prefetch_bytes // 4, settings.prefetch_files, spec.may_stop_early
        )

    def load(self, file: FileEntry, num_rows: int) -> tuple[BitMap64, KeyDeletes]:
        # What the previous file used stays at hand, even if it is too large for the cache.
        self._recent, self._in_use = self._in_use, {}
        deleted = BitMap64()
        for need in self._position_needs(file):
            for delete, positions in (
                self._get(need).get(self._comparable(file.recorded_path), {}).items()
            ):
                if delete.reach < file.sequence_number:
                    continue
                if positions.max() >= num_rows:
                    raise _damaged(
                        delete,
                        f"expected positions in {file.path!r} below its row count {num_rows}, "
                        f"found {positions.max()}",
                    )
                deleted |= positions
        return deleted, [(keys, self._get(need)) for keys, need in self._key_needs(file)]

    def _comparable(self, path: str) -> str:
        return paths.split(path)[1] if self._spec.delete_rules.ignores_origin else path

    def _position_needs(self, file: FileEntry) -> Iterator[_Need]:
        """One index by data file serves a whole scope, so no data file walks all of its files."""
        origin = self._spec.delete_rules.ignores_origin
        for scope in file.scopes:
            if not scope.key_groups:
                key = (self._spec.store.fingerprint, scope.digest, origin)
                yield _Need(key, scope.files, self._position_spec, self._build_positions)

    def _key_needs(self, file: FileEntry) -> Iterator[tuple[Sequence[Reference], _Need]]:
        """One index serves a whole scope, since each key in it knows how far it reaches."""
        for scope in file.scopes:
            for ids, deletes in scope.key_groups.items():
                keys = [self._spec.delete_rules.fields[field_id] for field_id in ids]
                kinds = tuple(key.leaf.kind for key in keys)
                spec = replace(self._plain, columns=tuple(key.as_column() for key in keys))
                cache_key = (self._spec.store.fingerprint, scope.digest, ids, kinds)
                yield keys, _Need(cache_key, deletes, spec, partial(_build_keys, keys))

    def _reader(self, file: DeleteFile, need: _Need) -> Any:
        # Impala records wrong counts for delete files, and nothing here depends on them.
        return self._open(FileEntry(file.path, file.size, None, None), need.spec)

    def _get(self, need: _Need) -> Any:
        is_next = bool(self._upcoming) and self._upcoming[0] == need.key
        value = None if is_next else self._recent.get(need.key) or self._cache.get(need.key)
        if value is None:
            if is_next:
                self._upcoming.popleft()
            contents = ((file, self._contents(file, need, is_next)) for file in need.files)
            value, size = need.build(contents)
            self._cache.put(need.key, value, size)
        else:
            self._metrics.cache_hits += 1
        self._in_use[need.key] = value
        return value

    def _contents(self, file: DeleteFile, need: _Need, is_next: bool) -> Contents:
        reader = next(self._ahead) if is_next else self._reader(file, need)
        if not is_next:
            reader.start()
        self._metrics.delete_files_read += 1
        for group in reader.row_groups():
            group.start()
            yield from (rows.columns for rows in group.rows())

    def _build_positions(self, contents: Iterable[tuple[DeleteFile, Contents]]) -> tuple[Any, int]:
        by_path: dict[str, dict[DeleteFile, BitMap64]] = {}
        for file, batches in contents:
            for data_files, positions in batches:
                if (lowest := pc.min(positions).as_py()) < 0:
                    raise _damaged(file, f"expected no negative position, found {lowest}")
                encoded = data_files.dictionary_encode()
                numbers = np.asarray(encoded.indices)
                ordered = np.asarray(positions)[np.argsort(numbers, kind="stable")]
                runs = np.split(ordered, np.cumsum(np.bincount(numbers))[:-1])
                for path, run in zip(encoded.dictionary.to_pylist(), runs, strict=True):
                    bitmap = by_path.setdefault(self._comparable(path), {}).setdefault(
                        file, BitMap64()
                    )
                    bitmap |= BitMap64(array("Q", run.tobytes()))
        sizes = (
            memory_of(bitmap, len(bitmap.serialize())) + 2 * len(path)
            for path, by_file in by_path.items()
            for bitmap in by_file.values()
        )
        return by_path, sum(sizes)


def _build_keys(
    keys: Sequence[Reference], contents: Iterable[tuple[DeleteFile, Contents]]
) -> tuple[KeyIndex, int]:
    if not all(key.leaf.is_primitive for key in keys):
        raise UnsupportedTableError(
            f"An equality delete has the nested key {', '.join(map(str, keys))}, which the spec "
            "forbids. Compact the table with the engine that wrote it."
        )
    columns = [[pa.nulls(0, key.leaf.arrow_type)] for key in keys]
    reach = [pa.nulls(0, pa.int64())]
    for file, batches in contents:
        for batch in batches:
            for chunks, key, values in zip(columns, keys, batch, strict=True):
                chunks.append(key.descend(values))
            reach.append(pa.repeat(file.reach, len(batch[0])))
    index = KeyIndex([pa.chunked_array(chunks) for chunks in columns], pa.chunked_array(reach))
    return index, index.nbytes


def _damaged(file: DeleteFile, detail: str) -> CorruptVectorError:
    return CorruptVectorError(
        f"The position delete file {file.path!r} is damaged: {detail}. "
        "Restore it from a backup, or read a snapshot from before it."
    )
