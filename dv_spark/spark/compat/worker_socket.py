"""Reads and writes raw items on the socket between a Python worker and its JVM."""

import os
import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from pyspark.serializers import NoOpSerializer, Serializer


class RawFirstItem(Serializer):
    """The first item comes from the JVM as it is. The rest are in the context's serializer."""

    def __init__(self, rest: Serializer) -> None:
        self._rest = rest

    def load_stream(self, stream: IO[bytes]) -> Iterator[Any]:
        yield next(NoOpSerializer().load_stream(stream))
        yield from self._rest.load_stream(stream)


class RawFrames(Serializer):
    """The JVM gets each buffer as it is, unpickled."""

    def dump_stream(self, iterator: Iterable[Any], stream: IO[bytes]) -> None:
        with suppress(OSError):  # A Unix socket has neither the delay nor the options.
            _stop_delaying_packets(stream.fileno())
        for frame in iterator:
            stream.write(struct.pack("!i", len(frame)))
            stream.write(frame)


def _stop_delaying_packets(descriptor: int) -> None:
    """Each side holds a small write back until its last is acknowledged, which takes 40 ms.

    The JVM is holding the task's input back just now, and the task's last bytes would be next.
    """
    is_blocking = os.get_blocking(descriptor)
    with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as jvm:
        os.set_blocking(descriptor, is_blocking)  # A user's default timeout would have changed it.
        jvm.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_QUICKACK"):
            jvm.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
