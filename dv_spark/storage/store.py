"""Reads files and byte ranges, from whichever backend serves each path."""

import os
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial

from dv_spark.errors import DvError
from dv_spark.storage import paths
from dv_spark.storage.backends.contract import Access, Backend, Fetch, Listed
from dv_spark.storage.backends.registry import new_backend
from dv_spark.storage.settings import StoreSettings

__all__ = ["Fetch", "Listed", "Store"]

_FILES_AHEAD = 32


class Store(StoreSettings):
    """Holds only settings, so it can travel to executors. Every failure is a `DvError`."""

    def cache_key(self, path: str) -> Hashable:
        with self.explained(path):
            return self.backend(path).cache_key(path)

    def fetch(self, path: str, start: int | None = None, end: int | None = None) -> Fetch:
        """Reads `[start, end)`, or the whole file. The result is short where the file ends."""
        fetch = self.backend(path).fetch(path, start, end)
        return Fetch(partial(self._finish, fetch, path, start, end), fetch.cancel)

    def read(self, path: str) -> bytes:
        return self.fetch(path).result()

    def read_each(self, locations: Iterable[str]) -> Iterator[bytes]:
        """The files' contents in order, fetched concurrently."""
        pending: deque[Fetch] = deque()
        try:
            for path in locations:
                pending.append(self.fetch(path))
                if len(pending) >= _FILES_AHEAD:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for fetch in pending:
                fetch.cancel()

    def size(self, path: str) -> int:
        with self.explained(path):
            return self.backend(path).size(path)

    def list(self, folder: str, after: str = "") -> list[Listed]:
        """The files directly inside a folder whose names sort after `after`, if there are any."""
        with self.explained(folder):
            return self.backend(folder).list(folder, after)

    def connect(self, path: str) -> None:
        """Raises where the settings for this path's store cannot be used. Makes no request."""
        self.backend(path)

    def backend(self, path: str) -> Backend:
        """This process's connection to the store of a path. Use it within `explained`."""
        with self.explained(path):
            key = _BackendKey(os.getpid(), self.fingerprint, *_origin(path), self)
            backend = _shared_backend(key)
            backend.connect()
        return backend

    @contextmanager
    def explained(self, path: str, access: Access = Access.READ) -> Iterator[None]:
        """Turns any storage failure into an error that names the file and shows no secret."""
        try:
            yield
        except DvError:
            raise
        except Exception as error:
            # A new backend, because finding the shared one may be what failed.
            raise new_backend(self, *_origin(path)).explain(error, path, access) from None

    def _finish(self, fetch: Fetch, path: str, start: int | None, end: int | None) -> bytes:
        with self.explained(path):
            data = fetch.result()
        if start is not None and end is not None and len(data) > max(end - start, 0):
            raise DvError(
                f"The store sent {len(data)} bytes of {path!r} when asked for {end - start}. "
                "Use a server or proxy that honours Range requests."
            )
        return data


@dataclass(frozen=True)
class _BackendKey:
    """Includes the pid, because Spark forks its workers and a client cannot cross a fork."""

    pid: int
    fingerprint: str
    protocol: str
    authority: str
    settings: StoreSettings = field(compare=False)


@lru_cache(maxsize=16)
def _shared_backend(key: _BackendKey) -> Backend:
    return new_backend(key.settings, key.protocol, key.authority)


def _origin(path: str) -> tuple[str, str]:
    return paths.protocol(path), paths.split(path)[0]
