"""Opens a table by what the user gave. No other module knows which formats there are."""

from collections.abc import Callable

from dv_spark.errors import ConfigError
from dv_spark.formats.delta import opening as delta
from dv_spark.formats.iceberg import opening as iceberg
from dv_spark.formats.table_request import TableFormat, TableRequest
from dv_spark.model import times
from dv_spark.model.snapshot import Snapshot
from dv_spark.model.transaction import AbsentTable
from dv_spark.storage import paths

# Tried in this order. Each gives None if it finds no table of its format at the location.
_AT_A_LOCATION: list[tuple[TableFormat, Callable[[TableRequest, str], Snapshot | None]]] = [
    (TableFormat.ICEBERG, iceberg.open_metadata_file),
    (TableFormat.DELTA, delta.open_folder),
    (TableFormat.ICEBERG, iceberg.open_folder),
]


def open_snapshot(request: TableRequest) -> Snapshot:
    found = find_table(request)
    if found is None:
        raise request.no_table_at(paths.from_user(request.table))
    if isinstance(found, AbsentTable):
        raise found.error
    return found


def find_table(request: TableRequest) -> Snapshot | AbsentTable | None:
    """None for a location that has no table."""
    times.zone(request.time_zone)
    if request.version is not None and request.timestamp is not None:
        raise ConfigError("Both a version and a timestamp were given. Give one of them.")
    request.timestamp_ms()  # A mistyped one is refused before anything is fetched.
    if request.format in (None, TableFormat.ICEBERG) and (named := iceberg.find_by_name(request)):
        return named
    location = paths.from_user(request.table)
    for table_format, open_at in _AT_A_LOCATION:
        if request.format in (None, table_format) and (snapshot := open_at(request, location)):
            return snapshot
    return None
