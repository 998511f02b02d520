"""Runs a task in a reused Python worker, and leaves the worker quick to start the next."""

import gc
import re
import sys
import zipimport
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")

_SPARKS_ARCHIVE = re.compile(r"(pyspark\.zip|py4j-[^/]*\.zip|spark-core[^/]*\.jar)$")
_modules_when_frozen = 0


def run_task(function: Callable[[Any], Iterable[Item]], inputs: Any) -> Iterator[Item]:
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
