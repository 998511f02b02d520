"""New columns and wider types, in the commit of an upsert."""

import json
from datetime import datetime

import pytest

from dv_spark import ConfigError
from dv_spark.model.schema_changes import AddedField, Widened
from tests.support.delta import field, struct
from tests.support.delta_transactions import (
    append,
    begin,
    built,
    creating,
    logged,
)
from tests.support.reading import read_all


def test_new_columns_and_wider_types(tmp_path):
    pairs = {"type": "map", "keyType": "string", "valueContainsNull": True}
    items = {"type": "array", "elementType": "integer", "containsNull": True}
    schema = struct(id="integer", m=pairs | {"valueType": struct(items=items)})
    defaults = {"columnMapping.mode": "id", "enableTypeWidening": "true"}
    append(creating(tmp_path, schema, **defaults), [{"id": 1, "m": [("a", {"items": [2]})]}])
    changes = [
        Widened(("id",), "long"),
        Widened(("m", "value", "items", "element"), "double"),
        AddedField(("m", "value"), "more", struct(at="timestamp_ntz")),
    ]
    with pytest.raises(ConfigError, match=r"timestampNtz.*upgrade=True"):
        begin(tmp_path).alter(changes)
    transaction = begin(tmp_path, upgrade=True)
    transaction.alter(changes)
    new = {"id": 1 << 40, "m": [("b", {"items": [0.5], "more": {"at": datetime(2020, 1, 1)}})]}
    append(transaction, [new])
    old = {"id": 1, "m": [("a", {"items": [2.0], "more": None})]}
    assert read_all(tmp_path).sort_by("id").to_pylist() == [old, new]
    (metadata,) = logged(tmp_path, 1, "metaData")
    inner, more = json.loads(metadata["schemaString"])["fields"][1]["type"]["valueType"]["fields"]
    record = {"fromType": "integer", "toType": "double", "fieldPath": "element"}
    assert inner["metadata"]["delta.typeChanges"] == [record]
    assert more["metadata"]["delta.columnMapping.id"] == 4
    assert metadata["configuration"]["delta.columnMapping.maxColumnId"] == "5"
    assert "timestampNtz" in logged(tmp_path, 1, "protocol")[0]["readerFeatures"]


@pytest.mark.parametrize("is_enabled", [True, False])
def test_what_may_be_widened(tmp_path, is_enabled):
    made = field("made", "integer", **{"delta.generationExpression": "source + 1"})
    schema = struct(made, source="integer", checked="integer", check="integer", p="float")
    properties = {"delta.enableTypeWidening": str(is_enabled), "delta.constraints.c": "CHECKED > 0"}
    transaction = begin(
        built(tmp_path, schema, ["p"], both=["typeWidening"], **properties).commit()
    )
    free = [c.name for c in transaction.columns if transaction.can_widen((c.name,), "double")]
    assert free == ["check"] * is_enabled
    assert not transaction.can_widen(("check",), "short")
    with pytest.raises(ConfigError, match="only with column mapping"):
        transaction.alter([AddedField((), "a b", "long")])
