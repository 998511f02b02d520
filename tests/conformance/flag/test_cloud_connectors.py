"""The flag beside the connectors, which reach the emulators by Hadoop's and Iceberg's clients."""

import json
import os
import re
import socket

import pytest

from tests.support import jars
from tests.support.environment import run_python
from tests.support.proxy import Proxy
from tests.support.stores import ACCOUNT, ACCOUNT_KEY, HOST

pytestmark = [pytest.mark.long, pytest.mark.on_spark, pytest.mark.on_server, pytest.mark.oracle]

_JOB = """
import json, logging, sys, dv_spark
from pyspark.sql import SparkSession
from dv_spark.storage import writing
from dv_spark.storage.store import Store
from tests.support.reading import physical_plan, spark_ids
from tests.support.stores import loopback_only
settings, keys, folder, log_store, refused = map(json.loads, sys.argv[1:])
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
found, said = {}, []
logging.getLogger("dv_spark").addFilter(lambda record: said.append(record.getMessage()))

def read(name, is_on):
    spark.conf.set("spark.dv.enabled", str(is_on))
    frame = spark.table(name)
    return [spark_ids(frame), "DvScan" in physical_plan(frame)]

with loopback_only():
    for kind, name, properties in (
        ("delta", f"delta.`{folder}/d`", "'delta.enableDeletionVectors' = 'true'"),
        ("iceberg", "lake.db.t", "'format-version' = '3', 'write.delete.mode' = 'merge-on-read'"),
    ):
        spark.sql(
            f"CREATE TABLE {name} USING {kind} TBLPROPERTIES ({properties}) "
            "AS FROM range(0, 5, 1, 1)"
        )
        spark.sql(f"DELETE FROM {name} WHERE id = 1")
        dv_spark.delete(spark, name, "id = 3")
        found[kind] = [read(name, False), read(name, True)]
    found["by options"] = spark_ids(spark.read.options(**keys).load(f"{folder}/d", "dv"))

    jvm, conf = spark._jvm, spark._jsc.hadoopConfiguration()
    ours, store = f"{folder}/d/_delta_log/{3:020}.json", Store("", hadoop=keys)
    assert writing.create(store, ours, b'{"commitInfo":{}}')
    lines = jvm.java.util.Collections.singletonList("theirs").iterator()
    try:
        rival = getattr(jvm.io.delta.storage, log_store)(conf)
        rival.write(jvm.org.apache.hadoop.fs.Path(ours), lines, False, conf)
    except Exception as error:
        found["rival"] = ["FileAlreadyExistsException" in str(error), store.read(ours).decode()]

    spark.conf.set(refused, "set")
    found["refused"] = read(f"delta.`{folder}/d`", True), [refused in line for line in said]
spark.stop()
print(json.dumps(found))
"""
_OF_STORE = {
    "gcs": (
        {
            "fs.gs.client.type": "HTTP_API_CLIENT",
            "fs.gs.hierarchical.namespace.folders.enable": "false",
        },
        "GCSLogStore",
        "fs.gs.auth.of.a.vendor",
    ),
    # Azurite has only the blob API, which ABFS uses for an account without folders.
    "azure": (
        {"fs.azure.account.hns.enabled": "false", "fs.azure.fns.account.service.type": "BLOB"},
        "AzureLogStore",
        "fs.azure.vendors.token",
    ),
}


@pytest.fixture
def confined(tmp_path):
    """Options for a JVM that knows no other host, and sends HTTP for one to a proxy of ours."""
    hosts = tmp_path / "hosts"
    hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    with Proxy(0) as trap:
        callers = []
        trap.verify_request = lambda request, address: callers.append(address)
        proxies = (
            f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={trap.server_port}"
            for scheme in ("http", "https")
        )
        direct = "-Dhttp.nonProxyHosts=127.0.0.1|localhost"
        yield " ".join([f"-Djdk.net.hosts.file={hosts}", direct, *proxies])
        trap.shutdown()
    assert not callers


