"""Ships a task to a Python worker, and leaves the worker quick to start the next."""

import gc
import re
import sys
import zipimport
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from operator import getitem
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from pyspark import SparkContext

Input = TypeVar("Input")
Item = TypeVar("Item")

_SPARKS_ARCHIVE = re.compile(r"(pyspark\.zip|py4j-[^/]*\.zip|spark-core[^/]*\.jar)$")
# Many more, and a cycle that holds a batch would keep it for long.
_OBJECTS_BETWEEN_COLLECTIONS = 4000
_OLDEST_GENERATION = 2
_LARGEST_REUSED_BLOCK = 16 << 20
_modules_when_frozen = 0


# Runs where the package may be absent, so it travels as text.
_IMPORT_OR_EXPLAIN = """
import gc, socket, sys
was_collecting = gc.isenabled()
gc.disable()  # Imports make many objects and no garbage.
try:
    import dv_spark.execution.scan
except ImportError as error:
    raise RuntimeError(
        f"ConfigError: The Python worker {sys.executable} on {socket.gethostname()} cannot import "
        f"dv_spark ({error}). Install dv-spark there, set spark.pyspark.python to a Python that "
        "has it, or ship it with --archives; docs/clusters.md shows how."
    ) from None
finally:
    if was_collecting:
        gc.enable()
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
        yield bool(__import__("dv_spark.execution.scan"))

    try:
        return context.parallelize([0], 1).mapPartitions(probe).collect()[0]
    except Exception:  # There may be no Python there at all.
        return False


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """For a task that runs no user's code. At Python's pace, a new worker collects for 0.4 s."""
    usual = gc.get_threshold()
    if 0 < usual[0] < _OBJECTS_BETWEEN_COLLECTIONS:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _run(function: Callable[[Input], Iterable[Item]], inputs: Input) -> Iterator[Item]:
    _keep_freed_memory()
    yield from function(inputs)
    _forget_archive_importers()
    _freeze_modules()


@cache
def _keep_freed_memory() -> None:
    """Otherwise numpy's arrays get new pages for each batch, which costs a grouped sum a third.

    Once glibc has freed a block this large, it keeps twice as much instead of giving it back.
    """
    bytes(_LARGEST_REUSED_BLOCK)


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
        gc.callbacks.append(_freeze_once_collected)


def _freeze_once_collected(phase: str, collection: dict[str, int]) -> None:
    """Frozen garbage would stay for ever, and Spark's own collection keeps nobody waiting."""
    if phase == "stop" and collection["generation"] == _OLDEST_GENERATION:
        gc.freeze()
        gc.callbacks.remove(_freeze_once_collected)
