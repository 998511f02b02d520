"""GCS, Azure and HDFS on loopback: fake-gcs-server, Azurite and Hadoop's mini cluster."""

import base64
import ipaddress
import os
import shutil
import socket
import subprocess
import uuid
from collections import namedtuple
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest
import requests
from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

from tests.support import jars
from tests.support.environment import ROOT, free_port, unavailable, wait_for_port
from tests.support.proxy import Proxy

ACCOUNT, ACCOUNT_KEY = "lake", base64.b64encode(b"the key of the test account 0123").decode()
HOST = f"{ACCOUNT}.dfs.core.windows.net"
Seen = namedtuple("Seen", "method path headers")


@contextmanager
def loopback_only():
    """Stops this process from looking up or calling any other address, and fails if it tried."""
    tried, look_up, connect = [], socket.getaddrinfo, socket.socket.connect

    def require_loopback(host):
        try:
            is_near = host == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            is_near = False
        if not is_near:
            tried.append(host)
            raise ConnectionRefusedError(f"{host} is not on loopback")

    def guarded_look_up(host, *more, **named):
        require_loopback(host)
        return look_up(host, *more, **named)

    def guarded_connect(self, address):
        if isinstance(address, tuple):
            require_loopback(address[0])
        return connect(self, address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", guarded_look_up)
        patch.setattr(socket.socket, "connect", guarded_connect)
        yield
    assert not tried


@contextmanager
def _running(program, port, *arguments, **env):
    installed = f"{ROOT}/.cache/fake-gcs:{ROOT}/.cache/azurite/node_modules/.bin"
    found = shutil.which(program, path=f"{installed}:{os.environ['PATH']}")
    if not found:
        unavailable(f"{program} is absent; run scripts/install-emulators")
    process = subprocess.Popen(
        [found, *map(str, arguments)],
        env={**os.environ, **env},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
    )
    try:
        wait_for_port(port, process)
        yield
    finally:
        process.kill()
        process.wait()


class Server:
    """Each fills its folders by another route than the package's."""

    def upload(self, local, folder=None):
        folder = folder or self.new_folder()
        for file in (path for path in Path(local).rglob("*") if path.is_file()):
            self.put(f"{folder}/{file.relative_to(local).as_posix()}", file.read_bytes())
        return folder

    @property
    def hadoop_keys(self):
        return self.keys_at(self.port)


def _new_name():
    return f"test-{uuid.uuid4().hex[:12]}"


@contextmanager
def gcs_server():
    port = free_port()
    options = ["-backend", "memory", "-scheme", "http", "-host", "127.0.0.1", "-port", port]
    options += ["-external-url", f"http://127.0.0.1:{port}", "-log-level", "error"]
    with _running("fake-gcs-server", port, *options):
        yield GcsServer(port)


class GcsServer(Server):
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def keys_at(self, port):
        url = f"http://127.0.0.1:{port}/"
        return {"fs.gs.storage.root.url": url, "fs.gs.auth.type": "UNAUTHENTICATED"}

    def new_folder(self):
        bucket = _new_name()
        requests.post(f"{self.url}/storage/v1/b", json={"name": bucket}).raise_for_status()
        return f"gs://{bucket}/t"

    def put(self, url, data):
        bucket, _, name = url.removeprefix("gs://").partition("/")
        target = f"{self.url}/upload/storage/v1/b/{bucket}/o?uploadType=media&name={quote(name)}"
        requests.post(target, data).raise_for_status()


@contextmanager
def azure_server(certificate=None):
    """With a certificate, in a file that holds its key too, it takes HTTPS and OAuth."""
    port = free_port()
    options = ["--blobHost", "127.0.0.1", "--blobPort", port, "--inMemoryPersistence", "--silent"]
    options += ["--disableTelemetry", "--skipApiVersionCheck", "--loose"]
    if certificate:
        options += ["--cert", certificate, "--key", certificate, "--oauth", "basic"]
    with _running("azurite-blob", port, *options, AZURITE_ACCOUNTS=f"{ACCOUNT}:{ACCOUNT_KEY}"):
        yield AzureServer(port, certificate)


class AzureServer(Server):
    def __init__(self, port, certificate):
        from azure.storage.blob import BlobServiceClient

        self.port = port
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{port}/{ACCOUNT}"
        self.connection_string = (
            f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};BlobEndpoint={self.url}"
        )
        trust = {"connection_verify": str(certificate)} if certificate else {}
        self.client = BlobServiceClient.from_connection_string(self.connection_string, **trust)

    def keys_at(self, port):
        return {
            "fs.azure.abfs.endpoint": f"127.0.0.1:{port}",
            "fs.azure.always.use.https": "false",
            f"fs.azure.account.key.{HOST}": ACCOUNT_KEY,
        }

    def new_folder(self):
        return f"abfs://{self.client.create_container(_new_name()).container_name}@{HOST}/t"

    def put(self, url, data, **more):
        authority, _, name = url.partition("://")[2].partition("/")
        self.client.get_blob_client(authority.partition("@")[0], name).upload_blob(data, **more)

    def sas(self, folder, permission="racwdl"):
        from azure.storage.blob import generate_container_sas

        container = folder.partition("://")[2].partition("@")[0]
        return generate_container_sas(
            ACCOUNT, container, ACCOUNT_KEY, permission=permission, expiry="2099-01-01T00:00:00Z"
        )


