"""Reaches what Spark and the connectors keep private in the JVM."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from py4j.protocol import Py4JError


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
