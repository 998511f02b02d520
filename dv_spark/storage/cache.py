"""A least-recently-used cache, bounded in bytes."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from functools import lru_cache
from typing import Generic, TypeVar, cast

# Roughly what a key and the Python objects around a value take, so tiny values are bounded too.
_ENTRY_OVERHEAD = 1024


Value = TypeVar("Value")


class Key(tuple[Hashable, ...], Generic[Value]):
    """Says what type its value has, since values of several types share one budget."""

    __slots__ = ()


class Cache:
    def __init__(self, capacity: int = 0) -> None:
        self._capacity = capacity
        self._used = 0
        self._entries: OrderedDict[Hashable, tuple[object, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Key[Value]) -> Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return cast(Value, self._entries[key][0])

    def put(self, key: Key[Value], value: Value, size: int) -> None:
        size += _ENTRY_OVERHEAD
        with self._lock:
            if size <= self._capacity and key not in self._entries:
                self._entries[key] = (value, size)
                self._used += size
                self._evict()

    def resize(self, capacity: int) -> None:
        with self._lock:
            self._capacity = capacity
            self._evict()

    def _evict(self) -> None:
        while self._used > self._capacity:
            self._used -= self._entries.popitem(last=False)[1][1]


def process_cache(capacity: int) -> Cache:
    cache = _cache_of(os.getpid())
    cache.resize(capacity)
    return cache


@lru_cache(maxsize=1)
def _cache_of(pid: int) -> Cache:
    return Cache()