@contextmanager
def hdfs_cluster(folder):
    """The name service `lake`. The second of its two name nodes is the active one."""
    try:
        class_path = jars.class_path(jars.MINI_CLUSTER)
    except OSError as error:
        unavailable(str(error))
    port, process = launch_gateway(
        classpath=class_path + os.pathsep + str(jars.SPARK_HOME / "jars" / "*"),
        java_path=shutil.which("java"),
        javaopts=["-Xmx512m", f"-Djava.io.tmpdir={folder}"],
        die_on_exit=True,
        return_proc=True,
    )
    gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port))
    try:
        yield HdfsCluster(gateway.jvm, folder)
    finally:
        gateway.shutdown()
        process.kill()
        process.wait()


class HdfsCluster(Server):
    def __init__(self, jvm, folder):
        self._hadoop = hadoop = jvm.org.apache.hadoop
        conf = hadoop.hdfs.HdfsConfiguration()
        conf.set("hdfs.minidfs.basedir", str(folder / "data"))
        conf.set("dfs.namenode.edits.noeditlogchannelflush", "true")
        conf.set("dfs.ls.limit", "4")  # So that listings have pages.
        nodes = hadoop.hdfs.MiniDFSNNTopology
        service = nodes.NSConf("lake").addNN(nodes.NNConf("a")).addNN(nodes.NNConf("b"))
        builder = hadoop.hdfs.MiniDFSCluster.Builder(conf).numDataNodes(1)
        self._cluster = builder.nnTopology(nodes().addNameservice(service)).build()
        self._cluster.transitionToActive(1)
        self.rpc_ports = [self._cluster.getNameNodePort(node) for node in (0, 1)]
        self.web_ports = [self._cluster.getNameNode(n).getHttpAddress().getPort() for n in (0, 1)]
        self.port, self.file_system = self.web_ports[1], self._cluster.getFileSystem(1)

    def keys_at(self, port):
        proxies = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
        keys = {"dfs.nameservices": "lake", "dfs.ha.namenodes.lake": "a,b", "dfs.replication": "1"}
        keys["dfs.client.failover.proxy.provider.lake"] = proxies
        for node, rpc, web in zip("ab", self.rpc_ports, (self.web_ports[0], port), strict=True):
            keys[f"dfs.namenode.rpc-address.lake.{node}"] = f"127.0.0.1:{rpc}"
            keys[f"dfs.namenode.http-address.lake.{node}"] = f"127.0.0.1:{web}"
        return keys

    def new_folder(self):
        return f"hdfs://lake/{_new_name()}/t"

    def path(self, url):
        return self._hadoop.fs.Path(url.removeprefix("hdfs://lake"))

    def put(self, url, data):
        stream = self.file_system.create(self.path(url))
        stream.write(bytearray(data))
        stream.close()


@contextmanager
def watched(server):
    """A proxy before a server. `seen` has each request's method, path and headers."""
    with Proxy(server.port) as proxy:
        proxy.seen, proxy.hadoop_keys = [], server.keys_at(proxy.server_port)

        def note(request, handler):
            headers = {name.lower(): value for name, value in handler.headers.items()}
            proxy.seen.append(Seen(request.method, request.path, headers))

        proxy.intercept = note
        yield proxy
        proxy.shutdown()
