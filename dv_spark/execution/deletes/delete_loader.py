"""Loads and caches Iceberg's position and equality delete files, on executors."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakSet

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from dv_spark.errors import CorruptVectorError, UnsupportedTableError
from dv_spark.execution.deletes.key_index import KeyBatch, KeyIndex, key_indexes
from dv_spark.execution.deletes.key_passes import OpenFile, Reader, leading_files, mark_deleted
from dv_spark.execution.deletes.masks import to_bitmap
from dv_spark.execution.deletes.vector_loader import memory_of
from dv_spark.execution.lookahead import look_ahead
from dv_spark.execution.metrics import Metrics
from dv_spark.model.delete_files import DeleteFile
from dv_spark.model.files import FileEntry
from dv_spark.model.predicates import TRUE
from dv_spark.model.schema import Column, Matching, Reference
from dv_spark.planning.spec import ScanSpec
from dv_spark.storage import paths
from dv_spark.storage.cache import Cache, Key

POSITION_COLUMNS = (
    Column("file_path", "string", False, stored_names=("file_path",), field_id=2147483546),
    Column("pos", "long", False, stored_names=("pos",), field_id=2147483545),
)

# The columns of one delete file, batch by batch.
Contents = Iterable[Sequence[pa.Array]]
Sources = Iterable[tuple[DeleteFile, Contents]]
_ByDataFile = dict[str, dict[DeleteFile, BitMap64]]
_Built = TypeVar("_Built", _ByDataFile, KeyIndex)


class KeyDeletes(NamedTuple):
    keys: Sequence[Reference]
    key_index: KeyIndex


class LoadedDeletes(NamedTuple):
    positions: BitMap64
    by_key: list[KeyDeletes]


@dataclass(frozen=True)
class _Need(Generic[_Built]):
    """Something to build from delete files, and to cache."""

    key: Key[_Built]
    files: Sequence[DeleteFile]
    spec: ScanSpec
    keys: Sequence[Reference] = ()


@dataclass
class _Resolved:
    """The rows of one data file that some needs delete by key."""

    needs: set[Hashable] = field(default_factory=set)
    positions: BitMap64 = field(default_factory=BitMap64)


class DeleteLoader:
    """Serves some data files in their order, and fetches their delete files ahead in that order."""

    def __init__(
        self,
        data_files: Sequence[FileEntry],
        spec: ScanSpec,
        cache: Cache,
        metrics: Metrics,
        open_file: OpenFile,
    ) -> None:
        self._spec, self._cache, self._metrics, self._open = spec, cache, metrics, open_file
        self._recent: dict[Hashable, Any] = {}
        self._in_use: dict[Hashable, Any] = {}
        self._files, self._numbers = data_files, {id(f): n for n, f in enumerate(data_files)}
        self._resolved: dict[int, _Resolved] = {}
        # Readers that run ahead keep their indexes alive, so all that are alive share the limit.
        self._indexes: WeakSet[KeyIndex] = WeakSet()
        self._plain = replace(spec, predicate=TRUE, limit=None, reads_deletes=True, lean=False)
        self._position_spec = replace(
            self._plain, columns=POSITION_COLUMNS, matching=Matching.ID_OR_NAME
        )
        uncached = {
            need.key: need
            for file in data_files
            for need in self._needs(file)
            if cache.get(need.key) is None
        }
        self._upcoming = deque(uncached)
        readers = (self._reader(file, need) for need in uncached.values() for file in need.files)
        settings = spec.settings
        self._ahead = look_ahead(
            readers, settings.prefetch_bytes // 4, settings.prefetch_files, spec.may_stop_early
        )

    def load(self, file: FileEntry, num_rows: int) -> LoadedDeletes:
        # What the previous file used stays at hand, even if it is too large for the cache.
        self._recent, self._in_use = self._in_use, {}
        deleted = BitMap64()
        for need in self._position_needs(file):
            by_path = self._get(need, partial(self._build_positions, need)) or {}
            for delete, positions in by_path.get(self._comparable(file.recorded_path), {}).items():
                if delete.reach < file.sequence_number:
                    continue
                if positions.max() >= num_rows:
                    raise _damaged(
                        delete,
                        f"expected positions in {file.path!r} below its row count {num_rows}, "
                        f"found {positions.max()}",
                    )
                deleted |= positions
        resolved, key_deletes = self._resolved.setdefault(id(file), _Resolved()), []
        for wanted in self._key_needs(file):
            is_open = wanted.key not in resolved.needs
            if is_open and (index := self._get(wanted, partial(self._build_keys, wanted, file))):
                key_deletes.append(KeyDeletes(wanted.keys, index))
        deleted |= self._resolved.pop(id(file)).positions
        return LoadedDeletes(deleted, key_deletes)

    def _comparable(self, path: str) -> str:
        return paths.split(path)[1] if self._spec.delete_rules.ignores_origin else path

    def _needs(self, file: FileEntry) -> Iterator[_Need[Any]]:
        yield from self._position_needs(file)
        yield from self._key_needs(file)

    def _position_needs(self, file: FileEntry) -> Iterator[_Need[_ByDataFile]]:
        """One index by data file serves a whole scope, so no data file walks all of its files."""
        origin = self._spec.delete_rules.ignores_origin
        for scope in file.scopes:
            if not scope.key_groups:
                key = (self._spec.store.fingerprint, scope.digest, origin)
                yield _Need(Key(key), scope.files, self._position_spec)

    def _key_needs(self, file: FileEntry) -> Iterator[_Need[KeyIndex]]:
        """One index serves a whole scope, since each key in it knows how far it reaches."""
        for scope in file.scopes:
            for ids, deletes in scope.key_groups.items():
                keys = [self._spec.delete_rules.fields[field_id] for field_id in ids]
                kinds = tuple(key.leaf.type_name for key in keys)
                spec = replace(self._plain, columns=tuple(key.as_column() for key in keys))
                cache_key = (self._spec.store.fingerprint, scope.digest, ids, kinds)
                yield _Need(Key(cache_key), deletes, spec, keys)

    def _reader(self, file: DeleteFile, need: _Need[_Built]) -> Reader:
        # Impala records wrong counts for delete files, and nothing here depends on them.
        return self._open(FileEntry(file.path, file.size, None, None), need.spec)

    def _get(self, need: _Need[_Built], build: Callable[[Sources], _Built | None]) -> _Built | None:
        is_next = bool(self._upcoming) and self._upcoming[0] == need.key
        value = None if is_next else self._recent.get(need.key) or self._cache.get(need.key)
        if value is None:
            if is_next:
                self._upcoming.popleft()
            value = build((file, self._contents(file, need, is_next)) for file in need.files)
        else:
            self._metrics.cache_hits += 1
        self._in_use[need.key] = value
        return value

    def _contents(self, file: DeleteFile, need: _Need[_Built], is_next: bool) -> Contents:
        reader = next(self._ahead) if is_next else self._reader(file, need)
        if not is_next:
            reader.start()
        self._metrics.delete_files_read += 1
        yield from (rows.columns for rows in reader.rows())

    def _build_positions(self, need: _Need[_ByDataFile], sources: Sources) -> _ByDataFile:
        by_path: _ByDataFile = {}
        for file, batches in sources:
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
                    bitmap |= to_bitmap(run)
        sizes = (
            memory_of(bitmap, len(bitmap.serialize())) + 2 * len(path)
            for path, by_file in by_path.items()
            for bitmap in by_file.values()
        )
        self._cache.put(need.key, by_path, sum(sizes))
        return by_path

    def _build_keys(
        self, need: _Need[KeyIndex], file: FileEntry, sources: Sources
    ) -> KeyIndex | None:
        """None if the keys do not fit. They then become positions in this and the coming files."""
        limit, targets = self._spec.settings.equality_bytes, None
        for index, is_last in key_indexes(_key_batches(need.keys, sources), limit):
            if is_last and targets is None:
                self._cache.put(need.key, index, index.nbytes)
                if index.nbytes + sum(other.nbytes for other in self._indexes) <= limit:
                    self._indexes.add(index)
                    return index
            targets = targets or list(self._targets(need, file))
            files_read = self._metrics.files_read
            mark_deleted(index, need.keys, targets, self._spec, self._open)
            self._metrics.files_read = files_read  # The scan itself will count them.
            del index  # Before the next is built.
        return None

    def _targets(
        self, need: _Need[KeyIndex], first: FileEntry
    ) -> Iterator[tuple[FileEntry, BitMap64]]:
        for file in leading_files(self._files[self._numbers[id(first)] :]):
            if any(other.key == need.key for other in self._key_needs(file)):
                resolved = self._resolved.setdefault(id(file), _Resolved())
                resolved.needs.add(need.key)
                yield file, resolved.positions


def _key_batches(keys: Sequence[Reference], sources: Sources) -> Iterator[KeyBatch]:
    if not all(key.leaf.is_primitive for key in keys):
        raise UnsupportedTableError(
            f"An equality delete has the nested key {', '.join(map(str, keys))}, which the spec "
            "forbids. Compact the table with the engine that wrote it."
        )
    yield KeyBatch([pa.nulls(0, key.leaf.arrow_type) for key in keys], 0)  # Files may be empty.
    for file, batches in sources:
        for batch in batches:
            found = [key.descend(values) for key, values in zip(keys, batch, strict=True)]
            yield KeyBatch(found, file.reach)


def _damaged(file: DeleteFile, detail: str) -> CorruptVectorError:
    return CorruptVectorError(
        f"The position delete file {file.path!r} is damaged: {detail}. "
        "Restore it from a backup, or read a snapshot from before it."
    )
