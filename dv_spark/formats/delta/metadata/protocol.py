"""Refuses a table whose protocol asks more of a reader than this one does."""

from collections.abc import Mapping
from enum import Enum

from dv_spark.errors import UnsupportedTableError
from dv_spark.formats.delta.metadata.shapes import MetadataAction, ProtocolAction

READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "timestampWithoutTimezone",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
    # These only allow shredding. The scan refuses a column that a file really has shredded.
    "variantShredding",
    "variantShredding-preview",
}
_CATALOG_FEATURES = {"catalogManaged", "catalogOwned-preview"}


class ColumnMapping(Enum):
    NONE = "none"
    NAME = "name"
    ID = "id"


def properties_of(metadata: MetadataAction) -> dict[str, str]:
    pairs = dict(metadata.get("configuration") or {}).items()
    return {key: text for key, text in pairs if text is not None}


def is_set(properties: Mapping[str, str], key: str) -> bool:
    return (properties.get(key) or "").lower() == "true"


def check_protocol(root: str, protocol: ProtocolAction) -> None:
    version = protocol["minReaderVersion"]
    features = set(protocol.get("readerFeatures") or ())
    if managed := features & _CATALOG_FEATURES:
        raise UnsupportedTableError(
            f"{root!r} is managed by a catalog (reader feature {min(managed)}), which alone knows "
            "its newest commits. Read it through that catalog with delta-spark."
        )
    if version not in (1, 2, 3):
        needs = f"reader version {version!r}"
    elif unknown := features - READER_FEATURES:
        needs = f"the reader feature {', '.join(map(repr, sorted(unknown)))}"
    else:
        return
    raise UnsupportedTableError(
        f"{root!r} needs {needs}, which dv_spark does not support. "
        "Upgrade dv_spark, or read the table with delta-spark."
    )


def column_mapping_mode(
    root: str, protocol: ProtocolAction, properties: Mapping[str, str]
) -> ColumnMapping:
    features = protocol.get("readerFeatures") or ()
    if protocol["minReaderVersion"] != 2 and "columnMapping" not in features:
        return ColumnMapping.NONE
    mode = properties.get("delta.columnMapping.mode", "none").lower()
    try:
        return ColumnMapping(mode)
    except ValueError:
        raise UnsupportedTableError(
            f"{root!r} has the unknown column mapping mode {mode!r}. Read it with delta-spark."
        ) from None
