"""Commits among other writers."""

import json
import os
import subprocess
import sys
from itertools import pairwise

import pytest

import dv_spark
from dv_spark import CommitConflictError
from dv_spark.formats.optimistic_commit import OptimisticTransaction
from dv_spark.spark.commands import commit_loop
from tests.support import every_writer
from tests.support.checkpoints import checkpoint_versions
from tests.support.delta import DeltaTable, ids
from tests.support.environment import ROOT
from tests.support.every_writer import FIRST_ROWS, WRITERS, without
from tests.support.iceberg import IcebergTable, rows
from tests.support.reading import live_ids
from tests.support.writing import CatalogTable

ALL = set(range(100))


class Target:
    """One file of 100 rows, in either format."""

    def __init__(self, spark, folder, kind):
        self.spark, self.options = spark, {}
        if kind == "delta":
            self.built = DeltaTable(folder / "t")
            self.table = str(self.built.commit(self.built.file(ids(100))))
        else:
            built = IcebergTable(folder / "t")
            self.iceberg = CatalogTable(spark, folder).register(
                built.commit(built.data(rows(id_1=range(100))))
            )
            self.table, self.options = "db.t", {"catalog": self.iceberg.catalog}

    def delete(self, predicate):
        return dv_spark.delete(self.spark, self.table, predicate, **self.options)

    def upsert(self, key, mode, **options):
        return self.iceberg.upsert(
            [(key,)], mode, "id long", order_by=None, deleted=None, **options
        )

    def gone(self):
        found = live_ids(self.table, **self.options)
        assert len(found) == len(set(found))
        return ALL - set(found)


@pytest.fixture(params=["delta", "iceberg"])
def target(request, spark, tmp_path):
    return Target(spark, tmp_path, request.param)


def just_before_the_commit(monkeypatch, rival):
    """Returns the list of plans that reach a commit."""
    commit, plans = OptimisticTransaction.commit, []

    def interrupted(transaction, change):
        plans.append(change)
        if len(plans) == 1:
            with monkeypatch.context() as patch:
                patch.setattr(OptimisticTransaction, "commit", commit)
                rival()
        return commit(transaction, change)

    monkeypatch.setattr(OptimisticTransaction, "commit", interrupted)
    return plans


RIVALS = {
    "delete": (lambda target: target.delete("id = 3"), lambda rows: without(rows, 3)),
    "upsert": (
        lambda target: target.upsert("(2L, 7L), (4L, 8L), (20L, 9L)"),
        lambda rows: rows | {2: (7,), 4: (8,), 20: (9,)},
    ),
    "purge": (every_writer.Target.purge, dict),
}
_QUICK_RACES = {
    *("delta-feed-purge", "iceberg-upsert-purge", "delta-purge-upsert", "iceberg-purge-delete"),
    *("delta-first-upsert-upsert", "iceberg-first-upsert-upsert", "delta-checkpoint-delete"),
}


def races():
    for writer in WRITERS:
        for rival in ["upsert"] if writer.creates else RIVALS:
            name = f"{writer}-{rival}"
            marks = () if name in _QUICK_RACES else pytest.mark.long
            yield pytest.param(writer, *RIVALS[rival], id=name, marks=marks)


@pytest.mark.parametrize(("writer", "rival", "rivals_effect"), list(races()))
def test_an_overtaken_writer_comes_second(
    spark, tmp_path, monkeypatch, writer, rival, rivals_effect
):
    monkeypatch.setattr(commit_loop, "_PAUSE_SECONDS", 0)
    target, between = every_writer.Target(spark, tmp_path, writer), []

    def overtake():
        assert rival(target).version is not None
        between.append(target.state())

    just_before_the_commit(monkeypatch, overtake)
    has_committed = writer.run(target).version is not None
    (first,), last = between, target.state()
    assert first.rows == rivals_effect({} if writer.creates else FIRST_ROWS)
    assert (last.rows, last.commits) == (writer.effect(first.rows), first.commits + has_committed)
    if 20 not in first.rows:  # Or the writer's insert has become an update.
        assert last.feed - first.feed == writer.feed
    if "checkpointInterval" in writer.properties:
        assert checkpoint_versions(target.table) == [1, 2]


