"""An HTTP proxy on loopback that records each request, and can tamper with its response."""

import http.client
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    range: tuple[int, int] | None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def relay(self):
        span = self.headers.get("Range", "").removeprefix("bytes=").split("-")
        span = (int(span[0]), int(span[1]) + 1) if all(span) else None
        request = Request(self.command, unquote(self.path), span)
        self.server.requests.append(request)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.server.intercept(request, self):
            self.respond(*self.forward())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def forward(self):
        """The Host header goes on unchanged, since the signature covers it."""
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port, timeout=60)
        try:
            headers = {k: v for k, v in self.headers.items() if k.lower() != "expect"}
            upstream.request(self.command, self.path, self.body, headers)
            response = upstream.getresponse()
            return response.status, response.getheaders(), response.read()
        finally:
            upstream.close()

    def respond(self, status, headers, body, send_only=None):
        self.send_response_only(status)
        dropped = {"transfer-encoding", "connection"}
        if self.command != "HEAD":
            dropped.add("content-length")
            self.send_header("Content-Length", str(len(body)))
        for name, value in headers:
            if name.lower() not in dropped:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:send_only])
        if send_only is not None:
            self.hang_up()

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)


class Proxy(ThreadingHTTPServer):
    """`intercept(request, handler)` returns true once it has dealt with a request itself."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port = upstream_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.requests = []
        self.intercept = lambda request, handler: False

    def requests_for(self, *suffixes):
        return [request for request in self.requests if request.path.endswith(suffixes)]
