"""Faults between the executors and a real S3 server. Each ends in the right rows or an error."""

import os
import random
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import dv_spark
from tests.support.delta import DeltaTable, ids
from tests.support.reading import spark_ids
from tests.support.s3 import SECRET, storage_options

pytestmark = pytest.mark.one_spark

LIVE = [id for id in range(400) if id % 10 != 3]
IMPATIENT = {"config_kwargs": {"read_timeout": 0.5, "retries": {"max_attempts": 2}}}


def error_body(code):
    return f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


def slow_down(handler):
    handler.respond(503, [], error_body("SlowDown"))


def internal_error(handler):
    handler.respond(500, [], error_body("InternalError"))


def reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.close_connection = True
    os.close(handler.connection.detach())


def cut_body(handler):
    handler.respond(*handler.forward(), send_only=10)


def stall(handler):
    handler.connection.recv(1)  # Until the client gives up.
    handler.close_connection = True


def flip_byte(handler):
    status, headers, body = handler.forward()
    handler.respond(status, headers, body[:-6] + bytes([body[-6] ^ 1]) + body[-5:])


def whole_object(handler):
    """The signature covers some requests' Range, so the object is fetched apart."""
    _, bucket, key = handler.path.split("/", 2)
    handler.respond(200, [], handler.server.s3.get_object(Bucket=bucket, Key=key)["Body"].read())


def workers():
    """The Python workers of this process's own JVM."""
    children = psutil.Process().children(recursive=True)
    daemons = [p for p in children if p.status() != "zombie" and "pyspark.daemon" in p.cmdline()]
    return [process for process in daemons if process.parent() in daemons]


@pytest.fixture(scope="module")
def local_table(tmp_path_factory):
    table = DeltaTable(tmp_path_factory.mktemp("faults"))
    return table.commit(*(table.file(ids(n, n + 10), {3}) for n in range(0, 400, 10)))


@pytest.fixture(scope="module", autouse=True)
def nothing_is_left_over(spark, local_table, shared_proxy):
    def threads():
        return {t for t in threading.enumerate() if not t.daemon}

    spark_ids(dv_spark.read(spark, local_table))
    before = threads(), set(os.listdir("/dev/shm"))
    yield
    assert (threads(), set(os.listdir("/dev/shm"))) == before
    # Idle connections are kept for a few seconds.
    deadline = time.monotonic() + 60
    while True:
        processes = [psutil.Process(), *workers()]
        sockets = [c for p in processes for c in p.net_connections() if c.raddr]
        if not [c for c in sockets if c.raddr.port == shared_proxy.server_port]:
            break
        assert time.monotonic() < deadline
        time.sleep(0.5)
    assert all(worker.num_threads() < 20 for worker in workers())


@pytest.fixture
def scan(spark, real_s3, proxy, local_table):
    """A new copy each time, so that no cache can hide a fault."""
    url = real_s3.upload(local_table.root)
    proxy.s3 = real_s3.client
    frame = dv_spark.read(spark, url, storage_options=storage_options(proxy.url) | IMPATIENT)

    def is_own(request):
        """The other tasks of an earlier test's failed query may still be fetching."""
        return request.path.startswith(url.removeprefix("s3:/"))

    def run(fault=None, when=lambda request: True):
        def intercept(request, handler):
            if hit := fault and is_own(request) and when(request):
                run.faults += 1
                fault(handler)
            return hit

        proxy.intercept = intercept
        return spark_ids(frame.select("id"))

    run.faults = 0
    run.vector_requests = lambda: list(filter(is_own, proxy.requests_for(".bin")))
    yield run
    proxy.reset()
    assert spark_ids(dv_spark.read(spark, local_table)) == LIVE


@pytest.mark.parametrize("fault", [slow_down, internal_error, reset, cut_body, stall])
def test_a_fault_on_a_tenth_of_requests_is_survived(scan, fault):
    rng, seen = random.Random(0), {}

    def when(request):
        # Which request meets which draw is a race, so none may be unlucky more than twice.
        is_hit = rng.random() < 0.1 and seen.get(request, 0) < 2
        seen[request] = seen.get(request, 0) + is_hit
        return is_hit

    assert scan(fault, when) == LIVE
    assert scan.faults >= 4


@pytest.mark.parametrize(
    "fault", [internal_error, reset, cut_body, pytest.param(stall, marks=pytest.mark.long)]
)
def test_a_lasting_fault_is_an_error_that_names_the_file(scan, fault):
    with pytest.raises(Exception, match=r"DvError: Cannot read 's3://.*part-00007.parquet'.*retry"):
        scan(fault, lambda request: request.path.endswith("00007.parquet"))


def test_an_ignored_range_header(scan):
    with pytest.raises(Exception, match="honours Range requests"):
        scan(whole_object)


def test_a_flipped_byte_is_fetched_again_once(scan, proxy):
    def is_first_try(request):
        return request.path.endswith(".bin") and proxy.requests.count(request) == 1

    assert scan(flip_byte, is_first_try) == LIVE
    assert len(scan.vector_requests()) == 2 * scan.faults == 80


def test_a_byte_that_is_always_flipped_is_damage(scan, proxy):
    with pytest.raises(Exception, match=r"CorruptVectorError: .*CRC"):
        scan(flip_byte, lambda request: request.path.endswith(".bin"))
    assert max(map(proxy.requests.count, scan.vector_requests())) == 2


@pytest.mark.parametrize(("status", "code"), [(403, "AccessDenied"), (400, "ExpiredToken")])
def test_denied_or_expired_credentials(scan, status, code):
    with pytest.raises(Exception, match=r"ConfigError: Cannot access .*credentials") as raised:
        scan(lambda handler: handler.respond(status, [], error_body(code)))
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("suffix", [".bin", ".parquet"])
def test_a_file_vacuumed_during_the_query(scan, real_s3, suffix):
    def vacuum(handler):
        _, bucket, key = handler.path.split("/", 2)
        real_s3.client.delete_object(Bucket=bucket, Key=key)
        handler.respond(*handler.forward())

    with pytest.raises(Exception, match=r"MissingFileError: .*vacuumed"):
        scan(vacuum, lambda request: request.path.endswith(suffix))


@pytest.mark.parametrize("ending", ["killed worker", "cancelled"])
def test_a_query_that_is_ended_while_it_waits(spark, scan, ending):
    waiting, ended = threading.Event(), threading.Event()

    def hold(handler):
        waiting.set()
        ended.wait(60)
        handler.respond(*handler.forward())

    with ThreadPoolExecutor(1) as pool:
        query = pool.submit(scan, hold)
        assert waiting.wait(60)
        if ending == "cancelled":
            spark.sparkContext.cancelAllJobs()
        else:
            for worker in workers():
                worker.kill()
        error = query.exception(60)
        ended.set()
    assert ("cancelled" if ending == "cancelled" else "Python worker") in str(error)
    assert scan() == LIVE
