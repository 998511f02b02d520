"""Statistics keep their values between the two forms that a checkpoint may give them."""

import json
import math
from datetime import date, datetime, timezone
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.support.checkpoints import actions_in, commit, remove_log_before
from tests.support.delta import DeltaTable, ids, struct

AS_JSON, AS_STRUCT = "delta.checkpoint.writeStatsAsJson", "delta.checkpoint.writeStatsAsStruct"
TEXT = 'a"\\\n\x00é "tightBounds":true'
SCHEMA = struct(
    **{"id": "long", "small": "byte", "text": "string", "money": "decimal(38,20)", "day": "date"},
    **{"at": "timestamp", "local": "timestamp_ntz", "ratio": "float", "s": struct(x="double")},
    p="integer",
)
MONEY = "123456789012345678.00000000000000000001"
BOUNDS = (
    f'{{"id":{2**63 - 1},"small":-3,"text":{json.dumps(TEXT)},"money":{MONEY},"day":"2024-02-29",'
    '"at":"2024-01-01T10:00:00.123Z","local":"2024-01-01T10:00:00.000","ratio":0.5,'
    '"s":{"x":1e300}}'
)
STATS = (
    f'{{"numRecords":5,"minValues":{BOUNDS},"maxValues":{BOUNDS},'
    '"nullCount":{"id":0,"s":{"x":2}},"tightBounds":false}'
)
TYPED = {"id": 2**63 - 1, "small": -3, "text": TEXT, "money": Decimal(MONEY), "ratio": 0.5}
TYPED |= {"day": date(2024, 2, 29), "local": datetime(2024, 1, 1, 10), "s": {"x": 1e300}}
TYPED |= {"at": datetime(2024, 1, 1, 10, 0, 0, 123000, timezone.utc)}


def table_with(root, properties, *stats, schema=SCHEMA):
    table = DeltaTable(root, schema, ["p"], [], {"delta.checkpointInterval": "1", **properties})
    adds = [table.file(ids(5), None, {"p": "7"}) for _ in stats]
    return table.commit(
        *({"add": a["add"] | {"stats": s}} for a, s in zip(adds, stats, strict=True))
    )


def exactly(text):
    return json.loads(text, parse_float=Decimal)


@pytest.mark.parametrize(
    ("properties", "fields"),
    [
        ({}, {"stats"}),
        ({AS_STRUCT: "true"}, {"stats", "stats_parsed", "partitionValues_parsed"}),
        ({AS_JSON: "false"}, {"stats_parsed", "partitionValues_parsed"}),
        ({AS_JSON: "false", AS_STRUCT: "false"}, set()),
    ],
)
def test_the_table_chooses_the_forms(tmp_path, properties, fields):
    table = table_with(tmp_path, properties, STATS)
    commit(table)
    (add,) = actions_in(table, 1)["add"]
    assert {name for name in add if name.startswith("stats") or "parsed" in name} == fields


def test_from_json_to_structs_and_back(tmp_path):
    table = table_with(tmp_path, {AS_JSON: "false"}, STATS, None)
    for version in (1, 2):
        commit(table)
        remove_log_before(table, version)
        add, bare = actions_in(table, version)["add"]
        assert add["partitionValues_parsed"] == {"p": 7} and "stats_parsed" not in bare
        assert add["stats_parsed"] == exactly(STATS) | {"minValues": TYPED, "maxValues": TYPED}
    table.metadata["configuration"][AS_JSON] = "true"
    commit(table, *table.state)
    add, bare = actions_in(table, 3)["add"]
    assert exactly(add["stats"]) == exactly(STATS) and "stats" not in bare


