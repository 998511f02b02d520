"""The protocol and metadata of a new table, and whether its folder is free."""

import json
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from dv_spark.errors import ConfigError, UnsupportedTableError, suggestion
from dv_spark.formats.delta.metadata.durations import DURATION
from dv_spark.formats.delta.metadata.log import Log
from dv_spark.formats.delta.metadata.protocol import is_set
from dv_spark.formats.delta.metadata.shapes import Line, MetadataAction
from dv_spark.formats.delta.write import new_fields
from dv_spark.formats.delta.write.data_rules import CODECS, SIZE
from dv_spark.formats.delta.write.new_fields import Field
from dv_spark.formats.delta.write.row_tracking import ID_COLUMN, VERSION_COLUMN
from dv_spark.formats.delta.write.writer_protocol import features_in_use, with_features

_DEFAULTS = "spark.databricks.delta.properties.defaults."
_MAPPING = "delta.columnMapping.mode"
_FLAGS = (
    *("enableChangeDataFeed", "enableInCommitTimestamps", "enableRowTracking"),
    *("enableTypeWidening", "enableExpiredLogCleanup", "randomizeFilePrefixes"),
    *("checkpoint.writeStatsAsJson", "checkpoint.writeStatsAsStruct"),
    *("autoOptimize.optimizeWrite", "autoOptimize.autoCompact", "writePartitionColumnsToParquet"),
)
_DURATIONS = ("log", "checkpoint", "deletedFile", "setTransaction")
# The defaults that a new table takes from the session, each with the form of its value.
_FORMS = {
    **dict.fromkeys(_FLAGS, "true|false"),
    **{f"{name}RetentionDuration": DURATION for name in _DURATIONS},
    **dict.fromkeys(("checkpointInterval", "randomPrefixLength"), r"[1-9]\d{0,8}"),
    **dict.fromkeys(("appendOnly", "enableVariantShredding"), "false"),
    "enableDeletionVectors": "true",
    "checkpointPolicy": "classic|v2",
    "columnMapping.mode": "none|name|id",
    "dataSkippingNumIndexedCols": r"-1|\d{1,9}",
    "dataSkippingStatsColumns": ".*",
    "dataSkippingStringPrefixLength": r"\d{1,9}",
    "isolationLevel": "serializable",
    "parquet.compression.codec": "|".join(CODECS),
    "targetFileSize": SIZE,
}
_LEAST_VERSIONS = ("minreaderversion", "minwriterversion")  # Vectors need the highest of each.
# What `write_files` calls a data file. A first upsert that fails can leave nothing else.
_LEFTOVER = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.parquet")


def first_actions(
    root: str, struct: Mapping[str, Any], partition_by: Sequence[str], session: Mapping[str, str]
) -> list[Line]:
    """Every column is optional. Columns are mapped by name if one of their names needs it."""
    fields = list(map(new_fields.new_field, struct["fields"]))
    new_fields.require_distinct(fields)
    properties = {**_defaults(root, session), "delta.enableDeletionVectors": "true"}
    name = new_fields.needing_mapping(fields)
    if name and properties.setdefault(_MAPPING, "name").lower() == "none":
        raise ConfigError(
            f"Delta allows the name {name!r} only with column mapping, which "
            f"{_DEFAULTS}columnMapping.mode turns off. Rename the column, or unset that."
        )
    if properties.get(_MAPPING, "none").lower() != "none":
        properties[new_fields.MAX_ID] = str(new_fields.map_columns(fields, 0))
    if is_set(properties, "delta.enableChangeDataFeed"):
        new_fields.require_free_of_the_feed(fields)
    features = ["deletionVectors"]
    if is_set(properties, "delta.enableRowTracking"):
        properties[ID_COLUMN] = f"_row-id-col-{uuid.uuid4()}"
        properties[VERSION_COLUMN] = f"_row-commit-version-col-{uuid.uuid4()}"
        features.append("domainMetadata")
    metadata: MetadataAction = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}, separators=(",", ":")),
        "partitionColumns": _partition_columns(fields, partition_by),
        "configuration": properties,
    }
    features += features_in_use(metadata)
    protocol = with_features({"minReaderVersion": 3, "minWriterVersion": 7}, features)
    now = int(time.time() * 1000)
    return [{"protocol": protocol}, {"metaData": {**metadata, "createdTime": now}}]


def _defaults(root: str, session: Mapping[str, str]) -> dict[str, str]:
    spellings, properties = {name.lower(): name for name in _FORMS}, {}
    for key, text in session.items():
        given = key.removeprefix(_DEFAULTS).lower()
        if not key.startswith(_DEFAULTS) or given in _LEAST_VERSIONS:
            continue
        name, value = spellings.get(given), text.strip()
        if name is None or not re.fullmatch(_FORMS[name], value.lower()):
            raise UnsupportedTableError(
                f"{key} is {text!r}, and dv_spark cannot create {root!r} that way. Unset it, or "
                "create the table with delta-spark."
            )
        properties[f"delta.{name}"] = value.lower() if name == "checkpointPolicy" else value
    return properties


def _partition_columns(fields: Sequence[Field], partition_by: Sequence[str]) -> list[str]:
    by_name, names = {field["name"].lower(): field for field in fields}, []
    for text in partition_by:
        if (field := by_name.get(text.lower())) is None:
            known = [each["name"] for each in fields]
            hint = "Delta has no transforms: add a column that holds the value."
            hint = hint if "(" in text else suggestion(text, known)
            raise ConfigError(f"partition_by names no column in {text!r}. {hint}")
        if not isinstance(field["type"], str) or field["type"] == "variant":
            raise ConfigError(f"The nested column {text!r} cannot partition a table. Leave it out.")
        if field["name"] in names:
            raise ConfigError(f"partition_by names {text!r} twice. Name it once.")
        names.append(field["name"])
    if len(names) == len(fields):
        raise ConfigError(
            "A Delta table needs a column that is not in partition_by. Leave one out."
        )
    return names


def require_vacant(log: Log) -> None:
    """A new table would hide the folder's files, and its VACUUM would remove them."""
    store, root = log.store, log.root
    names = [file.name for file in store.list(root) if not _LEFTOVER.fullmatch(file.name)]
    names += store.subfolders(root)
    others = [name for name in names if not name.startswith((".", "_"))]
    others += [f"_delta_log/{name}" for name in log.files if not name.startswith(".")]
    # They may be those of a writer that has just created the table, which our commit will meet.
    if others and not Log(store, root).exists:
        raise ConfigError(
            f"{root!r} is not a table, but it holds {min(others)!r}, so none is created there. "
            "Give a new or empty folder, or the root folder of a table."
        )
