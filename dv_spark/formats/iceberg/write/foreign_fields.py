"""What another writer put into a manifest or a manifest list, and a rewrite must keep."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import fastavro

from dv_spark.formats.iceberg.metadata.avro import AvroFile, Schema, not_null, without

# The spec forbids block_size_in_bytes from version 2 on.
_FORBIDDEN_ID = 105
# These describe one file, so each new file gets its own or none.
_OWN_KEYS = {
    *("schema", "schema-id", "partition-spec", "partition-spec-id", "content", "format-version"),
    *("snapshot-id", "parent-snapshot-id", "sequence-number", "first-row-id", "iceberg.schema"),
}


@dataclass(frozen=True)
class Foreign:
    """Records can share a file if their `fields` are equal, so only those are compared."""

    fields: str = "{}"  # JSON: the added fields of each record, by the record's field id.
    header: Mapping[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, file: AvroFile, ours: Schema) -> "Foreign":
        definitions: dict[str, Any] = {}
        stored = fastavro.parse_schema(without(file.schema, "default"), definitions)
        found: dict[str, list[Schema]] = {}

        def visit(key: str, theirs: Any, own: Schema) -> None:
            known = {each["name"]: each for each in own["fields"]}
            for each in (_record_in(theirs) or {}).get("fields", ()):
                name = each["name"]
                if name not in known and each.get("field-id") != _FORBIDDEN_ID:
                    kind = _standalone(each["type"], definitions, f"kept{key}_{name}", {})
                    found.setdefault(key, []).append({**each, "type": kind})
                # A partition tuple has the fields of its spec, and no others.
                inner = name in known and name != "partition" and _record_in(known[name]["type"])
                if inner:
                    visit(str(known[name]["field-id"]), each["type"], inner)

        visit("", stored, ours)
        header = {
            key: value
            for key, value in file.header.items()
            if key not in _OWN_KEYS and not key.startswith("avro.")
        }
        return cls(json.dumps(found), header)

    def added_to(self, ours: Schema, optional: bool = False) -> Schema:
        """`optional` is for a file that will also hold records without these fields."""
        found = json.loads(self.fields)
        schema: Schema = json.loads(json.dumps(ours))
        pending = [("", schema)]
        while pending:
            key, record = pending.pop()
            inner = [(str(f["field-id"]), _record_in(f["type"])) for f in record["fields"]]
            pending += [(field_id, kind) for field_id, kind in inner if kind]
            record["fields"] += [_with_default(each, optional) for each in found.get(key, ())]
        return schema


def common_header(sources: Iterable[Foreign]) -> dict[str, str]:
    """A key on which merged files disagree cannot be true of the result, and is left out."""
    values: dict[str, set[str]] = {}
    for source in sources:
        for key, value in source.header.items():
            values.setdefault(key, set()).add(value)
    return {key: found.pop() for key, found in values.items() if len(found) == 1}


def _record_in(kind: Any) -> Schema | None:
    kind = not_null(kind)
    if not isinstance(kind, dict):
        return None
    return _record_in(kind["items"]) if "items" in kind else kind if "fields" in kind else None


def _with_default(stored: Schema, optional: bool) -> Schema:
    branches = stored["type"] if isinstance(stored["type"], list) else [stored["type"]]
    if not optional and "null" not in branches:
        return stored
    return {**stored, "type": ["null", *(b for b in branches if b != "null")], "default": None}


def _standalone(
    kind: Any, definitions: Mapping[str, Any], prefix: str, names: dict[str, str]
) -> Any:
    """The same type, defining each named type that it uses, under a name that no other has."""
    if isinstance(kind, list):
        return [_standalone(branch, definitions, prefix, names) for branch in kind]
    if isinstance(kind, str):
        if kind not in definitions:
            return kind
        kind = definitions[kind]
    copy = {key: value for key, value in kind.items() if key not in ("namespace", "aliases")}
    if "name" in kind:
        is_defined = kind["name"] in names
        copy["name"] = names.setdefault(kind["name"], f"{prefix}_{len(names)}")
        if is_defined:
            return copy["name"]
    for key in ("items", "values"):
        if key in kind:
            copy[key] = _standalone(kind[key], definitions, prefix, names)
    if "fields" in kind:
        copy["fields"] = [
            {**each, "type": _standalone(each["type"], definitions, prefix, names)}
            for each in kind["fields"]
        ]
    return copy
