import math
import re

import pyarrow as pa
import pyspark
import pytest

import dv_spark
from tests.support.changes import changed, of
from tests.support.delta import DeltaTable, field, ids, remove, struct, with_vector
from tests.support.reading import canonical, physical_plan
from tests.support.user_types import Shouted

PAIRS = pa.map_(pa.string(), pa.float64())
MAP = {"type": "map", "keyType": "string", "valueType": "double", "valueContainsNull": True}


def rewritten(root, schema, old, new, **options):
    table = DeltaTable(root, schema, **options)
    table.commit(add := table.file(old))
    return table.commit(remove(add), table.file(new))


def test_values_are_compared_exactly_and_come_back_as_stored(spark, tmp_path):
    nested = struct(scores={"type": "array", "elementType": MAP, "containsNull": True})
    schema = struct(field("id", "long"), field("a.b`", "float"), field("nested", nested))
    types = {"id": pa.int64(), "a.b`": pa.float32()}
    types["nested"] = pa.struct({"scores": pa.list_(PAIRS)})

    def table_of(*rows):
        named = [dict(zip(types, row, strict=True)) for row in rows]
        return pa.Table.from_pylist(named, pa.schema(types))

    def scores(*pairs):
        return {"scores": [list(pairs)]}

    old, new = zip(
        ((1, math.nan, scores(("a", 1), ("b", 2))), (1, math.nan, scores(("b", 2), ("a", 1)))),
        ((2, -0.0, None), (2, 0.0, None)),
        ((3, None, scores(("a", 0.0))), (3, None, scores(("a", -0.0)))),
        ((4, 1.5, None), (4, 1.5, {"scores": None})),
        strict=True,
    )
    table = rewritten(tmp_path, schema, table_of(*old), table_of(*new))
    frame = dv_spark.changes(spark, table, 0, keys=["id"])
    found = frame.selectExpr("id", "_change_type", "`a.b```", "nested.scores", "nested IS NULL")
    assert canonical(map(tuple, found.collect())) == canonical(
        [
            (2, "update_preimage", -0.0, None, True),
            (2, "update_postimage", 0.0, None, True),
            (3, "update_preimage", None, [{"a": 0.0}], False),
            (3, "update_postimage", None, [{"a": -0.0}], False),
            (4, "update_preimage", 1.5, None, True),
            (4, "update_postimage", 1.5, None, False),
        ]
    )


@pytest.mark.skipif(pyspark.__version__ < "4", reason="Spark 3 has no collations")
def test_types_that_spark_groups_loosely_or_not_at_all(spark, tmp_path):
    collated = field("name", "string", __COLLATIONS={"name": "spark.UTF8_LCASE"})
    schema = struct(field("id", "long"), collated, v="variant", at=Shouted().jsonValue())

    def table_of(names, numbers, cries):
        variants = [{"value": bytes([12, n]), "metadata": b"\x01\x00\x00"} for n in numbers]
        return pa.table({"id": [0, 1, 2, 3], "name": list(names), "v": variants, "at": list(cries)})

    old = table_of("aaaa", [1, 1, 1, 1], "oooo")
    new = table_of("aAaa", [1, 1, 2, 1], "oooh")
    table = rewritten(tmp_path, schema, old, new, features=["variantType"])
    frame = dv_spark.changes(spark, table, 0).where("_change_type = 'insert'").orderBy("id")
    assert list(map(tuple, frame.selectExpr("id", "name", "int(v)", "at").collect())) == [
        (1, "A", 1, "O"),
        (2, "a", 2, "O"),
        (3, "a", 1, "H"),
    ]


def test_duplicates_are_counted(spark, tmp_path):
    old, new = pa.table({"id": [1] * 9000 + [2]}), pa.table({"id": [1] * 807 + [2] * 4097})
    frame = dv_spark.changes(spark, rewritten(tmp_path, None, old, new), 0)
    counts = sorted(map(tuple, frame.groupBy("id", "_change_type").count().collect()))
    assert counts == [(1, "delete", 8193), (2, "insert", 4096)]


def test_keys_pair_one_delete_with_one_insert_whatever_is_selected(spark, tmp_path):
    old = pa.table({"id": [None, 1, 1, 2], "n": [10, 11, 12, 13]})
    new = pa.table({"id": [None, 1, 3], "n": [20, 21, 22]})
    table = rewritten(tmp_path, struct(id="long", n="long"), old, new)
    assert changed(spark, table, 0, columns=["n"], keys="id") == [
        *of(1, "delete", 12, 13),
        *of(1, "insert", 22),
        *of(1, "update_postimage", 20, 21),
        *of(1, "update_preimage", 10, 11),
    ]
    one = dv_spark.changes(spark, table, 0, keys=["id"]).where("n = 21")
    assert [row._change_type for row in one.collect()] == ["update_postimage"]


def test_columns_and_filters_reach_the_scans(spark, tmp_path):
    table = DeltaTable(tmp_path, struct(id="long", unwanted="long"))
    table.commit(add := table.file(ids(9), deleted=[0]))
    deleted = with_vector(add, table.vectors([0, 1, 5])[0])
    table.commit({"commitInfo": {"operation": "DELETE"}}, remove(add), deleted)
    table.commit(remove(deleted), table.file(ids(3, 9)))

    def plan_of(*ends):
        return physical_plan(dv_spark.changes(spark, table, *ends).where("id > 3").select("id"))

    assert not re.search("unwanted|Exchange|Filter \\(", plan_of(0, 1))
    assert "id > 3" in plan_of(0, 1)
    assert "id > 3" in plan_of(1, 2)
