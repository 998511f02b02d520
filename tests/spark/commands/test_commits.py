"""Commits among other writers, lost answers and sudden death."""

import json
import os
import shutil
import signal
import subprocess
import sys
from itertools import count, pairwise

import pytest

import dv_spark
from dv_spark import CommitConflictError, DvError, UnsupportedTableError
from dv_spark.formats.delta.write.transaction import DeltaTransaction
from dv_spark.formats.iceberg.catalogs.sql import SqlCatalog
from dv_spark.formats.iceberg.write.transaction import IcebergTransaction
from dv_spark.model.transaction import Committed
from dv_spark.spark.commands import commit_loop
from dv_spark.storage import writing
from tests.support.delta import DeltaTable, ids
from tests.support.environment import ROOT, run_python
from tests.support.iceberg import IcebergTable, rows
from tests.support.reading import live_ids
from tests.support.s3 import storage_options
from tests.support.writing import CatalogTable, listing

ALL = set(range(100))


class Target:
    """One file of 100 rows, in either format."""

    def __init__(self, spark, folder, kind):
        self.spark, self.options = spark, {}
        if kind == "delta":
            self.built = DeltaTable(folder / "t")
            self.table = str(self.built.commit(self.built.file(ids(100))))
            self.transaction = DeltaTransaction
        else:
            built = IcebergTable(folder / "t")
            self.iceberg = CatalogTable(spark, folder).register(
                built.commit(built.data(rows(id_1=range(100))))
            )
            self.table, self.options = "db.t", {"catalog": self.iceberg.catalog}
            self.transaction = IcebergTransaction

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


def just_before_the_commit(monkeypatch, target, rival):
    """Returns the list of plans that reach a commit."""
    commit, plans = target.transaction.commit, []

    def interrupted(transaction, change):
        plans.append(change)
        if len(plans) == 1:
            with monkeypatch.context() as patch:
                patch.setattr(target.transaction, "commit", commit)
                rival()
        return commit(transaction, change)

    monkeypatch.setattr(target.transaction, "commit", interrupted)
    return plans


def test_two_deletes_from_one_snapshot_on_one_file(target, monkeypatch):
    plans = just_before_the_commit(monkeypatch, target, lambda: target.delete("id = 2"))
    assert target.delete("id = 1").rows_deleted == 1
    assert (target.gone(), len(plans)) == ({1, 2}, 2)
    assert not os.path.exists(plans[0].deletes[0].path)


def test_a_conflict_that_lasts_is_an_error(target, monkeypatch):
    monkeypatch.setattr(commit_loop, "_PLANS", 1)
    monkeypatch.setattr(commit_loop, "_PATIENCE_SECONDS", 0)
    just_before_the_commit(monkeypatch, target, lambda: target.delete("id = 2"))
    with pytest.raises(CommitConflictError, match="Nothing was committed"):
        target.delete("id = 1")
    assert target.gone() == {2}


def test_a_writer_outlasts_a_rivals_burst(target, monkeypatch):
    monkeypatch.setattr(commit_loop, "_PLANS", 1)
    just_before_the_commit(monkeypatch, target, lambda: target.delete("id = 2"))
    target.delete("id = 1")
    assert target.gone() == {1, 2}


def test_a_delete_passes_an_append_without_a_new_plan(target, monkeypatch):
    def append():
        if target.options:
            target.upsert(100, "dv")
        else:
            target.built.commit(target.built.file(ids(100, 101)))

    plans = just_before_the_commit(monkeypatch, target, append)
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
    made = just_before_the_commit(monkeypatch, target, lambda: target.upsert(100, theirs))
    target.upsert(100, ours)
    assert (target.iceberg.rows("id")[100,], len(made)) == (1, plans)


def test_the_same_batch_from_two_writers_is_committed_once(spark, tmp_path, monkeypatch):
    target, batch = Target(spark, tmp_path, "iceberg"), {"app_id": "a", "batch_id": 1}
    just_before_the_commit(monkeypatch, target, lambda: target.upsert(1, "eq", **batch))
    assert target.upsert(1, "eq", **batch).version is None
    assert len(target.iceberg.metadata["snapshots"]) == 2


@pytest.mark.parametrize("lost", ["request", "answer", "everything"])
def test_an_unknown_outcome_is_found_out(target, monkeypatch, tmp_path, lost):
    owner, name = (SqlCatalog, "commit") if target.options else (writing, "_put_if_absent")
    send, calls = getattr(owner, name), count()

    def unreliable(*arguments):
        if next(calls) and lost != "everything":
            return send(*arguments)
        if lost == "answer":
            send(*arguments)
        raise DvError("timed out")

    monkeypatch.setattr(owner, name, unreliable)
    if lost == "everything":
        with pytest.raises(DvError, match="not confirmed, and may yet appear"):
            target.delete("id = 1")
        assert target.gone() == set() and {".bin", ".puffin"} & {
            p.suffix for p in listing(tmp_path)
        }
    else:
        assert target.delete("id = 1").version
        assert (target.gone(), next(calls)) == ({1}, 1 + (lost == "request"))


