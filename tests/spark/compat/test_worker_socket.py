import os
import socket

import pyarrow as pa
import pytest
from pyspark.serializers import NoOpSerializer

from dv_spark.spark.compat.worker_socket import RawFrames

pytestmark = pytest.mark.every_spark


def tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return socket.create_connection(server.getsockname()), server.accept()[0]


@pytest.mark.parametrize("connect", [tcp_pair, socket.socketpair])
def test_frames_are_framed_as_spark_does_and_the_socket_stays_blocking(connect):
    worker, jvm = connect()
    with worker, jvm, os.fdopen(os.dup(worker.fileno()), "wb") as stream:
        socket.setdefaulttimeout(5)
        try:
            RawFrames().dump_stream([b"{}", pa.py_buffer(b"batch")], stream)
        finally:
            socket.setdefaulttimeout(None)
        assert os.get_blocking(worker.fileno())
        if connect is tcp_pair:
            assert worker.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        stream.flush()
        worker.shutdown(socket.SHUT_WR)
        with jvm.makefile("rb") as sent:
            assert list(NoOpSerializer().load_stream(sent)) == [b"{}", b"batch"]
