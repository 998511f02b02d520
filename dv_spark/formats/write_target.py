"""Finds the catalog through which to write to an Iceberg table that is given by its folder."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from dv_spark.errors import ConfigError
from dv_spark.formats.iceberg.snapshot import IcebergSnapshot
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.spark_catalogs import SPARK_PREFIX, is_spark_catalog
from dv_spark.formats.table_request import TableFormat, TableRequest
from dv_spark.storage import paths


def through_its_catalog(request: TableRequest) -> TableRequest:
    """A folder cannot show that no catalog has registered it, so only a warehouse's tables pass."""
    if request.catalog is not None or request.format is TableFormat.DELTA:
        return request
    folder = paths.from_user(request.table)
    for catalog, warehouse in _hadoop_warehouses(request.spark_catalogs):
        below = paths.canonical(folder).removeprefix(paths.canonical(warehouse) + "/")
        if below == paths.canonical(folder) or "." in below:
            continue
        # The listing saves opening a Delta table twice.
        has_metadata = request.store_at(folder).list(f"{folder}/metadata")
        if has_metadata and isinstance(open_snapshot(request), IcebergSnapshot):
            return replace(request, table=below.replace("/", "."), catalog=catalog)
    return request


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
