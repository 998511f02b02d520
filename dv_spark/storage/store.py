"""Reads files and byte ranges. A Store holds only settings, so it can travel to executors."""

import errno
import hashlib
import os
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache, partial
from typing import Any

import fsspec

from dv_spark.errors import ConfigError, DvError, MissingFileError, out_of_memory
from dv_spark.storage import paths, s3_settings
from dv_spark.storage.backends.submitter import Submitter
from dv_spark.storage.secrets import scrub

_THREADS = 32
_FILES_AHEAD = 32
# Timeouts catch a silent connection. This catches one that never stops trickling.
_LONGEST_WAIT_SECONDS = 900


@dataclass(frozen=True)
class Listed:
    name: str
    size: int
    modified_ms: int | None


@dataclass(frozen=True)
class Fetch:
    """A read that is under way, or for a local file one that waits until it is needed."""

    result: Callable[[], bytes]
    cancel: Callable[[], object] = lambda: None


@dataclass(frozen=True, eq=False, repr=False)
class Store:
    """`options` apply to `protocol` alone, so credentials never go to another kind of store."""

    protocol: str
    options: Mapping[str, Any] = field(default_factory=dict)
    s3a: Mapping[str, str] = field(default_factory=dict)
    from_catalog: Mapping[str, str] = field(default_factory=dict)  # S3A keys, unprefixed.
    environment: Mapping[str, Any] = field(default_factory=s3_settings.from_environment)

    @property
    def _settings(self) -> tuple[Mapping[str, Any], ...]:
        return self.options, self.s3a, self.from_catalog, self.environment

    @cached_property
    def fingerprint(self) -> str:
        """Differs whenever the endpoint or credentials do, without revealing them."""
        text = repr((self.protocol, [sorted(mapping.items()) for mapping in self._settings]))
        return hashlib.sha256(text.encode()).hexdigest()

    def cache_key(self, path: str) -> Hashable:
        if not paths.is_local(path):
            return self.fingerprint, paths.canonical(path)
        # Objects in a table never change, but on a local disk noticing that one did is free.
        with self.explained(path):
            status = os.stat(path)
        return path, status.st_ino, status.st_mtime_ns, status.st_size

    def fetch(self, path: str, start: int | None = None, end: int | None = None) -> Fetch:
        """Reads `[start, end)`, or the whole file. The result is short where the file ends."""
        if paths.is_local(path):
            return Fetch(lambda: self._read_local(path, start or 0, end))
        future = self._client_for(path).read(paths.canonical(path), start, end)
        return Fetch(lambda: self._finish(future, path, start, end), future.cancel)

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

    def connect(self, path: str) -> None:
        """Raises where the settings for this path's store cannot be used. Makes no request."""
        self._client_for(path)

    def size(self, path: str) -> int:
        filesystem, name = self.filesystem(path)
        with self.explained(path):
            return int(filesystem.size(name))

    def list(self, folder: str) -> list[Listed]:
        """The files directly inside a folder. A folder that is not there has none."""
        filesystem, name = self.filesystem(folder)
        with self.explained(folder):
            try:
                entries = filesystem.ls(name, detail=True)
            except (FileNotFoundError, NotADirectoryError):
                return []
        return [
            Listed(entry["name"].rpartition("/")[2], entry["size"], _modified_ms(entry))
            for entry in entries
            if entry["type"] != "directory"
        ]

    @contextmanager
    def explained(self, path: str, verb: str = "read") -> Iterator[None]:
        """Turns any storage failure into an error that names the file and shows no secret."""
        try:
            yield
        except DvError:
            raise
        except FileNotFoundError:
            raise MissingFileError(
                f"{path!r} does not exist. If it was vacuumed or expired, read a newer version of "
                "the table; otherwise restore it."
            ) from None
        except Exception as error:
            if isinstance(error, MemoryError) and verb == "read":
                raise out_of_memory(path, error) from None
            kind = type(error).__name__
            cause = scrub(f"{kind}: {error}", *self._settings)
            if isinstance(error, PermissionError | TypeError | ImportError) or "Credential" in kind:
                raise ConfigError(
                    f"Cannot access {path!r} ({cause}). Check the permissions, credentials and "
                    "storage options."
                ) from None
            check = "the path and disk" if paths.is_local(path) else "that the store is reachable"
            raise DvError(f"Cannot {verb} {path!r} ({cause}). Check {check}, then retry.") from None

    def _read_local(self, path: str, start: int, end: int | None) -> bytes:
        with self.explained(path), open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            # Clamped, because read() allocates whatever it is asked for.
            file.seek(min(start, size))
            return file.read(max(0, (size if end is None else min(end, size)) - start))

    def _finish(
        self, future: Future[bytes], path: str, start: int | None, end: int | None
    ) -> bytes:
        with self.explained(path):
            try:
                data = future.result(_LONGEST_WAIT_SECONDS)
            except OSError as error:
                if (
                    start is not None
                    and error.errno == errno.EINVAL
                    and "range" in str(error).lower()
                ):
                    return b""
                raise
            finally:
                future.cancel()
        if start is not None and end is not None and len(data) > end - start:
            raise DvError(
                f"The store sent {len(data)} bytes of {path!r} when asked for {end - start}. "
                "Use a server or proxy that honours Range requests."
            )
        return data

    def filesystem(self, path: str) -> tuple[Any, str]:
        """The filesystem that serves a path, and the path as it expects it."""
        return self._client_for(path).filesystem, paths.canonical(path)

    def _client_for(self, path: str) -> "_Client":
        with self.explained(path):
            return _client(_ClientKey(os.getpid(), self.fingerprint, *_origin(path), self))

    def _connect(self, protocol: str, authority: str) -> Any:
        options = dict(self.options) if protocol == self.protocol != "file" else {}
        if protocol == "s3":
            options = s3_settings.s3fs_arguments(
                authority, options, self.s3a, self.environment, self.from_catalog
            )
            if role := options.pop("assume_role", None):
                from dv_spark.storage.backends.assumed_role import role_session

                options["session"] = role_session(role)
        # A cached listing would hide new commits.
        options.update(use_listings_cache=False, skip_instance_cache=True)
        try:
            return fsspec.core.url_to_fs(f"{protocol}://{authority}/", **options)[0]
        except ValueError as error:
            raise ImportError(error) from None


