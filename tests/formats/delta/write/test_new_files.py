"""What a table asks of new data files, and how its log describes them."""

import json
from dataclasses import replace
from datetime import date, datetime, timezone
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from dv_spark import ConfigError, DvError
from dv_spark.model.pending_change import Change
from tests.support.delta import field, ids, struct
from tests.support.delta_transactions import (
    PURGE,
    append,
    begin,
    built,
    creating,
    logged,
    numbered,
    removal,
    written,
)
from tests.support.reading import live_ids


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("string", {"a/b %é": "a/b %é", "null": "null", "": None}),
        ("binary", {b"\x01\xc3\xa9": "\x01é", b"": None}),
        ("boolean", {True: "true", False: "false"}),
        ("long", {-(2**63): "-9223372036854775808"}),
        ("decimal(20,12)", {Decimal(0): "0.000000000000", Decimal("-1.5"): "-1.500000000000"}),
        ("float", {0.1: "0.1", 1e10: "1.0E10", -0.0: "-0.0", float("-inf"): "-Infinity"}),
        ("double", {2.0: "2.0", 1.25e-7: "1.25E-7", float("nan"): "NaN"}),
        ("date", {date(1, 2, 3): "0001-02-03"}),
        ("timestamp", {datetime(1969, 1, 2, tzinfo=timezone.utc): "1969-01-02T00:00:00.000000Z"}),
        (
            "timestamp_ntz",
            {
                datetime(2020, 1, 10): "2020-01-10 00:00:00",
                datetime(2020, 1, 1, 0, 0, 0, 120): "2020-01-01 00:00:00.00012",
            },
        ),
    ],
)
def test_partition_values_are_spelt_as_the_protocol_says(tmp_path, kind, texts):
    transaction = creating(tmp_path, struct(p=kind, id="long"), ["P"])
    append(transaction, [{"p": value, "id": n} for n, value in enumerate([None, *texts])])
    adds = logged(tmp_path, 0, "add")
    assert [add["partitionValues"] for add in adds] == [{"p": t} for t in [None, *texts.values()]]
    assert transaction.row_rules().never_empty == ({"p"} if None in texts.values() else set())
    assert pq.read_schema(tmp_path / adds[0]["path"]).names == ["id"]
    assert live_ids(tmp_path) == list(range(len(texts) + 1))


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [("binary", b"\xff", "UTF-8"), ("date", 3_000_000, "9999"), ("string", "", "required")],
)
def test_partition_values_that_the_log_cannot_hold(tmp_path, kind, value, message):
    schema = struct(field("p", kind) | {"nullable": False}, id="long")
    with pytest.raises(ConfigError, match=message):
        written(begin(built(tmp_path, schema, ["p"]).commit()), [{"p": value, "id": 1}])


def test_statistics(tmp_path):
    inner = struct(at="timestamp", day="date")
    schema = struct(f="double", nan="double", d="decimal(38,2)", s=inner, b="boolean", old="date")
    at, big = datetime(1969, 1, 1, 0, 0, 0, 1999, timezone.utc), Decimal("9" * 36 + ".01")
    first = {"f": 0.1, "nan": 1.0, "d": big, "s": {"at": at, "day": date(2020, 1, 2)}, "b": True}
    append(creating(tmp_path, schema), [first, {"nan": float("nan"), "old": date(1500, 1, 1)}])
    (add,) = logged(tmp_path, 0, "add")
    bounds = {"f": Decimal("0.1"), "d": big}
    bounds["s"] = {"at": "1969-01-01T00:00:00.001Z", "day": "2020-01-02"}
    assert json.loads(add["stats"], parse_float=Decimal) == {
        "numRecords": 2,
        "minValues": bounds,
        "maxValues": bounds,
        "nullCount": {"f": 1, "nan": 0, "d": 1, "s": {"at": 1, "day": 1}, "b": 1, "old": 1},
        "tightBounds": True,
    }


