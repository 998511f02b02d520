"""What a writer copies from the log, and the tables that it must leave alone."""

import json
import uuid
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from dv_spark import CommitConflictError, ConfigError, UnsupportedTableError
from dv_spark.formats.delta.metadata.actions import LogFile
from dv_spark.formats.delta.write.file_actions import replacing
from dv_spark.formats.delta.write.writer_protocol import enabling_actions
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.pending_change import NewDeletes
from dv_spark.model.transaction import Intent, Operation
from dv_spark.model.user_filters import parse_filters
from dv_spark.planning.table_view import open_table
from tests.support.delta import DeltaTable, field, ids, inline, remove, struct, with_vector


def snapshot_of(table):
    return open_table(TableRequest(table)).snapshot


def readded(table, snapshot=None):
    """The remove and the add that give the table's first file a new vector, as JSON has them."""
    path = f"{table}/part-00001.parquet"
    vector = f"deletion_vector_{uuid.uuid4()}.bin"
    add = (snapshot or snapshot_of(table)).replay.add_actions([path])[path]
    actions = replacing(add, NewDeletes(path, path, 5, 2, 1, False, vector, 1, 44), 0)
    old, new = json.loads(json.dumps(actions, allow_nan=False))
    return old["remove"], new["add"]


def upgraded(table):
    snapshot = snapshot_of(table)
    snapshot.begin(Intent(Operation.DELETE, upgrade=True))
    replay = snapshot.replay
    actions = enabling_actions(str(table), replay.protocol, replay.metadata, True)
    return {kind: action[kind] for action in json.loads(json.dumps(actions)) for kind in action}


def legacy(root, schema=None, versions=(1, 2), **properties):
    table = DeltaTable(root, schema, properties={"owner": "me", **properties})
    table.protocol = dict(zip(("minReaderVersion", "minWriterVersion"), versions, strict=True))
    return table


@pytest.mark.parametrize("source", ["commit", "checkpoint", "sidecar"])
def test_unknown_fields_are_kept(tmp_path, source):
    table = legacy(tmp_path, unset=None)
    table.protocol["future"] = {"levels": [1, 2]}
    table.metadata |= {"future": {"on": True}, "name": "orders"}
    table.metadata["format"]["options"] = {"k": "v"}
    add = table.file(ids(5), {0})
    foreign = {"tags": {"a": None, "b": "c"}, "baseRowId": 0, "future": {"x": [1.5, None], "y": ""}}
    stats = '{"numRecords":5,"future":[{"n":0.12345678901234567890123}],"other":null'
    add["add"] |= {**foreign, "stats": stats + "}"}
    table.commit(add)
    if source != "commit":
        table.checkpoint(*table.state, table.sidecar(add) if source == "sidecar" else add)
        table.commit_file(0).unlink()

    old, new = readded(table)
    assert old["deletionVector"] == add["add"]["deletionVector"] != new["deletionVector"]
    changed = {"deletionVector": new["deletionVector"], "stats": stats + ',"tightBounds":false}'}
    assert new == add["add"] | changed
    actions = upgraded(table)
    assert actions["protocol"]["future"] == {"levels": [1, 2]}
    configuration = {"owner": "me", "unset": None, "delta.enableDeletionVectors": "true"}
    assert actions["metaData"] == table.metadata | {"configuration": configuration}


def test_unknown_checkpoint_fields_of_types_that_json_lacks(tmp_path):
    table = DeltaTable(tmp_path)
    add = table.file(ids(5))
    table.commit(add)
    add["add"] |= {"m": {"k": None}, "b": b"hi", "t": 1, "d": date(2020, 1, 2)}
    types = {"m": pa.map_(pa.string(), pa.int32()), "t": pa.timestamp("ms", "UTC")}
    table.checkpoint(*table.state, add, **types)
    expected = [{"k": None}, "aGk=", "1970-01-01T00:00:00.001Z", "2020-01-02"]
    assert [readded(table)[1][name] for name in "mbtd"] == expected


MOMENT = datetime(2020, 1, 2, 3, 4, 5, 6001)
WIDE = Decimal("0.12345678901234567890123456789012345678")


