"""Finds what a writer commits through: a folder's catalog, or the place for a new table."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from dv_spark.errors import ConfigError
from dv_spark.formats.delta.opening import absent_at
from dv_spark.formats.iceberg.snapshot import IcebergSnapshot
from dv_spark.formats.opening import find_table, open_snapshot
from dv_spark.formats.spark_catalogs import SPARK_PREFIX, is_spark_catalog
from dv_spark.formats.table_request import TableFormat, TableRequest
from dv_spark.model.snapshot import Snapshot
from dv_spark.model.transaction import AbsentTable
from dv_spark.storage import paths


def through_its_catalog(request: TableRequest) -> TableRequest:
    """A folder cannot show that no catalog has registered it, so only a warehouse's tables pass."""
    if request.catalog is not None or request.format is TableFormat.DELTA:
        return request
    folder = paths.from_user(request.table)
    named = _by_name_in_a_warehouse(request, folder)
    # The listing saves opening a Delta table twice.
    if named and request.store_at(folder).list(f"{folder}/metadata"):
        return named if isinstance(open_snapshot(request), IcebergSnapshot) else request
    return request


def table_or_place_for_one(
    request: TableRequest, new_format: TableFormat | None
) -> Snapshot | AbsentTable:
    """A new table is Iceberg under a catalog's name, and by default Delta in a folder."""
    request = through_its_catalog(request)
    found = find_table(request)
    if isinstance(found, AbsentTable) and new_format is TableFormat.DELTA:
        raise ConfigError(
            f"There is no table {request.table!r}, and a new one in an Iceberg catalog cannot be "
            "Delta. Give a path, or leave out the format."
        )
    if found is not None:
        return found
    folder = paths.from_user(request.table)
    # Such text is more likely a name whose catalog was forgotten.
    if not isinstance(request.table, os.PathLike) and "/" not in request.table:
        raise request.no_table_at(folder)
    if new_format is not TableFormat.ICEBERG:
        return absent_at(request, folder)
    named = _by_name_in_a_warehouse(request, folder)
    if named is None or (found := find_table(named)) is None:
        raise ConfigError(
            f"A new Iceberg table needs a catalog, and {folder!r} is in the warehouse of none. "
            "Give its name with catalog=, or add a Hadoop catalog whose warehouse holds the folder."
        )
    return found


def _by_name_in_a_warehouse(request: TableRequest, folder: str) -> TableRequest | None:
    for catalog, warehouse in _hadoop_warehouses(request.spark_catalogs):
        below = paths.canonical(folder).removeprefix(paths.canonical(warehouse) + "/")
        if below != paths.canonical(folder) and "." not in below:
            return replace(request, table=below.replace("/", "."), catalog=catalog)
    return None


def _hadoop_warehouses(conf: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """A catalog with a lock manager comes first, so that no other one gets around its lock."""
    names = (key.removeprefix(SPARK_PREFIX) for key in conf)
    for name in sorted(names, key=lambda n: (f"{SPARK_PREFIX}{n}.lock-impl" not in conf, n)):
        prefix = f"{SPARK_PREFIX}{name}."
        kind = conf.get(prefix + "catalog-impl") or conf.get(prefix + "type", "").lower()
        is_hadoop = kind in ("hadoop", "org.apache.iceberg.hadoop.HadoopCatalog")
        if is_hadoop and is_spark_catalog(name, conf):
            with suppress(ConfigError):  # A catalog without a usable warehouse holds no table.
                yield name, paths.from_user(conf.get(prefix + "warehouse", ""))
