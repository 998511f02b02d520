"""The JSON in which the optimizer rule describes a scan. It may hold credentials."""

from typing import TypedDict

from dv_spark.spark.bridge.expressions import Expression
from dv_spark.spark.bridge.messages import StructJson


class NamedTable(TypedDict):
    format: str
    name: str  # In its catalog, or else its path.


class StorageCredential(TypedDict):
    prefix: str
    config: dict[str, str]


class ResolvedTable(NamedTable, total=False):
    location: str  # A table's folder, or its metadata file.
    table_id: str
    version: int
    committed_ms: int  # It tells a version from one that has taken its number.
    schema: str  # In the format's own JSON, where a snapshot can be read with several.
    bytes: int  # Where the connector knows it for free.
    may_have_deletes: bool
    # These two are there if the connector reaches files through Hadoop.
    hadoop: dict[str, str | None]
    file_systems: dict[str, str | None]  # Each `fs.<scheme>.impl` that is set.
    file_io_stores: list[str]  # The kinds of stores for which it has a client of its own.
    # These two are there if it has any.
    file_io: dict[str, str]
    storage_credentials: list[StorageCredential]  # What its catalog has handed out.


class ScanUse(TypedDict):
    columns: StructJson
    filters: list[Expression]  # Those that Spark is going to offer the scan.
    is_limited: bool
    wants_only_statistics: bool  # The query is MIN, MAX and COUNT, without groups.
    wants_file_blocks: bool


class TooSmall(TypedDict):
    unless_beside: int  # The bytes that all the tables of the query must have together.


class Session(TypedDict):
    time_zone: str
    working_folder: str
    settings: dict[str, str]
