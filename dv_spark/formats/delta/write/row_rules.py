"""The constraints, invariants and generated columns of a table."""

import json
from collections.abc import Iterator
from typing import Any

from dv_spark.formats.delta.metadata.shapes import MetadataAction
from dv_spark.model.transaction import RowRules

_CONSTRAINT = "delta.constraints."
_GENERATION = "delta.generationExpression"


def row_rules(metadata: MetadataAction) -> RowRules:
    schema = json.loads(metadata["schemaString"])
    constraints = {
        f"the constraint {key[len(_CONSTRAINT) :]!r}": sql
        for key, sql in dict(metadata.get("configuration") or {}).items()
        if key.lower().startswith(_CONSTRAINT)
    }
    generated = {
        field["name"]: field["metadata"][_GENERATION]
        for field in schema["fields"]
        if _GENERATION in (field.get("metadata") or {})
    }
    return RowRules(constraints | dict(_invariants(schema, ())), generated)


def _invariants(kind: Any, parent: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Like delta-spark, it looks through structs only."""
    for field in kind.get("fields", ()) if isinstance(kind, dict) else ():
        path = (*parent, field["name"])
        if text := (field.get("metadata") or {}).get("delta.invariants"):
            yield (
                f"the invariant of {'.'.join(path)!r}",
                json.loads(text)["expression"]["expression"],
            )
        yield from _invariants(field["type"], path)
