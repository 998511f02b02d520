"""Whether vectors may be written to a table, and the actions that allow it."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from dv_spark.errors import ConfigError, UnsupportedTableError
from dv_spark.formats.delta.metadata.protocol import READER_FEATURES, is_set
from dv_spark.formats.delta.metadata.shapes import Line, MetadataAction, ProtocolAction
from dv_spark.storage import paths

_IMPLIED_FROM_VERSION = {
    "appendOnly": 2,
    "invariants": 2,
    "checkConstraints": 3,
    "changeDataFeed": 4,
    "generatedColumns": 4,
    "identityColumns": 6,
}
_ENABLED = "delta.enableDeletionVectors"
_USED_BY_PROPERTY = {
    "delta.enableChangeDataFeed": "changeDataFeed",
    "delta.enableInCommitTimestamps": "inCommitTimestamp",
    "delta.enableRowTracking": "rowTracking",
    "delta.enableTypeWidening": "typeWidening",
}
_USED_BY_FIELD_METADATA = {
    "delta.invariants": "invariants",
    "delta.generationExpression": "generatedColumns",
    "delta.identity.start": "identityColumns",
}
_USED_BY_TYPE = {"timestamp_ntz": "timestampNtz", "variant": "variantType"}
_LOG_STORE = re.compile(r"(?:^|\.)logStore\.(?:class|(.+)\.impl)$")
_OWN_PACKAGE = "io.delta.storage"
# Those that rely on nothing but the store's own refusal to overwrite, as our commits do.
_PLAIN_LOG_STORES = {
    "gs": ("GCSLogStore",),
    "abfs": ("AzureLogStore", "HDFSLogStore"),
    "hdfs": ("HDFSLogStore", "AzureLogStore"),
}


def require_plain_log_store(root: str, settings: Mapping[str, str]) -> None:
    """Writers under another log store may agree on commits where dv_spark does not look."""
    kind = _kind_of_store(root)
    for key, value in settings.items():
        match, (package, _, name) = _LOG_STORE.search(key), value.strip().rpartition(".")
        if not match or not name or (match[1] and _kind_of_store(f"{match[1]}://") != kind):
            continue
        if kind in _PLAIN_LOG_STORES:
            plain = (*_PLAIN_LOG_STORES[kind], "DelegatingLogStore")
            is_bypassed = package != _OWN_PACKAGE or name not in plain
        else:
            is_bypassed = "DynamoDB" in value
        if is_bypassed:
            raise UnsupportedTableError(
                f"{key} puts {root!r} under the log store {value!r}, which dv_spark's commits "
                "would bypass. Write to it with delta-spark."
            )


def _kind_of_store(location: str) -> str:
    return paths.store_kind(paths.protocol(location))


def writer_features(protocol: ProtocolAction) -> list[str]:
    """With those that an older writer version implies."""
    version = protocol["minWriterVersion"]
    implied = [name for name, since in _IMPLIED_FROM_VERSION.items() if since <= version < 7]
    return [*implied, *(protocol.get("writerFeatures") or ())]


def with_features(protocol: ProtocolAction, names: Collection[str]) -> ProtocolAction:
    """For a protocol that lists its features."""
    readers = [*(protocol.get("readerFeatures") or ()), *(n for n in names if n in READER_FEATURES)]
    writers = [*(protocol.get("writerFeatures") or ()), *names]
    return {
        **protocol,
        "readerFeatures": list(dict.fromkeys(readers)),
        "writerFeatures": list(dict.fromkeys(writers)),
    }


def enabling_actions(
    root: str, protocol: ProtocolAction, metadata: MetadataAction, upgrade: bool
) -> list[Line]:
    """Empty if vectors are on already. The actions keep every field that they do not change."""
    properties = dict(metadata.get("configuration") or {})
    version, readers = protocol["minWriterVersion"], list(protocol.get("readerFeatures") or ())
    writers = writer_features(protocol)
    actions: list[Line] = []
    if "deletionVectors" not in readers or "deletionVectors" not in writers:
        added = ["columnMapping"] * (protocol["minReaderVersion"] == 2) + ["deletionVectors"]
        if version < 7:
            writers += _unlisted_features(root, metadata, writers + added)
        features = {"readerFeatures": readers + added, "writerFeatures": writers + added}
        features = {side: list(dict.fromkeys(names)) for side, names in features.items()}
        versions = {"minReaderVersion": 3, "minWriterVersion": 7}
        actions.append({"protocol": {**protocol, **versions, **features}})
    if not is_set(properties, _ENABLED):
        changed = {
            "format": {"provider": "parquet", "options": {}, **(metadata.get("format") or {})},
            "configuration": {**properties, _ENABLED: "true"},
        }
        actions.append({"metaData": {**metadata, **changed}})
    if actions and not upgrade:
        raise ConfigError(
            f"Deletion vectors are off in {root!r}. Turning them on is one-way: readers without "
            "the deletionVectors feature, such as delta-spark before 2.3, would lose the table. "
            "Pass upgrade=True (--upgrade) to do it."
        )
    return actions


def _unlisted_features(root: str, metadata: MetadataAction, listed: list[str]) -> list[str]:
    """delta-spark refuses a table that lists its features, and uses one that is not listed."""
    unlisted = sorted(set(features_in_use(metadata)) - set(listed))
    # Listing one of these would change how the table is read, or promise what it lacks.
    if others := [name for name in unlisted if name not in _IMPLIED_FROM_VERSION]:
        raise UnsupportedTableError(
            f"{root!r} uses {', '.join(others)} without the protocol for it, so delta-spark would "
            "refuse it after an upgrade. Turn deletion vectors on with delta-spark."
        )
    return unlisted


def features_in_use(metadata: MetadataAction) -> Iterator[str]:
    properties = dict(metadata.get("configuration") or {})
    yield from (name for key, name in _USED_BY_PROPERTY.items() if is_set(properties, key))
    if any(key.lower().startswith("delta.constraints.") for key in properties):
        yield "checkConstraints"
    if (properties.get("delta.columnMapping.mode") or "none").lower() != "none":
        yield "columnMapping"
    if (properties.get("delta.checkpointPolicy") or "").lower() == "v2":
        yield "v2Checkpoint"
    yield from features_of_type(json.loads(metadata["schemaString"]))


def features_of_type(kind: Any) -> Iterator[str]:
    if isinstance(kind, str):
        yield from filter(None, [_USED_BY_TYPE.get(kind)])
        return
    for field in kind.get("fields", ()):
        if not field.get("nullable", True):
            yield "invariants"
        yield from filter(None, map(_USED_BY_FIELD_METADATA.get, field.get("metadata") or ()))
        yield from features_of_type(field["type"])
    for part in kind.keys() & {"elementType", "keyType", "valueType", "sqlType"}:
        yield from features_of_type(kind[part])
