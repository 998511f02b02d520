"""Every writer, when a task runs twice, an answer is lost or the driver is killed.

Each writer plans once. Its commit is then repeated, each time from the files as they were.
"""

import copy
import json
import os
import shutil
import signal
from itertools import count
from pathlib import Path

import pytest

import dv_spark
from dv_spark import DvError, UnsupportedTableError
from dv_spark.formats.delta.checkpoints import schedule
from dv_spark.formats.delta.metadata.kept_replays import forget_replays
from dv_spark.formats.iceberg.catalogs.sql import SqlCatalog
from dv_spark.formats.iceberg.write import transaction as iceberg_transaction
from dv_spark.formats.optimistic_commit import OptimisticTransaction
from dv_spark.model.transaction import Committed, Unknown
from dv_spark.spark.commands import positions
from dv_spark.storage import writing
from dv_spark.storage.backends.disk import DiskBackend
from tests.support.checkpoints import (
    checkpoint_versions,
    last_checkpoint,
    remove_log_before,
    snapshot_of,
)
from tests.support.delta import DeltaTable, ids
from tests.support.every_writer import FIRST_ROWS, WRITERS, Target, without
from tests.support.reading import live_ids
from tests.support.s3 import storage_options
from tests.support.writing import listing


def with_a_second_attempt(function):
    """Spark keeps the first attempt's output, and the slower one still writes its files."""

    def both(batches):
        batches = list(batches)
        yield from function(iter(batches))
        list(function(iter(batches)))

    return both


class Planned:
    """A command that has ended without knowing whether its commit will appear."""

    def __init__(self, spark, folder, writer):
        self.target, self.writer = Target(spark, folder, writer), writer
        self.before, files, task = self.target.state(), listing(folder), positions.Task
        self.after = writer.state_after(self.before)
        self.has_checkpoints = "checkpointInterval" in writer.properties

        def held_back(transaction, change):
            self._transaction, self.change = transaction, change
            return Unknown(DvError("held back"))

        with pytest.MonkeyPatch.context() as patch, pytest.raises(DvError, match="held back"):
            patch.setattr(OptimisticTransaction, "commit", held_back)
            patch.setattr(positions, "Task", lambda run: task(with_a_second_attempt(run)))
            writer.run(self.target)
        self._contents = {path: path.read_bytes() for path in listing(folder)}
        self.written = self._contents.keys() - files

    def commit(self):
        return copy.copy(self._transaction).commit(self.change)

    def rewind(self):
        for path in listing(self.target.folder) - self._contents.keys():
            path.unlink()
        for path, content in self._contents.items():
            if not path.exists() or path.read_bytes() != content:
                path.write_bytes(content)
        forget_replays()
        schedule._seen_to.clear()
        if not self.target.is_delta:
            self.target.iceberg.catalog.engine.dispose()


_QUICK = {
    *("delta-feed", "delta-purge", "delta-checkpoint"),
    *("iceberg-first-upsert", "iceberg-delete", "iceberg-upsert-eq"),
}
_EVERY_WRITER = [
    pytest.param(writer, marks=() if repr(writer) in _QUICK else pytest.mark.long)
    for writer in WRITERS
]


@pytest.fixture(scope="module", params=_EVERY_WRITER, ids=repr)
def planned_once(request, spark, tmp_path_factory):
    return Planned(spark, tmp_path_factory.mktemp("planned"), request.param)


@pytest.fixture
def planned(planned_once, monkeypatch):
    monkeypatch.setattr(iceberg_transaction, "_PAUSE_SECONDS", 0)
    planned_once.rewind()
    assert planned_once.target.state() == planned_once.before
    return planned_once


def test_a_speculative_task_adds_nothing_twice(planned):
    change = planned.change
    named = (*change.files, *change.change_data, *change.deletes)
    spare = planned.written - {Path(file.path.removeprefix("file://")) for file in named}
    assert len(spare) * 2 == len(planned.written) > 0
    assert isinstance(planned.commit(), Committed)
    for path in spare:
        path.unlink()
    assert planned.target.state() == planned.after


def lose(monkeypatch, owner, name, lost, skipped=0):
    """Of the call after `skipped` others, or of all. Returns a counter of the calls."""
    send, calls = getattr(owner, name), count()

    def unreliable(*arguments):
        if next(calls) != skipped and lost != "everything":
            return send(*arguments)
        if lost == "answer":
            send(*arguments)
        raise DvError("timed out")

    monkeypatch.setattr(owner, name, unreliable)
    return calls


