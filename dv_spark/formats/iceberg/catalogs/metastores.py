"""What Glue and the Hive metastore share: a table's entry points at its metadata file."""

import uuid
from abc import abstractmethod
from collections.abc import Mapping

from dv_spark.errors import UnsupportedTableError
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
from dv_spark.formats.iceberg.catalogs.commit_settings import is_true
from dv_spark.formats.iceberg.catalogs.updates import Definition, Update
from dv_spark.formats.iceberg.metadata.shapes import FieldType, SchemaField
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.storage.settings import CatalogAccess
from dv_spark.storage.store import Store

POINTER = "metadata_location"
PREVIOUS_POINTER = "previous_metadata_location"
_HIVE_TYPES = {
    "long": "bigint",
    "fixed": "binary",
    **dict.fromkeys(("time", "uuid"), "string"),
    "timestamptz": "timestamp",
}


class Metastore(ClientCatalog, CommittingCatalog):
    _NAMESPACE_FOLDER = "{}.db"

    @abstractmethod
    def _parameters(self, database: str, name: str) -> Mapping[str, str] | None:
        """None if nothing has that name."""

    @abstractmethod
    def _add_entry(
        self, database: str, name: str, update: Update, metadata: TableMetadata, file: str
    ) -> Refusal | None:
        """It raises where the name is taken, since the entry may be ours from an earlier try."""

    @abstractmethod
    def _repoint(
        self, database: str, name: str, update: Update, metadata: TableMetadata, file: str
    ) -> Refusal | None:
        """A refusal means that the entry never named the file, and never will."""

    def _load(self, table: str) -> Listing | None:
        location = pointer_in(self._parameters(*self._split(table)))
        return Listing(location, CatalogAccess(self.settings)) if location else None

    def stage(self, table: str, definition: Definition, dry_run: bool) -> Listing | None:
        with self.explained(table):
            database, name = self._split(table)
            if self._is_created(database, name):
                return None
            location = self._default_location(database, name)
        if is_true(self.settings.get("unique-table-location")):
            location += f"-{uuid.uuid4().hex}"
        return metadata_files.staged(self, definition, location)

    def register(self, table: str, store: Store, update: Update) -> Refusal | None:
        (database, name), metadata = self._split(table), update.result()
        try:
            self._create_namespace(database)
        except Exception as error:
            return refusal_by(error)
        file = metadata_files.write_unique(store, metadata)
        with self.explained(table):
            try:
                refusal = self._add_entry(database, name, update, metadata, file)
            except Exception:
                found = self._parameters(database, name)
                # After a second commit, the entry no longer shows whose the first one was.
                if found is None or PREVIOUS_POINTER in found or found.get(POINTER) == file:
                    raise
                refusal = OVERTAKEN if pointer_in(found) else NAME_TAKEN
        if refusal:
            metadata_files.discard(store, file)
        return refusal

    def commit(self, table: str, store: Store, update: Update) -> Refusal | None:
        metadata = update.result()
        file = metadata_files.write_unique(store, metadata)
        with self.explained(table):
            refusal = self._repoint(*self._split(table), update, metadata, file)
        if refusal:
            metadata_files.discard(store, file)
        return refusal

    def _split(self, table: str) -> tuple[str, str]:
        """Both catalogs keep names in lower case, and a lock is found by its exact name."""
        database, name = self._client.identifier_to_database_and_table(table.lower())
        return database, name

    def _is_created(self, database: str, name: str) -> bool:
        parameters = self._parameters(database, name)
        if parameters is not None and not pointer_in(parameters):
            raise UnsupportedTableError(
                f"{f'{database}.{name}'!r} in the catalog {self.name!r} is not an Iceberg table. "
                "Choose another name."
            )
        return parameters is not None


def pointer_in(parameters: Mapping[str, str] | None) -> str | None:
    if not parameters or parameters.get("table_type", "").lower() != "iceberg":
        return None
    return parameters.get(POINTER)


def pointing_at(file: str, previous: str | None = None) -> dict[str, str]:
    return {POINTER: file} | (
        {PREVIOUS_POINTER: previous} if previous else {"table_type": "ICEBERG"}
    )


def changed_fields(update: Update) -> list[SchemaField]:
    """The top-level fields that are new, or whose type has changed."""
    fields = update.schema["fields"] if update.schema else ()
    return [field for field in fields if field not in update.base.schema["fields"]]


def hive_type(kind: FieldType) -> str:
    """Only people and other tools read it."""
    if isinstance(kind, str):
        kind = kind.lower().replace(" ", "")
        return _HIVE_TYPES.get(kind.partition("[")[0], kind)
    if kind["type"] == "list":
        return f"array<{hive_type(kind['element'])}>"
    if kind["type"] == "map":
        return f"map<{hive_type(kind['key'])},{hive_type(kind['value'])}>"
    fields = (f"{field['name']}:{hive_type(field['type'])}" for field in kind["fields"])
    return f"struct<{','.join(fields)}>"
