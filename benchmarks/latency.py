"""A TCP proxy on loopback that delays each request. Run as a process of its own:

python -m benchmarks.latency PORT UPSTREAM_PORT SECONDS

A line on standard input is answered with the counts of requests since the last one.
"""

import asyncio
import json
import sys
from collections import Counter

import uvloop

_requests: Counter[str] = Counter()


class _Server(asyncio.Protocol):
    def __init__(self, client: asyncio.Transport) -> None:
        self._client = client

    def data_received(self, data: bytes) -> None:
        if not self._client.is_closing():
            self._client.write(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._client.close()


class _Client(asyncio.Protocol):
    def __init__(self, upstream_port: int, delay: float) -> None:
        self._port, self._delay, self._loop = upstream_port, delay, asyncio.get_running_loop()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._server = self._loop.create_task(
            self._loop.create_connection(lambda: _Server(transport), "127.0.0.1", self._port)
        )

    def data_received(self, data: bytes) -> None:
        if data.startswith((b"GET ", b"HEAD ")):
            path = data.split(b" ", 2)[1].partition(b"?")[0]
            is_metadata = b"/_delta_log/" in path or b"/metadata/" in path or b"." not in path
            _requests["metadata" if is_metadata else "data and vectors"] += 1
        self._loop.call_later(self._delay, self._upstream, "write", data)

    def connection_lost(self, error: Exception | None) -> None:
        self._upstream("close")

    def _upstream(self, method: str, *arguments: bytes) -> None:
        if not self._server.done():
            self._server.add_done_callback(lambda _: self._upstream(method, *arguments))
        elif not (transport := self._server.result()[0]).is_closing():
            getattr(transport, method)(*arguments)


async def _serve(port: int, upstream_port: int, delay: float) -> None:
    loop = asyncio.get_running_loop()
    await loop.create_server(lambda: _Client(upstream_port, delay), "127.0.0.1", port, backlog=2048)
    while await loop.run_in_executor(None, sys.stdin.readline):
        print(json.dumps(_requests), flush=True)
        _requests.clear()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
