"""Columns whose values come from where a row is, rather than from what it holds."""

from collections.abc import Callable

from dv_spark.model.files import FileEntry
from dv_spark.storage import paths


def input_file_name(file: FileEntry) -> str:
    """Iceberg shows the path that it recorded, and Delta a URI."""
    return file.recorded_path or paths.to_uri(file.path)


# The kinds of `Column.lineage` that are the same for a whole file.
OF_THE_FILE: dict[str, Callable[[FileEntry], object]] = {
    "path": lambda file: file.path,
    "input file name": input_file_name,
    "file name": lambda file: input_file_name(file).rpartition("/")[2],
    "file size": lambda file: file.size,
}
