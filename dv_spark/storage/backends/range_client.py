"""HTTP/1.1 for ranged GETs and nothing else, at a fraction of a whole client's CPU time.

Only the plainest answer counts: status 206, with a Content-Length. After any other, and after any
request that does not run to its end, the connection is closed, so no answer can reach the wrong
request. The caller then asks again through a whole client.
"""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from ssl import SSLContext
from typing import NamedTuple, cast

_STATUS = re.compile(rb"HTTP/1\.[01] ([0-9]{3})[ \r]")
_HEADER = re.compile(
    rb"\r\n(content-length|content-range|transfer-encoding|connection):[ \t]*([^\r]*)"
)
_LONGEST_HEAD = 64 << 10
_IDLE_SECONDS = 12  # S3 closes a connection that idles for 20.
_WATCH_SECONDS = 1


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    tls: SSLContext | None
    most_connections: int
    connect_seconds: float | None
    silence_seconds: float | None


class Answer(NamedTuple):
    status: int
    body: bytes | None  # It starts where it was asked to, and is short only if the server says so.


class RangeClient:
    """All of its methods run on one event loop."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._idle: list[_Connection] = []
        self._slots = asyncio.Semaphore(server.most_connections)

    async def get(self, path: str, headers: Mapping[str, str], start: int, end: int) -> Answer:
        """Raises where the connection fails."""
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        request = f"GET {path} HTTP/1.1\r\n{lines}range: bytes={start}-{end - 1}\r\n\r\n"
        async with self._slots:
            connection = self._reused() or await self._connected()
            try:
                answer = await connection.ask(request.encode(), start, end)
            except BaseException:
                connection.close()
                raise
            self._idle.append(connection)
            return answer

    def _reused(self) -> "_Connection | None":
        while self._idle:
            if (connection := self._idle.pop()).is_open:
                return connection
        return None

    async def _connected(self) -> "_Connection":
        server = self._server
        connecting = asyncio.get_running_loop().create_connection(
            lambda: _Connection(server.silence_seconds),
            server.host,
            server.port,
            ssl=server.tls,
            happy_eyeballs_delay=0.25,
        )
        return (await asyncio.wait_for(connecting, server.connect_seconds))[1]


class _Connection(asyncio.Protocol):
    def __init__(self, silence_seconds: float | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._silence_seconds = silence_seconds or float("inf")
        self._last_active = self._loop.time()
        self._answer: asyncio.Future[Answer] | None = None
        self._parts: list[bytes] = []
        self.is_open = True

    def ask(self, request: bytes, start: int, end: int) -> "asyncio.Future[Answer]":
        answer = self._answer = self._loop.create_future()
        self._start, self._end = start, end
        self._head, self._is_last = b"", False
        self._missing: int | None = None  # Bytes of the body, once the head is whole.
        self._last_active = self._loop.time()
        if self.is_open:
            self._transport.write(request)
        else:
            self.close()
        return answer

    def close(self) -> None:
        answer, self._answer, self._parts, self.is_open = self._answer, None, [], False
        if answer and not answer.done():
            answer.set_exception(ConnectionError("The connection ended before its answer did."))
        self._watch.cancel()
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._watch = self._loop.call_later(_WATCH_SECONDS, self._close_if_silent)

    def connection_lost(self, error: Exception | None) -> None:
        self.close()

    def eof_received(self) -> None:
        self.close()

    def data_received(self, data: bytes) -> None:
        if self._answer is None or self._answer.done():
            self.close()
            return
        self._last_active = self._loop.time()
        if self._missing is None:
            self._head += data
            head, is_whole, data = self._head.partition(b"\r\n\r\n")
            if is_whole:
                self._read_head(head + b"\r\n")
            elif len(head) > _LONGEST_HEAD:
                self.close()
            if self._missing is None:
                return
        self._parts.append(data)
        self._missing -= len(data)
        if self._missing < 0:
            self.close()
        elif not self._missing:
            self._finish(Answer(206, b"".join(self._parts)))

    def _read_head(self, head: bytes) -> None:
        status, headers = _STATUS.match(head), _HEADER.findall(head.lower())
        if not status:
            self.close()
            return
        named = dict(headers)
        length = named.get(b"content-length", b"")
        if (
            status[1] == b"206"
            and len(named) == len(headers)
            and b"transfer-encoding" not in named
            and length.isdigit()
            and 0 < int(length) <= self._end - self._start
            and named.get(b"content-range", b"").startswith(
                b"bytes %d-%d/" % (self._start, self._start + int(length) - 1)
            )
        ):
            self._missing = int(length)
            self._is_last = b"close" in named.get(b"connection", b"") or b"/1.0" in status[0]
        else:
            self._is_last = True
            self._finish(Answer(int(status[1]), None))

    def _finish(self, answer: Answer) -> None:
        assert self._answer is not None
        self._answer.set_result(answer)
        self._answer, self._parts, self._head = None, [], b""
        if self._is_last:
            self.close()

    def _close_if_silent(self) -> None:
        patience = _IDLE_SECONDS if self._answer is None else self._silence_seconds
        if self._loop.time() - self._last_active > patience:
            self.close()
        else:
            self._watch = self._loop.call_later(_WATCH_SECONDS, self._close_if_silent)
