"""What differs between Spark versions and Spark Connect, and what Spark keeps private."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias

from py4j.java_gateway import is_instance_of
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import RDD, SparkConf, SparkContext
from pyspark.sql import SparkSession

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


def session_state(spark: SparkSession) -> JavaObject:
    return spark._jsparkSession.sessionState()


def as_raw_java_rdd(frames: RDD[Any]) -> JavaObject:
    """The JVM gets each buffer as it is, unpickled."""
    frames._bypass_serializer = True  # type: ignore[attr-defined]
    return frames._jrdd


def has_data_source(spark: SparkSession, name: str) -> bool:
    """One that is there but cannot be used counts, so that Spark gets to say why."""
    sources = jvm_of(spark).org.apache.spark.sql.execution.datasources.DataSource
    try:
        sources.lookupDataSource(name, session_state(spark).conf())
    except Exception as error:
        return _error_class(spark, error) != "DATA_SOURCE_NOT_FOUND"
    return True


def _error_class(spark: SparkSession, error: Exception) -> str | None:
    """Spark's name for an error that pyspark has no Python class for."""
    if not isinstance(error, Py4JJavaError):
        return None
    thrown = error.java_exception
    if not is_instance_of(spark.sparkContext._gateway, thrown, "org.apache.spark.SparkThrowable"):
        return None
    name: str | None = (
        thrown.getErrorClass() if is_spark_3(spark.version) else thrown.getCondition()
    )
    return name


class JavaConversions:
    """Finding a class through py4j takes milliseconds, so each is found once."""

    def __init__(self, jvm: JavaObject) -> None:
        # Through JSON, a map takes one call instead of several for every entry.
        self._to_json = jvm.com.fasterxml.jackson.databind.ObjectMapper().writeValueAsString
        self.to_java_map = jvm.scala.collection.JavaConverters.mapAsJavaMap
        self._zone_id = jvm.org.apache.spark.sql.catalyst.util.DateTimeUtils.getZoneId
        self._time_zone = jvm.java.util.TimeZone.getTimeZone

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
    for owner in _classes_of(java):
        with suppress(Py4JError):
            field = owner.getDeclaredField(name)
            field.setAccessible(True)
            return field.get(java)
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
