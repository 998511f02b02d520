"""Logs beyond each limit on what is read whole or held, with the limits lowered to meet them."""

import json
import os
import random
import shutil

import pyarrow.parquet as pq
import pytest

import dv_spark
from dv_spark import CorruptVectorError, DvError, MissingFileError
from dv_spark.formats.delta.metadata import large_file, live_files, parquet_log, replay
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.user_filters import parse_filters
from dv_spark.storage.backends import disk
from tests.support.delta import DeltaTable, inline, remove, struct, with_vector, write_actions

BLOCK, FILES = 2048, 300
V2 = "80a083e8-7026-4e79-81be-64bd76c43a11"
LAYOUTS = ["classic", "row groups", "parts", "sidecars", "json", "stats_parsed", "commit"]


@pytest.fixture(params=["held", "statistics shed", "not held"])
def limits(request, monkeypatch):
    monkeypatch.setattr(large_file, "BLOCK_BYTES", BLOCK)
    monkeypatch.setattr(parquet_log, "BATCH_ROWS", 64)
    monkeypatch.setattr("dv_spark.formats.delta.metadata.action_runs.BATCH_ROWS", 64)
    monkeypatch.setattr(live_files, "_COUNTED_AT_ONCE", 50)
    if request.param != "held":
        monkeypatch.setattr(replay, "STATS_BYTES", 100)
    if request.param == "not held":
        monkeypatch.setattr(replay, "MOST_HELD_FILES", 10)
    return request.param


def add(number, low, deleted=None):
    """Its ids go from `low` to `low + 9`."""
    stats = {"numRecords": 10, "minValues": {"id": low}, "maxValues": {"id": low + 9}}
    action = {"path": f"p={number % 20}/f%20{number}", "size": 1, "stats": json.dumps(stats)}
    action = {"add": {**action, "partitionValues": {"p": str(number % 20)}}}
    return action if deleted is None else with_vector(action, inline({deleted}))


def written(root, layout):
    table = DeltaTable(root, struct(id="long", p="integer"), ["p"], ["v2Checkpoint"])
    adds, mark = [add(n, 10 * n) for n in range(FILES)], {"checkpointMetadata": {"version": 0}}
    table.commit(*adds)
    if layout == "parts":
        table.checkpoint(*adds[:100], ending=f"{1:010}.{2:010}.parquet")
        table.checkpoint(*adds[100:], *table.state, ending=f"{2:010}.{2:010}.parquet")
    elif layout == "sidecars":
        sidecars = table.sidecar(*adds[:200]), table.sidecar(*adds[200:])
        table.checkpoint(mark, *sidecars, *table.state, ending=f"{V2}.parquet")
    elif layout == "json":
        table.checkpoint(mark, *adds, *table.state, ending=f"{V2}.json")
    elif layout != "commit":
        for each in adds if layout == "stats_parsed" else ():
            each["add"]["stats_parsed"] = json.loads(each["add"].pop("stats"))
        path = table.checkpoint(*adds[:170], *table.state, *adds[170:])
        if layout == "row groups":
            pq.write_table(pq.read_table(path), path, row_group_size=50)
    return table


def picked(snapshot, *filters):
    files = snapshot.files(parse_filters(list(filters) or None, snapshot.columns, "UTC"))
    assert set(files.stored_rows.to_pylist()) <= {10}
    return sorted((int(file.path.rpartition(" ")[2]), bool(file.dv)) for file in files)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_agrees_with_a_dictionary(tmp_path, limits, layout, log_reads):
    table, rng = written(tmp_path, layout), random.Random(layout)
    state = {n: (10 * n, None) for n in range(FILES)}
    for step in range(3):
        snapshot = open_snapshot(TableRequest(table))
        for part, low in [(7, 1500), (8, None), (None, 2000), (7, 100), (None, None)]:
            filters = [("p", "=", part)] * (part is not None) + [("id", ">", low)] * bool(low)
            assert picked(snapshot, *filters) == [
                (n, deleted is not None)
                for n, (first, deleted) in sorted(state.items())
                if part in (None, n % 20) and (low is None or first + 9 > low)
            ]
        assert snapshot.file_count == len(state)
        # A file that now fails a filter must not be found under its older statistics.
        changed = rng.sample(sorted(state), 60)
        actions = [remove(add(n, *state.pop(n))) for n in changed]
        state |= {n: (rng.randrange(3000), step) for n in changed[:40]}
        table.commit(*actions, *(add(n, *state[n]) for n in changed[:40]))
    whole = {name for name, start, _ in log_reads.fetched if start is None}
    assert all(p.stat().st_size <= BLOCK for p in table.log.rglob("*") if p.name in whole)
    path = f"{table}/p=0/f {min(n for n in range(0, FILES, 20) if state.get(n) == (10 * n, None))}"
    assert json.loads(snapshot.add_actions([path])[path]["stats"])["numRecords"] == 10


