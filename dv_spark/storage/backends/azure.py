"""Azure's blobs, with folders or without. A create is a write with `If-None-Match: *`."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Coroutine
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from dv_spark.errors import DvError
from dv_spark.storage import paths
from dv_spark.storage.azure_settings import Container, azure_settings
from dv_spark.storage.backends.any_fsspec import (
    is_named_for_credentials,
    options_of_kind,
    result_of,
)
from dv_spark.storage.backends.contract import Access, AtomicCreate, Backend, Fetch, Listed
from dv_spark.storage.backends.extras import require_extra
from dv_spark.storage.backends.loop_submitter import Submitter

if TYPE_CHECKING:
    from dv_spark.storage.backends.azure_container import AzureContainer

_DENIED, _NOT_FOUND = (401, 403), 404
_Result = TypeVar("_Result")


class AzureBackend(Backend):
    atomic_create = AtomicCreate.UP_TO_THE_SERVER

    @cached_property
    def _container(self) -> AzureContainer:
        require_extra("azure", "adlfs", self.protocol)
        from dv_spark.storage.backends.azure_container import AzureContainer

        given = self.settings
        options = options_of_kind(given, self.protocol)
        container = Container.at(self.authority, options, given.from_catalog, os.environ)
        found = azure_settings(
            self.protocol, container, options, given.hadoop_keys(), given.from_catalog
        )
        return AzureContainer(container, found, options)

    @cached_property
    def _submitter(self) -> Submitter:
        return Submitter(self._container.loop)

    def connect(self) -> None:
        _ = self._submitter

    def fetch(self, path: str, start: int | None, end: int | None) -> Fetch:
        future = self._submitter.submit(partial(self._container.read, _name(path), start, end))
        return Fetch(partial(result_of, future), future.cancel)

    def size(self, path: str) -> int:
        return self._run(self._container.size(_name(path)))

    def list(self, folder: str, after: str = "") -> list[Listed]:
        found = self._run(self._container.list(f"{_name(folder)}/".removeprefix("/"), after))
        return [listed for listed in found if listed.name > after]

    def subfolders(self, folder: str) -> set[str]:
        return self._run(self._container.subfolders(f"{_name(folder)}/".removeprefix("/")))

    def upload(self, local_file: str, path: str) -> None:
        self._container.settings.hadoop.check(writing=True)
        size = os.path.getsize(local_file)
        with open(local_file, "rb") as file:
            self._run(self._container.upload(_name(path), file, size), size)

    def create(self, path: str, data: bytes) -> None:
        self._container.settings.hadoop.check(writing=True)
        self._run(self._container.create(_name(path), data), len(data))

    def remove(self, path: str) -> None:
        self._run(self._container.remove(_name(path)))

    def is_denied(self, error: Exception) -> bool:
        return super().is_denied(error) or getattr(error, "status_code", None) in _DENIED

    def is_misconfigured(self, error: Exception) -> bool:
        is_refused = self.is_denied(error) or is_named_for_credentials(error)
        return is_refused or isinstance(error, ValueError) or super().is_misconfigured(error)

    def explain(self, error: Exception, path: str, access: Access) -> DvError:
        is_missing = getattr(error, "status_code", None) == _NOT_FOUND and access is Access.READ
        return super().explain(FileNotFoundError(path) if is_missing else error, path, access)

    def _run(self, work: Coroutine[Any, Any, _Result], sent: int | None = None) -> _Result:
        container = self._container
        limit = None if sent is None else container.settings.patience.seconds_with_retries(sent)
        bounded = asyncio.wait_for(work, limit)
        return asyncio.run_coroutine_threadsafe(bounded, container.loop).result()


def _name(path: str) -> str:
    return paths.split(path)[1][1:]
