"""What GCS, Azure and HDFS must each do when a server or the installation fails them."""

import sys
import threading
import xml.etree.ElementTree as ElementTree
import zipfile

import pytest

from dv_spark import ConfigError, DvError
from dv_spark.storage import writing
from dv_spark.storage.hadoop_keys import store_keys
from dv_spark.storage.store import Store
from tests.support import jars
from tests.support.stores import watched

pytestmark = [pytest.mark.on_server, pytest.mark.usefixtures("loopback_only")]

IMPATIENT = {
    **{"fs.gs.http.read-timeout": "100", "fs.gs.http.max.retry": "1"},
    **{"fs.azure.http.read.timeout": "100", "fs.azure.io.retry.max.retries": "1"},
    **{"dfs.webhdfs.socket.read-timeout": "100ms", "dfs.http.client.retry.max.attempts": "1"},
}


@pytest.fixture(params=["gcs", "azure", "hdfs"])
def front(request):
    server = request.getfixturevalue(request.param)
    with watched(server) as proxy:
        proxy.kind, proxy.folder = request.param, server.new_folder()
        proxy.file = f"{proxy.folder}/file"
        server.put(proxy.file, b"data")
        yield proxy


def store_at(front, keys=()):
    return Store(front.folder.partition(":")[0], hadoop={**dict(keys), **front.hadoop_keys})


def answering(status, times=1_000):
    def intercept(request, handler):
        if len(handler.server.requests) <= times:
            handler.respond(status, [], b"")
            return True

    return intercept


def test_hadoops_own_defaults_pass(front):
    with zipfile.ZipFile(next((jars.SPARK_HOME / "jars").glob("hadoop-client-api-*"))) as jar:
        listed = ElementTree.fromstring(jar.read("core-default.xml")).findall("property")
    defaults = store_keys({each.findtext("name"): each.findtext("value") for each in listed})
    assert "fs.azure.secure.mode" in defaults
    store = store_at(front, defaults)
    writing.write(store, front.file, b"new")
    assert store.read(front.file) == b"new"


def test_the_server_is_told_where_a_listing_begins(front):
    assert [each.name for each in store_at(front).list(front.folder, after="e")] == ["file"]
    asked = {"gcs": "startOffset=t/e", "azure": "startFrom=t/e", "hdfs": "startafter=e"}
    (request,) = front.seen
    assert asked[front.kind] in request.path


@pytest.mark.parametrize("use", ["read", "list", "write"])
def test_a_stall_ends_after_the_configured_tries(front, use):
    store, is_over = store_at(front, IMPATIENT), threading.Event()
    front.intercept = lambda request, handler: is_over.wait()
    try:
        with pytest.raises(DvError, match=r"Cannot (read|write).*(?i:time)"):
            if use == "write":
                writing.write(store, front.file, b"new")
            else:
                getattr(store, use)(front.file)
    finally:
        is_over.set()
    assert len(front.requests) == 2


def test_a_busy_server_is_asked_again(front):
    front.intercept = answering(503, times=2)
    assert store_at(front).read(front.file) == b"data"


@pytest.mark.parametrize("status", [401, 403])
def test_a_denial_is_told_at_once(front, status):
    front.intercept, store = answering(status), store_at(front)
    backend = store.backend(front.file)
    with pytest.raises(Exception) as raised:
        backend.fetch(front.file, 0, 2).result()
    assert backend.is_denied(raised.value) and len(front.requests) == 1
    assert not backend.is_denied(ConnectionError())
    with pytest.raises(ConfigError, match="Cannot access"):
        store.read(front.file)


def test_a_commit_whose_answer_is_lost_still_counts(front):
    def lose_the_answer(request, handler):
        is_commit = {"gcs": "ifGenerationMatch=0", "azure": "/commit", "hdfs": "op=RENAME"}
        if request.method != "GET" and is_commit[front.kind] in request.path and not lost:
            lost.append(handler.forward())
            handler.hang_up()
            return True

    lost, front.intercept = [], lose_the_answer
    assert writing.create(store_at(front), f"{front.folder}/commit", b"ours") and lost
    assert sorted(each.name for each in store_at(front).list(front.folder)) == ["commit", "file"]


def test_a_missing_extra_is_named(front, monkeypatch):
    module = {"gcs": "gcsfs", "azure": "adlfs", "hdfs": "requests"}[front.kind]
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=rf"needs the package {module}.*\[{front.kind}\]"):
        store_at(front).read(front.file)
