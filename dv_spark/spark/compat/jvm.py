"""Reaches the JVM behind pyspark's objects, on every version of Spark."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeAlias

from py4j.protocol import Py4JError
from pyspark import RDD, SparkConf, SparkContext
from pyspark.sql import DataFrame, SparkSession

from dv_spark.spark.compat.worker_socket import RawFirstItem, RawFrames

# An object, class or package of the JVM. py4j finds its members only when they are used.
JavaObject: TypeAlias = Any


def is_spark_3(version: str) -> bool:
    return version.startswith("3.")


def scala_seq_class(jvm: JavaObject) -> str:
    """Scala's plain `Seq` is a different class in 2.12."""
    is_old = jvm.scala.util.Properties.versionNumberString().startswith("2.12")
    return "scala.collection.Seq" if is_old else "scala.collection.immutable.Seq"


def has_jvm(spark: SparkSession) -> bool:
    # Importing Spark Connect needs gRPC, and whoever has such a session has imported it.
    connect = sys.modules.get("pyspark.sql.connect.session")
    return not isinstance(spark, getattr(connect, "SparkSession", ()))


def connect_settings(spark: SparkSession) -> Mapping[str, str]:
    if hasattr(spark.conf, "getAll"):
        return spark.conf.getAll
    # Spark 3.5's client lacks getAll, and SET would redact the credentials.
    keys = [row.key for row in spark.sql("SET").collect()]
    return {key: spark.conf.get(key) or "" for key in keys}


def start_jvm(settings: Mapping[str, str]) -> None:
    SparkContext._ensure_initialized(conf=SparkConf(False).setAll(list(settings.items())))


def active_context() -> SparkContext:
    context = SparkContext._active_spark_context
    if context is None:
        raise RuntimeError("Spark has stopped.")
    return context


def gateway_of(context: SparkContext) -> JavaObject:
    return context._gateway


def jvm_of(spark: SparkSession) -> JavaObject:
    return spark._jvm


def java_context(context: SparkContext) -> JavaObject:
    return context._jsc


def initial_settings(context: SparkContext) -> SparkConf:
    return context._conf


def java_session(spark: SparkSession) -> JavaObject:
    return spark._jsparkSession


def session_state(spark: SparkSession) -> JavaObject:
    return java_session(spark).sessionState()


def sql_settings(spark: SparkSession) -> dict[str, str]:
    java = java_of(gateway_of(spark.sparkContext))
    return java.to_dict(java.to_java_map(session_state(spark).conf().getAllConfs()))


def put_setting(spark: SparkSession, key: str, value: str | None) -> None:
    """Past `spark.conf`, which the start-up hook watches. None unsets it."""
    settings = java_session(spark).conf()
    settings.unset(key) if value is None else settings.set(key, value)


def query_execution(frame: DataFrame) -> JavaObject:
    return frame._jdf.queryExecution()


def frame_of(plan: JavaObject, beside: DataFrame) -> DataFrame:
    """A DataFrame of a logical plan, in the session of another."""
    dataset = getattr(jvm_of(beside.sparkSession), beside._jdf.getClass().getName())
    return DataFrame(dataset.ofRows(beside._jdf.sparkSession(), plan), beside.sparkSession)


@contextmanager
def made_active(spark: SparkSession) -> Iterator[None]:
    """A data source is not told whose reader calls it, and asks for the thread's session."""
    sessions = java_of(gateway_of(spark.sparkContext)).sessions
    before = sessions.getActiveSession()
    sessions.setActiveSession(java_session(spark))
    try:
        yield
    finally:
        if before.isDefined():
            sessions.setActiveSession(before.get())
        else:
            sessions.clearActiveSession()


def with_a_raw_first_item(tasks: RDD[bytes]) -> RDD[bytes]:
    """For partitions to which the JVM will add one item, ahead of those that Python gave it."""
    tasks._jrdd_deserializer = RawFirstItem(tasks._jrdd_deserializer)
    return tasks


def as_raw_java_rdd(frames: RDD[Any]) -> JavaObject:
    _remember_rdd_classes(frames.ctx._jvm)
    frames._jrdd_deserializer = RawFrames()
    return frames._jrdd


def _remember_rdd_classes(jvm: JavaObject) -> None:
    """For each RDD, pyspark has py4j search every imported package of every jar for these."""
    for name in ("PythonRDD", "PythonUtils", "SimplePythonFunction"):
        setattr(jvm, name, getattr(jvm, name))


def has_class(spark: SparkSession, name: str) -> bool:
    """The session's loader has the jars of ADD JAR too."""
    loader = java_session(spark).sharedState().jarClassLoader()
    return loader.getResource(name.replace(".", "/") + ".class") is not None


class JavaConversions:
    """Finding a class through py4j takes milliseconds, so each is found once."""

    def __init__(self, jvm: JavaObject) -> None:
        # Through JSON, a map takes one call instead of several for every entry.
        self._to_json = jvm.com.fasterxml.jackson.databind.ObjectMapper().writeValueAsString
        self.to_java_map = jvm.scala.collection.JavaConverters.mapAsJavaMap
        self._zone_id = jvm.org.apache.spark.sql.catalyst.util.DateTimeUtils.getZoneId
        self._time_zone = jvm.java.util.TimeZone.getTimeZone
        self.sessions = jvm.org.apache.spark.sql.SparkSession

    def to_dict(self, java_map: JavaObject) -> dict[str, Any]:
        entries: dict[str, Any] = json.loads(self._to_json(java_map))
        return entries

    def zone_name(self, name: str) -> str:
        """Java knows spellings that Python does not, such as PST."""
        return str(self._time_zone(self._zone_id(name).normalized()).getID())


@cache
def java_of(gateway: JavaObject) -> JavaConversions:
    return JavaConversions(gateway.jvm)


def field_of(java: JavaObject, name: str) -> JavaObject:
    """None where the object has no such field."""
    field = accessible_field(java, name)
    return field and field.get(java)


def accessible_field(java: JavaObject, name: str) -> JavaObject:
    for owner in _classes_of(java):
        with suppress(Py4JError):
            field = owner.getDeclaredField(name)
            field.setAccessible(True)
            return field
    return None


def call_private(
    gateway: JavaObject, java: JavaObject, name: str, *arguments: object
) -> JavaObject:
    (method,) = (each for each in java.getClass().getDeclaredMethods() if each.getName() == name)
    method.setAccessible(True)
    array = gateway.new_array(gateway.jvm.Object, len(arguments))
    for index, argument in enumerate(arguments):
        array[index] = argument
    return method.invoke(java, array)


def class_of(java: JavaObject) -> str:
    """py4j gives all objects of the JVM one Python type, so only a name tells them apart."""
    return str(java.getClass().getSimpleName())


def is_a(java: JavaObject, class_name: str) -> bool:
    """By name, since a connector's classes may be absent, or in a loader that py4j cannot see."""
    return any(owner.getName() == class_name for owner in _classes_of(java))


def _classes_of(java: JavaObject) -> Iterator[JavaObject]:
    owner = java.getClass()
    while owner is not None:
        yield owner
        owner = owner.getSuperclass()


def items(scala_sequence: JavaObject) -> Iterator[JavaObject]:
    return map(scala_sequence.apply, range(scala_sequence.size()))
