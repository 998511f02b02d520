"""Any store that fsspec has a filesystem for. The other backends refine this one."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from dv_spark.storage import paths
from dv_spark.storage.backends.contract import Backend, Fetch, Listed
from dv_spark.storage.settings import StoreSettings

if TYPE_CHECKING:  # A scan of a disk needs neither fsspec nor asyncio, which are slow to import.
    import fsspec

_THREADS = 32
# Timeouts catch a silent connection. This catches one that never stops trickling.
_LONGEST_WAIT_SECONDS = 900

StartRead = Callable[[str, int | None, int | None], Future[bytes]]


@dataclass(frozen=True, repr=False)
class _Connection:
    filesystem: fsspec.AbstractFileSystem
    start_read: StartRead


class FsspecBackend(Backend):
    _connection: _Connection | None = None

    def arguments(self) -> dict[str, Any]:
        """For the filesystem's constructor."""
        return self.settings.options_for(self.protocol)

    def new_filesystem(self, uncached: dict[str, Any]) -> fsspec.AbstractFileSystem:
        import fsspec

        root, arguments = f"{self.protocol}://{self.authority}/", self.arguments() | uncached
        try:
            return fsspec.core.url_to_fs(root, **arguments)[0]
        except ValueError as error:
            raise ImportError(error) from None

    def reader(self, filesystem: fsspec.AbstractFileSystem) -> StartRead:
        """How reads get under way. It is asked once for each filesystem."""
        from dv_spark.storage.backends.loop_submitter import Submitter

        if filesystem.async_impl:
            return in_background(Submitter(filesystem.loop).submit, filesystem._cat_file)
        return in_background(in_a_thread, filesystem.cat_file)

    def is_past_the_end(self, error: OSError) -> bool:
        """Whether a read failed only because it starts after the file's last byte."""
        # fsspec has no error for this, and EINVAL stands for much else.
        return error.errno == errno.EINVAL and "range" in str(error).lower()

    def is_about_credentials(self, error: Exception) -> bool:
        return is_named_for_credentials(error)

    def is_misconfigured(self, error: Exception) -> bool:
        return super().is_misconfigured(error) or self.is_about_credentials(error)

    def connect(self) -> None:
        self._connected()

    def fetch(self, path: str, start: int | None, end: int | None) -> Fetch:
        future = self._connected().start_read(paths.canonical(path), start, end)
        return Fetch(partial(self._wait_for, future, start), future.cancel)

    def size(self, path: str) -> int:
        return int(self.filesystem.size(paths.canonical(path)))

    def list(self, folder: str, after: str = "") -> list[Listed]:
        try:
            entries = self.filesystem.ls(paths.canonical(folder), detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return []
        files = (
            Listed(entry["name"].rpartition("/")[2], entry["size"], modified_ms(entry))
            for entry in entries
            if entry["type"] != "directory"
        )
        return [listed for listed in files if listed.name > after]

    def subfolders(self, folder: str) -> set[str]:
        try:
            entries = self.filesystem.ls(paths.canonical(folder), detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return set()
        # An object store may list the folder's own marker.
        own = self.filesystem._strip_protocol(paths.canonical(folder)).rstrip("/")
        found = {entry["name"].rstrip("/") for entry in entries if entry["type"] == "directory"}
        return {path.rpartition("/")[2] for path in found - {own}}

    def upload(self, local_file: str, path: str) -> None:
        self.filesystem.put_file(local_file, paths.canonical(path))

    def create(self, path: str, data: bytes) -> None:
        self.filesystem.pipe_file(paths.canonical(path), data, mode="create")

    def remove(self, path: str) -> None:
        self.filesystem.rm_file(paths.canonical(path))

    @property
    def filesystem(self) -> fsspec.AbstractFileSystem:
        return self._connected().filesystem

    def _connected(self) -> _Connection:
        if self._connection is None:
            # A cached listing would hide new commits.
            uncached = {"use_listings_cache": False, "skip_instance_cache": True}
            filesystem = self.new_filesystem(uncached)
            self._connection = _Connection(filesystem, self.reader(filesystem))
        return self._connection

    def _wait_for(self, future: Future[bytes], start: int | None) -> bytes:
        try:
            return result_of(future)
        except OSError as error:
            if start is not None and self.is_past_the_end(error):
                return b""
            raise


def is_named_for_credentials(error: Exception) -> bool:
    """A library may be unknown or absent, so its errors can be told only by name."""
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    return any(word in names for word in ("Credential", "Authentication", "GoogleAuth", "Signing"))


def options_of_kind(settings: StoreSettings, protocol: str) -> dict[str, Any]:
    """A table that is opened as `abfss://` may name its files `abfs://`."""
    is_same = paths.store_kind(settings.protocol) == paths.store_kind(protocol)
    return settings.options_for(settings.protocol if is_same else protocol)


def result_of(future: Future[bytes]) -> bytes:
    try:
        return future.result(_LONGEST_WAIT_SECONDS)
    finally:
        future.cancel()


def in_a_thread(read: Callable[[], bytes]) -> Future[bytes]:
    return _pool(os.getpid()).submit(read)


def in_background(
    submit: Callable[[Callable[[], Any]], Future[bytes]], read: Callable[..., object]
) -> StartRead:
    """`read` is like fsspec's `cat_file`, and a coroutine function if `submit` runs those."""
    return lambda name, start, end: submit(partial(read, name, start=start, end=end))


@lru_cache(maxsize=1)
def _pool(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, thread_name_prefix="dv-spark-fetch")


def modified_ms(entry: Mapping[str, object]) -> int | None:
    for name in ("mtime", "LastModified", "last_modified", "created"):
        value = entry.get(name)
        if isinstance(value, datetime):
            value = value.timestamp()
        if isinstance(value, int | float):
            return round(value * 1_000_000) // 1000
    return None
