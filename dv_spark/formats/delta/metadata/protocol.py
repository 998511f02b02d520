"""Refuses a table whose protocol asks more of a reader than this one does."""

from collections.abc import Mapping
from typing import Any

from dv_spark.errors import UnsupportedTableError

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


def is_set(properties: Mapping[str, str], key: str) -> bool:
    return (properties.get(key) or "").lower() == "true"


def check_protocol(root: str, protocol: Mapping[str, Any]) -> None:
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
    root: str, protocol: Mapping[str, Any], properties: Mapping[str, str]
) -> str:
    features = protocol.get("readerFeatures") or ()
    if protocol["minReaderVersion"] != 2 and "columnMapping" not in features:
        return "none"
    mode = properties.get("delta.columnMapping.mode", "none").lower()
    if mode not in ("none", "name", "id"):
        raise UnsupportedTableError(
            f"{root!r} has the unknown column mapping mode {mode!r}. Read it with delta-spark."
        )
    return mode
