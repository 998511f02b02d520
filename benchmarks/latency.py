"""A TCP proxy on loopback that delays each request. Run as a process of its own:

python -m benchmarks.latency PORT UPSTREAM_PORT SECONDS

A line on standard input is answered with the counts of requests since the last one.
"""

import asyncio
import json
import sys
from collections import Counter

_requests: Counter[str] = Counter()


class _Side(asyncio.Protocol):
    other: "_Side"
    transport: asyncio.Transport

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        if hasattr(self, "other") and hasattr(self.other, "transport"):
            self.other.transport.close()


class _Server(_Side):
    def data_received(self, data: bytes) -> None:
        self.other.transport.write(data)


class _Client(_Side):
    def __init__(self, upstream_port: int, delay: float) -> None:
        self._port, self._delay, self._loop = upstream_port, delay, asyncio.get_running_loop()

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        transport.pause_reading()
        self._connecting = self._loop.create_task(self._connect())

    async def _connect(self) -> None:
        server = _Server()
        server.other, self.other = self, server
        await self._loop.create_connection(lambda: server, "127.0.0.1", self._port)
        self.transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if data.startswith((b"GET ", b"HEAD ")):
            path = data.split(b" ", 2)[1].partition(b"?")[0]
            is_metadata = b"/_delta_log/" in path or b"/metadata/" in path or b"." not in path
            _requests["metadata" if is_metadata else "data and vectors"] += 1
        self._loop.call_later(self._delay, self.other.transport.write, data)


async def _serve(port: int, upstream_port: int, delay: float) -> None:
    loop = asyncio.get_running_loop()
    await loop.create_server(lambda: _Client(upstream_port, delay), "127.0.0.1", port, backlog=2048)
    while await loop.run_in_executor(None, sys.stdin.readline):
        print(json.dumps(_requests), flush=True)
        _requests.clear()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
