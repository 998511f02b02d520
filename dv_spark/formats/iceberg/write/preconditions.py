"""What an Iceberg table must be for an operation to begin."""

from dv_spark.errors import ConfigError, UnsupportedTableError
from dv_spark.formats.iceberg.metadata.schema import LINEAGE_COLUMNS
from dv_spark.formats.iceberg.metadata.table import TableMetadata
from dv_spark.formats.iceberg.write import data_rules
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.snapshot import Snapshot
from dv_spark.model.transaction import Intent, Operation


def require_faithful_copies(snapshot: Snapshot, metadata: TableMetadata) -> None:
    data_rules.require_writable_types(metadata, only_copies=True)
    hidden = [column for column in LINEAGE_COLUMNS if column not in snapshot.hidden_columns]
    if hidden and metadata.format_version >= 3:
        raise UnsupportedTableError(
            f"{snapshot.location!r} has a column called {hidden[0].name}, so its rows would lose "
            "their lineage when they move. Rename the column."
        )


def format_version_for(metadata: TableMetadata, intent: Intent) -> int:
    """That of the table after the commit."""
    table, version = metadata.location, metadata.format_version
    kind = intent.delete_kind
    if intent.operation is Operation.PURGE:
        return version
    if version == 1:
        raise UnsupportedTableError(
            f"{table!r} has format version 1, which has no deletes. Set its format-version to 2."
        )
    if kind is DeleteKind.POSITION and version >= 3:
        raise ConfigError(
            f"{table!r} has format version {version}, which forbids new position delete files. "
            'Use "dv".'
        )
    if kind is DeleteKind.VECTOR and version < 3 and not intent.upgrade:
        is_migration = intent.operation is Operation.MIGRATE
        other_way = (
            'to="pos" (--to pos)' if is_migration else 'delete_mode="pos" (--delete-mode pos)'
        )
        raise ConfigError(
            f"Vectors need format version 3, and {table!r} has {version}. The upgrade is one-way: "
            "readers without version 3, such as Iceberg's libraries before 1.8, would lose the "
            f"table. Pass upgrade=True (--upgrade) to do it, or {other_way} to write position "
            "delete files, which need no upgrade."
        )
    return 3 if kind is DeleteKind.VECTOR else version