def test_two_deletes_from_one_snapshot_on_one_file(target, monkeypatch):
    plans = just_before_the_commit(monkeypatch, lambda: target.delete("id = 2"))
    assert target.delete("id = 1").rows_deleted == 1
    assert (target.gone(), len(plans)) == ({1, 2}, 2)
    assert not os.path.exists(plans[0].deletes[0].path)


def test_a_conflict_that_lasts_is_an_error(target, monkeypatch):
    monkeypatch.setattr(commit_loop, "_PLANS", 1)
    monkeypatch.setattr(commit_loop, "_PATIENCE_SECONDS", 0)
    just_before_the_commit(monkeypatch, lambda: target.delete("id = 2"))
    with pytest.raises(CommitConflictError, match="Nothing was committed"):
        target.delete("id = 1")
    assert target.gone() == {2}


def test_a_writer_outlasts_a_rivals_burst(target, monkeypatch):
    monkeypatch.setattr(commit_loop, "_PLANS", 1)
    just_before_the_commit(monkeypatch, lambda: target.delete("id = 2"))
    target.delete("id = 1")
    assert target.gone() == {1, 2}


def test_a_delete_passes_an_append_without_a_new_plan(target, monkeypatch):
    def append():
        if target.options:
            target.upsert(100, "dv")
        else:
            target.built.commit(target.built.file(ids(100, 101)))

    plans = just_before_the_commit(monkeypatch, append)
    target.delete("id = 1")
    assert (target.gone(), len(plans), live_ids(target.table, **target.options)[-1]) == (
        {1},
        1,
        100,
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "plans"), [("dv", "dv", 2), ("dv", "eq", 2), ("eq", "dv", 1)]
)
def test_two_upserts_of_a_new_key_leave_one_row(spark, tmp_path, monkeypatch, ours, theirs, plans):
    target = Target(spark, tmp_path, "iceberg")
    made = just_before_the_commit(monkeypatch, lambda: target.upsert(100, theirs))
    target.upsert(100, ours)
    assert (target.iceberg.rows("id")[100,], len(made)) == (1, plans)


def test_the_same_batch_from_two_writers_is_committed_once(spark, tmp_path, monkeypatch):
    target, batch = Target(spark, tmp_path, "iceberg"), {"app_id": "a", "batch_id": 1}
    just_before_the_commit(monkeypatch, lambda: target.upsert(1, "eq", **batch))
    assert target.upsert(1, "eq", **batch).version is None
    assert len(target.iceberg.metadata["snapshots"]) == 2


RACER = """
import json, sys, dv_spark
from pyspark.sql import SparkSession
from tests.support.writing import sql_catalog
conf = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "1", "spark.log.level": "OFF"}
spark = SparkSession.builder.master("local[1]").config(map=conf).getOrCreate()
for table, catalog, keys in json.loads(sys.argv[1]):
    options = {"catalog": sql_catalog(catalog)} if catalog else {}
    dv_spark.delete(spark, table, "id < 0", **options)
    print("ready", flush=True)
    input()
    for key in keys:
        assert dv_spark.delete(spark, table, f"id = {key}", **options).rows_deleted == 1
"""


@pytest.mark.long
def test_two_processes_race_for_fifty_commits(tmp_path):
    delta, iceberg = Target(None, tmp_path / "d", "delta"), Target(None, tmp_path, "iceberg")

    def start(first):
        keys = list(range(first, 50, 2))
        work = json.dumps([(delta.table, None, keys), ("db.t", str(tmp_path), keys)])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", RACER, work], cwd=ROOT, text=True, **pipes)

    with start(0) as first, start(1) as second:
        for _ in range(2):
            assert all("ready\n" in iter(racer.stdout.readline, "") for racer in (first, second))
            for racer in (first, second):
                print(file=racer.stdin, flush=True)
        assert (first.wait(900), second.wait(900)) == (0, 0)
    assert delta.gone() == iceberg.gone() == set(range(50))
    # No version brings a row back.
    snapshots = [each["snapshot-id"] for each in iceberg.iceberg.metadata["snapshots"]]
    for target, versions in ((delta, range(51)), (iceberg, snapshots)):
        left = [set(live_ids(target.table, version=v, **target.options)) for v in versions]
        assert len(left) == 51 and all(b < a for a, b in pairwise(left))
