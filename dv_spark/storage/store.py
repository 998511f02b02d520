"""Reads files and byte ranges, from whichever backend serves each path."""

import os
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import TypeVar

from dv_spark.errors import DvError
from dv_spark.storage import paths
from dv_spark.storage.backends.contract import Access, Backend, Fetch, Listed
from dv_spark.storage.backends.registry import new_backend
from dv_spark.storage.leases import Grant, Lease
from dv_spark.storage.settings import StoreSettings

__all__ = ["Fetch", "Listed", "Store"]

_FILES_AHEAD = 32
_MOST_RENEWALS = 3  # For one request.

Result = TypeVar("Result")
_Connected = tuple[Backend, Lease | None]


class Store(StoreSettings):
    """Holds only settings, so it can travel to executors. Every failure is a `DvError`."""

    def cache_key(self, path: str) -> Hashable:
        with self.explained(path):
            return self.backend(path).cache_key(path)

    def fetch(self, path: str, start: int | None = None, end: int | None = None) -> Fetch:
        """Reads `[start, end)`, or the whole file. The result is short where the file ends."""
        backend, lease = self._connected(path)
        fetch = backend.fetch(path, start, end)
        return Fetch(partial(self._finish, (backend, lease), fetch, path, start, end), fetch.cancel)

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
        return self.using(path, lambda backend: backend.size(path))

    def list(self, folder: str, after: str = "") -> list[Listed]:
        """The files directly inside a folder whose names sort after `after`, if there are any."""
        return self.using(folder, lambda backend: backend.list(folder, after))

    def subfolders(self, folder: str) -> set[str]:
        """The names of the folders directly inside a folder."""
        return self.using(folder, lambda backend: backend.subfolders(folder))

    def connect(self, path: str) -> None:
        """Raises where the settings for this path's store cannot be used. Makes no request."""
        self.backend(path)

    def backend(self, path: str) -> Backend:
        """This process's connection to the store of a path. Requests go through `using`."""
        return self._connected(path)[0]

    def using(
        self,
        path: str,
        use: Callable[[Backend], Result],
        access: Access = Access.READ,
        connected: _Connected | None = None,
    ) -> Result:
        """Calls `use` again with new credentials where a catalog's have expired."""
        for renewals_left in reversed(range(_MOST_RENEWALS + 1)):
            backend, lease = connected or self._connected(path)
            try:
                return use(backend)
            except DvError:
                raise
            except Exception as error:
                lender = self.lender if backend.is_denied(error) else None
                if lender and lease and not renewals_left:
                    lender.trust(lease)
                if not (lender and lease and renewals_left and lender.replace(lease)):
                    raise backend.explain(error, path, access) from None
            connected = None
        raise AssertionError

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

    def _connected(self, path: str) -> _Connected:
        with self.explained(path):
            lease = self.lender.lease() if self.lender else None
            grant = lease.grant_for(path) if lease else None
            whose = self.fingerprint, grant.fingerprint if grant else None
            backend = _shared_backend(_BackendKey(os.getpid(), whose, *_origin(path), self, grant))
            backend.connect()
        return backend, lease

    def _finish(
        self, connected: _Connected, fetch: Fetch, path: str, start: int | None, end: int | None
    ) -> bytes:
        def read(backend: Backend) -> bytes:
            return (fetch if backend is connected[0] else backend.fetch(path, start, end)).result()

        data = self.using(path, read, connected=connected)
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
    whose: tuple[str, str | None]
    protocol: str
    authority: str
    settings: StoreSettings = field(compare=False)
    grant: Grant | None = field(compare=False)


@lru_cache(maxsize=16)
def _shared_backend(key: _BackendKey) -> Backend:
    return new_backend(key.settings.granted(key.grant), key.protocol, key.authority)


def _origin(path: str) -> tuple[str, str]:
    return paths.protocol(path), paths.split(path)[0]
