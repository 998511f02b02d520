"""Upserts, purges and new tables, driven without Spark."""

import json
import time
import uuid
from dataclasses import replace
from datetime import date, datetime, timezone
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dv_spark import ConfigError, DvError, UnsupportedTableError
from dv_spark.execution.scan import scan_batches
from dv_spark.execution.write.data_files import Layout, with_partitions, write_files
from dv_spark.execution.write.delete_files import Destination
from dv_spark.formats.delta.opening import absent_at
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.delete_files import DeleteKind
from dv_spark.model.pending_change import Batch, Change, NewDeletes, RemovedFile
from dv_spark.model.predicates import TRUE
from dv_spark.model.schema import arrow_schema
from dv_spark.model.schema_changes import AddedField, Widened
from dv_spark.model.transaction import Committed, Conflict, Intent, Operation
from dv_spark.options import Settings
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import TableView
from tests.support.delta import DeltaTable, field, ids, remove, struct, with_vector
from tests.support.reading import live_ids, read_all
from tests.support.writing import listing

UPSERT, PURGE, DELETE = Operation.UPSERT, Operation.PURGE, Operation.DELETE
DEFAULTS = "spark.databricks.delta.properties.defaults."
TRACKED = {
    "delta.enableRowTracking": "true",
    "delta.rowTracking.materializedRowIdColumnName": "_row-id",
    "delta.rowTracking.materializedRowCommitVersionColumnName": "_row-version",
}


def built(root, schema=None, partition_by=(), writers=(), both=(), **properties):
    properties = {"delta.enableDeletionVectors": "true", **properties}
    table = DeltaTable(root, schema, partition_by, both, properties)
    table.protocol["writerFeatures"] = [*table.protocol["writerFeatures"], *writers]
    return table


def begin(table, operation=UPSERT, **intent):
    return open_snapshot(TableRequest(table)).begin(Intent(operation, **intent))


def creating(root, schema, partition_by=(), **defaults):
    intent = Intent(UPSERT, session_settings={DEFAULTS + k: v for k, v in defaults.items()})
    return absent_at(TableRequest(root), str(root)).begin(schema, partition_by, intent)


def written(transaction, rows):
    """`rows` are dictionaries, in the order of their partitions."""
    columns, partitioner = transaction.columns, transaction.partitioner()
    batches = [pa.RecordBatch.from_pylist(rows, arrow_schema(columns))]
    layout = Layout(Destination.of(transaction, False), columns, transaction.new_file_rules())
    batches = with_partitions(partitioner, batches) if partitioner else batches
    return list(write_files(layout, batches))


def numbered(transaction, *numbers):
    return written(transaction, [{"id": n} for n in numbers])


def append(transaction, rows):
    outcome = transaction.commit(Change(files=written(transaction, rows)))
    assert isinstance(outcome, Committed)
    return outcome.version


def removal(table, add):
    path = f"{table}/{add['add']['path']}"
    return RemovedFile(path, path, 1, "deletionVector" in add["add"])


def logged(table, version, kind):
    with open(f"{table}/_delta_log/{version:020}.json") as file:
        return [line[kind] for line in map(json.loads, file) if kind in line]


def moving(*actions):
    return [{k: {**action, "dataChange": False} for k, action in each.items()} for each in actions]


def mark(highest):
    state = json.dumps({"rowIdHighWaterMark": highest})
    action = {"domain": "delta.rowTracking", "configuration": state, "removed": False}
    return {"domainMetadata": action}


def with_ids(add, first, version):
    return {"add": {**add["add"], "baseRowId": first, "defaultRowCommitVersion": version}}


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


def txn(app, version, age_s=0):
    updated = int((time.time() - age_s) * 1000)
    return {"txn": {"appId": app, "version": version, "lastUpdated": updated}}


@pytest.mark.parametrize("holder", ["commits", "parquet", "v2.json", "v2.parquet", "compacted"])
def test_the_last_batch_is_found_wherever_the_log_holds_it(tmp_path, holder):
    retention = {"delta.setTransactionRetentionDuration": "interval 1 hour 30 minutes"}
    table = built(tmp_path, both=["v2Checkpoint"], **retention)
    kept = [txn("a", 7, 5000), txn("old", 1, 5500), txn("b", 1)]
    table.commit(txn("a", 9)).commit(*kept)
    state = [*table.state, *kept]
    if holder == "compacted":
        name = f"{0:020}.{1:020}.compacted.json"
        (table.log / name).write_text("".join(json.dumps(each) + "\n" for each in state))
    elif holder != "commits":
        ending = holder.replace("v2", str(uuid.uuid4()))
        table.checkpoint(*state, {"checkpointMetadata": {"version": 1}}, ending=ending)
    for version in (0, 1) if holder != "commits" else ():
        table.commit_file(version).unlink()
    for version in range(2, 9):
        table.commit(txn("b", version))
    transaction = begin(table)
    assert [transaction.last_batch(app) for app in ("a", "b", "old", "c")] == [7, 8, None, None]
    transaction.commit(Change(batch=Batch("c", 0)))
    assert begin(table).last_batch("c") == 0


