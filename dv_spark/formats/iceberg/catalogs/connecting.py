"""Picks the adapter for the catalog that a user names or gives."""

from collections.abc import Mapping

from dv_spark.errors import ConfigError
from dv_spark.formats.iceberg.catalogs.catalog import Catalog, explained, is_a
from dv_spark.formats.iceberg.catalogs.client import ClientCatalog
from dv_spark.formats.iceberg.catalogs.glue import GlueCatalog
from dv_spark.formats.iceberg.catalogs.hadoop import HadoopCatalog
from dv_spark.formats.iceberg.catalogs.hive import HiveCatalog
from dv_spark.formats.iceberg.catalogs.rest import RestCatalog
from dv_spark.formats.iceberg.catalogs.settings import from_spark
from dv_spark.formats.iceberg.catalogs.sql import SqlCatalog
from dv_spark.formats.spark_catalogs import is_spark_catalog

# By the module and the name of pyiceberg's class.
_ADAPTERS: dict[tuple[str, str], type[ClientCatalog]] = {
    ("pyiceberg.catalog.rest", "RestCatalog"): RestCatalog,
    ("pyiceberg.catalog.sql", "SqlCatalog"): SqlCatalog,
    ("pyiceberg.catalog.glue", "GlueCatalog"): GlueCatalog,
    ("pyiceberg.catalog.hive", "HiveCatalog"): HiveCatalog,
}


def connect(catalog: object, spark_conf: Mapping[str, str]) -> Catalog:
    """Takes a pyiceberg catalog, or a name in Spark's or pyiceberg's settings."""
    if not isinstance(catalog, str):
        if not hasattr(catalog, "name"):
            raise ConfigError("Give catalog= as a pyiceberg catalog, or as the name of a catalog.")
        return _adapted(catalog)
    settings = from_spark(catalog, spark_conf) if is_spark_catalog(catalog, spark_conf) else {}
    if settings.get("type") == "hadoop":
        return HadoopCatalog(catalog, settings)
    with explained(catalog, "", settings):
        from pyiceberg.catalog import load_catalog

        return _adapted(load_catalog(catalog, **settings))


def _adapted(client: object) -> Catalog:
    fitting = (adapter for kind, adapter in _ADAPTERS.items() if is_a(client, *kind))
    return next(fitting, ClientCatalog)(client)
