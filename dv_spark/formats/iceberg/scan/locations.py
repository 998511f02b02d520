"""Does to a column of paths what a `Locator` does to one. Most share a folder, which decides."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

import pyarrow as pa
import pyarrow.compute as pc

from dv_spark.formats.iceberg.metadata.locating import Locator
from dv_spark.model.files import origins_of

# A folder that spells out the scheme and the authority of whatever is in it.
_ROOTED = re.compile(r"/[^/]|[A-Za-z][A-Za-z0-9+.-]+:(/[^/]|//[^/]*/)")


def comparable(locator: Locator, paths: pa.Array | pa.ChunkedArray) -> pa.Array:
    return _mapped(paths, _shared_folder(paths), locator.comparable)


def actual(locator: Locator, paths: pa.Array | pa.ChunkedArray) -> pa.Array:
    folder = _shared_folder(paths)
    if folder and locator.moved_to is not None:
        # Of a folder that has not moved, a part may have.
        has_moved = locator.actual(folder) != replace(locator, moved_to=None).actual(folder)
        folder = folder if has_moved else None
    return _mapped(paths, folder, locator.actual)


def origins(paths: pa.ChunkedArray) -> frozenset[str]:
    folder = _shared_folder(paths)
    return origins_of(pa.chunked_array([[folder]]) if folder else paths)


def repeated(paths: pa.Array) -> list[str]:
    counts = pc.value_counts(paths)
    return list(counts.field("values").filter(pc.greater(counts.field("counts"), 1)).to_pylist())


def _shared_folder(paths: pa.Array | pa.ChunkedArray) -> str | None:
    first, last = ((end or "").split("/")[:-1] for end in pc.min_max(paths).as_py().values())
    shared = takewhile(lambda names: names[0] == names[1], zip(first, last, strict=False))
    folder = "".join(f"{name}/" for name, _ in shared)
    return folder if _ROOTED.match(folder) else None


def _mapped(
    paths: pa.Array | pa.ChunkedArray, folder: str | None, change: Callable[[str], str]
) -> pa.Array:
    paths = paths.combine_chunks() if isinstance(paths, pa.ChunkedArray) else paths
    if folder is None:
        changed = [None if path is None else change(path) for path in paths.to_pylist()]
        return pa.array(changed, pa.string())
    if change(folder) == folder:
        return paths
    return pc.utf8_replace_slice(paths, 0, len(folder), change(folder))
