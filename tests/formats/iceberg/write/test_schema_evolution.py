"""New and wider columns in the commit that brings their values, judged by pyiceberg."""

import json
import struct as binary
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg.table.name_mapping import parse_mapping_from_json

from dv_spark import ConfigError
from dv_spark.model.schema_changes import AddedField, Widened
from dv_spark.model.transaction import Conflict
from tests.support.delta import struct
from tests.support.iceberg import IcebergTable, column, rows
from tests.support.iceberg_changes import Writer
from tests.support.writing import CatalogTable, sql_catalog

POINT = struct(x="float")
POINTS = {"type": "array", "elementType": POINT, "containsNull": True}
BY_POINT = {"type": "map", "keyType": POINT, "valueType": POINT, "valueContainsNull": True}
COLUMNS = struct(id="integer", d="decimal(5,2)", day="date", s=POINT, l=POINTS, m=BY_POINT)


@pytest.fixture
def catalog(tmp_path):
    return sql_catalog(tmp_path)


@pytest.fixture
def table(catalog):
    table = Writer("db.t", "pos", catalog=catalog)
    rows = [{"id": n, "d": Decimal(n), "s": {"x": 0.5}} for n in (1, 2)]
    table.append(rows, columns=COLUMNS, partition_by=["bucket(4, id)", "d"]).lands()
    return table


def test_which_types_widen(table):
    allowed = {"id": "long", "d": "decimal(20,2)", "s.x": "double", "l.element.x": "double"}
    allowed["m.value.x"] = "double"
    refused = [("id", "double"), ("id", "integer"), ("id", "string"), ("m.key.x", "double")]
    refused += [("d", "decimal(6,3)"), ("d", "decimal(4,2)"), ("day", "timestamp_ntz")]
    can_widen = table.begin().can_widen
    found = {p: can_widen(tuple(p[0].split(".")), p[1]) for p in (*allowed.items(), *refused)}
    assert found == dict.fromkeys(allowed.items(), True) | dict.fromkeys(refused, False)


def test_fields_are_added_and_widened_at_any_depth(table, catalog):
    before = catalog.load_table("db.t").metadata
    changes = [Widened(("id",), "long"), Widened(("d",), "decimal(20,2)")]
    changes += [Widened(("l", "element", "x"), "double"), AddedField((), "new", POINTS)]
    changes += [AddedField(path, "y", "string") for path in (("s",), ("l", "element"))]
    big, wide = 2**40, Decimal(10**17)
    row = {"id": big, "d": wide, "s": {"y": "a"}, "l": [{"x": 0.1, "y": "b"}], "new": [{"x": 1}]}
    version = table.append([row], changes).lands().version
    theirs = catalog.load_table("db.t")
    names = ("new", "new.element", "new.element.x", "s.y", "l.element.y")
    fields = [theirs.schema().find_field(name) for name in names]
    first = before.last_column_id + 1
    assert [field.field_id for field in fields] == list(range(first, first + 5))
    assert not any(field.required for field in fields)
    assert theirs.metadata.last_column_id == first + 4
    assert theirs.snapshot_by_id(version).schema_id == theirs.schema().schema_id == 1
    (found,) = theirs.scan(f"id = {big}", tuple(row)).to_arrow().to_pylist()
    assert found == {**row, "s": {"x": None, "y": "a"}}
    assert table.rows("id", "d") == [(1, 1), (2, 2), (big, wide)]
    table.delete(1).lands()
    assert table.ids() == [2, big]


def test_narrow_keys_still_apply_once_their_column_is_wide(table):
    table.append([{"id": 1}], keys=["id"]).lands()
    table.append([{"id": 2}, {"id": 2**40}], [Widened(("id",), "long")], keys=["id"]).lands()
    assert table.rows("id", "d") == [(1, None), (2, None), (2**40, None)]


def test_a_default_keeps_its_value_once_its_column_is_wide(tmp_path):
    columns = [column(1, "id", "long"), column(2, "x", "float", **{"initial-default": 1.1})]
    built = IcebergTable(tmp_path / "t", columns)
    built.commit(built.data(rows(id_1=[1])))
    table = Writer("db.t", catalog=CatalogTable(None, tmp_path).register(built).catalog)
    table.append([{"id": 2, "x": 1.1}], [Widened(("x",), "double")]).lands()
    assert table.rows() == [(1, *binary.unpack("f", binary.pack("f", 1.1))), (2, 1.1)]


def test_the_name_mapping_follows_as_pyicebergs_does(table, catalog):
    with catalog.load_table("db.t").transaction() as change:
        mapping = change.table_metadata.schema().name_mapping.model_dump_json()
        change.set_properties({"schema.name-mapping.default": mapping})
    catalog.load_table("db.t").update_schema().rename_column("day", "date").commit()
    model = catalog.load_table("db.t").transaction()
    points = catalog.load_table("db.t").schema().find_type("l")
    with model.update_schema() as update:
        update.add_column("day", points).add_column(("l", "y"), points.element_type)
    changes = [AddedField((), "day", POINTS), AddedField(("l", "element"), "y", POINT)]
    table.append([{"id": 3}], changes).lands()
    ours = table.find().properties["schema.name-mapping.default"]
    assert parse_mapping_from_json(ours) == model.table_metadata.name_mapping()
    assert [field["names"] for field in json.loads(ours) if field["field-id"] == 3] == [["date"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (AddedField((), "id_bucket", "long"), "a partition field has that name"),
        (AddedField((), "_row_id", "long"), "hidden column"),
        (AddedField((), "_deleted", "boolean"), "hidden column"),
        (AddedField(("m", "key"), "y", "long"), "keys of a map"),
        (AddedField(("s",), "X", "long"), "already"),
        (AddedField((), "gap", "interval day"), "cannot have the type"),
        (Widened(("id",), "string"), "cannot change 'id' to string"),
    ],
)
def test_what_other_engines_could_not_read_is_refused(table, change, message):
    with pytest.raises(ConfigError, match=message):
        table.begin().alter([change])


def test_an_id_that_another_writer_took_is_a_conflict(table, catalog):
    ours = table.append([{"id": 3, "a": "x"}], [AddedField((), "a", "string")])
    catalog.load_table("db.t").update_schema().union_by_name(pa.schema({"b": pa.int64()})).commit()
    # The current schema is then the first one again.
    catalog.load_table("db.t").update_schema().delete_column("b").commit()
    assert isinstance(ours.commit(), Conflict)


def test_an_append_meanwhile_is_no_conflict(table):
    ours = table.append([{"id": 3, "a": "x"}], [AddedField((), "a", "string")])
    table.append([{"id": 4}]).lands()
    ours.lands()
    assert table.rows("id", "a") == [(1, None), (2, None), (3, "x"), (4, None)]
