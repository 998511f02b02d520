"""What a checkpoint holds, when it is written, and when it is not."""

import json
import random
import time
from urllib.parse import quote

import pytest

from dv_spark import DvError
from dv_spark.formats.delta.checkpoints import reconciling, schedule, state, writer
from dv_spark.formats.delta.metadata import large_file, replay
from dv_spark.storage import writing
from dv_spark.storage.backends.disk import DiskBackend
from tests.support.checkpoints import (
    actions_in,
    checkpoint_versions,
    commit,
    last_checkpoint,
    remove_log_before,
    snapshot_of,
)
from tests.support.delta import DeltaTable, ids, inline, remove, struct, with_vector, write_actions
from tests.support.reading import live_ids
from tests.support.s3 import storage_options
from tests.support.writing import listing

HOUR = 3_600_000
NOW = int(time.time() * 1000)
policies = pytest.mark.parametrize("policy", ["classic", "v2"])


def new_table(root, interval=1, policy="classic", schema=None, partition_by=(), **properties):
    properties = {"checkpointInterval": str(interval), "checkpointPolicy": policy, **properties}
    properties = {f"delta.{key}": value for key, value in properties.items()}
    return DeltaTable(root, schema, partition_by, ["v2Checkpoint"], properties)


def removed(add, hours_ago=0):
    return {"remove": remove(add)["remove"] | {"deletionTimestamp": NOW - hours_ago * HOUR}}


def as_stored(*actions):
    bodies = (body | {"dataChange": False} for action in actions for body in action.values())
    return in_order(bodies)


def in_order(bodies):
    return sorted(bodies, key=lambda body: json.dumps(body, sort_keys=True))


def test_one_is_written_at_each_multiple_of_the_interval(tmp_path, log_reads):
    table = DeltaTable(tmp_path).commit()
    for version in range(1, 22):
        before = snapshot_of(table)
        table.commit(table.file(ids(version, version + 1)))
        log_reads.fetched.clear(), log_reads.listed.clear()
        schedule.after_commit(before, version)
        assert bool(log_reads.fetched or log_reads.listed) == (version in (10, 20))
    assert checkpoint_versions(table) == [10, 20]
    size = (table.log / f"{20:020}.checkpoint.parquet").stat().st_size
    hint = {"version": 20, "size": 22, "sizeInBytes": size, "numOfAddFiles": 20}
    assert last_checkpoint(table) == hint
    remove_log_before(table, 20)
    assert live_ids(table) == list(range(1, 22))


def test_one_that_its_writer_never_wrote_is_made_up_for(tmp_path):
    table = new_table(tmp_path, 3)
    for version in range(4):
        table.commit(table.file(ids(version, version + 1)))
    for _ in range(3):
        commit(table)
    assert checkpoint_versions(table) == [4, 6]


def test_one_by_another_writer_is_not_repeated(tmp_path):
    table = new_table(tmp_path, 2).commit().commit({"commitInfo": {}})
    before = snapshot_of(table)
    table.commit({"commitInfo": {}}).checkpoint(*table.state)
    schedule.after_commit(before, table.commit({"commitInfo": {}}).version)
    assert checkpoint_versions(table) == [2]


def test_it_is_of_the_committed_version_and_follows_its_properties(tmp_path):
    table = new_table(tmp_path, 3).commit()
    before = snapshot_of(table)
    table.commit(table.file(ids(1))).commit(table.file(ids(1, 2)))
    table.metadata["configuration"]["delta.checkpointPolicy"] = "v2"
    table.commit(*table.state).commit(table.file(ids(2, 3)))
    schedule.after_commit(before, 3)
    found = actions_in(table, 3)
    assert (len(found["add"]), found["checkpointMetadata"]) == (2, [{"version": 3}])
    assert found["metaData"] == [table.metadata]


@policies
def test_every_field_survives_two_checkpoints(tmp_path, policy):
    table = new_table(tmp_path, 1, policy, struct(id="long", p="string"), ["p"])
    table.metadata |= {"name": "orders", "description": "All", "createdTime": 5}
    kept, gone = (table.file(ids(5), {n}, {"p": f"a{n}"}) for n in range(2))
    rows = {"baseRowId": 7, "defaultRowCommitVersion": 0}
    kept["add"] |= {**rows, "tags": {"k": "v"}, "clusteringProvider": "liquid"}
    tombstone = removed(gone)
    tombstone["remove"] |= {**rows, "extendedFileMetadata": True, "size": 3}
    tombstone["remove"]["partitionValues"] = {"p": "a1"}

    def txn(app, version):
        return {"txn": {"appId": app, "version": version, "lastUpdated": 1}}

    def domain(name, text, is_removed=False):
        return {"domainMetadata": {"domain": name, "configuration": text, "removed": is_removed}}

    table.commit(kept, gone, txn("a", 9), txn("b", 1), *(domain(name, "0") for name in "xyz"))
    commit(table, tombstone, domain("x", "1"))
    remove_log_before(table, 1)
    commit(table, txn("a", 2), domain("y", "0", True))
    found = actions_in(table, 2)
    assert (found["add"], found["remove"]) == (as_stored(kept), as_stored(tombstone))
    assert (found["protocol"], found["metaData"]) == ([table.protocol], [table.metadata])
    assert {each["appId"]: each["version"] for each in found["txn"]} == {"a": 2, "b": 1}
    assert {d["domain"]: d["configuration"] for d in found["domainMetadata"]} == {
        "x": "1",
        "z": "0",
    }
    assert last_checkpoint(table)["size"] == sum(map(len, found.values()))
    assert ("sidecar" in found) == ("v2Checkpoint" in last_checkpoint(table)) == (policy == "v2")


