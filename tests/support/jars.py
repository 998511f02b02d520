"""Fetches jars from Maven Central with the Ivy that Spark ships, and keeps them."""

import os
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import pyspark

from tests.support.locks import locked

SPARK_HOME = Path(pyspark.__file__).parent
SPARK_LINE = ".".join(pyspark.__version__.split(".")[:2])
SQLITE = "org.xerial:sqlite-jdbc:3.50.3.0"


def _delta_4(version):
    parts = ("storage", "kernel-api", "kernel-defaults", "kernel-unitycatalog")
    return [f"io.delta:delta-{name}:{version}" for name in (f"spark_{SPARK_LINE}_2.13", *parts)]


def _iceberg(scala):
    runtime = f"org.apache.iceberg:iceberg-spark-runtime-{SPARK_LINE}_{scala}:1.12.0"
    return [runtime, "org.apache.iceberg:iceberg-aws-bundle:1.12.0", SQLITE]


# The newest connectors of each line of Spark. Iceberg has no runtime for the last two.
DELTA, ICEBERG = {
    "3.5": (["io.delta:delta-spark_2.12:3.3.3", "io.delta:delta-storage:3.3.3"], _iceberg("2.12")),
    "4.0": (_delta_4("4.4.1"), _iceberg("2.13")),
    "4.1": (_delta_4("4.4.1"), _iceberg("2.13")),
    "4.2": (_delta_4("4.4.1"), []),
    "4.3": (_delta_4("4.5.0"), []),
}.get(SPARK_LINE, ([], []))
# The oldest that the flag accepts, for Spark 3.5.
OLDEST_CONNECTORS = bool(os.environ.get("OLDEST_CONNECTORS"))
if OLDEST_CONNECTORS:
    DELTA = [each.replace("3.3.3", "3.2.1") for each in DELTA]
    ICEBERG = [each.replace("1.12.0", "1.8.1") for each in ICEBERG]
ORACLES_FIT = SPARK_LINE == "4.1"
CONNECTOR_CONF = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension"
    + ",org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions" * bool(ICEBERG),
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.databricks.delta.snapshotPartitions": "2",
}
_HADOOP = next((SPARK_HOME / "jars").glob("hadoop-client-api-*.jar")).stem.rpartition("-")[2]
MINI_CLUSTER = [
    f"org.apache.hadoop:hadoop-client-minicluster:{_HADOOP}",
    "javax.xml.bind:jaxb-api:2.2.11",
    "javax.activation:activation:1.1.1",
]
# Hadoop's file systems of GCS and Azure.
CLOUD_FILE_SYSTEMS = [
    "com.google.cloud.bigdataoss:gcs-connector:4.0.4:shaded",
    f"org.apache.hadoop:hadoop-azure:{_HADOOP}",
]
# What Iceberg's own clients of them need, with its dependencies.
CLOUD_SDKS = {
    "gcs": ["com.google.cloud:google-cloud-storage:2.78.0"],
    "azure": ["com.azure:azure-storage-file-datalake:12.28.0", "com.azure:azure-identity:1.18.4"],
}
COMET = "org.apache.datafusion:comet-spark-spark4.1_2.13:1.2.0"
COMET_CONF = {
    "spark.plugins": "org.apache.spark.CometPlugin",
    "spark.shuffle.manager": "org.apache.spark.sql.comet.execution.shuffle.CometShuffleManager",
    "spark.memory.offHeap.enabled": "true",
    "spark.memory.offHeap.size": "2g",
}

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dv-spark" / "jars"
_MODULE = """<ivy-module version="2.0" xmlns:m="http://ant.apache.org/ivy/maven">
<info organisation="dv-spark" module="jars"/>
<dependencies>{}<conflict manager="all"/></dependencies></ivy-module>"""
_DEPENDENCY = """<dependency org="{}" name="{}" rev="{}" transitive="false" conf="*->master">
{}</dependency>"""


def class_path(coordinates):
    """The jars of each `group:artifact:version[:classifier]`, without their dependencies."""
    with locked(_CACHE):
        if missing := [each for each in coordinates if not _path(each).exists()]:
            _fetch(missing)
    return os.pathsep.join(str(_path(each)) for each in coordinates)


def with_dependencies(coordinate):
    """A class path of one `group:artifact:version` and all that it needs to run."""
    folder = _CACHE / coordinate.replace(":", "-")
    with locked(_CACHE / "with-dependencies"):  # It takes a while, so others need not wait.
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
                wanted = ["-dependency", *coordinate.split(":"), "-confs", "default"]
                pattern = "jars/[organisation]-[artifact](-[classifier]).[ext]"
                _run_ivy(scratch, [coordinate], *wanted, "-retrieve", pattern)
                Path(scratch, "jars").replace(folder)
    return str(folder / "*")


def _run_ivy(scratch, coordinates, *arguments):
    ivy = next((SPARK_HOME / "jars").glob("ivy-*.jar"))
    command = ["java", "-jar", ivy, "-cache", "cache", *arguments]
    result = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if result.returncode:
        raise OSError(f"cannot fetch {', '.join(coordinates)}: {result.stdout[-1500:]}")


def _path(coordinate):
    return _CACHE / f"{coordinate.replace(':', '-')}.jar"


def _fetch(coordinates):
    """All in one run of Ivy, which takes longer to start than to fetch a jar."""
    artifacts = defaultdict(str)
    for coordinate in coordinates:
        group, name, version, *classifier = coordinate.split(":")
        attribute = "".join(f'm:classifier="{each}"' for each in classifier)
        artifacts[group, name, version] += f'<artifact name="{name}" ext="jar" {attribute}/>'
    listed = "".join(_DEPENDENCY.format(*module, xml) for module, xml in artifacts.items())
    with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
        Path(scratch, "ivy.xml").write_text(_MODULE.format(listed))
        pattern = "[organisation]-[artifact]-[revision](-[classifier]).jar"
        _run_ivy(scratch, coordinates, "-ivy", "ivy.xml", "-retrieve", pattern)
        for path in map(_path, coordinates):
            Path(scratch, path.name).replace(path)