def test_row_ids_are_read_from_checkpoints_commits_and_files(tmp_path):
    table = built(tmp_path, writers=["rowTracking", "domainMetadata"], **TRACKED)
    first = with_ids(table.file(ids(3), deleted=[1]), 10, 0)
    gone = with_ids(table.file(ids(9)), 50, 0)
    table.commit(gone, first, mark(58)).checkpoint(*table.state, gone, first, mark(58))
    kept = pa.table({"id": [3, 4], "_row-id": [7, None], "_row-version": [0, None]})
    table.commit(remove(gone), with_ids(table.file(kept), 59, 1), mark(60))
    transaction = begin(table, PURGE)
    snapshot = transaction.snapshot
    columns = snapshot.columns + transaction.new_file_rules().row_id_columns
    query = Query.of(TableView(snapshot, columns, TRUE, "UTC", TableRequest(table)), Settings())
    rows = pa.Table.from_batches(scan_batches(query.spec, query.files)).to_pylist()
    found = sorted(tuple(row.values()) for row in rows)
    assert found == [(0, 10, 0), (2, 12, 0), (3, 7, 0), (4, 60, 1)]


def test_row_ids_and_commit_times_are_assigned_again_after_a_lost_race(tmp_path):
    properties = {**TRACKED, "delta.enableInCommitTimestamps": "true"}
    features = ["rowTracking", "domainMetadata", "inCommitTimestamp"]
    table, future = built(tmp_path, writers=features, **properties), 1 << 42
    table.commit({"commitInfo": {"inCommitTimestamp": 1}}, mark(4))
    transaction = begin(table)
    files = numbered(transaction, 1, 2) + numbered(transaction, 3)
    rival = with_ids(table.file(ids(5, 10)), 5, 1)
    table.commit({"commitInfo": {"inCommitTimestamp": future}}, rival, mark(9))
    assert transaction.commit(Change(files=files, in_appended=lambda _: [])).version == 2
    adds, (info,) = logged(table, 2, "add"), logged(table, 2, "commitInfo")
    assert [(a["baseRowId"], a["defaultRowCommitVersion"]) for a in adds] == [(10, 2), (12, 2)]
    (domain,) = logged(table, 2, "domainMetadata")
    assert json.loads(domain["configuration"]) == {"rowIdHighWaterMark": 12}
    assert info["inCommitTimestamp"] == future + 1


@pytest.mark.parametrize("is_suspended", [False, True])
def test_ids_that_are_only_supported_are_fresh_and_not_called_preserved(tmp_path, is_suspended):
    suspended = {"delta.rowTrackingSuspended": str(is_suspended)}
    table = built(tmp_path, writers=["rowTracking", "domainMetadata"], **suspended)
    transaction = begin(table.commit(old := table.file(ids(2), deleted=[0])), PURGE)
    assert transaction.new_file_rules().row_id_columns == ()
    transaction.commit(Change(removed=[removal(table, old)], files=numbered(transaction, 1)))
    assert logged(table, 1, "add")[0].get("baseRowId") == (None if is_suspended else 0)
    assert logged(table, 1, "commitInfo")[0]["tags"] == {"delta.rowTracking.preserved": "false"}


def test_a_purge_changes_no_data_and_keeps_the_spelling_of_partitions(tmp_path):
    table = built(tmp_path, struct(id="long", p="timestamp"), ["p"], **{"delta.appendOnly": "true"})
    texts = ["2020-01-01 00:00:00", "2020-01-01T00:00:00Z", "", None, "2020-01-01 00:00:00"]
    adds = [table.file(ids(3), deleted=[0], partition={"p": text}) for text in texts]
    transaction = begin(table.commit(*adds), PURGE)
    groups = transaction.partitions_of(transaction.snapshot.files().take([4, 3, 2, 1, 0]))
    assert [groups.index(group) for group in groups] == [0, 1, 1, 3, 0]
    old, (file,) = removal(table, adds[0]), numbered(transaction, 1, 2)
    transaction.commit(Change(removed=[old], files=[replace(file, beside=old.data_file)]))
    (added,), (removed,) = logged(table, 1, "add"), logged(table, 1, "remove")
    assert (added["dataChange"], removed["dataChange"]) == (False, False)
    assert added["partitionValues"] == {"p": texts[0]}
    assert removed["deletionVector"] == adds[0]["add"]["deletionVector"]
    assert logged(table, 1, "commitInfo")[0]["operation"] == "REORG"


