"""Refuses an operation that could not meet one of the table's duties."""

import json
import re

from dv_spark.errors import ConfigError, UnsupportedTableError
from dv_spark.formats.delta.metadata.protocol import READER_FEATURES, is_set
from dv_spark.formats.delta.write.definition import Definition
from dv_spark.model.column_kinds import Kind
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.transaction import Intent, Operation

# Every operation meets the duties of these, except where a check below says otherwise.
_HONOURED = READER_FEATURES | {
    *("allowColumnDefaults", "appendOnly", "changeDataFeed", "checkConstraints"),
    *("checkpointProtection", "clustering", "collations", "collations-preview", "domainMetadata"),
    *("generatedColumns", "identityColumns", "inCommitTimestamp", "invariants"),
    *("materializePartitionColumns", "rowTracking"),
}
_MANIFESTS = "delta.compatibility.symlinkformatmanifest.enabled"
_ICEBERG_COMPATIBLE = re.compile(r"delta\.enableiceberg(writer)?compatv\d+")
_ENCRYPTION = "parquet.crypto.factory.class"
# What other readers would make of the commit, and the way to do it with delta-spark.
_UNSEEN = {
    Operation.DELETE: ("still see the rows that dv_spark deletes", "Delete"),
    Operation.UPSERT: ("not see the changes that dv_spark makes", "Run MERGE"),
    Operation.PURGE: ("go on reading the files that dv_spark replaces", "Run REORG"),
}


def require_possible(table: Definition, intent: Intent) -> None:
    _check_intent(table.root, intent)
    version, unknown = table.protocol["minWriterVersion"], sorted(table.features - _HONOURED)
    if version > 7 or unknown:
        needs = ", ".join(unknown) or f"writer version {version}"
        raise UnsupportedTableError(
            f"Writing to {table.root!r} needs {needs}, which dv_spark cannot honour. "
            "Use delta-spark."
        )
    _check_properties(table, intent.operation)
    if intent.operation is not Operation.DELETE:
        _check_new_files(table, intent)
    if intent.operation is Operation.UPSERT:
        _check_new_rows(table)


def _check_intent(root: str, intent: Intent) -> None:
    if intent.operation is Operation.MIGRATE:
        raise UnsupportedTableError(
            f"{root!r} is a Delta table, and migrate needs Iceberg. Delta has no delete files."
        )
    if intent.operation is not Operation.PURGE and intent.delete_kind is not DeleteKind.VECTOR:
        raise UnsupportedTableError(
            f'{root!r} is a Delta table, and delete_mode="{intent.delete_kind.value}" needs '
            "Iceberg. Leave delete_mode out, since Delta deletes rows only with vectors."
        )


def _check_properties(table: Definition, operation: Operation) -> None:
    """Keys count in any letter case, as they do where delta-spark checks for manifests."""
    for key, value in table.properties.items():
        name, is_on = key.lower(), is_set(table.properties, key)
        if is_on and name == "delta.appendonly" and operation is not Operation.PURGE:
            verb = "delete from" if operation is Operation.DELETE else "upsert into"
            raise ConfigError(f"{table.root!r} is append-only. Unset {key} to {verb} it.")
        if is_on and name == _MANIFESTS:
            others = "readers of its symlink manifests"
        elif is_on and _ICEBERG_COMPATIBLE.fullmatch(name):
            others = "Iceberg readers"
        elif name == "delta.universalformat.enabledformats" and value.strip():
            others = "its UniForm readers"
        else:
            continue
        harm, way = _UNSEEN[operation]
        raise UnsupportedTableError(
            f"{table.root!r} sets {key}, and {others} would {harm}. "
            f"{way} with delta-spark, or unset the property if nothing reads the table that way."
        )


def _check_new_files(table: Definition, intent: Intent) -> None:
    for key, value in intent.session_settings.items():
        if key.endswith(_ENCRYPTION) and value.strip():
            raise _refusal(table, intent.operation, f"{key} asks for encrypted files")
    # Plain variants may always be written, but these two read the stored ones.
    reads_rows = intent.operation is Operation.PURGE or table.has_change_feed
    is_shredded = is_set(table.properties, "delta.enableVariantShredding")
    for column in table.columns:
        if reads_rows and is_shredded and any(part.holds_variant for part in column.walk()):
            reason = f"delta.enableVariantShredding lets writers shred its column {column.name!r}"
            raise _refusal(table, intent.operation, reason)


def _check_new_rows(table: Definition) -> None:
    for field in json.loads(table.metadata["schemaString"])["fields"]:
        if any(key.startswith("delta.identity.") for key in field.get("metadata") or ()):
            raise _refusal(table, Operation.UPSERT, f"{field['name']!r} is an identity column")
    for column in table.columns:
        if any(part.collated for part in column.walk()):
            reason = f"a collation decides which values of its column {column.name!r} are equal"
            raise _refusal(table, Operation.UPSERT, reason)
    for column in table.partition_columns:
        if column.kind is Kind.INTERVAL or not column.is_primitive:
            reason = f"it is partitioned by the {column.type_name} column {column.name!r}"
            raise _refusal(table, Operation.UPSERT, reason)


def _refusal(table: Definition, operation: Operation, reason: str) -> UnsupportedTableError:
    verb = "purge" if operation is Operation.PURGE else "upsert into"
    return UnsupportedTableError(
        f"dv_spark cannot {verb} {table.root!r}, because {reason}. "
        f"{_UNSEEN[operation][1]} with delta-spark."
    )