@pytest.mark.parametrize(
    ("properties", "measured"),
    [
        ({}, "a s.x s.y.z z"),
        ({"delta.dataSkippingNumIndexedCols": "2"}, "a s.x z"),
        ({"delta.dataSkippingNumIndexedCols": "0"}, "z"),
        ({"delta.dataSkippingStatsColumns": "S"}, "s.x s.y.z z"),
        ({"delta.dataSkippingStatsColumns": "`s`.`y.z`, a"}, "a s.y.z z"),
    ],
)
def test_measured_columns(tmp_path, properties, measured):
    schema = struct(p="long", a="long", s=struct(x="long", **{"y.z": "long"}), z="long")
    state = json.dumps({"clusteringColumns": [["z"]]})
    table = built(tmp_path, schema, ["p"], ["clustering", "domainMetadata"], **properties)
    table.commit({"domainMetadata": {"domain": "delta.clustering", "configuration": state}})
    assert sorted(map(".".join, begin(table).new_file_rules().measured)) == measured.split()


def test_file_rules_follow_the_table_and_then_the_session(tmp_path):
    def rules(name, session=(), writers=(), **properties):
        table = built(tmp_path / name, struct(id="long", p="long"), ["p"], writers, **properties)
        found = begin(table.commit(), session_settings=dict(session)).new_file_rules(["P"])
        return found.target_bytes, found.compression, set(found.omitted)

    session = {"spark.sql.parquet.compression.codec": "GZIP"}
    session["spark.databricks.delta.optimize.maxFileSize"] = "1000"
    own = {"delta.targetFileSize": "2mb", "delta.parquet.compression.codec": "uncompressed"}
    assert rules("a") == (1 << 30, "snappy", {"p"})
    assert rules("b", session, ["materializePartitionColumns"]) == (1000, "gzip", set())
    assert rules("c", session, **own) == (2 << 20, "none", {"p"})
    with pytest.raises(ConfigError, match="targetFileSize"):
        rules("d", **{"delta.targetFileSize": "large"})
    with pytest.raises(ConfigError, match="other partitions"):
        begin(tmp_path / "a").new_file_rules([])


def test_a_bound_of_zero_has_no_sign(tmp_path):
    append(creating(tmp_path, struct(x="double")), [{"x": 0.0}, {"x": 1.0}])
    assert '"minValues":{"x":0.0}' in logged(tmp_path, 0, "add")[0]["stats"]


def test_an_update_needs_its_change_data_and_counts_truly(tmp_path):
    table = built(tmp_path, writers=["changeDataFeed"], **{"delta.enableChangeDataFeed": "true"})
    transaction = begin(table.commit(old := table.file(ids(1))))
    assert transaction.new_file_rules().change_data_folder == f"{table}/_change_data"
    assert begin(table, PURGE).new_file_rules().change_data_folder is None
    change = Change(removed=[removal(table, old)], files=numbered(transaction, 0, 1))
    with pytest.raises(DvError, match="change feed"):
        transaction.commit(change)
    images = replace(change.files[0], path=f"{table}/_change_data/a b.parquet")
    begin(table).commit(replace(change, change_data=[images]))
    action = {"path": "_change_data/a%20b.parquet", "partitionValues": {}, "size": images.size}
    assert logged(table, 1, "cdc") == [{**action, "dataChange": False}]
    metrics = logged(table, 1, "commitInfo")[0]["operationMetrics"]
    assert (metrics["numOutputRows"], metrics["numDeletedRows"]) == ("2", "1")
    assert "numTargetRowsUpdated" not in metrics
    append(begin(table), [{"id": 5}])
    metrics = logged(table, 2, "commitInfo")[0]["operationMetrics"]
    counts = [metrics[f"numTargetRows{kind}"] for kind in ("Inserted", "Updated", "Deleted")]
    assert counts == ["1", "0", "0"]
