"""Ships a task to a Python worker, and leaves the worker quick to start the next."""

import gc
import re
import sys
import zipimport
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from operator import getitem
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from pyspark import SparkContext

Input = TypeVar("Input")
Item = TypeVar("Item")

_SPARKS_ARCHIVE = re.compile(r"(pyspark\.zip|py4j-[^/]*\.zip|spark-core[^/]*\.jar)$")
_modules_when_frozen = 0


# Runs where the package may be absent, so it travels as text.
_IMPORT_OR_EXPLAIN = """
import socket, sys
try:
    import dv_spark
except ImportError as error:
    raise RuntimeError(
        f"ConfigError: The Python worker {sys.executable} on {socket.gethostname()} cannot import "
        f"dv_spark ({error}). Install dv-spark there, set spark.pyspark.python to a Python that "
        "has it, or ship it with --archives; docs/clusters.md shows how."
    ) from None
"""


class _ImportCheck:
    def __reduce__(self) -> tuple[object, ...]:
        return exec, (_IMPORT_OR_EXPLAIN, {})


class Task(Generic[Input, Item]):
    """A function for executors. Unpickling it checks for the package before it needs it."""

    def __init__(self, function: Callable[[Input], Iterable[Item]]) -> None:
        self._run = partial(_run, function)

    def __call__(self, inputs: Input) -> Iterator[Item]:
        return self._run(inputs)

    def __reduce__(self) -> tuple[object, ...]:
        return getitem, ((_ImportCheck(), self._run), 1)


@lru_cache(maxsize=1)
def workers_have_package(context: "SparkContext") -> bool:
    def probe(_: object) -> Iterator[bool]:  # Nested, so that it is pickled by value.
        yield bool(__import__("dv_spark"))

    try:
        return context.parallelize([0], 1).mapPartitions(probe).collect()[0]
    except Exception:  # There may be no Python there at all.
        return False


def _run(function: Callable[[Input], Iterable[Item]], inputs: Input) -> Iterator[Item]:
    yield from function(inputs)
    _forget_archive_importers()
    _freeze_modules()


def _forget_archive_importers() -> None:
    """Before each task, every cached importer reads its archive's directory again: 150 ms in all.

    Python makes an importer anew when it needs one.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimport.zipimporter) and _SPARKS_ARCHIVE.search(importer.archive):
            del sys.path_importer_cache[path]


def _freeze_modules() -> None:
    """After each task Spark collects garbage, and walking the imported modules takes 70 ms."""
    global _modules_when_frozen
    if len(sys.modules) > _modules_when_frozen + 50:
        _modules_when_frozen = len(sys.modules)
        gc.collect()
        gc.freeze()
