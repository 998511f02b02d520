import os
import sys
import time
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from hypothesis import settings

from dv_spark.cli.main import main
from tests.support import jars, stores
from tests.support.environment import unavailable
from tests.support.jvm import java_options
from tests.support.proxy import Proxy
from tests.support.s3 import find_minio, s3_server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test may pick up the user's own account in a cloud, or look for one on the network.
_OF_CLOUDS = ("AWS_", "AZURE_", "GOOGLE_", "GCSFS_", "STORAGE_EMULATOR_", "HADOOP_USER_")
for name in [name for name in os.environ if name.startswith(_OF_CLOUDS)]:
    del os.environ[name]
os.environ.update(
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL_STS="http://127.0.0.1:1",
    AWS_ENDPOINT_URL_GLUE="http://127.0.0.1:1",
    AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",
    CLOUDSDK_CONFIG=os.devnull,
    NO_GCE_CHECK="true",
    JAVA_TOOL_OPTIONS=java_options(),
    PYSPARK_PYTHON=sys.executable,
    SPARK_HOME=str(jars.SPARK_HOME),
    SPARK_LOCAL_IP="127.0.0.1",
    TZ="UTC",
)
time.tzset()

_MARKER_OF_FIXTURE = {
    "spark": "on_spark",
    "s3": "on_server",
    **dict.fromkeys(("gcs", "azure", "hdfs"), "on_server"),
}
_MARKERS_OF_TEST = {
    "test_two_processes_race_for_fifty_commits": ("on_spark",),
    "test_one_worker_fetches_each_vector_once": ("on_spark", "one_spark"),
    "test_glue": ("on_server",),
    "test_hive": ("on_server",),
}


def pytest_configure(config):
    config.addinivalue_line("markers", "every_spark: starts no Spark, but runs with each version")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        by_fixture = filter(None, map(_MARKER_OF_FIXTURE.get, item.fixturenames))
        for marker in (*by_fixture, *_MARKERS_OF_TEST.get(item.name, ())):
            item.add_marker(marker)


@pytest.fixture(autouse=True)
def _java_only_when_marked(request):
    """A test that starts Spark by itself fails without its marker, so the quick run stays quick."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("on_spark"):
            patch.setenv("JAVA_HOME", "/this-test-needs-the-marker-on_spark")
        yield


@pytest.fixture(scope="session")
def oracle_conf():
    """The settings that add the real connectors, or why there are none."""
    if not jars.DELTA:
        return f"no connector is known for Spark {jars.SPARK_LINE}"
    try:
        return {
            "spark.driver.extraClassPath": jars.class_path(jars.DELTA + jars.ICEBERG),
            **jars.CONNECTOR_CONF,
        }
    except OSError as error:
        return str(error)


@pytest.fixture(scope="session")
def spark(oracle_conf, tmp_path_factory):
    from pyspark.sql import SparkSession

    import dv_spark

    conf = {
        "spark.driver.memory": "3g",
        # The quick compiler's frames are large: deep filters would overflow Spark's own analysis.
        "spark.driver.extraJavaOptions": "-Xms1500m -Xmn600m -Xss2m",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.maxMetadataStringLength": "1000",
        "spark.ui.enabled": "false",
        "spark.sql.codegen.cache.maxEntries": "2000",
        "spark.ui.showConsoleProgress": "false",
        **(oracle_conf if isinstance(oracle_conf, dict) else {}),
    }
    session = SparkSession.builder.master("local[2]").config(map=conf).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    dv_spark.install(session)
    yield session
    session.stop()


@pytest.fixture(scope="session")
def connected(oracle_conf, spark):
    """The same session, for tests that need whichever connectors this Spark has."""
    if isinstance(oracle_conf, str):
        unavailable(oracle_conf)
    return spark


@pytest.fixture(scope="session")
def oracle(connected):
    """The same again, for tests that need both connectors as they are on Spark 4.1."""
    if not jars.ORACLES_FIT:
        unavailable("this test needs the connectors of Spark 4.1")
    return connected


@pytest.fixture(scope="session")
def configured(spark):
    @contextmanager
    def with_settings(changes):
        before = {key: spark.conf.get(key, None) for key in changes}
        try:
            for key, value in changes.items():
                spark.conf.set(key, value)
            yield
        finally:
            for key, value in before.items():
                spark.conf.unset(key) if value is None else spark.conf.set(key, value)

    return with_settings


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    if os.environ.get("CI") and not find_minio():
        pytest.fail("CI needs a real S3 server: put minio on the PATH")
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def loopback_only():
    with stores.loopback_only():
        yield


@pytest.fixture(scope="session")
def gcs():
    with stores.gcs_server() as server:
        yield server


@pytest.fixture(scope="session")
def azure():
    with stores.azure_server() as server:
        yield server


@pytest.fixture(scope="session")
def hdfs(tmp_path_factory):
    with stores.hdfs_cluster(tmp_path_factory.mktemp("hdfs")) as server:
        yield server


@pytest.fixture(scope="session")
def shared_proxy(s3):
    with Proxy(s3.port) as server:
        yield server
        server.shutdown()


@pytest.fixture
def proxy(shared_proxy):
    shared_proxy.reset()
    yield shared_proxy
    shared_proxy.reset()


@pytest.fixture
def real_s3(s3):
    if not find_minio():
        unavailable("moto checks no credentials; install minio")
    return s3


@pytest.fixture
def cli(spark, monkeypatch):
    """Runs a command in this process, on the shared session."""
    monkeypatch.setattr(type(spark), "stop", lambda self: None)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)))
