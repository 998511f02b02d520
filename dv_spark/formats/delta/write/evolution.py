"""Adds columns to a table's schema, and widens their types."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dv_spark.errors import ConfigError
from dv_spark.formats.delta.metadata.shapes import MetadataAction
from dv_spark.formats.delta.metadata.type_changes import is_readable_change
from dv_spark.formats.delta.write import new_fields
from dv_spark.formats.delta.write.definition import Definition
from dv_spark.formats.delta.write.new_fields import MAX_ID, PARTS, Field, all_fields
from dv_spark.formats.delta.write.writer_protocol import features_of_type, with_features
from dv_spark.model.column_kinds import Kind
from dv_spark.model.schema import Column, ColumnPath, find
from dv_spark.model.schema_changes import AddedField, SchemaChange, Widened

_GENERATED = "delta.generationExpression"
# The names under which a table may have a feature already.
_OLDER_NAMES = {"timestampNtz": "timestampWithoutTimezone", "variantType": "variantType-preview"}


def can_widen(table: Definition, path: ColumnPath, type_name: str) -> bool:
    if not table.has_enabled("typeWidening", "delta.enableTypeWidening"):
        return False
    chain = _chain(table, path)
    top, old = chain[0], chain[-1]
    if not old.is_primitive or old.kind in (Kind.VOID, Kind.STRING) or old.type_name == type_name:
        return False
    # The log's "0.1" is another number when it is read as a double.
    if top.constant_key is not None and old.kind is Kind.FLOAT:
        return False
    is_free = not any(part.udt for part in chain) and not _is_in_expression(table, top.name)
    return is_free and is_readable_change(old.type_name, type_name)


def altered(table: Definition, changes: Sequence[SchemaChange], upgrade: bool) -> Definition:
    schema = json.loads(table.metadata["schemaString"])
    added, protocol = [], table.protocol
    for change in changes:
        if isinstance(change, AddedField):
            added.append(_add(table, schema, change))
            name, kind = change.name, added[-1]["type"]
        else:
            _widen(table, schema, change)
            name, kind = ".".join(change.path), change.type_name
        for feature in features_of_type(kind):
            if table.features.isdisjoint({feature, _OLDER_NAMES.get(feature)}):
                _require_upgrade(table, name, feature, upgrade)
                protocol = with_features(protocol, [feature])
    properties = dict(table.metadata.get("configuration") or {})
    if table.maps_columns and added:
        ids = (part.field_id or 0 for column in table.columns for part in column.walk())
        last_id = max([int(table.properties.get(MAX_ID, 0)), *ids])
        properties[MAX_ID] = str(new_fields.map_columns(added, last_id))
    metadata: MetadataAction = {
        **table.metadata,
        "format": {"provider": "parquet", "options": {}, **(table.metadata.get("format") or {})},
        "schemaString": json.dumps(schema, separators=(",", ":")),
        "configuration": properties,
    }
    return replace(table, protocol=protocol, metadata=metadata)


def _add(table: Definition, schema: Any, change: AddedField) -> Field:
    field = new_fields.new_field({"name": change.name, "type": change.spark_type})
    chain = _chain(table, change.parent)
    if any(part.udt for part in chain) or (chain and chain[-1].kind is not Kind.STRUCT):
        raise ConfigError(
            f"{'.'.join(change.parent)!r} is no plain struct, so it cannot gain the field "
            f"{change.name!r}. Leave the field out."
        )
    if not table.maps_columns and (name := new_fields.needing_mapping([field])):
        raise ConfigError(
            f"Delta allows the name {name!r} only with column mapping, which {table.root!r} does "
            "not use. Rename the column, or set delta.columnMapping.mode with delta-spark."
        )
    if table.has_change_feed and not chain:
        new_fields.require_free_of_the_feed([field])
    holder, key, _, _ = _place(schema, chain)
    holder[key]["fields"].append(field)
    new_fields.require_distinct(holder[key]["fields"])
    return field


def _widen(table: Definition, schema: Any, change: Widened) -> None:
    if not can_widen(table, change.path, change.type_name):
        raise ConfigError(
            f"{'.'.join(change.path)!r} of {table.root!r} cannot be widened to "
            f"{change.type_name}. Cast the changes to the table's type."
        )
    holder, key, field, below = _place(schema, _chain(table, change.path))
    record = {"fromType": holder[key], "toType": change.type_name}
    holder[key] = change.type_name
    metadata = field["metadata"] = field.get("metadata") or {}
    record |= {"fieldPath": ".".join(below)} if below else {}
    metadata.setdefault("delta.typeChanges", []).append(record)


def _require_upgrade(table: Definition, name: str, feature: str, upgrade: bool) -> None:
    if not upgrade:
        raise ConfigError(
            f"The type of {name!r} needs the feature {feature}, which {table.root!r} lacks. Adding "
            "it is one-way: readers without it would lose the table. Pass upgrade=True "
            "(--upgrade) to do it, or cast the column to another type."
        )


def _chain(table: Definition, path: ColumnPath) -> list[Column]:
    chain: list[Column] = []
    for name in path:
        chain.append(find(chain[-1].children if chain else table.columns, name))
    return chain


def _place(schema: Any, chain: Sequence[Column]) -> tuple[Any, str, Field, list[str]]:
    """What holds a part's type and under which key, then the nearest field and the way from it."""
    field = holder = {"type": schema}
    key = "type"
    below: list[str] = []
    for part in chain:
        kind = holder[key]
        if kind["type"] == "struct":
            field = holder = next(each for each in kind["fields"] if each["name"] == part.name)
            key, below = "type", []
        else:
            holder, key, below = kind, PARTS[part.name], [*below, part.name]
    return holder, key, field, below


def _is_in_expression(table: Definition, name: str) -> bool:
    """A wider type could change an expression's value for stored rows. Any mention counts."""
    word = re.compile(rf"(?<!\w){re.escape(name.replace('`', '``'))}(?!\w)", re.IGNORECASE)
    return any(word.search(text) for text in _expressions(table))


def _expressions(table: Definition) -> Iterator[str]:
    for key, text in table.properties.items():
        if key.lower().startswith("delta.constraints."):
            yield text
    for field in all_fields(json.loads(table.metadata["schemaString"])):
        metadata = field.get("metadata") or {}
        if _GENERATED in metadata:
            yield f"`{field['name'].replace('`', '``')}` = {metadata[_GENERATED]}"
        if "delta.invariants" in metadata:
            yield json.loads(metadata["delta.invariants"])["expression"]["expression"]