def test_a_purge_asks_for_no_upgrade(tmp_path):
    table = DeltaTable(tmp_path, properties={"owner": "me"})
    table.protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
    assert not begin(table.commit(table.file(ids(3))), PURGE).snapshot.has_deletes
    with pytest.raises(ConfigError, match="upgrade=True"):
        begin(table)


def test_a_purged_file_may_come_with_a_vector(tmp_path):
    table = built(tmp_path)
    transaction = begin(table.commit(old := table.file(ids(4), deleted=[0])), PURGE)
    (file,), (vector,) = numbered(transaction, 1, 2, 3), table.vectors([1])
    place = str(table.last_vector_file), vector["offset"], vector["sizeInBytes"] + 8
    file = replace(file, deletes=NewDeletes(file.path, file.path, 3, 1, 1, False, *place))
    transaction.commit(Change(removed=[removal(table, old)], files=[file]))
    assert live_ids(table) == [1, 3]
    assert json.loads(logged(table, 1, "add")[0]["stats"])["tightBounds"] is False


def test_a_bound_of_zero_has_no_sign(tmp_path):
    append(creating(tmp_path, struct(x="double")), [{"x": 0.0}, {"x": 1.0}])
    assert '"minValues":{"x":0.0}' in logged(tmp_path, 0, "add")[0]["stats"]


@pytest.mark.parametrize("is_on", [True, False])
def test_a_purge_may_write_vectors_only_where_they_are_on(tmp_path, is_on):
    table = built(tmp_path, **{"delta.enableDeletionVectors": str(is_on)})
    assert begin(table.commit(), PURGE).takes_deletes_of_new_files == is_on


def deleting_in(table, add):
    return [remove(add), with_vector(add, table.vectors([0, 1])[0])]


def respelt(table, add):
    return {"add": {**add["add"], "path": f"file:{table}/{add['add']['path']}"}}


# Each rival's commit, from the table, our file and another, and then who passes it.
RIVALS = {
    "append": (lambda t, ours, other: [t.file(ids(20, 22))], "purge upsert delete"),
    "delete elsewhere": (lambda t, ours, other: deleting_in(t, other), "purge"),
    "delete in ours": (lambda t, ours, other: deleting_in(t, ours), ""),
    "removal of ours": (lambda t, ours, other: [remove(respelt(t, ours))], ""),
    "rewrite elsewhere": (
        lambda t, ours, other: moving(remove(other), t.file(ids(10, 13))),
        "purge upsert delete",
    ),
    "rewrite of ours": (lambda t, ours, other: moving(remove(ours), t.file(ids(1, 3))), ""),
    "same application": (lambda t, ours, other: [txn("app", 0)], "purge delete"),
    "other application": (lambda t, ours, other: [txn("other", 0)], "purge upsert delete"),
    "metadata": (lambda t, ours, other: t.state[1:], ""),
    "protocol": (lambda t, ours, other: t.state[:1], ""),
}


@pytest.mark.parametrize("rival", RIVALS)
@pytest.mark.parametrize("operation", [PURGE, UPSERT, DELETE])
def test_conflicts(tmp_path, operation, rival):
    table = built(tmp_path)
    ours, other = table.file(ids(3), deleted=[0]), table.file(ids(10, 13))
    transaction = begin(table.commit(ours, other), operation)
    actions, passing = RIVALS[rival]
    table.commit(*actions(table, ours, other))
    before, rows = listing(table), live_ids(table)
    change = Change(
        removed=[removal(table, ours)],
        files=[] if operation is DELETE else numbered(transaction, 1, 2),
        batch=Batch("app", 1) if operation is UPSERT else None,
        in_appended=lambda _: None if operation is PURGE else [],
    )
    outcome = transaction.commit(change)
    if operation.name.lower() in passing:
        assert outcome.version == 2
        assert live_ids(table) == (rows[2:] if operation is DELETE else rows)
    else:
        assert isinstance(outcome, Conflict)
        assert listing(table) == before


def test_a_delete_does_not_follow_appended_rows_into_a_file_that_has_left(tmp_path):
    table = built(tmp_path)
    transaction = begin(table.commit(ours := table.file(ids(3))), DELETE)
    table.commit(late := table.file(ids(5, 7))).commit(*moving(remove(late), table.file(ids(5, 7))))
    change = Change(removed=[removal(table, ours)], in_appended=lambda _: [removal(table, late)])
    assert isinstance(transaction.commit(change), Conflict)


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


