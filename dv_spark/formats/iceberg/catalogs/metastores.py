"""Glue and the Hive metastore. Both keep a table's metadata file among its parameters."""

from collections.abc import Mapping

from dv_spark.formats.iceberg.catalogs.catalog import Listing, Settings
from dv_spark.formats.iceberg.catalogs.client import ClientCatalog


class GlueCatalog(ClientCatalog):
    def _load(self, table: str) -> Listing | None:
        database, name = self._client.identifier_to_database_and_table(table)
        found = self._client._get_glue_table(database, name)
        return _listing(found.get("Parameters"), self.settings)


class HiveCatalog(ClientCatalog):
    def _load(self, table: str) -> Listing | None:
        database, name = self._client.identifier_to_database_and_table(table)
        with self._client._client as connection:
            found = self._client._get_hive_table(connection, database, name)
        return _listing(found.parameters, self.settings)


def _listing(parameters: Mapping[str, str] | None, settings: Settings) -> Listing | None:
    if not parameters or parameters.get("table_type", "").lower() != "iceberg":
        return None
    location = parameters.get("metadata_location")
    return Listing(location, settings) if location else None
