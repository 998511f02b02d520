"""Opens an Iceberg table: by its name in a catalog, by its folder or by its metadata file."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from dv_spark.errors import ConfigError, UnsupportedTableError
from dv_spark.formats.iceberg.catalogs.catalog import Catalog, Listing, absent, committing
from dv_spark.formats.iceberg.catalogs.connecting import connect
from dv_spark.formats.iceberg.catalogs.file_io import from_file_io
from dv_spark.formats.iceberg.catalogs.hadoop import HadoopCatalog
from dv_spark.formats.iceberg.metadata.locating import (
    Locator,
    current_metadata_file,
    is_metadata_file,
)
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.snapshot import IcebergSnapshot, Origin
from dv_spark.formats.iceberg.write.new_table import table_definition
from dv_spark.formats.spark_catalogs import is_spark_catalog
from dv_spark.formats.table_request import Resolved, TableFormat, TableRequest
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.transaction import AbsentTable, Intent, Transaction
from dv_spark.storage import paths
from dv_spark.storage.store import Store


def open_metadata_file(request: TableRequest, location: str) -> IcebergSnapshot | None:
    if request.resolved:
        return _open_resolved(request, request.resolved, location)
    return open_folder(request, location) if is_metadata_file(location) else None


def _open_resolved(request: TableRequest, resolved: Resolved, file: str) -> IcebergSnapshot:
    store = request.store_at(file, from_file_io(resolved))
    metadata = TableMetadata.read(store, file)
    request.require_same_table(file, metadata.content.get("table-uuid"))
    origin = Origin(lambda catalog: _open_resolved(request, resolved, file))
    schema = json.loads(resolved.schema) if resolved.schema else None
    locator = Locator(metadata.location)
    return IcebergSnapshot(store, metadata, locator, origin, request.version, None, shown=schema)


def open_folder(request: TableRequest, location: str) -> IcebergSnapshot | None:
    store = request.store_at(location)
    metadata = _read_metadata(store, location)
    if metadata is None:
        return None
    origin = Origin(partial(_reopen_at, _following(request), location))
    return _snapshot(request, store, metadata, Locator.of(metadata, request.relocate), origin)


def find_by_name(request: TableRequest) -> IcebergSnapshot | AbsentTable | None:
    """None if the request gives a location."""
    table, catalog = request.table, request.catalog
    if catalog is None and isinstance(table, str) and "/" not in table:
        first, _, rest = table.partition(".")
        # To Iceberg's own connector, text without a slash is never a path.
        is_connectors = request.format is TableFormat.ICEBERG
        is_name = is_connectors or not os.path.exists(table)
        if is_name and rest and is_spark_catalog(first, request.spark_catalogs):
            catalog, table = first, rest
        elif is_connectors:
            raise ConfigError(f"Give {table!r} as catalog.namespace.name, or as a path.")
    if catalog is None:
        return None
    if not isinstance(table, str):
        raise ConfigError('With catalog=, give the table as a name such as "db.orders".')
    request, connected = replace(request, catalog=catalog), connect(catalog, request.spark_catalogs)
    if isinstance(connected, HadoopCatalog):
        connected.require_same_place(request.hadoop)
    return _find_listed(request, connected, table) or _Unlisted(request, connected, table)


class _Unlisted(AbsentTable):
    def __init__(self, request: TableRequest, catalog: Catalog, table: str) -> None:
        self._request, self._catalog, self._table = request, catalog, table
        self.error = absent(catalog.name, table)

    def begin(
        self, struct: Mapping[str, object], partition_by: Sequence[str], intent: Intent
    ) -> Transaction:
        request, catalog, table = self._request, committing(self._catalog), self._table
        version = 3 if intent.delete_kind is DeleteKind.VECTOR else 2
        definition = table_definition(struct, partition_by, version)
        if listing := catalog.stage(table, definition, intent.dry_run):
            # A server may stage an older format version than it was asked for.
            return _staged(request, catalog, table, listing).begin(replace(intent, upgrade=True))
        if found := _find_listed(request, catalog, table):
            return found.begin(intent)
        raise UnsupportedTableError(
            f"{table!r} in the catalog {catalog.name!r} is not an Iceberg table. "
            "Choose another name."
        )


def _staged(
    request: TableRequest, catalog: Catalog, table: str, listing: Listing
) -> IcebergSnapshot:
    """It advances to itself for as long as the name is free."""
    assert listing.metadata is not None
    location = paths.without_file_scheme(listing.metadata["location"])
    metadata = TableMetadata(location, listing.metadata)
    metadata.is_staged = True

    def reopen(through: Catalog | None) -> IcebergSnapshot:
        return _find_listed(request, through or catalog, table) or snapshot

    store = request.store_at(location, listing.access)
    origin = Origin(reopen, catalog, table, listing.access.settings)
    snapshot = _snapshot(request, store, metadata, Locator(metadata.location), origin)
    return snapshot


def _find_listed(request: TableRequest, catalog: Catalog, table: str) -> IcebergSnapshot | None:
    listing = catalog.load(table)
    return _open_listed(request, catalog, table, listing) if listing else None


def _open_listed(
    request: TableRequest, catalog: Catalog, table: str, listing: Listing
) -> IcebergSnapshot | None:
    """None if a Hadoop catalog has no table in that folder."""
    location = paths.without_file_scheme(listing.location)
    store = request.store_at(location, listing.access)
    sent = TableMetadata(location, listing.metadata) if listing.metadata else None
    metadata = sent or _read_metadata(store, location, is_listed=True)
    if metadata is None:
        return None
    if metadata.path == location:
        metadata.recorded_path = listing.location
    locator = Locator.of(metadata, True) if request.relocate else Locator(metadata.location)
    reopen = partial(_reopen_by_name, _following(request), table)
    origin = Origin(reopen, catalog, table, listing.access.settings)
    return _snapshot(request, store, metadata, locator, origin)


def _read_metadata(store: Store, location: str, is_listed: bool = False) -> TableMetadata | None:
    is_file = is_metadata_file(location)
    file = location if is_file else current_metadata_file(store, location, is_listed)
    return TableMetadata.read(store, file) if file else None


def _snapshot(
    request: TableRequest, store: Store, metadata: TableMetadata, locator: Locator, origin: Origin
) -> IcebergSnapshot:
    when = request.version, request.timestamp_ms()
    return IcebergSnapshot(store, metadata, locator, origin, *when, request.keeps_faults)


def _following(request: TableRequest) -> TableRequest:
    version = None if request.has_numbered_version else request.version
    return replace(request, version=version, timestamp=None)


def _reopen_at(request: TableRequest, location: str, catalog: Catalog | None) -> IcebergSnapshot:
    if snapshot := open_folder(request, location):
        return snapshot
    raise request.no_table_at(location)


def _reopen_by_name(request: TableRequest, table: str, catalog: Catalog | None) -> IcebergSnapshot:
    catalog = catalog or connect(request.catalog, request.spark_catalogs)
    if snapshot := _find_listed(request, catalog, table):
        return snapshot
    raise absent(catalog.name, table)
