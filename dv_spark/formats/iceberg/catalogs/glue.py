"""AWS Glue, which takes an update only for the version of the entry that was read."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from dv_spark.errors import ConfigError
from dv_spark.formats.iceberg.catalogs.catalog import OVERTAKEN, Listing, Refusal, is_a, refusal_by
from dv_spark.formats.iceberg.catalogs.commit_settings import is_true, refuse_lock_managers
from dv_spark.formats.iceberg.catalogs.metastores import (
    Metastore,
    changed_fields,
    hive_type,
    pointer_in,
    pointing_at,
)
from dv_spark.formats.iceberg.catalogs.updates import Definition, Update
from dv_spark.formats.iceberg.metadata.shapes import SchemaField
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

    def stage(self, table: str, definition: Definition, dry_run: bool) -> Listing | None:
        if re.search("[^a-z0-9_.]", table.lower()) and not is_true(
            self.settings.get(_SKIP_VALIDATION)
        ):
            raise ConfigError(
                f"Other engines cannot open a Glue table called {table!r}. Use only letters, "
                f"digits and underscores, or set {_SKIP_VALIDATION}."
            )
        return super().stage(table, definition, dry_run)

    def _entry(self, database: str, name: str) -> dict[str, Any] | None:
        glue = self._client.glue
        try:
            return dict(glue.get_table(DatabaseName=database, Name=name)["Table"])
        except glue.exceptions.EntityNotFoundException:
            return None

    def _parameters(self, database: str, name: str) -> Mapping[str, str] | None:
        entry = self._entry(database, name)
        return None if entry is None else entry.get("Parameters") or {}

    def _add_entry(
        self, database: str, name: str, update: Update, metadata: TableMetadata, file: str
    ) -> Refusal | None:
        columns = list(map(_column, metadata.schema["fields"]))
        entry = {
            "Name": name,
            "TableType": "EXTERNAL_TABLE",
            "Parameters": pointing_at(file),
            "StorageDescriptor": {"Location": metadata.location, "Columns": columns},
        }
        return self._send("create_table", DatabaseName=database, TableInput=entry)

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
        if changed := changed_fields(update):
            storage = kept.get("StorageDescriptor") or {}
            columns = _with_fields(storage.get("Columns") or (), changed)
            kept["StorageDescriptor"] = storage | {"Columns": columns}
        return self._send(
            "update_table",
            DatabaseName=database,
            TableInput=kept | {"Parameters": entry["Parameters"] | pointing_at(file, base)},
            VersionId=entry["VersionId"],
            SkipArchive=is_true(self.settings.get("glue.skip-archive", True)),
        )

    def _send(self, method: str, **arguments: object) -> Refusal | None:
        glue = self._client.glue
        try:
            getattr(glue, method)(**arguments)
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


def _column(field: SchemaField) -> dict[str, Any]:
    return {
        "Name": field["name"],
        "Type": hive_type(field["type"]),
        "Parameters": {
            "iceberg.field.id": str(field["id"]),
            "iceberg.field.optional": str(not field["required"]).lower(),
            "iceberg.field.current": "true",
        },
    }


def _with_fields(
    columns: Sequence[dict[str, Any]], fields: Sequence[SchemaField]
) -> list[dict[str, Any]]:
    """A column keeps its comment. Those of earlier schemas, which Iceberg also lists, stay last."""
    by_name = {column["Name"].lower(): column for column in columns}
    for field in fields:
        by_name[field["name"].lower()] = by_name.get(field["name"].lower(), {}) | _column(field)
    return sorted(by_name.values(), key=_is_past)


def _is_past(column: Mapping[str, Any]) -> bool:
    return (column.get("Parameters") or {}).get("iceberg.field.current") == "false"
