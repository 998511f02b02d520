"""Has a catalog sign each request to S3, as botocore is about to send it."""

import asyncio
from collections.abc import Awaitable, Callable

from botocore.awsrequest import AWSPreparedRequest

from dv_spark.storage.settings import Signer

# Range is left out, so that all the reads of one file can share a signature.
_SIGNED = ("x-amz-", "content-md5", "content-type", "if-none-match")


def signing_by(signer: Signer, region: str) -> Callable[..., Awaitable[None]]:
    """For botocore's event `before-send`, which each try of a request passes."""

    async def sign(request: AWSPreparedRequest, **_: object) -> None:
        request.headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD"
        headers = {
            name.lower(): value.decode() if isinstance(value, bytes) else value
            for name, value in request.headers.items()
            if name.lower().startswith(_SIGNED)
        }
        bucket_region = request.context.get("signing", {}).get("region") or region
        request.url, added = await asyncio.to_thread(
            signer.sign, request.method, request.url, bucket_region, headers
        )
        request.headers.update(added)

    return sign