@pytest.mark.parametrize("lost", ["request", "answer", "everything"])
def test_an_unknown_outcome_is_found_out(planned, monkeypatch, lost):
    sender = SqlCatalog, "register" if planned.writer.creates else "commit"
    sender = (writing, "_put_if_absent") if planned.target.is_delta else sender
    calls = lose(monkeypatch, *sender, lost)
    outcome = planned.commit()
    if lost == "everything":
        assert "not confirmed, and may yet appear" in str(outcome.error)
        assert isinstance(outcome, Unknown) and planned.target.state() == planned.before
        assert planned.written <= listing(planned.target.folder)
    else:
        assert isinstance(outcome, Committed) and planned.target.state() == planned.after
        assert next(calls) == 1 + (lost == "request")
    if planned.has_checkpoints and lost != "everything":
        assert checkpoint_versions(planned.target.table) == [1]
        lose_each_step_of_the_checkpoint(planned, lost)


def lose_each_step_of_the_checkpoint(planned, lost):
    for step, has_checkpoint in enumerate([lost == "answer", True]):  # Then comes the hint.
        planned.rewind()
        with pytest.MonkeyPatch.context() as patch:
            lose(patch, DiskBackend, "publish", lost, step)
            assert isinstance(planned.commit(), Committed)
        assert planned.target.state() == planned.after
        assert checkpoint_versions(planned.target.table) == [1] * has_checkpoint


def die_at(step):
    """In the middle of each file that is written, and after each change that readers can see."""
    steps, copyfile = count(), shutil.copyfile

    def fatal(function):
        def call(*arguments):
            result = function(*arguments)
            if next(steps) == step:
                if function is copyfile:
                    os.truncate(result, os.path.getsize(result) // 2)
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return call

    shutil.copyfile, SqlCatalog._execute = fatal(copyfile), fatal(SqlCatalog._execute)
    os.link, os.replace = fatal(os.link), fatal(os.replace)


def is_killed(planned, step):
    """A fork of the driver commits."""
    if not (child := os.fork()):
        try:
            die_at(step)
            os._exit(not isinstance(planned.commit(), Committed))
        finally:
            os._exit(1)
    status = os.waitpid(child, 0)[1]
    assert status in (0, signal.SIGKILL)
    return bool(status)


def test_a_writer_killed_at_each_step(planned):
    target, were_committed = planned.target, []
    while is_killed(planned, len(were_committed)):
        state = target.state()
        assert state in (planned.before, planned.after)
        were_committed.append(state == planned.after)
        # What the dead writer left is in nobody's way.
        if state == planned.before:
            assert isinstance(planned.commit(), Committed) and target.state() == planned.after
        elif planned.has_checkpoints:
            next_commit_has_a_checkpoint(planned)
        planned.rewind()
    assert target.state() == planned.after
    assert were_committed == sorted(were_committed) and set(were_committed) == {False, True}
    assert not planned.has_checkpoints or sum(were_committed) >= 5


def next_commit_has_a_checkpoint(planned):
    table = planned.target.table
    before = snapshot_of(table)
    Path(table, "_delta_log", f"{2:020}.json").write_text('{"commitInfo":{}}\n')
    schedule.after_commit(before, 2)
    remove_log_before(table, last_checkpoint(table)["version"])
    assert planned.target.state()[:2] == (planned.after.rows, 1)


def test_an_unanswered_commit_that_has_expired_keeps_its_files(spark, tmp_path, monkeypatch):
    (writer,) = (each for each in WRITERS if repr(each) == "iceberg-upsert-eq")
    target, send = Target(spark, tmp_path, writer), SqlCatalog.commit

    def unanswered(*arguments):
        monkeypatch.setattr(SqlCatalog, "commit", send)
        send(*arguments)
        target.upsert("(30L, 1L)")
        metadata = target.iceberg.metadata
        expired = {key: metadata[key][-1:] for key in ("snapshots", "snapshot-log")}
        target.iceberg.metadata_file.write_text(json.dumps(metadata | expired))
        raise DvError("timed out")

    monkeypatch.setattr(SqlCatalog, "commit", unanswered)
    with pytest.raises(DvError, match="not confirmed"):
        target.delete("id = 1")
    assert target.state().rows == without(FIRST_ROWS, 1) | {30: (1,)}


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
