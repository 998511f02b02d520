"""Runs the steps of a purge on executors. No row passes through the JVM."""

import pickle
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import pyarrow as pa
from pyspark.sql import SparkSession

from dv_spark.planning.calendar_rules import LegacyZones
from dv_spark.planning.spec import ScanSpec
from dv_spark.spark.batches import slots_of
from dv_spark.spark.commands.positions import collected
from dv_spark.spark.compat.jvm import has_jvm, jvm_of

Work = TypeVar("Work")
Made = TypeVar("Made")

_REBASE_TABLES = "julian-gregorian-rebase-micros.json"


class Executors:
    def __init__(self, spark: SparkSession, spec: ScanSpec) -> None:
        self._spark, self._spec, self.slots = spark, spec, slots_of(spark)
        # For files that do not name the zone in which they were written.
        self._zone = jvm_of(spark).java.util.TimeZone.getDefault().getID() if has_jvm(spark) else ""

    def map(self, function: Callable[[ScanSpec, Work], Made], tasks: Sequence[Work]) -> list[Made]:
        """One result for each task, in their order."""
        if not tasks:
            return []
        spark, rows = self._spark, [(pickle.dumps(each),) for each in enumerate(tasks)]
        if has_jvm(spark):
            spread = spark.sparkContext.parallelize(rows, len(rows))
            work = spark.createDataFrame(spread, "task binary")
        else:
            work = spark.createDataFrame(rows, "task binary").coalesce(1).repartition(len(rows))
        made = dict(collected(work, partial(_run, function, self._spec, self._zone)))
        return [made[number] for number in range(len(tasks))]


def _run(
    function: Callable[[ScanSpec, Work], Made],
    spec: ScanSpec,
    zone: str,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[tuple[int, Made]]:
    if spec.calendar_rules and (tables := _rebase_tables()):
        rules = replace(spec.calendar_rules, zones=LegacyZones(tables, zone))
        spec = replace(spec, calendar_rules=rules)
    for batch in batches:
        for number, task in map(pickle.loads, batch[0].to_pylist()):
            yield number, function(spec, task)


@cache
def _rebase_tables() -> str | None:
    """Spark puts one of its jars on a worker's path, and the others lie beside it."""
    folders = [Path(entry).parent for entry in sys.path if Path(entry).match("spark-core*.jar")]
    for jar in (jar for folder in folders for jar in folder.glob("spark-sql-api*.jar")):
        with zipfile.ZipFile(jar) as archive:
            if _REBASE_TABLES in archive.namelist():
                return f"jar:file:{quote(str(jar))}!/{_REBASE_TABLES}"
    return None