@dataclass(frozen=True)
class _ClientKey:
    """Includes the pid, because Spark forks its workers and a client cannot cross a fork."""

    pid: int
    fingerprint: str
    protocol: str
    authority: str
    store: Store = field(compare=False)


class _Client:
    def __init__(self, filesystem: Any, protocol: str, authority: str) -> None:
        self.filesystem = filesystem
        self._submit: Callable[[Any], Future[bytes]] = _pool(os.getpid()).submit
        self._read = filesystem.cat_file
        if filesystem.async_impl:
            self._submit, self._read = Submitter(filesystem.loop).submit, filesystem._cat_file
        if protocol == "s3":
            from dv_spark.storage.backends.s3_ranges import S3Reads

            # Otherwise s3fs asks for a file's size before it reads the whole of it.
            filesystem.max_concurrency = 1
            self._read = S3Reads(filesystem, authority).read

    def read(self, name: str, start: int | None, end: int | None) -> Future[bytes]:
        return self._submit(partial(self._read, name, start=start, end=end))


def _origin(path: str) -> tuple[str, str]:
    return paths.protocol(path), paths.split(path)[0]


@lru_cache(maxsize=16)
def _client(key: _ClientKey) -> _Client:
    return _Client(key.store._connect(key.protocol, key.authority), key.protocol, key.authority)


@lru_cache(maxsize=1)
def _pool(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, thread_name_prefix="dv-spark-fetch")


def _modified_ms(entry: Mapping[str, Any]) -> int | None:
    for name in ("mtime", "LastModified", "last_modified", "created"):
        value = entry.get(name)
        if isinstance(value, datetime):
            value = value.timestamp()
        if isinstance(value, int | float):
            return round(value * 1_000_000) // 1000
    return None