def test_a_new_table_gets_the_features_that_it_needs(tmp_path):
    nested = {"type": "array", "elementType": struct(at="timestamp_ntz"), "containsNull": False}
    schema = struct(field("my id", "long", comment="key", other=1), times=nested)
    transaction = creating(tmp_path, schema, enablerowtracking="true", checkpointInterval="5")
    assert (transaction.snapshot.file_count, transaction.last_batch("app")) == (0, None)
    assert not listing(tmp_path)
    assert append(transaction, [{"my id": 1}]) == 0
    (protocol,), (metadata,) = logged(tmp_path, 0, "protocol"), logged(tmp_path, 0, "metaData")
    readers = {"deletionVectors", "columnMapping", "timestampNtz"}
    assert set(protocol["readerFeatures"]) == readers
    assert set(protocol["writerFeatures"]) == readers | {"rowTracking", "domainMetadata"}
    assert metadata["configuration"]["delta.columnMapping.maxColumnId"] == "3"
    assert metadata["configuration"]["delta.checkpointInterval"] == "5"
    assert read_all(tmp_path).to_pylist() == [{"my id": 1, "times": None}]


@pytest.mark.parametrize(
    ("schema", "partition_by", "defaults", "message"),
    [
        (struct(id="long", ID="long"), [], {}, "Two columns"),
        (struct(id="long", v="void"), [], {}, "type void"),
        (struct(id="long"), ["id"], {}, "not in partition_by"),
        (struct(id="long"), ["bucket(4, id)"], {}, "no transforms"),
        (struct(id="long", s=struct(a="long")), ["s"], {}, "nested"),
        (struct(_change_type="long"), [], {"enableChangeDataFeed": "true"}, "feed"),
        (struct(**{"a b": "long"}), [], {"columnMapping.mode": "none"}, "column mapping"),
        (struct(id="long"), [], {"enableIcebergCompatV2": "true"}, "enableIcebergCompatV2"),
        (struct(id="long"), [], {"enableDeletionVectors": "false"}, "enableDeletionVectors"),
        (struct(id="long"), [], {"logRetentionDuration": "long"}, "logRetentionDuration"),
    ],
)
def test_tables_that_are_not_created(tmp_path, schema, partition_by, defaults, message):
    with pytest.raises(DvError, match=message):
        creating(tmp_path, schema, partition_by, **defaults)


@pytest.mark.parametrize(
    "name",
    [
        "part-0.parquet",
        "p=1/a.parquet",
        f"deletion_vector_{uuid.UUID(int=7)}.bin",
        "_delta_log/_last_checkpoint",
    ],
)
def test_a_folder_with_other_files_gets_no_table(tmp_path, name):
    numbered(creating(tmp_path, struct(id="long")), 1)
    creating(tmp_path, struct(id="long"))
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(ConfigError, match=name.partition("/")[0]):
        creating(tmp_path, struct(id="long"))


@pytest.mark.parametrize("begins_late", [False, True])
def test_the_second_to_create_a_table_meets_a_conflict(tmp_path, begins_late):
    early = creating(tmp_path, struct(id="long"))
    table = built(tmp_path)
    before = listing(table.commit(table.file(ids(2))))
    transaction = creating(tmp_path, struct(id="long")) if begins_late else early
    assert isinstance(transaction.commit(Change(files=numbered(transaction, 5))), Conflict)
    assert listing(table) == before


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


IDENTITY = struct(field("id", "long", **{"delta.identity.start": 1}))
COLLATED = struct(field("id", "string", __COLLATIONS={"id": "spark.UTF8_LCASE"}))
SHREDDED = {"delta.enableVariantShredding": "true"}
ENCRYPTED = {"spark.hadoop.parquet.crypto.factory.class": "a.Factory"}


@pytest.mark.parametrize(
    ("table", "intent", "refused", "message"),
    [
        ({"schema": IDENTITY}, {}, [UPSERT], "identity"),
        ({"schema": COLLATED}, {}, [UPSERT], "collation"),
        ({"schema": struct(v="variant"), **SHREDDED}, {}, [PURGE], "shred"),
        ({"delta.appendOnly": "true"}, {}, [UPSERT, DELETE], "append-only"),
        ({"writers": ["icebergCompatV3"]}, {}, [UPSERT, DELETE, PURGE], "icebergCompatV3"),
        ({"delta.universalFormat.enabledFormats": "hudi"}, {}, [UPSERT, DELETE, PURGE], "UniForm"),
        ({}, {"delete_kind": DeleteKind.POSITION}, [UPSERT, DELETE], 'delete_mode="pos"'),
        ({}, {"session_settings": ENCRYPTED}, [UPSERT, PURGE], "encrypted"),
    ],
)
def test_each_operation_is_refused_for_its_own_duties(tmp_path, table, intent, refused, message):
    built(tmp_path, **table).commit()
    for operation in (UPSERT, DELETE, PURGE):
        if operation in refused:
            with pytest.raises((ConfigError, UnsupportedTableError), match=message):
                begin(tmp_path, operation, **intent)
        else:
            begin(tmp_path, operation, **intent)
