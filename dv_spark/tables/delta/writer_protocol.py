"""Whether vectors may be written to a table, and the actions that allow it."""

from collections.abc import Mapping
from typing import Any

from dv_spark.errors import ConfigError, UnsupportedTableError
from dv_spark.tables.delta.protocol import READER_FEATURES

Json = Mapping[str, Any]

# A commit that only deletes rows, and copies each file's action, honours all of these.
_HONOURED = READER_FEATURES | {
    *("allowColumnDefaults", "appendOnly", "changeDataFeed", "checkConstraints"),
    *("checkpointProtection", "clustering", "collations", "collations-preview", "domainMetadata"),
    *("generatedColumns", "identityColumns", "inCommitTimestamp", "invariants"),
    *("materializePartitionColumns", "rowTracking"),
}
_IMPLIED_FROM_VERSION = {
    "appendOnly": 2,
    "invariants": 2,
    "checkConstraints": 3,
    "changeDataFeed": 4,
    "generatedColumns": 4,
    "identityColumns": 6,
}
_ENABLED = "delta.enableDeletionVectors"


def is_set(properties: Mapping[str, str], key: str) -> bool:
    return (properties.get(key) or "").lower() == "true"


def enabling_actions(root: str, protocol: Json, metadata: Json, upgrade: bool) -> list[Json]:
    """Empty if vectors are on already."""
    properties = dict(metadata.get("configuration") or {})
    version, readers = protocol["minWriterVersion"], list(protocol.get("readerFeatures") or ())
    implied = [name for name, since in _IMPLIED_FROM_VERSION.items() if since <= version < 7]
    writers = list(protocol.get("writerFeatures") or implied)
    if (
        version > 7
        or set(writers) - _HONOURED
        or properties.get("delta.universalFormat.enabledFormats")
    ):
        needs = (
            ", ".join(sorted(set(writers) - _HONOURED)) or f"writer version {version} or UniForm"
        )
        raise UnsupportedTableError(
            f"Writing to {root!r} needs {needs}, which dv_spark cannot honour. Use delta-spark."
        )
    if is_set(properties, "delta.appendOnly"):
        raise ConfigError(f"{root!r} is append-only. Unset delta.appendOnly to delete from it.")

    actions: list[Json] = []
    if "deletionVectors" not in readers or "deletionVectors" not in writers:
        added = ["columnMapping"] * (protocol["minReaderVersion"] == 2) + ["deletionVectors"]
        features = {"readerFeatures": readers + added, "writerFeatures": writers + added}
        features = {side: list(dict.fromkeys(names)) for side, names in features.items()}
        actions.append({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    if not is_set(properties, _ENABLED):
        # A checkpoint gives maps as pairs, and absent fields as nulls.
        kept = {key: value for key, value in metadata.items() if value is not None}
        kept["format"] = {
            "provider": "parquet",
            "options": dict((kept.get("format") or {}).get("options") or {}),
        }
        actions.append({"metaData": {**kept, "configuration": {**properties, _ENABLED: "true"}}})
    if actions and not upgrade:
        raise ConfigError(
            f"Deletion vectors are off in {root!r}. Turning them on is one-way: readers without "
            "the deletionVectors feature, such as delta-spark before 2.3, would lose the table. "
            "Pass upgrade=True (--upgrade) to do it."
        )
    return actions
