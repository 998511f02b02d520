"""Makes a request to a silent S3 server fail once botocore's own tries have timed out."""

import asyncio
from typing import Any

from aiobotocore.httpsession import AIOHTTPSession
from botocore.exceptions import ReadTimeoutError

# An upload that is slower than this counts as stalled.
_SLOWEST_BYTES_PER_SECOND = 256 << 10


class Stalled(OSError):
    """Unlike a timeout, s3fs does not repeat it, which would multiply the wait by 25."""


def give_up_on_timeouts(exception: Exception, **_: object) -> None:
    """For botocore's event `after-call-error`."""
    if isinstance(exception, ReadTimeoutError):
        raise Stalled("the server stopped answering, and every try timed out")


def with_upload_limit(idle_seconds: float, most_seconds: float | None) -> type:
    """aiohttp's read timeout starts once the body is sent, so a deaf server would outwait it."""

    class Limited(AIOHTTPSession):  # type: ignore[misc]
        async def send(self, request: Any) -> Any:
            if request.method not in ("PUT", "POST"):
                return await super().send(request)
            headers = request.headers
            size = headers.get("Content-Length") or headers.get("X-Amz-Decoded-Content-Length", 0)
            limit = most_seconds or idle_seconds + int(size) / _SLOWEST_BYTES_PER_SECOND
            try:
                return await asyncio.wait_for(super().send(request), limit)
            except asyncio.TimeoutError:
                raise ReadTimeoutError(endpoint_url=request.url) from None

    return Limited
