"""Opens a table by what the user gave, and detects its format."""

import os
from collections.abc import Mapping
from typing import Any

from dv_spark.errors import ConfigError, MissingFileError
from dv_spark.formats.delta.metadata.log import Log
from dv_spark.formats.delta.snapshot import DeltaSnapshot
from dv_spark.formats.iceberg.catalogs import lookup as catalogs
from dv_spark.formats.iceberg.catalogs import settings as catalog_settings
from dv_spark.formats.iceberg.metadata import locating
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.snapshot import IcebergSnapshot
from dv_spark.formats.request import TableFormat, TableRequest
from dv_spark.formats.spark_catalogs import is_spark_catalog
from dv_spark.model import times
from dv_spark.model.snapshot import Snapshot
from dv_spark.storage import paths
from dv_spark.storage.store import Store


def open_snapshot(request: TableRequest) -> Snapshot:
    if request.version is not None and request.timestamp is not None:
        raise ConfigError("Both a version and a timestamp were given. Give one of them.")
    timestamp_ms = _timestamp_ms(request)
    may_be_delta, may_be_iceberg = (
        request.format is not TableFormat.ICEBERG,
        request.format is not TableFormat.DELTA,
    )
    listing = _look_up(request) if may_be_iceberg else None
    location = (
        paths.without_file_scheme(listing.location) if listing else paths.from_user(request.table)
    )
    store = store_in(request, listing.settings if listing else {}, location)
    if listing and listing.metadata:
        metadata = TableMetadata(location, listing.metadata)
    elif may_be_iceberg and locating.is_metadata_file(location):
        metadata = TableMetadata.read(store, location)
    elif may_be_delta and not listing and (log := Log(store, location)).exists:
        return DeltaSnapshot.open(
            log, request.version, timestamp_ms, request.time_zone, request.keeps_faults
        )
    elif may_be_iceberg and (metadata_file := locating.current_metadata_file(store, location)):
        metadata = TableMetadata.read(store, metadata_file)
    elif request.format:
        raise MissingFileError(
            f"{location!r} is not a table in the {request.format.value} format. "
            "Give its root folder."
        )
    else:
        raise MissingFileError(
            f"{location!r} is not a table: it has neither Delta's _delta_log nor Iceberg's "
            "metadata. Give a table's root folder, or its name with catalog=."
        )
    if listing and not request.relocate:
        locator = locating.Locator(metadata.location)
    else:
        locator = locating.Locator.of(metadata, request.relocate)
    if listing:
        metadata.recorded_path = listing.location
    snapshot = IcebergSnapshot(
        store, metadata, locator, request.version, timestamp_ms, request.keeps_faults
    )
    snapshot.listing = listing
    return snapshot


def catalog_of(request: TableRequest) -> tuple[Any, str]:
    """The connected catalog of a table that was given by name, and its name in there."""
    catalog, table = _name_of(request)
    return catalogs.connect(catalog, request.spark_catalogs), table


def _look_up(request: TableRequest) -> catalogs.Listing | None:
    catalog, table = _name_of(request)
    return None if catalog is None else catalogs.look_up(catalog, table, request.spark_catalogs)


def _name_of(request: TableRequest) -> tuple[Any, str]:
    table, catalog = request.table, request.catalog
    if catalog is None and isinstance(table, str) and "/" not in table:
        first, _, rest = table.partition(".")
        # To Iceberg's own connector, text without a slash is never a path.
        is_name = request.format is TableFormat.ICEBERG or not os.path.exists(table)
        if is_name and rest and is_spark_catalog(first, request.spark_catalogs):
            catalog, table = first, rest
        elif request.format is TableFormat.ICEBERG:
            raise ConfigError(f"Give {table!r} as catalog.namespace.name, or as a path.")
    if catalog is None:
        return None, ""
    if not isinstance(table, str):
        raise ConfigError('With catalog=, give the table as a name such as "db.orders".')
    return catalog, table


def store_in(request: TableRequest, settings: Mapping[str, Any], location: str) -> Store:
    handed_out = catalog_settings.to_s3a(settings)
    return Store(
        paths.protocol(location), dict(request.storage_options or {}), request.s3a, handed_out
    )


def _timestamp_ms(request: TableRequest) -> int | None:
    if request.timestamp is None:
        return None
    try:
        return times.to_micros(times.to_datetime(request.timestamp), request.time_zone) // 1000
    except (TypeError, ValueError):
        raise ConfigError(
            f"Cannot read the timestamp {request.timestamp!r}. Give a datetime, or text such as "
            "'2026-01-31 12:00:00'."
        ) from None