def test_an_unanswered_commit_that_has_expired_keeps_its_files(spark, tmp_path, monkeypatch):
    target, send = Target(spark, tmp_path, "iceberg"), SqlCatalog.commit

    def unanswered(*arguments):
        monkeypatch.setattr(SqlCatalog, "commit", send)
        send(*arguments)
        target.upsert(100, "eq")
        metadata = target.iceberg.metadata
        expired = {key: metadata[key][-1:] for key in ("snapshots", "snapshot-log")}
        target.iceberg.metadata_file.write_text(json.dumps(metadata | expired))
        raise DvError("timed out")

    monkeypatch.setattr(SqlCatalog, "commit", unanswered)
    with pytest.raises(DvError, match="not confirmed"):
        target.delete("id = 1")
    assert target.gone() == {1}


def test_a_writer_killed_at_each_step(target, monkeypatch):
    """A fork of the driver commits, and is killed before or after its nth change to disk."""
    commit, states = target.transaction.commit, []

    def die_at(step):
        steps = count()

        def fatal(function):
            def call(*arguments):
                if next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                result = function(*arguments)
                if next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return result

            return call

        for owner, name in ((shutil, "copyfile"), (os, "link"), (SqlCatalog, "_execute")):
            setattr(owner, name, fatal(getattr(owner, name)))

    def in_forks(transaction, change):
        states.append(target.gone())  # The executors have written their files.
        for step in count():
            if not (child := os.fork()):
                try:
                    die_at(step)
                    commit(transaction, change)
                finally:
                    os._exit(0)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            states.append(target.gone())
            if states[-1]:
                return Committed(1, change)

    with monkeypatch.context() as patch:
        patch.setattr(target.transaction, "commit", in_forks)
        target.delete("id < 2")
    assert len(states) >= 5 and states == [set()] * (len(states) - 1) + [{0, 1}]
    target.delete("id = 2")
    assert target.gone() == {0, 1, 2}


def test_delta_on_s3(spark, real_s3, proxy, tmp_path):
    table, options = DeltaTable(tmp_path), storage_options(proxy.url)
    url = real_s3.upload(table.commit(table.file(ids(5))).root)

    def lose_the_answer(request, handler):
        if (
            request.method == "PUT"
            and request.path.endswith(".json")
            and proxy.requests.count(request) == 1
        ):
            handler.forward()
            handler.hang_up()
            return True

    def overwrite(request, handler):
        if request.method == "PUT":
            _, bucket, key = request.path.split("/", 2)
            real_s3.client.put_object(Bucket=bucket, Key=key, Body=handler.body)
            handler.respond(200, [], b"")
            return True

    proxy.intercept = lose_the_answer
    assert dv_spark.delete(spark, url, "id = 1", storage_options=options).version == 1
    proxy.intercept = overwrite
    with pytest.raises(UnsupportedTableError, match="If-None-Match"):
        dv_spark.delete(spark, url, "id = 2", storage_options=options)
    assert live_ids(url, storage_options=options) == [0, 2, 3, 4]


def test_a_retried_task_adds_nothing_twice(tmp_path):
    """Each writing task's first attempt fails after it has written its files."""
    found = run_python(
        """
        import json, sys, dv_spark
        from pyspark import TaskContext
        from pyspark.sql import SparkSession
        from dv_spark.spark.commands import positions
        from tests.support.writing import CatalogTable
        builder = SparkSession.builder.master("local[1,2]").config("spark.ui.enabled", False)
        spark = builder.getOrCreate()
        spark.conf.set("spark.sql.shuffle.partitions", 1)
        pickled = positions._pickled
        def failing_once(function, batches):
            yield from pickled(function, batches)
            assert TaskContext.get().attemptNumber()
        partial = positions.partial
        positions.partial = lambda f, *a: partial(failing_once if f is pickled else f, *a)
        table = CatalogTable(spark, sys.argv[1])
        table.upsert([(1, "a", 1, 1, "I"), (2, "a", 1, 1, "I")])
        table.upsert([(1, "a", 2, 2, "U")])
        print(json.dumps([table.values(), table.live_files()]))
        """,
        tmp_path,
        cwd=ROOT,
    )
    assert found == [{"1": 2, "2": 1}, {"data": 2, "dv": 1}]
    assert len(list(tmp_path.rglob("*.puffin"))) == 2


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