@pytest.mark.parametrize("store", ["gcs", "azure"])
def test_both_write_and_the_flag_serves(request, oracle_conf, confined, tmp_path, store):
    server, events = request.getfixturevalue(store), tmp_path / "events"
    events.mkdir()
    of_the_jvm, log_store, refused = _OF_STORE[store]
    folder, keys = server.new_folder(), server.hadoop_keys
    class_path = (
        oracle_conf["spark.driver.extraClassPath"],
        jars.class_path(jars.CLOUD_FILE_SYSTEMS),
    )
    settings = {
        **oracle_conf,
        **{f"spark.hadoop.{key}": value for key, value in (keys | of_the_jvm).items()},
        "spark.driver.extraClassPath": os.pathsep.join(class_path),
        "spark.driver.extraJavaOptions": confined,
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "jdbc",
        "spark.sql.catalog.lake.uri": f"jdbc:sqlite:{tmp_path}/catalog.db",
        "spark.sql.catalog.lake.warehouse": folder,
        "spark.sql.catalog.lake.io-impl": "org.apache.iceberg.hadoop.HadoopFileIO",
        "spark.sql.warehouse.dir": str(tmp_path / "warehouse"),
        "spark.sql.shuffle.partitions": "2",
        "spark.ui.enabled": "false",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": str(events),
    }
    found = run_python(
        _JOB, *map(json.dumps, (settings, keys, folder, log_store, refused)), timeout=500
    )
    live = [0, 2, 4]
    assert found == {
        **{kind: [[live, False], [live, True]] for kind in ("delta", "iceberg")},
        "by options": live,
        "rival": [True, '{"commitInfo":{}}'],
        "refused": [[live, False], [True]],
    }
    log = "".join(file.read_text("latin-1") for file in events.rglob("*") if file.is_file())
    # Spark itself lists the settings that it was started with, at first and with each job.
    log = re.sub(r'{"Event":"SparkListenerEnvironmentUpdate".*', "", log)
    log = log.replace(f'"spark.hadoop.fs.azure.account.key.{HOST}":"{ACCOUNT_KEY}"', "")
    assert "DvScan" in log and ACCOUNT_KEY not in log


_BY_FILE_IO = """
import json, sys, dv_spark
from pyspark.sql import SparkSession
from tests.support.reading import physical_plan, spark_ids
from tests.support.stores import loopback_only
spark = SparkSession.builder.master("local[2]").config(map=json.loads(sys.argv[1])).getOrCreate()
found = []
with loopback_only():
    for name in ("own.db.t", "resolving.db.u"):
        spark.sql(f"CREATE TABLE {name} TBLPROPERTIES ('format-version' = '3', "
            "'write.delete.mode' = 'merge-on-read') AS FROM range(0, 5, 1, 1)")
        spark.sql(f"DELETE FROM {name} WHERE id = 1")
        dv_spark.delete(spark, name, "id = 3")
        for is_on in ("true", "false"):
            spark.conf.set("spark.dv.enabled", is_on)
            frame = spark.table(name)
            found.append([spark_ids(frame), "DvScan" in physical_plan(frame)])
spark.stop()
print(json.dumps(found))
"""


@pytest.mark.parametrize("store", ["gcs", "azure"])
def test_the_flag_serves_icebergs_own_clients(request, oracle_conf, confined, tmp_path, store):
    server = request.getfixturevalue(store)
    file_io, properties = {
        "gcs": (
            "gcp.gcs.GCSFileIO",
            {"gcs.service.host": server.url, "gcs.oauth2.token": "t", "gcs.project-id": "p"},
        ),
        "azure": (
            "azure.adlsv2.ADLSFileIO",
            {
                f"adls.connection-string.{HOST}": server.url,
                "adls.auth.shared-key.account.name": ACCOUNT,
                "adls.auth.shared-key.account.key": ACCOUNT_KEY,
            },
        ),
    }[store]
    # Spark's own versions of the libraries that the SDKs share with it come first.
    class_path = [oracle_conf["spark.driver.extraClassPath"], str(jars.SPARK_HOME / "jars" / "*")]
    class_path += map(jars.with_dependencies, jars.CLOUD_SDKS[store])
    settings = {
        **oracle_conf,
        "spark.driver.extraClassPath": os.pathsep.join(class_path),
        "spark.driver.extraJavaOptions": confined,
        "spark.sql.warehouse.dir": str(tmp_path / "warehouse"),
        "spark.ui.enabled": "false",
    }
    properties |= {"type": "jdbc", "uri": f"jdbc:sqlite:{tmp_path}/catalog.db"}
    properties |= {"warehouse": server.new_folder()}
    for name, kind in (("own", file_io), ("resolving", "io.ResolvingFileIO")):
        settings[f"spark.sql.catalog.{name}"] = "org.apache.iceberg.spark.SparkCatalog"
        own = {**properties, "io-impl": f"org.apache.iceberg.{kind}"}
        settings |= {f"spark.sql.catalog.{name}.{key}": value for key, value in own.items()}
    found = run_python(_BY_FILE_IO, json.dumps(settings), timeout=500)
    assert found == [[[0, 2, 4], is_served] for is_served in (True, False) * 2]