def test_what_a_second_query_reads(tmp_path, limits, log_reads):
    table = written(tmp_path, "classic")
    assert len(dv_spark.plan(table, filters=[("id", "<", 20)]).files) == 2
    log_reads.short_names()
    table.commit(add(FILES, 0))
    assert len(dv_spark.plan(table, filters=[("id", "<", 30), ("p", "=", 0)]).files) == 2
    again = ["0.checkpoint.parquet"] * (limits == "not held")
    assert log_reads.short_names() == [*again, "1.json"]


@pytest.mark.parametrize("limits", ["not held"], indirect=True)
def test_only_the_wanted_partition_is_held(tmp_path, limits):
    snapshot = open_snapshot(TableRequest(written(tmp_path, "classic")))
    assert len(picked(snapshot, ("p", "=", 7))) == FILES // 20
    one_partition = snapshot.held_bytes
    assert len(picked(snapshot)) == FILES and snapshot.held_bytes > 10 * one_partition


@pytest.mark.parametrize("change", ["removed", "reordered"])
def test_a_checkpoint_that_changes_under_a_snapshot(tmp_path, limits, change):
    table = written(tmp_path, "classic")
    snapshot = open_snapshot(TableRequest(table))
    path = table.log / f"{0:020}.checkpoint.parquet"
    write_actions(path, [*table.state, *(add(n, 10 * n) for n in reversed(range(FILES)))])
    if change == "removed":
        path.unlink()
        table.commit_file(0).unlink()
    if (limits, change) == ("not held", "removed"):
        with pytest.raises(MissingFileError, match="cleaned up"):
            picked(snapshot)
    else:
        count = FILES if limits == "statistics shed" else 2
        assert picked(snapshot, ("id", "<", 20)) == [(n, False) for n in range(count)]


def test_two_live_entries_far_apart_in_a_checkpoint(tmp_path, limits):
    table = written(tmp_path, "classic")
    table.checkpoint(*table.state, *(add(n, 10 * n) for n in range(FILES)), add(7, 9000, 1))
    with pytest.raises(CorruptVectorError, match=r"two live entries for .*p=7/f 7'"):
        dv_spark.plan(table, filters=[("p", "=", 7), ("id", "<", 100)])


def test_a_damaged_page_of_a_large_checkpoint_is_passed_over(tmp_path, limits):
    table = written(tmp_path, "classic")
    data = bytearray((path := table.log / f"{0:020}.checkpoint.parquet").read_bytes())
    data[100] ^= 1
    path.write_bytes(data)
    assert len(dv_spark.plan(table, filters=[("p", "=", 7)]).files) == FILES // 20


@pytest.mark.parametrize("layout", ["classic", "commit"])
def test_a_short_range_is_no_damage(tmp_path, limits, layout, monkeypatch):
    table, read = written(tmp_path, layout), disk._read
    monkeypatch.setattr(disk, "_read", lambda *where: read(*where)[:-1])
    with pytest.raises(DvError, match=r"store delivered.*then retry"):
        dv_spark.plan(table)


@pytest.mark.parametrize("limits", ["not held"], indirect=True)
def test_a_table_made_again_within_a_second_under_a_snapshot(tmp_path, limits):
    def made(first):
        shutil.rmtree(tmp_path / "t", ignore_errors=True)
        table = written(tmp_path / "t", "classic").commit(remove(add(first, 0)))
        os.utime(table.commit_file(1), (1000, 1000))
        return table

    snapshot = open_snapshot(TableRequest(made(1)))
    made(2)
    with pytest.raises(MissingFileError, match="rewritten"):
        picked(snapshot)
