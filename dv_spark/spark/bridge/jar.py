"""Compiles Java sources with the Janino that Spark ships, and puts them on Spark's class paths."""

import atexit
import re
import shutil
import tempfile
import zipfile
from dataclasses import dataclass
from importlib import resources
from operator import attrgetter
from pathlib import Path

from py4j.java_gateway import is_instance_of
from py4j.protocol import Py4JError

from dv_spark.spark.compat.jvm import JavaObject, scala_seq_class
from dv_spark.storage import hadoop_keys

LOAD_ERRORS = (Py4JError, OSError, RuntimeError, TypeError)

_PACKAGE = "package dvspark;"
_IMPORT = re.compile(r"^import .*;$", re.MULTILINE)
_SERVICE = "META-INF/services/org.apache.spark.sql.sources.DataSourceRegister"


@dataclass(frozen=True)
class Sources:
    """One jar's worth. It may use the classes of those that were loaded before it."""

    name: str
    packages: tuple[str, ...]  # Of Python, each with a folder `java`.
    data_sources: tuple[str, ...] = ()


def load_jar(gateway: JavaObject, sources: Sources) -> Path:
    """Raises one of `LOAD_ERRORS` on a Spark that the sources do not fit."""
    jar = _build_jar(gateway.jvm, sources)
    _add_to_driver(gateway, jar)
    return jar


def summary_of(error: Exception) -> str:
    return " ".join(str(error).splitlines()[:2])


def _build_jar(jvm: JavaObject, sources: Sources) -> Path:
    compiler = jvm.org.codehaus.janino.SimpleCompiler()
    compiler.setParentClassLoader(jvm.Thread.currentThread().getContextClassLoader())
    compiler.cook(_as_one_unit(sources.packages, scala_seq_class(jvm)))
    classes = compiler.getBytecodes()
    folder = tempfile.mkdtemp(prefix="dv-spark-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    jar = Path(folder, f"dv-spark-{sources.name}.jar")
    with zipfile.ZipFile(jar, "w") as archive:
        for name in sorted(classes):
            archive.writestr(name.replace(".", "/") + ".class", bytes(classes[name]))
        archive.writestr(_SERVICE, "".join(f"dvspark.{name}\n" for name in sources.data_sources))
    return jar


def _as_one_unit(packages: tuple[str, ...], seq_class: str) -> str:
    """All the classes as one compilation unit, which is what SimpleCompiler takes."""
    folders = (resources.files(package) / "java" for package in packages)
    files = sorted((file for each in folders for file in each.iterdir()), key=attrgetter("name"))
    text = "\n".join(file.read_text("utf-8") for file in files if file.name.endswith(".java"))
    imports = sorted(set(_IMPORT.findall(text)))
    body = _IMPORT.sub("", text).replace(_PACKAGE, "").replace("ScalaSeq", seq_class)
    body = body.replace("HADOOP_KEYS_PATTERN", hadoop_keys.PATTERN)
    return "\n".join([_PACKAGE, *imports, body])


def _add_to_driver(gateway: JavaObject, jar: Path) -> None:
    """Adds the jar to the topmost loader that takes one, so that every thread can see it."""
    loader, topmost = gateway.jvm.Thread.currentThread().getContextClassLoader(), None
    while loader is not None:
        if is_instance_of(gateway, loader, "org.apache.spark.util.MutableURLClassLoader"):
            topmost = loader
        loader = loader.getParent()
    if topmost is None:
        raise RuntimeError("no class loader of the driver accepts a jar")
    topmost.addURL(gateway.jvm.java.io.File(str(jar)).toURI().toURL())
