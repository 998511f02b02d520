"""Options for every JVM that the tests start. Run as a module, it archives Spark's classes.

A JVM that maps the archive skips reading and linking those classes, which halves a short job.
The classes are verified as they are archived, and all others as they are loaded.
"""

import sys
import tempfile
from pathlib import Path

from tests.support.environment import run
from tests.support.jars import SPARK_HOME

_ARCHIVE = Path(sys.prefix) / "spark-classes.jsa"
_OPTIONS = [
    # Tests end before the optimising compiler or a concurrent collector has paid for itself.
    *("-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m", "-XX:+UseSerialGC"),
    *("-XX:MetaspaceSize=512m", "-XX:+IgnoreUnrecognizedVMOptions", "-XX:+UseTransparentHugePages"),
    # A JVM with other jars ignores the archive, and would say so on standard output.
    "-Xlog:disable",
]
_TYPICAL_JOB = """
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", False).getOrCreate()
spark.range(9).mapInArrow(lambda batches: batches, "id long").createTempView("t")
spark.sql("SELECT id % 2 k, sum(id) s FROM t WHERE id > 1 GROUP BY 1 ORDER BY 1").write.save("out")
spark.read.load("out").collect()
spark.stop()
"""


def java_options():
    shared = [f'"-XX:SharedArchiveFile={_ARCHIVE}"'] if _ARCHIVE.exists() else []
    return " ".join(_OPTIONS + shared)


def _archive_classes():
    with tempfile.TemporaryDirectory(dir=_ARCHIVE.parent) as scratch:
        Path(scratch, "job.py").write_text(_TYPICAL_JOB)
        run(
            *(SPARK_HOME / "bin/spark-submit", "job.py"),
            cwd=scratch,
            timeout=900,
            JAVA_TOOL_OPTIONS=java_options(),
            PYSPARK_PYTHON=sys.executable,
            SPARK_HOME=str(SPARK_HOME),
            SPARK_LOCAL_IP="127.0.0.1",
            SPARK_SUBMIT_OPTS="-XX:ArchiveClassesAtExit=classes.jsa",
        )
        for archive in Path(scratch).glob("*.jsa"):  # Java before 13 writes none.
            archive.replace(_ARCHIVE)


if __name__ == "__main__" and not _ARCHIVE.exists():
    _archive_classes()
