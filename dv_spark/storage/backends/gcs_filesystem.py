"""gcsfs, with the headers, timeouts and retries that the settings ask for."""

import asyncio
import itertools
from collections.abc import Mapping
from typing import Any

import aiohttp

# The package's own export asks Google's gRPC service about each bucket, whatever the endpoint.
from gcsfs.core import GCSFileSystem
from gcsfs.retry import HttpError, is_retriable

from dv_spark.storage.gcs_settings import GcsSettings

_PARTIAL, _UNAUTHORISED, _CANCELLED = 206, 401, 499
# gcsfs's retries cannot be configured, and go on for half a minute with an expired token.
_request_once = GCSFileSystem._request.__wrapped__


class GcsFilesystem(GCSFileSystem):  # type: ignore[misc]
    def __init__(self, settings: GcsSettings, **arguments: Any) -> None:
        patience = settings.patience
        if "timeout" not in (arguments.get("session_kwargs") or {}):
            timeout = aiohttp.ClientTimeout(
                sock_connect=patience.connect_seconds, sock_read=patience.read_seconds
            )
            arguments.setdefault("requests_timeout", timeout)
        super().__init__(**arguments)
        self._settings = settings

    async def _request(self, method: str, path: str, *parts: str, **more: Any) -> Any:
        settings, patience = self._settings, self._settings.patience
        headers = {**settings.headers, **(more.pop("headers", None) or {})}
        limit = None
        if method == "POST":
            headers |= settings.writing_headers
            limit = patience.seconds_to_send(_size_of(more.get("data")))
        elif "alt=media" in path:
            headers |= settings.reading_headers
        for failures in itertools.count(1):
            try:
                request = _request_once(self, method, path, *parts, headers=headers, **more)
                answer = await asyncio.wait_for(request, limit)
                _check_answer(method, headers.get("Range"), *answer[:2])
                return answer
            except Exception as error:
                if _is_denial(error):
                    raise PermissionError(str(error)) from None
                is_passing = isinstance(error, asyncio.TimeoutError) or is_retriable(error)
                if failures > patience.retries or not is_passing:
                    raise
            await asyncio.sleep(patience.pause_after(failures))


def _check_answer(method: str, span: str | None, status: int, headers: Mapping[str, str]) -> None:
    """gcsfs takes each of these for the answer that it asked for."""
    if status == _CANCELLED and method != "DELETE":  # A DELETE that ends an upload gets it.
        raise HttpError({"code": status, "message": "The request was cancelled"})
    if span and "gzip" in map(headers.get, ("Content-Encoding", "X-Goog-Stored-Content-Encoding")):
        raise OSError("It is stored with Content-Encoding: gzip, so no part of it can be read")
    if span and status != _PARTIAL and not span.startswith("bytes=0-"):
        raise OSError("The server sent the whole file when asked for a range")


def _size_of(body: Any) -> int:
    return len(body.getbuffer() if hasattr(body, "getbuffer") else body or b"")


def _is_denial(error: Exception) -> bool:
    if isinstance(error, HttpError):
        return bool(error.code == _UNAUTHORISED)
    return isinstance(error, OSError) and str(error).startswith("Forbidden")  # gcsfs's 403.
