"""The outcomes are those of delta-spark's `TypeWidening.assertTableReadable`."""

from decimal import Decimal

import pyarrow as pa
import pytest

from dv_spark import UnsupportedTableError
from tests.support.delta import DeltaTable, field, struct
from tests.support.reading import read_all


def changed(root, old, new, kind, values, **more):
    changes = {"delta.typeChanges": [{"fromType": old, "toType": new, **more}]}
    table = DeltaTable(root, struct(field("c", kind, **changes)), features=["typeWidening"])
    return read_all(table.commit(table.file(pa.table({"c": values}), {0})))["c"].to_pylist()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("varchar(5)", "string"),
        ("char(2)", "varchar(9)"),
        ("string", "VARCHAR(2)"),
        ("string", "string collate UTF8_LCASE"),
        ("string collate UNICODE", "char(2)"),
    ],
)
def test_between_kinds_of_text(tmp_path, old, new):
    assert changed(tmp_path / "top", old, new, "string", ["ab", "cd"]) == ["cd"]
    texts = {"type": "array", "elementType": "varchar(9)", "containsNull": True}
    assert changed(tmp_path / "in", old, new, texts, [[], ["cd"]], fieldPath="element") == [["cd"]]


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("int", "BIGINT", "long"),
        ("smallint", "double", "double"),
        ("integer", "decimal", "decimal(10,0)"),
        ("int", "DECIMAL(12, 2)", "decimal(12,2)"),
    ],
)
def test_sql_names_of_types(tmp_path, old, new, kind):
    assert changed(tmp_path, old, new, kind, pa.array([1, 2], pa.int32())) == [Decimal(2)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("integer", "string"),
        ("varchar(5)", "binary"),
        ("bigint", "int"),
        ("int", "decimal(9)"),
        ("decimal(5,1)", "decimal(5,2)"),
        ("date", "timestamp"),
    ],
)
def test_other_changes_are_refused(tmp_path, old, new):
    with pytest.raises(UnsupportedTableError, match="not a supported widening"):
        changed(tmp_path, old, new, "string", ["a", "b"])
