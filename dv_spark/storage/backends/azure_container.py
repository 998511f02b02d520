"""One container, through the SDK that adlfs brings.

adlfs itself cannot send a customer's key or begin a listing at a name, cuts a name at a `#`, and
lets the environment's credentials win over those it is given. So it only finds the machine's
identity, and reads what remains of `storage_options`.
"""

import asyncio
import os
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

from azure.core.exceptions import HttpResponseError, ResourceNotFoundError
from azure.core.pipeline.transport import AioHttpTransport
from azure.storage.blob import BlobProperties
from azure.storage.blob import __version__ as sdk_version
from azure.storage.blob.aio import ContainerClient, ExponentialRetry
from fsspec.asyn import get_loop

from dv_spark.storage.azure_settings import AzureSettings, Container, Nobody
from dv_spark.storage.backends.any_fsspec import modified_ms
from dv_spark.storage.backends.contract import Listed
from dv_spark.storage.patience import Patience

_PAST_THE_END = 416
_LARGEST_SINGLE_PUT = 5000 << 20
_SDK = tuple(map(int, sdk_version.split(".")[:2]))
_CAN_START_FROM = _SDK >= (12, 28)
# Sizes and ranges count the stored bytes, whatever a blob's Content-Encoding says.
_AS_STORED: dict[str, Any] = {"decompress": False} if _SDK >= (12, 28) else {}


class _Retries(ExponentialRetry):
    def get_backoff_time(self, settings: dict[str, Any]) -> float:
        return Patience.pause_after(settings["count"])


class AzureContainer:
    def __init__(
        self, container: Container, settings: AzureSettings, options: Mapping[str, Any]
    ) -> None:
        self.settings, self.loop = settings, get_loop()
        url, credential = self._account(container, options)
        container.require_served_at(url)
        patience = settings.patience
        transport = AioHttpTransport(
            connection_timeout=options.get("connection_timeout") or patience.connect_seconds,
            read_timeout=options.get("read_timeout") or patience.read_seconds,
        )
        limits = dict.fromkeys(("retry_connect", "retry_read", "retry_status"), patience.retries)
        retries = _Retries(retry_total=patience.retries, **limits)  # type: ignore[arg-type]
        shared: dict[str, Any] = {"transport": transport, "retry_policy": retries}
        self._client = ContainerClient(url, container.name, credential, **shared)
        # Blocks that two writers stage for one name could be mixed, so a commit is one request.
        self._committer = ContainerClient(
            url, container.name, credential, max_single_put_size=_LARGEST_SINGLE_PUT, **shared
        )
        self._encryption: dict[str, Any] = settings.encryption
        is_users = settings.credential is options.get("credential")
        resources = [transport] if is_users else [transport, credential]
        weakref.finalize(self, _close, os.getpid(), self.loop, resources)

    def _account(self, container: Container, options: Mapping[str, Any]) -> tuple[str, Any]:
        url, credential = self.settings.url, self.settings.credential
        if host := options.get("account_host"):
            url = f"https://{host}"
        if url and credential is not Nobody.UNSAID:
            return url, None if credential is Nobody.ANONYMOUS else credential
        from adlfs import AzureBlobFileSystem

        named = {"account_name": container.account} if container.host else {}
        given = {} if isinstance(credential, Nobody) else {"credential": credential}
        # It is kept, since it closes its credential when it is collected.
        self._adlfs = AzureBlobFileSystem(**{**named, **given, **options}, skip_instance_cache=True)
        service = self._adlfs.service_client
        address, mark, token = service.url.partition("?")
        is_usual = url in ("", f"https://{container.account}.blob.core.windows.net")
        is_adlfs_to_say = is_usual or "connection_string" in options
        return (address if is_adlfs_to_say else url) + mark + token, service.credential

    async def read(self, name: str, start: int | None, end: int | None) -> bytes:
        length = None if end is None else end - (start := start or 0)
        if length is not None and length <= 0:
            return b""
        try:
            more = self._encryption | _AS_STORED
            download = await self._client.download_blob(name, start, length, **more)
            return bytes(await download.readall())
        except HttpResponseError as error:
            if error.status_code == _PAST_THE_END:
                return b""
            raise

    async def size(self, name: str) -> int:
        blob = self._client.get_blob_client(name)
        return (await blob.get_blob_properties(**self._encryption)).size

    async def list(self, prefix: str, after: str) -> list[Listed]:
        start: dict[str, Any] = {"start_from": prefix + after} if after and _CAN_START_FROM else {}
        try:
            return [
                Listed(blob.name[len(prefix) :], blob.size, modified_ms(vars(blob)))
                async for blob in self._client.walk_blobs(prefix or None, ["metadata"], **start)
                if isinstance(blob, BlobProperties) and not _is_folder(blob)
            ]
        except ResourceNotFoundError:  # No such container.
            return []

    async def subfolders(self, prefix: str) -> set[str]:
        try:
            return {
                entry.name[len(prefix) :].rstrip("/")
                async for entry in self._client.walk_blobs(prefix or None)
                if not isinstance(entry, BlobProperties)
            }
        except ResourceNotFoundError:
            return set()

    async def upload(self, name: str, file: IO[bytes], size: int) -> None:
        await self._client.upload_blob(name, file, length=size, overwrite=True, **self._encryption)

    async def create(self, name: str, data: bytes) -> None:
        await self._committer.upload_blob(name, data, overwrite=False, **self._encryption)

    async def remove(self, name: str) -> None:
        await self._client.delete_blob(name)


def _is_folder(blob: BlobProperties) -> bool:
    """Hadoop marks one with an empty blob."""
    marks = {key.lower(): value for key, value in (blob.metadata or {}).items()}
    return marks.get("hdi_isfolder", "").lower() == "true"


def _close(pid: int, loop: asyncio.AbstractEventLoop, resources: list[Any]) -> None:
    """aiohttp complains of a session that is left open."""
    for resource in resources:
        if hasattr(resource, "close") and pid == os.getpid():  # The loop does not run in a fork.
            with suppress(Exception):
                asyncio.run_coroutine_threadsafe(resource.close(), loop).result(0.2)
