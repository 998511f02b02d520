"""The server on which the JVM calls Python."""

import errno
import socket
import threading
from contextlib import suppress

import psutil
import pytest

import dv_spark
from tests.support.delta import DeltaTable, ids
from tests.support.environment import run_python

# Asks for a method that every object has, of the first object that Python gave the JVM.
CALL = b"c\np0\n__repr__\ne\n"


def answer_to(address, request):
    answer = b""
    with socket.create_connection(address, timeout=30) as connection:
        try:
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
            while more := connection.recv(4096):
                answer += more
        except OSError as error:
            # The server refuses with a reset, which may arrive during any of these calls.
            if error.errno not in (errno.ECONNRESET, errno.ENOTCONN, errno.EPIPE):
                raise
            with suppress(OSError):
                answer += connection.recv(4096)  # What was sent before the reset still counts.
    return answer


def test_only_a_connection_with_the_gateways_token_is_answered(spark):
    gateway = spark.sparkContext._gateway
    address = gateway._callback_server.server_socket.getsockname()
    token = gateway.gateway_parameters.auth_token.encode()
    assert address[0] == "127.0.0.1"
    assert b"object at" in answer_to(address, b"A\n" + token + b"\ne\n" + CALL)
    assert answer_to(address, CALL) == b""
    assert b"object at" not in answer_to(address, b"A\nanother\ne\n" + CALL)


@pytest.mark.on_spark
@pytest.mark.parametrize("pins_threads", ["true", pytest.param("false", marks=pytest.mark.long)])
def test_a_server_that_pyspark_started_gets_the_token(tmp_path, pins_threads):
    table = DeltaTable(tmp_path)
    script = """
        import json, sys, dv_spark
        from pyspark.java_gateway import ensure_callback_server_started
        from pyspark.sql import SparkSession
        from tests.spark.compat.test_callbacks import CALL, answer_to
        spark = SparkSession.builder.config("spark.ui.enabled", False).getOrCreate()
        gateway = spark.sparkContext._gateway
        ensure_callback_server_started(gateway)
        count = dv_spark.read(spark, sys.argv[1]).count()
        address = gateway._callback_server.server_socket.getsockname()
        print(json.dumps([count, answer_to(address, CALL).decode()]))
    """
    table.commit(table.file(ids(3), {0}))
    assert run_python(script, table, PYSPARK_PIN_THREAD=pins_threads) == [2, ""]


def open_files_of(spark):
    spark._jvm.System.gc()
    return [
        psutil.Process(pid).num_fds() for pid in (None, spark._jvm.ProcessHandle.current().pid())
    ]


@pytest.mark.parametrize("threads", [60, pytest.param(1000, marks=pytest.mark.long)])
def test_short_lived_threads_leave_no_file_open(spark, configured, tmp_path, threads):
    table = DeltaTable(tmp_path)
    table.commit(table.file(ids(3), {0}))
    counts = []

    def query(number):
        frame = dv_spark.read(spark, table) if number % 2 else spark.read.load(str(table), "delta")
        counts.append(frame.count())

    def in_threads(count):
        for number in range(count):
            thread = threading.Thread(target=query, args=[number])
            thread.start()
            thread.join()
        return open_files_of(spark)

    with configured({"spark.dv.enabled": "true"}):
        before, after = in_threads(4), in_threads(threads)
    assert counts == [2] * (4 + threads)
    assert all(now <= earlier + 10 for earlier, now in zip(before, after, strict=True))


def test_the_jvms_own_threads_leave_none_either(spark, tmp_path):
    table = DeltaTable(tmp_path)
    frame, jvm = dv_spark.read(spark, table.commit(table.file(ids(3), {0}))), spark._jvm
    handles = jvm.java.lang.invoke
    method = frame._jdf.getClass().getMethod("inputFiles", None)
    listing = handles.MethodHandles.publicLookup().unreflect(method).bindTo(frame._jdf)
    task = handles.MethodHandleProxies.asInterfaceInstance(
        jvm.Class.forName("java.util.concurrent.Callable"), listing
    )

    def in_threads(count):
        for _ in range(count):
            future = jvm.java.util.concurrent.FutureTask(task)
            thread = jvm.Thread(future)
            thread.start()
            thread.join()
            assert len(future.get()) == 1
        return open_files_of(spark)

    before, after = in_threads(2), in_threads(40)
    assert all(now <= earlier + 10 for earlier, now in zip(before, after, strict=True))
