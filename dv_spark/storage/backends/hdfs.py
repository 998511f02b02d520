"""HDFS, through WebHDFS. A create is a rename that may not overwrite, as delta-spark's is."""

from __future__ import annotations

import io
import uuid
from contextlib import suppress
from functools import cached_property, partial
from typing import IO, TYPE_CHECKING

from dv_spark.storage import paths
from dv_spark.storage.backends.any_fsspec import in_a_thread, is_named_for_credentials, result_of
from dv_spark.storage.backends.contract import AtomicCreate, Backend, Fetch, Listed
from dv_spark.storage.backends.extras import require_extra
from dv_spark.storage.hdfs_settings import hdfs_settings

if TYPE_CHECKING:
    from dv_spark.storage.backends.web_hdfs import WebHdfs


class HdfsBackend(Backend):
    atomic_create = AtomicCreate.GUARANTEED
    what_to_check = "that WebHDFS is reachable at dfs.namenode.http-address"

    @cached_property
    def _client(self) -> WebHdfs:
        require_extra("hdfs", "requests", self.protocol)
        from dv_spark.storage.backends.web_hdfs import WebHdfs

        given = self.settings
        options = given.options_for(self.protocol)
        return WebHdfs(
            hdfs_settings(self.authority, options, given.hadoop_keys(), given.from_catalog)
        )

    def connect(self) -> None:
        _ = self._client

    def fetch(self, path: str, start: int | None, end: int | None) -> Fetch:
        future = in_a_thread(partial(self._client.read, _below(path), start, end))
        return Fetch(partial(result_of, future), future.cancel)

    def size(self, path: str) -> int:
        return self._client.size(_below(path))

    def list(self, folder: str, after: str = "") -> list[Listed]:
        try:
            return [
                Listed(status["pathSuffix"], status["length"], status["modificationTime"])
                for status in self._client.statuses(_below(folder), after)
                if status["type"] == "FILE" and status["pathSuffix"] > after
            ]
        except FileNotFoundError:
            return []

    def subfolders(self, folder: str) -> set[str]:
        try:
            statuses = self._client.statuses(_below(folder), "")
            return {status["pathSuffix"] for status in statuses if status["type"] == "DIRECTORY"}
        except FileNotFoundError:
            return set()

    def upload(self, local_file: str, path: str) -> None:
        with open(local_file, "rb") as file:
            self._client.write(_below(path), file)

    def publish(self, local_file: str, path: str) -> None:
        with open(local_file, "rb") as file:
            self._write_and_rename(path, file, replaces=True)

    def create(self, path: str, data: bytes) -> None:
        self._write_and_rename(path, io.BytesIO(data), replaces=False)

    def _write_and_rename(self, path: str, content: IO[bytes], replaces: bool) -> None:
        # A file can be seen while it is being written, so it gets its name afterwards.
        folder, _, name = _below(path).rpartition("/")
        draft = f"{folder}/.{name}.{uuid.uuid4()}.tmp"
        try:
            self._client.write(draft, content)
            if replaces:
                with suppress(FileNotFoundError):
                    self._client.remove(_below(path))
            self._client.rename(draft, _below(path))
        except OSError:
            with suppress(OSError):
                self._client.remove(draft)
            raise

    def remove(self, path: str) -> None:
        self._client.remove(_below(path))

    def is_misconfigured(self, error: Exception) -> bool:
        return super().is_misconfigured(error) or is_named_for_credentials(error)


def _below(location: str) -> str:
    return paths.split(location)[1] or "/"