@pytest.mark.parametrize(
    ("retention", "tombstones", "transactions"),
    [(None, 3, 4), ("interval 90 minutes", 2, 2), ("1 WEEK 2 days", 4, 4), ("a while", 4, 4)],
)
def test_only_what_has_expired_is_left_out(tmp_path, retention, tombstones, transactions):
    keys = ("deletedFileRetentionDuration", "setTransactionRetentionDuration") if retention else ()
    table, ages = new_table(tmp_path, **dict.fromkeys(keys, retention)), (0, 1, 2, 200)
    adds = [table.file(ids(1)) for _ in ages]
    txns = [{"txn": {"appId": str(n), "version": 1, "lastUpdated": NOW - n * HOUR}} for n in ages]
    commit(table.commit(*adds, *txns), *map(removed, adds, ages))
    found = actions_in(table, 1)
    assert [each["path"] for each in found["remove"]] == [
        add["add"]["path"] for add in adds[:tombstones]
    ]
    assert found["txn"] == [each["txn"] for each in txns[:transactions]]


@pytest.mark.parametrize(
    ("policy", "is_large"), [("classic", False), ("classic", True), ("v2", True)]
)
def test_a_random_history_equals_its_model(tmp_path, monkeypatch, policy, is_large):
    """Files change vectors, go and come back, and are named in another spelling each time."""
    if is_large:
        monkeypatch.setattr(reconciling, "SHARE_BYTES", 3000)
        monkeypatch.setattr(reconciling, "BATCH_BYTES", 1500)
        monkeypatch.setattr(large_file, "BLOCK_BYTES", 2000)
        monkeypatch.setattr(writer, "SIDECAR_ACTIONS", 30)
        monkeypatch.setattr(replay, "MOST_HELD_FILES", 5)
    rng, table = random.Random(1), new_table(tmp_path, 6, policy).commit()
    live, newest = {}, {}

    def action(number, deleted):
        name = f"a b/{number}.parquet"
        path = rng.choice([quote(name), name, f"file://{quote(f'{tmp_path}/{name}')}"])
        add = {"path": path, "size": number, "partitionValues": {}, "modificationTime": 1}
        add = {"add": add | {"stats": '{"numRecords":9}', "dataChange": True}}
        return with_vector(add, inline({deleted})) if deleted else add

    for version in range(1, 19):
        actions = {}
        for number in rng.sample(range(40), 12):
            old = live.pop(number, None)
            if old is not None:
                actions[number, old] = removed(action(number, old))
            if (new := rng.randrange(4)) != old:
                live[number], actions[number, new] = new, action(number, new)
        newest |= actions
        commit(table, *rng.sample(list(actions.values()), len(actions)))
        if version % 6 == 0:
            found = actions_in(table, version)
            for kind in ("add", "remove"):
                assert in_order(found[kind]) == as_stored(
                    *(a for a in newest.values() if kind in a)
                )
            assert policy == "classic" or len(found["sidecar"]) > 1
            remove_log_before(table, version)


@pytest.mark.parametrize("form", ["parts", "sidecars", "json"])
def test_it_follows_any_form_of_checkpoint(tmp_path, form):
    table = new_table(tmp_path)
    adds = [table.file(ids(n, n + 1)) for n in range(4)]
    txn, gone = {"txn": {"appId": "a", "version": 3}}, removed(adds.pop())
    table.commit(*adds)
    mark = {"checkpointMetadata": {"version": 0}}
    if form == "parts":
        for part, actions in enumerate([[adds[0], txn, gone], [*adds[1:], *table.state]], 1):
            table.checkpoint(*actions, ending=f"{part:010}.{2:010}.parquet")
    elif form == "sidecars":
        sidecars = table.sidecar(adds[0], gone), table.sidecar(*adds[1:])
        table.checkpoint(mark, *sidecars, txn, *table.state, ending="u.parquet")
    else:
        table.checkpoint(mark, *adds, gone, txn, *table.state, ending="u.json")
    table.commit_file(0).unlink()
    commit(table, removed(adds[1]))
    found = actions_in(table, 1)
    assert in_order(found["add"]) == as_stored(adds[0], adds[2])
    assert in_order(found["remove"]) == as_stored(gone, removed(adds[1]))
    assert found["txn"] == [txn["txn"]]


