"""Columns whose values come from where a row is, rather than from what it holds."""

from collections.abc import Callable

from dv_spark.model.files import FileEntry
from dv_spark.model.schema import Derived
from dv_spark.storage import paths


def input_file_name(file: FileEntry) -> str:
    """As the connectors show it: the path that the table recorded if there is one, or a URI."""
    return file.recorded_path or paths.to_uri(file.path)


# Those that are the same for a whole file.
OF_THE_FILE: dict[Derived | None, Callable[[FileEntry], object]] = {
    Derived.PATH: lambda file: file.path,
    Derived.INPUT_FILE_NAME: input_file_name,
    Derived.FILE_NAME: lambda file: input_file_name(file).rpartition("/")[2],
    Derived.FILE_SIZE: lambda file: file.size,
}