def test_an_odd_bound_is_left_out_and_costs_no_other_file_its_own(tmp_path):
    odd = '{"numRecords":5,"minValues":{"x":"NaN","d":"0001-01-01"},"maxValues":{"x":1.0}'
    plain = '{"numRecords":5,"minValues":{"x":2.0}}'
    schema = struct(x="double", d="date", p="integer")
    loose = odd + ',"tightBounds":false}'
    table = table_with(tmp_path, {AS_JSON: "false"}, loose, plain, schema=schema)
    commit(table)
    first, second = (add["stats_parsed"] for add in actions_in(table, 1)["add"])
    assert (first["minValues"], first["maxValues"], first["tightBounds"]) == ({}, {}, False)
    assert (second["minValues"], second["numRecords"]) == ({"x": 2.0}, 5)


def test_another_writers_structs_become_safe_json(tmp_path):
    schema = struct(at="timestamp", day="date", ratio="float", wide="timestamp_ntz")
    table = DeltaTable(tmp_path, schema, properties={"delta.checkpointInterval": "1"})
    add = table.file(ids(5), {0}, stats=None)
    values = {"at": datetime(1969, 12, 31, 23, 59, 59, 999_500), "day": date(1500, 1, 1)}
    values |= {"ratio": 0.1, "wide": date(2020, 1, 1)}
    bounds = pa.struct(
        {"at": pa.timestamp("us"), "day": pa.date32(), "ratio": pa.float32(), "wide": pa.date32()}
    )
    add["add"]["stats_parsed"] = {"numRecords": 5, "minValues": values, "maxValues": values}
    kind = pa.struct({"numRecords": pa.int64(), "minValues": bounds, "maxValues": bounds})
    table.commit().checkpoint(*table.state, add, stats_parsed=kind)
    commit(table)
    shared = {"ratio": 0.10000000149011612, "wide": "2020-01-01T00:00:00.000"}
    assert json.loads(actions_in(table, 1)["add"][0]["stats"]) == {
        "numRecords": 5,
        "minValues": {"at": "1969-12-31T23:59:59.999Z", **shared},
        "maxValues": {"at": "1970-01-01T00:00:00.000Z", "day": "1900-01-01", **shared},
        "tightBounds": False,
    }


def test_whole_decimals_beside_a_bound_that_is_no_number(tmp_path):
    stats = '{"numRecords":5,"minValues":{"n":7,"x":1.5},"maxValues":{"n":9,"x":"Infinity"}}'
    schema = struct(n="decimal(10,0)", x="double", p="integer")
    commit(table := table_with(tmp_path, {AS_STRUCT: "true"}, stats, schema=schema))
    (add,) = actions_in(table, 1)["add"]
    assert (add["stats"], add["stats_parsed"]["minValues"]["x"]) == (stats, 1.5)
    assert add["stats_parsed"]["maxValues"] == {"n": 9, "x": math.inf}


def test_a_nan_costs_no_other_column_its_bounds(tmp_path):
    exact = "0.123456789012345678901234567891"
    low = f'{{"n":{exact},"long":1.234,"wide":100,"x":1.5,"y":2.5}}'
    stats = f'{{"numRecords":5,"minValues":{low},"maxValues":{{"x":"NaN"}}}}'
    narrow = dict.fromkeys(("long", "wide"), "decimal(4,2)")
    schema = struct(n="decimal(38,30)", **narrow, x="double", y="float", p="integer")
    commit(table := table_with(tmp_path, {AS_JSON: "false"}, stats, schema=schema))
    (add,) = actions_in(table, 1)["add"]
    assert add["stats_parsed"]["minValues"] == {"n": Decimal(exact), "x": 1.5, "y": 2.5}
    assert math.isnan(add["stats_parsed"]["maxValues"]["x"])


def test_a_user_defined_type_counts_as_one_column(tmp_path):
    point = {"type": "udt", "class": "a.Point", "sqlType": struct(x="double", y="double")}
    stats = '{"numRecords":5,"minValues":{"id":1},"nullCount":{"at":2,"id":0}}'
    properties = {AS_JSON: "false", "delta.dataSkippingNumIndexedCols": "2"}
    schema = struct(at=point, id="long", p="integer")
    commit(table := table_with(tmp_path, properties, stats, schema=schema))
    assert actions_in(table, 1)["add"][0]["stats_parsed"] == json.loads(stats) | {"maxValues": {}}
