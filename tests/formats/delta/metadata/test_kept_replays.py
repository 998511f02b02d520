"""A table that was opened before: only new commits are read, and nothing stale is served."""

import json
import os
import shutil

import pytest

import dv_spark
from dv_spark import CorruptVectorError, DvError
from dv_spark.formats.delta.metadata import kept_replays
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from tests.support.delta import DeltaTable, ids, inline, remove, struct, with_vector
from tests.support.reading import live_ids


@pytest.fixture
def table(tmp_path):
    table = DeltaTable(tmp_path / "t")
    table.first, table.second = table.file(ids(3)), table.file(ids(3, 5))
    table.commit(table.first).checkpoint(*table.state, table.first)
    assert live_ids(table.commit(table.second)) == list(range(5))
    return table


def test_only_new_commits_are_read(table, log_reads):
    snapshot = open_snapshot(TableRequest(table))
    assert (snapshot.advance() is snapshot, log_reads.short_names()) == (True, [])
    swapped = with_vector(table.first, inline({1}))
    table.commit(remove(table.first), swapped).checkpoint(*table.state, swapped, table.second)
    assert (live_ids(table), log_reads.short_names()) == ([0, 2, 3, 4], ["2.json"])
    assert (live_ids(table, version=1), log_reads.short_names()) == (list(range(5)), [])
    table.commit(remove(table.second))
    assert (live_ids(table, version=3), log_reads.short_names()) == ([0, 2], ["3.json"])
    assert (len(snapshot.files()), len(snapshot.advance().files())) == (2, 1)


def test_what_is_over_the_budget_is_kept_only_by_its_snapshot(table, log_reads, monkeypatch):
    monkeypatch.setattr(kept_replays, "MOST_BYTES", 10)
    snapshot = open_snapshot(TableRequest(table))
    table.commit(remove(table.first))
    assert (len(snapshot.advance().files()), log_reads.short_names()) == (1, ["2.json"])
    assert live_ids(table) == [3, 4] and "0.checkpoint.parquet" in log_reads.short_names()


def test_other_storage_settings_read_for_themselves(table, log_reads):
    dv_spark.plan(table, storage_options={"auto_mkdir": False})
    assert {"0.checkpoint.parquet", "1.json"} <= set(log_reads.short_names())


@pytest.mark.parametrize("in_whole_seconds", [False, True])
def test_a_table_made_again_with_files_of_the_same_sizes(tmp_path, in_whole_seconds):
    for deleted in range(4):
        shutil.rmtree(tmp_path / "t", ignore_errors=True)
        table = DeltaTable(tmp_path / "t")
        table.commit(table.file(ids(4), {deleted}))
        if in_whole_seconds:
            os.utime(table.commit_file(0), (1000, 1000))
        assert live_ids(table) == sorted({0, 1, 2, 3} - {deleted})


def test_a_log_that_was_rewritten_cut_short_or_cleaned_up(table):
    assert live_ids(table.commit({"txn": {}})) == list(range(5))
    table.commit_file(1).write_text(json.dumps(remove(table.first)))
    assert live_ids(table) == []
    for version in (1, 2):
        table.commit_file(version).unlink()
    assert live_ids(table) == [0, 1, 2]
    table.commit().checkpoint(*table.state, table.second)
    assert live_ids(table) == [3, 4]


def test_new_commits_are_checked_against_the_old(table):
    twin = with_vector(table.first, inline({1}))
    with pytest.raises(CorruptVectorError, match="two live entries"):
        dv_spark.plan(table.commit(twin))
    assert live_ids(table.commit(remove(table.first))) == [0, 2, 3, 4]
    table.commit(remove(table.second)).commit_file(4).write_text("{")
    with pytest.raises(DvError, match="damaged"):
        dv_spark.plan(table)
    table.checkpoint(*table.state, twin)
    assert live_ids(table) == [0, 2]


def test_new_partition_columns(table):
    schema = json.dumps(struct(id="long", p="string"))
    metadata = {**table.metadata, "schemaString": schema, "partitionColumns": ["p"]}
    add = table.file(ids(7, 8), partition={"p": "a"})
    table.commit({"metaData": metadata}, remove(table.first), remove(table.second), add)
    assert live_ids(table, filters=[("p", "=", "a")]) == [7]


def test_a_long_chain_gives_way_to_a_checkpoint(table, log_reads, monkeypatch):
    monkeypatch.setattr(kept_replays, "_LONGEST_CHAIN", 2)
    table.commit({"txn": {}}).commit(remove(table.first)).checkpoint(*table.state, table.second)
    assert (live_ids(table), log_reads.short_names()) == ([3, 4], ["3.checkpoint.parquet"])
