"""What differs between Spark versions and Spark Connect, and what Spark keeps private."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias

from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.sql import SparkSession

# An object, class or package of the JVM. py4j finds its members only when they are used.
JavaObject: TypeAlias = Any


def has_jvm(spark: SparkSession) -> bool:
    return not type(spark).__module__.startswith("pyspark.sql.connect")


def active_context() -> Any:
    return SparkContext._active_spark_context


class _Java:
    """Finding a class through py4j takes milliseconds, so each is found once."""

    def __init__(self, jvm: Any) -> None:
        # Through JSON, a map takes one call instead of several for every entry.
        self._to_json = jvm.com.fasterxml.jackson.databind.ObjectMapper().writeValueAsString
        self.to_java_map = jvm.scala.collection.JavaConverters.mapAsJavaMap
        self._zone_id = jvm.org.apache.spark.sql.catalyst.util.DateTimeUtils.getZoneId
        self._time_zone = jvm.java.util.TimeZone.getTimeZone

    def to_dict(self, java_map: Any) -> dict[str, Any]:
        return json.loads(self._to_json(java_map))

    def zone_name(self, name: str) -> str:
        """Java knows spellings that Python does not, such as PST."""
        return self._time_zone(self._zone_id(name).normalized()).getID()


@cache
def java_of(gateway: Any) -> _Java:
    return _Java(gateway.jvm)


def field_of(java: Any, name: str) -> Any:
    """None where the object has no such field."""
    for owner in _classes_of(java):
        with suppress(Py4JError):
            field = owner.getDeclaredField(name)
            field.setAccessible(True)
            return field.get(java)
    return None


def call_private(gateway: Any, java: Any, name: str, *arguments: Any) -> Any:
    (method,) = (each for each in java.getClass().getDeclaredMethods() if each.getName() == name)
    method.setAccessible(True)
    array = gateway.new_array(gateway.jvm.Object, len(arguments))
    for index, argument in enumerate(arguments):
        array[index] = argument
    return method.invoke(java, array)


def class_of(java: Any) -> str:
    return java.getClass().getSimpleName()


def is_a(java: Any, class_name: str) -> bool:
    """By name, since a connector's classes may be absent, or in a loader that py4j cannot see."""
    return any(owner.getName() == class_name for owner in _classes_of(java))


def _classes_of(java: Any) -> Iterator[Any]:
    owner = java.getClass()
    while owner is not None:
        yield owner
        owner = owner.getSuperclass()


def items(scala_sequence: Any) -> Iterator[Any]:
    return map(scala_sequence.apply, range(scala_sequence.size()))
