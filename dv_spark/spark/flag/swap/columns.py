"""Finds in a snapshot the columns that a connector has promised Spark."""

from typing import Any

from dv_spark.errors import ConfigError, UnsupportedTableError
from dv_spark.model.schema import Column, Derived, require_spark_types
from dv_spark.model.snapshot import Snapshot
from dv_spark.spark.bridge.messages import StructJson


def matching_columns(snapshot: Snapshot, wanted: StructJson) -> tuple[Column, ...]:
    """Raises unless a scan gives each with the very type that the plan expects."""
    by_name = {column.name: column for column in snapshot.all_columns}
    for field in wanted["fields"]:
        if not _can_give(by_name.get(field["name"]), field):
            raise UnsupportedTableError(
                f"dv_spark cannot give the column {field['name']!r} as the connector does."
            )
    return tuple(by_name[field["name"]] for field in wanted["fields"])


def _can_give(column: Column | None, field: dict[str, Any]) -> bool:
    if column is None:
        return False
    try:
        column = column.narrowed_to(field["type"])
    except (ConfigError, KeyError, TypeError):  # It lacks a nested field, or is of another kind.
        return False
    require_spark_types([column])
    # Files may hold a variant shredded, which only their footers tell.
    if any(part.holds_variant or part.derived is Derived.UNAVAILABLE for part in column.walk()):
        return False
    return bool(_essence(column.spark_field()) == _essence(field))


def _essence(part: Any) -> Any:
    """Spark's JSON of a field or a type, without what changes no value."""
    if isinstance(part, list):
        return list(map(_essence, part))
    if not isinstance(part, dict):
        return part
    if "name" in part:
        return part["name"], _essence(part["type"]), part["metadata"].get("__COLLATIONS")
    kept = ("type", "fields", "elementType", "keyType", "valueType", "sqlType")
    return {key: _essence(part[key]) for key in kept if key in part}
