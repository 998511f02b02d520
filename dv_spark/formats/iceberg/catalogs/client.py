"""Catalogs that pyiceberg connects to and authenticates with.

The adapters avoid its `load_table`, which cannot parse every version 3 schema and reads the
metadata file without the user's storage options. Its commits cannot write version 3.
"""

from typing import Any

from dv_spark.errors import ConfigError
from dv_spark.formats.iceberg.catalogs.catalog import Catalog, Listing
from dv_spark.storage.settings import CatalogAccess


class ClientCatalog(Catalog):
    """As it stands, it serves the kinds that have no adapter of their own."""

    _NAMESPACE_FOLDER = "{}"

    def __init__(self, client: Any) -> None:
        """`client` is pyiceberg's catalog, whose private methods the adapters need too."""
        super().__init__(client.name, client.properties)
        self._client = client

    def _load(self, table: str) -> Listing | None:
        loaded = self._client.load_table(table)
        return Listing(loaded.metadata_location, CatalogAccess(loaded.io.properties))

    def _default_location(self, namespace: str, name: str) -> str:
        """The namespace need not exist yet."""
        if self._client.namespace_exists(namespace):
            return str(self._client._resolve_table_location(None, namespace, name))
        return f"{self._new_namespace_location(namespace)}/{name}"

    def _new_namespace_location(self, namespace: str) -> str:
        if not (warehouse := self._warehouse()):
            raise ConfigError(
                f"The catalog {self.name!r} has no place for a new table. Set its warehouse, or "
                f"create the namespace {namespace!r} with a location."
            )
        return f"{warehouse.rstrip('/')}/{self._NAMESPACE_FOLDER.format(namespace)}"

    def _warehouse(self) -> str | None:
        return self.settings.get("warehouse")

    def _create_namespace(self, namespace: str) -> None:
        if not self._client.namespace_exists(namespace):
            self._client.create_namespace_if_not_exists(namespace)
