"""Reads a table's manifests in turn, through caches that all snapshots in this process share.

One cache holds entries as columns, and apart from them the statistics of each field that a query
has asked for. The other holds the stored bytes, so that a filter on another field needs no request.
"""

import os
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.errors import MissingFileError
from dv_spark.formats.failures import blaming
from dv_spark.formats.iceberg.metadata.entry_columns import no_statistics, statistics_columns
from dv_spark.formats.iceberg.metadata.locating import Locator
from dv_spark.formats.iceberg.metadata.manifests import (
    Manifest,
    entries_of,
    live_count,
    parse_manifest,
)
from dv_spark.formats.iceberg.metadata.shapes import Content, ManifestFile
from dv_spark.formats.iceberg.metadata.table import TableMetadata, reading_fetched
from dv_spark.formats.iceberg.scan.entry_checks import require_complete
from dv_spark.storage.cache import Cache, Key
from dv_spark.storage.store import Fetch, Store

_PARSED_BYTES = 256 << 20
_STORED_BYTES = 128 << 20
# Roughly what the objects around a column and a partition take.
_COLUMN_BYTES, _PARTITION_BYTES = 1024, 256
_MANIFESTS_AHEAD, _BYTES_AHEAD = 32, 64 << 20


class _Caches(NamedTuple):
    parsed: Cache
    stored: Cache


@lru_cache(maxsize=1)
def _caches_of(pid: int) -> _Caches:
    return _Caches(Cache(_PARSED_BYTES), Cache(_STORED_BYTES))


def forget_manifests() -> None:
    _caches_of.cache_clear()


class _Parsed(NamedTuple):
    manifest: Manifest  # Without statistics.
    has_data: bool
    key_ids: frozenset[int]  # The fields that its equality deletes go by.


@dataclass(frozen=True)
class _Wanted:
    path: str
    row: ManifestFile
    field_ids: Sequence[int]
    file: Hashable  # Equal only for the same bytes, read by the same identity.
    reading: Hashable  # Equal only if they also give the same entries.

    @property
    def stored(self) -> Key[bytes]:
        return Key((self.file,))

    @property
    def parsed(self) -> Key[_Parsed]:
        return Key((self.file, self.reading))

    def statistics(self, field_id: int) -> Key[pa.Table]:
        return Key((self.file, self.reading, field_id))


class _Started(NamedTuple):
    finish: Callable[[], Manifest]
    cancel: Callable[[], object] = lambda: None
    size: int = 0  # Of what it fetches.


class ManifestReader:
    """`table` differs for any two tables, even in one place. `field_ids` are of all its schemas."""

    def __init__(
        self,
        store: Store,
        metadata: TableMetadata,
        locator: Locator,
        field_ids: Set[int],
        table: str,
    ) -> None:
        self._store, self._metadata, self._locator = store, metadata, locator
        self._field_ids, self._table = field_ids, table
        self._identity = store

    def follow(self, earlier: "ManifestReader") -> None:
        """Shares what an earlier state has read, even if a catalog has sent new credentials."""
        if self._table == earlier._table:
            self._identity = earlier._identity

    def read(
        self,
        wanted: Sequence[tuple[ManifestFile, Sequence[int]]],
        guard: Callable[[], AbstractContextManager[None]],
    ) -> Iterator[Manifest]:
        """Each with the statistics of its fields. One whose error `guard` ends is left out."""
        waiting, started = deque(wanted), deque[_Started]()
        try:
            while waiting or started:
                ahead = sum(each.size for each in started)
                with guard():
                    if waiting and len(started) < _MANIFESTS_AHEAD and ahead < _BYTES_AHEAD:
                        started.append(self._start(*waiting.popleft()))
                        continue
                    manifest = started.popleft().finish()
                    yield manifest
        finally:
            for each in started:
                each.cancel()

    def _start(self, row: ManifestFile, field_ids: Sequence[int]) -> _Started:
        path = self._locator.actual(row["manifest_path"])
        with _blaming_if_missing(path):
            wanted = _Wanted(path, row, field_ids, self._file_key(path, row), self._reading(row))
        if cached := self._cached(wanted):
            return _Started(lambda: cached)
        data = _caches_of(os.getpid()).stored.get(wanted.stored)
        fetch = self._store.fetch(path) if data is None else Fetch(lambda: data)
        size = row.get("manifest_length") or 0
        return _Started(lambda: self._parse(wanted, fetch), fetch.cancel, size)

    def _file_key(self, path: str, row: ManifestFile) -> Hashable:
        written = row.get("added_snapshot_id"), row.get("manifest_length")
        return self._identity.cache_key(path), self._table, written

    def _reading(self, row: ManifestFile) -> Hashable:
        """What entries inherit, or are checked against. An upgrade adds row ids to old ones."""
        spec_id, specs = row.get("partition_spec_id"), self._metadata.specs
        spec = tuple(specs.items()) if spec_id is None else specs.get(spec_id)
        inherited = row.get("sequence_number") or 0, row.get("first_row_id")
        return spec_id, spec, inherited, live_count(row)

    def _cached(self, wanted: _Wanted) -> Manifest | None:
        cache = _caches_of(os.getpid()).parsed
        parsed = cache.get(wanted.parsed)
        if parsed is None or not parsed.key_ids <= self._field_ids:
            return None
        entries = parsed.manifest.entries
        for field_id in wanted.field_ids:
            if not parsed.has_data:
                statistics = no_statistics(field_id, entries.num_rows)
            elif (statistics := cache.get(wanted.statistics(field_id))) is None:
                return None
            for name in statistics.schema.names:
                entries = entries.append_column(name, statistics[name])
        return replace(parsed.manifest, entries=entries)

    def _parse(self, wanted: _Wanted, fetch: Fetch) -> Manifest:
        with _blaming_if_missing(wanted.path):
            data = fetch.result()
        with reading_fetched(self._store, wanted.path, data):
            manifest = parse_manifest(data, wanted.row, self._metadata, wanted.field_ids)
            require_complete(wanted.path, manifest.entries, self._field_ids)
        caches, entries = _caches_of(os.getpid()), entries_of([manifest])
        is_keys = pc.equal(entries["content"], Content.EQUALITY_DELETES)
        key_ids = pc.list_flatten(entries["equality_ids"].filter(is_keys)).unique().to_pylist()
        has_data = bool(manifest.is_data.any())
        parsed = _Parsed(replace(manifest, entries=entries), has_data, frozenset(key_ids))
        size = _size(entries) + _PARTITION_BYTES * len(manifest.partitions)
        caches.parsed.put(wanted.parsed, parsed, size)
        if has_data:
            caches.stored.put(wanted.stored, data, len(data))
            for field_id in wanted.field_ids:
                statistics = manifest.entries.select(statistics_columns(field_id))
                caches.parsed.put(wanted.statistics(field_id), statistics, _size(statistics))
        return manifest


def _size(table: pa.Table) -> int:
    return int(table.get_total_buffer_size() + _COLUMN_BYTES * table.num_columns)


@contextmanager
def _blaming_if_missing(path: str) -> Iterator[None]:
    try:
        yield
    except MissingFileError as error:
        raise blaming(path, error) from None
