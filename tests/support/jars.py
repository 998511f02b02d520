"""Fetches jars from Maven Central with the Ivy that Spark ships, and keeps them."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pyspark

SPARK_HOME = Path(pyspark.__file__).parent
ORACLES_FIT = pyspark.__version__.startswith("4.1.")
DELTA = [
    f"io.delta:{name}:4.4.1"
    for name in (
        "delta-spark_4.1_2.13",
        "delta-storage",
        "delta-kernel-api",
        "delta-kernel-defaults",
        "delta-kernel-unitycatalog",
    )
]
SQLITE = "org.xerial:sqlite-jdbc:3.50.3.0"
ICEBERG = [
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
    "org.apache.iceberg:iceberg-aws-bundle:1.12.0",
    SQLITE,
]
CONNECTOR_CONF = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.databricks.delta.snapshotPartitions": "2",
}

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dv-spark" / "jars"
_MODULE = """<ivy-module version="2.0" xmlns:m="http://ant.apache.org/ivy/maven">
<info organisation="dv-spark" module="jars"/><dependencies>
<dependency org="{0}" name="{1}" rev="{2}" transitive="false" conf="*->master">
<artifact name="{1}" ext="jar" {3}/></dependency></dependencies></ivy-module>"""


def jar(coordinate):
    """The path of `group:artifact:version[:classifier]`, without its dependencies."""
    path = _CACHE / f"{coordinate.replace(':', '-')}.jar"
    if not path.exists():
        group, artifact, version, *classifier = coordinate.split(":")
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
            attribute = "".join(f'm:classifier="{name}"' for name in classifier)
            Path(scratch, "ivy.xml").write_text(_MODULE.format(group, artifact, version, attribute))
            ivy = next((SPARK_HOME / "jars").glob("ivy-*.jar"))
            command = ["java", "-jar", ivy, "-ivy", "ivy.xml", "-cache", "cache"]
            result = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            if result.returncode:
                raise OSError(f"cannot fetch {coordinate}: {result.stdout[-1500:]}")
            shutil.move(next(Path(scratch, "cache").rglob("*.jar")), path)
    return path


def class_path(coordinates):
    return os.pathsep.join(str(jar(coordinate)) for coordinate in coordinates)
