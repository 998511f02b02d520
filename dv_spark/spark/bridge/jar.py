"""Compiles the bridge with the Janino that Spark ships, and puts it on Spark's class paths."""

import atexit
import re
import shutil
import tempfile
import zipfile
from importlib import resources
from pathlib import Path

from py4j.java_gateway import is_instance_of

from dv_spark.spark.compat import JavaObject, scala_seq_class

_PACKAGE = "package dvspark;"
_IMPORT = re.compile(r"^import .*;$", re.MULTILINE)
_SERVICE = "META-INF/services/org.apache.spark.sql.sources.DataSourceRegister"


def build_jar(jvm: JavaObject) -> Path:
    compiler = jvm.org.codehaus.janino.SimpleCompiler()
    compiler.setParentClassLoader(jvm.Thread.currentThread().getContextClassLoader())
    compiler.cook(_source(scala_seq_class(jvm)))
    classes = compiler.getBytecodes()
    folder = tempfile.mkdtemp(prefix="dv-spark-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    jar = Path(folder, "dv-spark-bridge.jar")
    with zipfile.ZipFile(jar, "w") as archive:
        for name in sorted(classes):
            archive.writestr(name.replace(".", "/") + ".class", bytes(classes[name]))
        archive.writestr(_SERVICE, "dvspark.DvSource\n")
    return jar


def _source(seq_class: str) -> str:
    """All the classes as one compilation unit, which is what SimpleCompiler takes."""
    files = sorted((resources.files(__package__) / "java").iterdir(), key=lambda file: file.name)
    text = "\n".join(file.read_text("utf-8") for file in files if file.name.endswith(".java"))
    imports = sorted(set(_IMPORT.findall(text)))
    body = _IMPORT.sub("", text).replace(_PACKAGE, "").replace("ScalaSeq", seq_class)
    return "\n".join([_PACKAGE, *imports, body])


def add_to_driver(gateway: JavaObject, jar: Path) -> None:
    """Adds the jar to the topmost loader that takes one, so that every thread can see it."""
    loader, topmost = gateway.jvm.Thread.currentThread().getContextClassLoader(), None
    while loader is not None:
        if is_instance_of(gateway, loader, "org.apache.spark.util.MutableURLClassLoader"):
            topmost = loader
        loader = loader.getParent()
    if topmost is None:
        raise RuntimeError("no class loader of the driver accepts a jar")
    topmost.addURL(gateway.jvm.java.io.File(str(jar)).toURI().toURL())
