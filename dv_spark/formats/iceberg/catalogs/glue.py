"""AWS Glue, which takes an update only for the version of the entry that was read."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from dv_spark.errors import ConfigError
from dv_spark.formats.iceberg.catalogs.catalog import Refusal, is_a
from dv_spark.formats.iceberg.catalogs.commit_settings import is_true, refuse_lock_managers
from dv_spark.formats.iceberg.catalogs.metastores import (
    OVERTAKEN,
    Metastore,
    hive_type,
    pointer_in,
    pointing_at,
    refusal_by,
)
from dv_spark.formats.iceberg.catalogs.updates import Definition, Update
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.storage.store import Store

_SKIP_VALIDATION = "glue.skip-name-validation"
# By name, since Glue also reports a timeout with the status 400.
_REJECTIONS = (
    "AccessDeniedException",
    "EntityNotFoundException",
    "InvalidInputException",
    "ResourceNumberLimitExceededException",
    "ValidationException",
)


class GlueCatalog(Metastore):
    def require_can_commit(
        self, table: str, store: Store, metadata: TableMetadata, session: Mapping[str, str]
    ) -> None:
        refuse_lock_managers(self)

    def create(self, table: str, definition: Definition, store_at: Callable[[str], Store]) -> None:
        refuse_lock_managers(self)
        if re.search("[^a-z0-9_.]", table.lower()) and not is_true(
            self.settings.get(_SKIP_VALIDATION)
        ):
            raise ConfigError(
                f"Other engines cannot open a Glue table called {table!r}. Use only letters, "
                f"digits and underscores, or set {_SKIP_VALIDATION}."
            )
        super().create(table, definition, store_at)

    def _entry(self, database: str, name: str) -> dict[str, Any] | None:
        glue = self._client.glue
        try:
            return dict(glue.get_table(DatabaseName=database, Name=name)["Table"])
        except glue.exceptions.EntityNotFoundException:
            return None

    def _parameters(self, database: str, name: str) -> Mapping[str, str] | None:
        entry = self._entry(database, name)
        return None if entry is None else entry.get("Parameters") or {}

    def _add_entry(self, database: str, name: str, metadata: TableMetadata, file: str) -> None:
        columns = [
            {
                "Name": field["name"],
                "Type": hive_type(field["type"]),
                "Parameters": {
                    "iceberg.field.id": str(field["id"]),
                    "iceberg.field.optional": "true",
                    "iceberg.field.current": "true",
                },
            }
            for field in metadata.schema["fields"]
        ]
        entry = {
            "Name": name,
            "TableType": "EXTERNAL_TABLE",
            "Parameters": pointing_at(file),
            "StorageDescriptor": {"Location": metadata.location, "Columns": columns},
        }
        self._client.glue.create_table(DatabaseName=database, TableInput=entry)

    def _repoint(
        self, database: str, name: str, update: Update, metadata: TableMetadata, file: str
    ) -> Refusal | None:
        glue, base = self._client.glue, update.base.recorded_path
        entry = self._entry(database, name) or {}
        if pointer_in(entry.get("Parameters")) != base:
            return OVERTAKEN
        if not entry.get("VersionId"):
            return Refusal("its entry has no VersionId, without which commits replace each other")
        # An update replaces the whole entry. Sending TargetTable would make it a resource link.
        settable = glue.meta.service_model.shape_for("TableInput").members.keys() - {"TargetTable"}
        kept = {key: value for key, value in entry.items() if key in settable and value != ""}
        try:
            glue.update_table(
                DatabaseName=database,
                TableInput=kept | {"Parameters": entry["Parameters"] | pointing_at(file, base)},
                VersionId=entry["VersionId"],
                SkipArchive=is_true(self.settings.get("glue.skip-archive", True)),
            )
        except glue.exceptions.ClientError as error:
            # The client repeats a request by itself, and an earlier one may have landed.
            if error.response["ResponseMetadata"].get("RetryAttempts"):
                raise
            code = error.response["Error"].get("Code")
            if code == "ConcurrentModificationException":
                return OVERTAKEN
            if code in _REJECTIONS:
                return refusal_by(error)
            raise
        except Exception as error:
            if is_a(error, "botocore.exceptions", "ParamValidationError"):
                return refusal_by(error)
            raise
        return None