@pytest.mark.parametrize(
    ("kind", "stored", "value", "lower", "upper"),
    [
        ("long", pa.int64(), 2**63 - 1, 2**63 - 1, 2**63 - 1),
        ("integer", pa.int32(), 0, 0, 0),
        ("boolean", pa.bool_(), False, False, False),
        ("string", pa.string(), '"é\n', '"é\n', '"é\n'),
        ("string", pa.binary(), b"\xff", None, None),
        ("binary", pa.binary(), b"a", None, None),
        ("decimal(38,38)", pa.decimal128(38, 38), WIDE, WIDE, WIDE),
        ("double", pa.float32(), 0.1, *[Decimal("0.10000000149011612")] * 2),
        ("double", pa.float64(), float("nan"), "NaN", "NaN"),
        ("float", pa.float32(), float("-inf"), "-Infinity", "-Infinity"),
        ("date", pa.date32(), date(9999, 12, 31), "9999-12-31", "9999-12-31"),
        ("date", pa.date32(), date(1500, 1, 1), None, "1900-01-01"),
        ("date", pa.date32(), 3_000_000, None, None),
        ("timestamp_ntz", pa.date32(), 1, *["1970-01-02T00:00:00.000"] * 2),
        ("timestamp", pa.timestamp("ms", "UTC"), 5, *["1970-01-01T00:00:00.005Z"] * 2),
        (
            *("timestamp", pa.timestamp("us"), MOMENT),
            *("2020-01-02T03:04:05.006Z", "2020-01-02T03:04:05.007Z"),
        ),
        (
            *("timestamp_ntz", pa.timestamp("ns"), -1),
            *("1969-12-31T23:59:59.999", "1970-01-01T00:00:00.000"),
        ),
        ("timestamp", pa.timestamp("us"), datetime.max, "9999-12-31T23:59:59.999Z", None),
        ("timestamp", pa.timestamp("us"), 2**63 - 1, None, None),
        ("timestamp", pa.timestamp("us"), -(2**63), None, "1900-01-01T00:00:00.000Z"),
    ],
)
def test_bounds_from_stats_parsed(tmp_path, kind, stored, value, lower, upper):
    table = DeltaTable(tmp_path, struct(s=struct(c=kind)))
    add = table.file(ids(5), stats=None)
    table.commit(add)
    bounds, bounds_type = {"s": {"c": value}}, pa.struct({"s": pa.struct({"c": stored})})
    add["add"]["stats_parsed"] = {"numRecords": 5, "minValues": bounds, "maxValues": bounds}
    types = {"numRecords": pa.int64(), "minValues": bounds_type, "maxValues": bounds_type}
    table.checkpoint(*table.state, add, stats_parsed=pa.struct(types))
    new = readded(table)[1]
    sides = {"minValues": lower, "maxValues": upper}
    expected = {side: {"s": {"c": bound}} for side, bound in sides.items() if bound is not None}
    expected |= {"numRecords": 5, "tightBounds": False}
    assert json.loads(new["stats"], parse_float=Decimal) == expected
    assert "stats_parsed" not in new


@pytest.mark.parametrize(("tight", "nulls"), [(True, 5), (False, 4), (None, 4)])
def test_only_a_tight_null_count_can_mean_all_null(tmp_path, tight, nulls):
    table = DeltaTable(tmp_path)
    add = table.file(ids(5), {0}, stats=None)
    table.commit(add)
    add["add"]["stats_parsed"] = {"numRecords": 5, "nullCount": {"id": 4}, "tightBounds": tight}
    table.checkpoint(*table.state, add)
    assert json.loads(readded(table)[1]["stats"])["nullCount"] == {"id": nulls}


@pytest.mark.parametrize("order", [1, -1])
def test_the_live_one_of_two_adds_in_one_commit_is_copied(tmp_path, order):
    table = DeltaTable(tmp_path)
    dead = table.file(ids(5), {0})
    live = with_vector(dead, inline({1}))
    table.commit(*[dead, live][::order]).commit(remove(dead))
    assert readded(table)[0]["deletionVector"] == inline({1})


