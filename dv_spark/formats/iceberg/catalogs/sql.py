"""The SQL catalog, which Iceberg's Java library calls JDBC."""

from contextlib import suppress

from dv_spark.errors import ConfigError
from dv_spark.formats.iceberg.catalogs import metadata_files
from dv_spark.formats.iceberg.catalogs.catalog import (
    NAME_TAKEN,
    OVERTAKEN,
    CommittingCatalog,
    Listing,
    Refusal,
    refusal_by,
)
from dv_spark.formats.iceberg.catalogs.client import ClientCatalog
from dv_spark.formats.iceberg.catalogs.updates import Definition, Update
from dv_spark.storage.settings import CatalogAccess
from dv_spark.storage.store import Store

_KEY = "catalog_name = :catalog AND table_namespace = :namespace AND table_name = :name"


class SqlCatalog(ClientCatalog, CommittingCatalog):
    def _load(self, table: str) -> Listing | None:
        from sqlalchemy import text

        query = text(f"SELECT * FROM iceberg_tables WHERE {_KEY}")
        with self._client.engine.connect() as connection:
            row = connection.execute(query, self._key(table)).mappings().first()
        if not row or row.get("iceberg_type") == "VIEW" or not row["metadata_location"]:
            return None
        return Listing(row["metadata_location"], CatalogAccess(self.settings))

    def stage(self, table: str, definition: Definition, dry_run: bool) -> Listing:
        namespace, _, name = table.rpartition(".")
        if not namespace:
            raise ConfigError(f"Give {table!r} as namespace.name.")
        with self.explained(table):
            return metadata_files.staged(self, definition, self._default_location(namespace, name))

    def register(self, table: str, store: Store, update: Update) -> Refusal | None:
        from sqlalchemy import inspect
        from sqlalchemy.exc import IntegrityError

        try:
            columns = inspect(self._client.engine).get_columns("iceberg_tables")
            self._create_namespace(table.rpartition(".")[0])
        except IntegrityError:
            return OVERTAKEN
        except Exception as error:
            return refusal_by(error)
        row = {"catalog_name": ":catalog", "table_namespace": ":namespace", "table_name": ":name"}
        row["metadata_location"] = ":new"
        if any(column["name"] == "iceberg_type" for column in columns):
            row["iceberg_type"] = "'TABLE'"
        insert = f"INSERT INTO iceberg_tables ({', '.join(row)}) VALUES ({', '.join(row.values())})"
        location = metadata_files.write_unique(store, update.result())
        with self.explained(table), suppress(IntegrityError):
            self._execute(insert, self._key(table) | {"new": location})
            return None
        metadata_files.discard(store, location)
        return NAME_TAKEN

    def commit(self, table: str, store: Store, update: Update) -> Refusal | None:
        location = metadata_files.write_unique(store, update.result())
        with self.explained(table):
            changed = self._execute(
                "UPDATE iceberg_tables "
                "SET metadata_location = :new, previous_metadata_location = :old "
                f"WHERE {_KEY} AND metadata_location = :old",
                self._key(table) | {"new": location, "old": update.base.recorded_path},
            )
        if changed:
            return None
        metadata_files.discard(store, location)
        return Refusal("another commit came first")

    def _key(self, table: str) -> dict[str, str]:
        namespace, _, name = table.rpartition(".")
        return {"catalog": self.name, "namespace": namespace, "name": name}

    def _execute(self, statement: str, values: dict[str, str]) -> int:
        from sqlalchemy import text

        with self._client.engine.begin() as connection:
            return int(connection.execute(text(statement), values).rowcount)