def test_a_compacted_log_that_lost_a_remove_brings_no_file_back(tmp_path):
    table = new_table(tmp_path, 3, deletedFileRetentionDuration="0 hours")
    old, new = table.file(ids(1)), table.file(ids(1, 2))
    table.commit(old).commit(remove(old)).commit(new)
    write_actions(table.log / f"{1:020}.{2:020}.compacted.json", [new])
    commit(table)
    assert actions_in(table, 3)["add"] == as_stored(new)


def test_none_follows_a_checkpoint_that_may_have_been_cut(tmp_path, caplog):
    table = new_table(tmp_path)
    add = table.file(ids(1))
    mark = {"checkpointMetadata": {"version": 0}}
    table.commit(add).checkpoint(mark, *table.state, add, ending="u.json")
    table.commit_file(0).unlink()
    commit(table)
    assert checkpoint_versions(table) == [0] and "is whole" in caplog.text


def test_a_damaged_checkpoint_is_passed_over(tmp_path):
    table = new_table(tmp_path)
    add = table.file(ids(1))
    table.commit(add).checkpoint(*table.state).write_bytes(b"PAR1 and no more")
    commit(table)
    assert actions_in(table, 1)["add"] == as_stored(add)


def test_none_is_written_below_a_protected_version(tmp_path):
    table = new_table(tmp_path, requireCheckpointProtectionBeforeVersion="2")
    table.protocol["writerFeatures"] = [*table.protocol["writerFeatures"], "checkpointProtection"]
    table.commit()
    commit(table), commit(table)
    assert checkpoint_versions(table) == [2]


@policies
def test_one_that_differs_from_the_replay_is_not_published(tmp_path, monkeypatch, caplog, policy):
    table = new_table(tmp_path, 1, policy)
    table.commit(table.file(ids(1)), table.file(ids(1, 2)))
    whole = state.reconciled
    monkeypatch.setattr(state, "reconciled", lambda *given: (t[1:] for t in whole(*given)))
    files = listing(tmp_path)
    commit(table)
    assert listing(tmp_path) == files | {table.commit_file(1)}
    assert "files=1" in caplog.text and "files=2" in caplog.text


def test_a_failure_is_one_warning_without_secrets(tmp_path, monkeypatch, caplog):
    def refuse(*arguments):
        raise DvError("no: https://host/t?sig=hunter2")

    table = new_table(tmp_path, 2).commit()
    with monkeypatch.context() as patch:
        patch.setattr(DiskBackend, "upload", refuse)
        for _ in range(3):
            commit(table)
    commit(table)
    (warning,) = caplog.records
    assert warning.levelname == "WARNING" and "hunter2" not in caplog.text
    assert checkpoint_versions(table) == [4]


def test_the_hint_is_not_moved_back(tmp_path):
    table = new_table(tmp_path).commit()
    before = snapshot_of(table)
    table.commit({"commitInfo": {}})
    (table.log / "_last_checkpoint").write_text('{"version": 2, "size": 2}')
    schedule.after_commit(before, 1)
    assert (checkpoint_versions(table), last_checkpoint(table)["version"]) == ([1], 2)


@pytest.mark.on_server
@policies
def test_on_s3(tmp_path, s3, policy):
    table, options = new_table(tmp_path, 1, policy), storage_options(f"http://127.0.0.1:{s3.port}")
    url = s3.upload(table.commit(table.file(ids(3), {1})).commit({"commitInfo": {}}).root)
    before = snapshot_of(url, version=0, storage_options=options)
    schedule.after_commit(before, 1)
    writing.remove(before.store, [f"{url}/_delta_log/{0:020}.json"])
    assert live_ids(url, storage_options=options) == [0, 2]
    assert json.loads(before.store.read(f"{url}/_delta_log/_last_checkpoint"))["version"] == 1


@pytest.mark.long
@pytest.mark.on_server
@pytest.mark.parametrize("kind", ["gcs", "azure", "hdfs"])
@policies
def test_on_other_stores(tmp_path, request, loopback_only, kind, policy):
    """The second checkpoint is built on the first, and its hint replaces the first's."""
    server, table = request.getfixturevalue(kind), new_table(tmp_path, 1, policy)
    url = server.upload(table.commit(table.file(ids(3), {1})).root)
    options = {"hadoop": server.hadoop_keys}
    for version in (1, 2):
        before, log = snapshot_of(url, **options), f"{url}/_delta_log"
        server.put(f"{log}/{version:020}.json", b'{"commitInfo":{}}\n')
        schedule.after_commit(before, version)
        earlier = (f.name for f in before.store.list(log) if f.name < f"{version:020}")
        writing.remove(before.store, [f"{log}/{name}" for name in earlier])
        after = snapshot_of(url, **options)
        assert after.replay.segment.base == version
        assert [file.dv.cardinality for file in after.files()] == [1]
        assert json.loads(before.store.read(f"{log}/_last_checkpoint"))["version"] == version
