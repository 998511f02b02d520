"""Turns the fields of a Spark schema into fields that a Delta table can gain."""

import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dv_spark.errors import ConfigError
from dv_spark.model.column_kinds import BEYOND_SPARK, Kind, primitive_type

Field = dict[str, Any]

MAX_ID = "delta.columnMapping.maxColumnId"
# For each part of an array or a map, its key in the JSON of the type.
PARTS = {"element": "elementType", "key": "keyType", "value": "valueType"}
_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")
_OF_THE_FEED = ("_change_type", "_commit_version", "_commit_timestamp")


def new_field(given: Mapping[str, Any]) -> Field:
    """It and all its parts are optional. Of the metadata, only comments are kept."""
    name, metadata = given["name"], given.get("metadata") or {}
    if "__COLLATIONS" in metadata:
        raise _unstorable(name, "text with a collation")
    kept = {"comment": metadata["comment"]} if "comment" in metadata else {}
    return {"name": name, "type": _type(name, given["type"]), "nullable": True, "metadata": kept}


def _type(name: str, kind: Any) -> Any:
    if isinstance(kind, str):
        if re.fullmatch(r"(var)?char\(\d+\)", kind):
            return "string"
        is_known = kind == "variant" or primitive_type(kind) is not None
        if not is_known or Kind.of(kind) in (Kind.VOID, Kind.INTERVAL, *BEYOND_SPARK):
            raise _unstorable(name, f"the type {kind}")
        return kind
    if kind["type"] == "udt":
        return kind
    if kind["type"] == "struct":
        if not kind["fields"]:
            raise _unstorable(name, "a struct without fields")
        require_distinct(kind["fields"])
        return {"type": "struct", "fields": list(map(new_field, kind["fields"]))}
    parts = {key: _type(name, kind[key]) for key in PARTS.values() if key in kind}
    optional = "containsNull" if kind["type"] == "array" else "valueContainsNull"
    return {"type": kind["type"], **parts, optional: True}


def _unstorable(name: str, what: str) -> ConfigError:
    return ConfigError(
        f"The new column {name!r} has {what}, which dv_spark cannot add to a Delta table. "
        "Cast it to another type."
    )


def require_distinct(fields: Sequence[Field]) -> None:
    seen = set()
    for field in fields:
        if field["name"].lower() in seen:
            raise ConfigError(
                f"Two columns would be called {field['name']!r}, in some letter case. Rename one."
            )
        seen.add(field["name"].lower())


def require_free_of_the_feed(fields: Sequence[Field]) -> None:
    for field in fields:
        if field["name"].lower() in _OF_THE_FEED:
            raise ConfigError(
                f"The change data feed has its own column {field['name']!r}. Rename yours."
            )


def all_fields(kind: Any) -> Iterator[Field]:
    """Those of every struct in a type, each before its own."""
    if isinstance(kind, str):
        return
    for field in kind.get("fields", ()):
        yield field
        yield from all_fields(field["type"])
    for key in PARTS.values():
        yield from all_fields(kind.get(key, ""))


def needing_mapping(fields: Sequence[Field]) -> str | None:
    """A name that delta-spark allows only with column mapping."""
    names = (field["name"] for field in all_fields({"fields": fields}))
    return next(filter(_NEEDS_MAPPING.search, names), None)


def map_columns(fields: Sequence[Field], last_id: int) -> int:
    """Gives them ids and physical names, at every depth, and returns the new highest id."""
    for field in all_fields({"fields": fields}):
        last_id += 1
        field["metadata"]["delta.columnMapping.id"] = last_id
        field["metadata"]["delta.columnMapping.physicalName"] = f"col-{uuid.uuid4()}"
    return last_id
