"""Keeps the tables that this process has read, so that the next opening reads only new commits.

A kept version is used only if the caller's own listing shows each of its log files unchanged.
"""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from dv_spark.errors import MissingFileError
from dv_spark.formats.delta.metadata.actions import fetch_sample
from dv_spark.formats.delta.metadata.log import Log, Segment
from dv_spark.formats.delta.metadata.replay import Replay
from dv_spark.storage.store import Listed, Store

MOST_BYTES = 768 << 20
_MOST_KEPT = 64
# The present, and one version that it is compared with.
_MOST_OF_ONE_TABLE = 2
# This far from its checkpoint, a version is read anew from a later one. Until then, its commits
# and their checksums fit on one page of a listing.
_LONGEST_CHAIN = 400
_CLOCK_TICK = 0.01  # Linux dates files by a clock that is this coarse at worst.


class Kept(NamedTuple):
    replay: Replay
    was_current: bool

    @property
    def segment(self) -> Segment:
        return self.replay.segment

    def is_near(self, version: int | None) -> bool:
        """Whether a listing from its checkpoint on is a short way to that version."""
        if version is None:
            return self.was_current
        return 0 <= version - self.segment.version <= _LONGEST_CHAIN

    def way_to(self, log: Log, version: int) -> list[Listed] | None:
        """The commits that it lacks, or None if it is not to be built on."""
        known, live = self.segment, self.replay.live
        if version < known.version or any(log.files.get(f.name) != f for f in known.files):
            return None
        is_far = version - known.base > _LONGEST_CHAIN
        if is_far and log.has_checkpoint_between(known.base, version) and version > known.version:
            return None
        if live and len(live.runs) > _LONGEST_CHAIN:
            return None
        way = next(log.ways(known.version, version), None)
        return way if way is not None and self._has_same_ending(log) else None

    def _has_same_ending(self, log: Log) -> bool:
        """S3 tells times in seconds, and within one a file can be replaced by one of its size."""
        files = self.segment.files
        if any((file.modified_ms or 0) % 1000 for file in files):
            return True
        try:
            found = fetch_sample(log.store, log.path(files[-1]), files[-1].size)
        except MissingFileError:
            return False
        return found == self.replay.sample


def outwait_clock_tick(files: Iterable[Listed]) -> None:
    """Comes before reading them. Whatever replaces one afterwards then has another time."""
    age = time.time() - max((file.modified_ms or 0 for file in files), default=0) / 1000
    if -_CLOCK_TICK < age < _CLOCK_TICK:
        time.sleep(_CLOCK_TICK - age)


class KeptReplays:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: OrderedDict[tuple[str, str, int], Kept] = OrderedDict()  # Oldest first.

    def of(self, store: Store, root: str) -> list[Kept]:
        with self._lock:
            return [self._kept[key] for key in self._keys_of(store, root)]

    def forget(self, outdated: Kept) -> None:
        with self._lock:
            for key in [key for key, kept in self._kept.items() if kept.replay is outdated.replay]:
                del self._kept[key]

    def keep(self, store: Store, root: str, kept: Kept) -> None:
        newest = store.fingerprint, root, kept.segment.version
        with self._lock:
            self._kept[newest] = kept
            self._kept.move_to_end(newest)
            for key in self._keys_of(store, root)[:-_MOST_OF_ONE_TABLE]:
                del self._kept[key]
            while len(self._kept) > _MOST_KEPT or self._bytes() > MOST_BYTES:
                self._kept.popitem(last=False)

    def _keys_of(self, store: Store, root: str) -> list[tuple[str, str, int]]:
        return [key for key in self._kept if key[:2] == (store.fingerprint, root)]

    def _bytes(self) -> int:
        lives = (kept.replay.live for kept in self._kept.values())
        runs = {run for live in lives if live for run in live.runs}
        return sum(run.held_bytes for run in runs)


def kept_replays() -> KeptReplays:
    return _kept_by(os.getpid())


def forget_replays() -> None:
    _kept_by.cache_clear()


@lru_cache(maxsize=1)
def _kept_by(pid: int) -> KeptReplays:
    return KeptReplays()
