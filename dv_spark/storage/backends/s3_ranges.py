"""Range reads from S3 for a fraction of the CPU time that s3fs and botocore take.

Nothing is configured here. A request that s3fs made successfully is the model for the URL, region
and headers, and s3fs's own client supplies the credentials and the connections. Whatever does not
succeed at once is handed to s3fs, with its retries and its errors.
"""

import asyncio
import hashlib
import hmac
import itertools
import re
import time
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, urlsplit

from aiobotocore.client import AioBaseClient
from aiobotocore.credentials import AioCredentials
from aiohttp import ClientSession
from botocore.awsrequest import AWSPreparedRequest
from botocore.credentials import ReadOnlyCredentials
from s3fs import S3FileSystem
from s3fs.core import S3_RETRYABLE_ERRORS
from yarl import URL

_REGION = re.compile(r"AWS4-HMAC-SHA256 Credential=[^/]+/\d{8}/([^/]+)/s3/aws4_request")
_OWN_HEADERS = re.compile(
    r"authorization|range|user-agent|accept-encoding|amz-sdk-.*|x-amzn-trace-id"
    r"|x-amz-(date|content-sha256|security-token|checksum-mode)"
)
_EMPTY_SHA256 = hashlib.sha256().hexdigest()
_TRIES = 5  # As in botocore.
_PAUSE_SECONDS = 0.1
_REFUSALS = (301, 307, 400, 403)
_MOST_REFUSALS = 256  # In a row. Then the model must be wrong.

# Each read is a task with a context of its own, so none takes another's request for its model.
_sent: ContextVar[AWSPreparedRequest | None] = ContextVar("sent", default=None)


@dataclass(frozen=True, repr=False)
class _Model:
    origin: str
    folder: str  # The URL's path up to the key.
    headers: Mapping[str, str]
    region: str | None  # None for anonymous requests.
    credentials: AioCredentials
    http: ClientSession


class S3Reads:
    """Serves one bucket. All of its methods run on the filesystem's event loop."""

    def __init__(self, filesystem: S3FileSystem, bucket: str) -> None:
        self._filesystem, self._bucket = filesystem, bucket
        self._model: _Model | None = None
        self._first_read: asyncio.Event | None = None
        self._refusals = 0

    async def read(self, name: str, start: int | None, end: int | None) -> bytes:
        assert name.startswith(f"s3://{self._bucket}/")
        if self._first_read is None:
            self._first_read = asyncio.Event()
            try:
                return await self._through_s3fs(name, start, end)
            finally:
                self._first_read.set()
        if start is not None and end is not None:
            await self._first_read.wait()
            if self._model and self._refusals < _MOST_REFUSALS:
                data = await self._directly(self._model, name, start, end)
                if data is not None:
                    return data
        return await self._through_s3fs(name, start, end)

    async def _through_s3fs(self, name: str, start: int | None, end: int | None) -> bytes:
        if self._model:
            return await self._get(name, start, end)
        await self._filesystem.set_session()
        client = await self._filesystem.get_s3(self._bucket)
        client.meta.events.register("before-send.s3.GetObject", _note, "dv-spark")
        data = await self._get(name, start, end)
        self._model = self._model or _model_of(_sent.get(), _quoted_key(name), client)
        return data

    async def _get(self, name: str, start: int | None, end: int | None) -> bytes:
        """s3fs's `cat_file` would repeat a stalled body five times, whatever the settings say."""
        filesystem, request = self._filesystem, {"Key": name.split("/", 3)[3]}
        if start is not None or end is not None:
            request["Range"] = await filesystem._process_limits(name, start, end)
        for attempt in itertools.count(1):
            answer = await filesystem._call_s3("get_object", Bucket=self._bucket, **request)
            try:
                return bytes(await answer["Body"].read())
            except S3_RETRYABLE_ERRORS:
                retries = (await filesystem.get_s3(self._bucket)).meta.config.retries
                if attempt >= retries.get("total_max_attempts", _TRIES):
                    raise
                await asyncio.sleep(_PAUSE_SECONDS * attempt)
            finally:
                answer["Body"].close()
        raise AssertionError

    async def _directly(self, model: _Model, name: str, start: int, end: int) -> bytes | None:
        path, headers = model.folder + _quoted_key(name), dict(model.headers)
        try:
            if model.region:
                _sign(path, headers, model.region, await model.credentials.get_frozen_credentials())
            headers |= {"range": f"bytes={start}-{end - 1}", "accept-encoding": "identity"}
            url = URL(model.origin + path, encoded=True)
            async with model.http.get(url, headers=headers, allow_redirects=False) as response:
                self._refusals = self._refusals + 1 if response.status in _REFUSALS else 0
                if response.status != 206:
                    return None
                data = await response.read()
        except Exception:
            return None
        span = f"bytes {start}-{start + len(data) - 1}/"
        return data if response.headers.get("Content-Range", "").startswith(span) else None


def _note(request: AWSPreparedRequest, **_: object) -> None:
    _sent.set(request)


def _quoted_key(name: str) -> str:
    return quote(name.split("/", 3)[3])


def _model_of(sent: AWSPreparedRequest | None, key: str, client: AioBaseClient) -> _Model | None:
    """None for a request of an unknown kind, such as one to S3 Express or through a proxy."""
    if sent is None:
        return None
    url = urlsplit(sent.url)
    if url.query or url.port in (80, 443) or not url.path.endswith(f"/{key}"):
        return None
    headers = {k.lower(): v.decode() if type(v) is bytes else v for k, v in sent.headers.items()}
    region = _REGION.match(headers.get("authorization", ""))
    connections = getattr(getattr(client, "_endpoint", None), "http_session", None)
    # Sessions are kept by proxy, so behind a proxy there is none here.
    http = (getattr(connections, "_sessions", None) or {}).get(None)
    credentials = getattr(getattr(client, "_request_signer", None), "_credentials", None)
    if http is None or ("authorization" in headers and not (region and credentials)):
        return None
    copied = {name: value for name, value in headers.items() if not _OWN_HEADERS.fullmatch(name)}
    return _Model(
        f"{url.scheme}://{url.netloc}",
        url.path.removesuffix(key),
        {**copied, "host": url.netloc},
        region[1] if region else None,
        credentials,
        http,
    )


def _sign(
    path: str, headers: dict[str, str], region: str, credentials: ReadOnlyCredentials
) -> None:
    """Signature Version 4, for a GET without a query."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers |= {"x-amz-content-sha256": _EMPTY_SHA256, "x-amz-date": now}
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    names = sorted(headers)
    lines = "".join(f"{name}:{headers[name]}\n" for name in names)
    request = f"GET\n{path}\n\n{lines}\n{';'.join(names)}\n{_EMPTY_SHA256}"
    scope = f"{now[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = hmac.new(_signing_key(credentials.secret_key, scope), text.encode(), "sha256")
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={credentials.access_key}/{scope}, "
        f"SignedHeaders={';'.join(names)}, Signature={signature.hexdigest()}"
    )


@lru_cache(maxsize=16)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
