"""Scans that need no bridge: an RDD of batches, and DataFrames made by `mapInArrow`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa
from pyspark import RDD, SparkContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from dv_spark.errors import ConfigError
from dv_spark.execution.scan import scan_batches
from dv_spark.model.files import FileEntry
from dv_spark.model.schema import require_spark_types, spark_struct
from dv_spark.planning.query import Query
from dv_spark.planning.spec import ScanSpec
from dv_spark.planning.tasks import unpack_tasks
from dv_spark.spark.compat.jvm import has_jvm
from dv_spark.spark.conf import session_conf
from dv_spark.spark.worker import Task

BatchFunction = Callable[[Iterator[pa.RecordBatch]], Iterable[pa.RecordBatch]]
FileFunction = Callable[[Iterator[FileEntry]], Iterable[pa.RecordBatch]]

# Spark Connect does not tell a client how many cores there are.
_CONNECT_SLOTS = 64


def slots_of(spark: SparkSession) -> int:
    return spark.sparkContext.defaultParallelism if has_jvm(spark) else _CONNECT_SLOTS


def task_rdd(context: SparkContext, query: Query) -> RDD[bytes]:
    """One task to a partition, so that each partition carries its own files and no others."""
    tasks = query.tasks(context.defaultParallelism)
    return context.parallelize(tasks, max(1, len(tasks)))


def to_rdd(spark: SparkSession, query: Query) -> RDD[pa.RecordBatch]:
    if not has_jvm(spark):
        raise ConfigError("Spark Connect has no RDDs. Use map_batches instead.")
    query = _in_session(spark, query)
    if not query.spec.columns:
        raise ConfigError("An RDD loses the length of a batch without columns. Select a column.")
    read = Task(partial(_read_tasks, query.spec))
    return task_rdd(spark.sparkContext, query).mapPartitions(read)


def map_batches(
    spark: SparkSession, query: Query, function: BatchFunction, schema: StructType | str
) -> DataFrame:
    query = _in_session(spark, query)
    return map_files(spark, query, partial(_map_scanned, query.spec, function), schema)


def map_files(
    spark: SparkSession, query: Query, function: FileFunction, schema: StructType | str
) -> DataFrame:
    """Runs `function` on executors, over each task's files."""
    if has_jvm(spark):
        rows = task_rdd(spark.sparkContext, query).map(lambda task: (task,))
        tasks = spark.createDataFrame(rows, "task binary")
    else:
        tasks = spark.createDataFrame([(t,) for t in query.tasks(_CONNECT_SLOTS)], "task binary")
    return tasks.mapInArrow(Task(partial(_map_tasks, function)), schema)


def plain_dataframe(spark: SparkSession, query: Query) -> DataFrame:
    require_spark_types(query.spec.columns)
    schema = StructType.fromJson(spark_struct(query.spec.columns))
    return map_batches(spark, query, iter, schema)


def _in_session(spark: SparkSession, query: Query) -> Query:
    """The plan under the session's settings. Storage that it already reaches stays as it is."""
    conf = session_conf(spark)
    query = replace(query, spec=replace(query.spec, settings=conf.settings))
    return query.with_calendar_rules(conf.calendar_rules)


def _read_tasks(spec: ScanSpec, tasks: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
    return scan_batches(spec, unpack_tasks(tasks))


def _map_scanned(
    spec: ScanSpec, function: BatchFunction, files: Iterator[FileEntry]
) -> Iterable[pa.RecordBatch]:
    return function(scan_batches(spec, files))


def _map_tasks(
    function: FileFunction, inputs: Iterable[pa.RecordBatch]
) -> Iterable[pa.RecordBatch]:
    return function(unpack_tasks(chain.from_iterable(batch[0].to_pylist() for batch in inputs)))