def test_a_writer_needs_only_the_log_file_that_added_its_file(tmp_path):
    table = DeltaTable(tmp_path)
    plain, other = table.file(ids(5)), table.file(ids(1))
    table.commit(plain, other).commit(remove(other))
    table.commit(remove(plain), with_vector(plain, inline({1}))).commit(other)
    snapshot = snapshot_of(table)
    for version in (0, 1, 3):
        table.commit_file(version).unlink()
    assert readded(table, snapshot)[0]["deletionVector"] == inline({1})
    table.commit_file(2).unlink()
    with pytest.raises(CommitConflictError, match="cleaned up"):
        readded(table, snapshot)


def test_row_ids_are_not_copied_while_row_tracking_is_being_dropped(tmp_path):
    table = DeltaTable(tmp_path, properties={"delta.rowTrackingSuspended": "true"})
    add = table.file(ids(5))
    add["add"] |= {"baseRowId": 7, "defaultRowCommitVersion": 0}
    assert not readded(table.commit(add))[1].keys() & {"baseRowId", "defaultRowCommitVersion"}


def test_the_files_that_later_commits_added(tmp_path):
    table = DeltaTable(tmp_path, struct(id="long", p="integer"), ["p"])
    first, second, third = (
        table.file(ids(1), partition={"p": p}, stats={"maxValues": {"id": top}})
        for p, top in [("1", 99), ("1", 5), ("2", 50)]
    )
    snapshot = snapshot_of(table.commit(first))
    table.commit(second, remove(first)).commit({"txn": {}}).commit(third, remove(second))
    commits = [LogFile(str(p), p.read_bytes()) for p in map(table.commit_file, (1, 2, 3))]

    def numbers(view, *filters):
        files = view.candidate_files(parse_filters(list(filters) or None, view.columns, "UTC"))
        return [int(path[-9]) for path in files["path"].to_pylist()]

    view = snapshot.added_by(commits)
    assert (numbers(view), numbers(snapshot)) == ([2, 3], [1])
    assert (numbers(view, ("p", "=", 1)), numbers(view, ("id", ">", 9))) == ([2], [3])
    for none in ([], commits[1:2]):
        assert numbers(snapshot.added_by(none), ("id", ">", 9)) == []


@pytest.mark.parametrize("is_on", ["true", "false"])
@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ("delta.compatibility.symlinkFormatManifest.enabled", "true", UnsupportedTableError),
        ("delta.compatibility.symlinkformatmanifest.enabled", "TRUE", UnsupportedTableError),
        ("delta.enableIcebergCompatV2", "true", UnsupportedTableError),
        ("delta.enableIcebergWriterCompatV1", "true", UnsupportedTableError),
        ("delta.universalformat.enabledformats", "hudi", UnsupportedTableError),
        ("delta.appendonly", "true", ConfigError),
    ],
)
def test_properties_that_forbid_vectors(tmp_path, key, value, error, is_on):
    properties = {key: value, "delta.enableDeletionVectors": is_on}
    table = DeltaTable(tmp_path, properties=properties).commit()
    with pytest.raises(error, match=key):
        upgraded(table)
    properties[key] = "" if value == "hudi" else "false"
    actions = upgraded(table.commit({"metaData": table.metadata}))
    assert list(actions) == ["metaData"] * (is_on == "false")


def test_an_upgrade_lists_the_features_in_use(tmp_path):
    strict = {**field("n", "long"), "nullable": False}
    schema = struct(field("g", "long", **{"delta.generationExpression": "1"}), s=struct(strict))
    properties = {"delta.enableChangeDataFeed": "true", "delta.constraints.c": "g > 0"}
    protocol = upgraded(legacy(tmp_path, schema, (1, 1), **properties).commit())["protocol"]
    assert protocol["readerFeatures"] == ["deletionVectors"]
    assert sorted(protocol["writerFeatures"]) == [
        *("changeDataFeed", "checkConstraints", "deletionVectors", "generatedColumns", "invariants")
    ]


def test_an_upgrade_does_not_turn_on_what_the_protocol_left_off(tmp_path):
    times = {"type": "array", "elementType": "timestamp_ntz", "containsNull": True}
    for feature, table in {
        "columnMapping": legacy(tmp_path / "a", **{"delta.columnMapping.mode": "name"}),
        "timestampNtz": legacy(tmp_path / "b", struct(t=times)),
    }.items():
        with pytest.raises(UnsupportedTableError, match=f"uses {feature} without"):
            upgraded(table.commit())
