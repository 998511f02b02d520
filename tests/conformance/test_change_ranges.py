"""Where a range of changes can start, after the connectors have expired or undone commits."""

import os
import random
import re
import time
from dataclasses import replace
from datetime import timedelta

import pytest

from dv_spark import ConfigError, DvError, MissingFileError, UnsupportedTableError
from tests.support.histories.columns import altered
from tests.support.histories.delta import DeltaHistory
from tests.support.histories.expected import assert_changes
from tests.support.histories.history import WRITING_SETTINGS
from tests.support.histories.iceberg import IcebergHistory

pytestmark = [pytest.mark.oracle, pytest.mark.long]


@pytest.fixture
def begin(oracle, configured, tmp_path):
    unchecked = {"spark.databricks.delta.retentionDurationCheck.enabled": "false"}
    with configured(WRITING_SETTINGS | unchecked):
        yield lambda kind, **options: kind(oracle, random.Random(0), tmp_path, **options)


def named_start(history, error, since):
    """The call itself must fail, before any row is asked for."""
    with pytest.raises(error) as raised:
        history.changes(since)
    return int(re.search(r"earliest usable start is (\d+)", str(raised.value))[1])


def assert_starts_at(history, start, error=MissingFileError):
    """The error names `start`, which works, while the commit before it does not."""
    assert named_start(history, error, None) == start.version
    assert named_start(history, error, start.parent.version) == start.version
    commits = history.head.ancestry()
    later = commits[commits.index(start) + 1 :]
    assert assert_changes(history.changes(start.version), later, history.columns)


def vacuum(history, pattern):
    before = set(history.table.glob(pattern))
    history.spark.sql(f"VACUUM {history.name} RETAIN 0 HOURS")
    assert before - set(history.table.glob(pattern))
    history.record()


def test_vacuum_takes_only_change_files(begin):
    history = begin(DeltaHistory, enableChangeDataFeed="true").take("update")
    vacuum(history, "_change_data/*.parquet")
    # The data files and the vector still tell all.
    assert_changes(history.take().changes(), history.commits, history.columns)


def test_vacuum_takes_a_vector_and_then_data_files(begin):
    history = begin(DeltaHistory).take("delete", "our_delete")
    replaced_the_vector = history.head
    vacuum(history, "**/deletion_vector_*")
    assert_starts_at(history.take("our_delete"), replaced_the_vector)

    # A purge changes no row, so a range that holds it does not need the files that it removed.
    before_the_purge = history.head
    history.take("our_purge")
    vacuum(history, "*.parquet")
    assert_starts_at(history.take("our_delete"), before_the_purge)


def test_the_log_is_cleaned_up(begin):
    history = begin(DeltaHistory, checkpointInterval="2").take("our_delete")
    long_ago = time.time() - timedelta(days=60).total_seconds()
    for file in history.log_file(0).parent.glob("0*"):
        os.utime(file, (long_ago + int(file.name[:20]),) * 2)
    history.take("delete", "our_delete")
    assert [history.log_file(version).exists() for version in (1, 2)] == [False, True]

    assert_starts_at(history, history.commits[2])
    assert named_start(history, MissingFileError, history.commits[2].timestamp - timedelta(1)) == 2


def test_a_column_gets_a_type_that_old_files_cannot_follow(begin):
    history = begin(DeltaHistory).take("our_delete")
    rows = history.spark.table(history.name)
    writer = rows.withColumn("note", rows.v).write.format("delta").mode("overwrite")
    writer.option("overwriteSchema", "true").save(str(history.table))
    history.columns = altered(history.columns, "note", lambda old: [replace(old, type="int")])
    (overwrite,) = history.record()

    assert_starts_at(history.take("our_delete"), overwrite, UnsupportedTableError)
    before = overwrite.parent
    assert_changes(history.changes(until=before.version), before.ancestry(), before.columns)


@pytest.mark.parametrize("version", [2, 3])
def test_snapshots_expire(begin, version):
    history = begin(IcebergHistory, version=version).take("delete", "overwrite", "delete", "update")
    first, *_, oldest_kept, _ = history.commits
    if version == 3:  # A tag keeps its snapshot, but not those that led from it to the present.
        history.spark.sql(f"ALTER TABLE {history.name} CREATE TAG t AS OF VERSION {first.version}")
    limits = f"older_than => TIMESTAMP '{history.head.timestamp}', retain_last => 2"
    removed = history.spark.sql(history.call("expire_snapshots", limits)).first()
    assert removed.deleted_position_delete_files_count

    assert_starts_at(history, oldest_kept)
    assert named_start(history, DvError, first.version) == oldest_kept.version
    assert named_start(history, DvError, first.timestamp) == oldest_kept.version


def test_rollbacks_tags_branches_and_times_outside_the_history(begin):
    history = begin(IcebergHistory).take("delete", "rollback", "update")
    commits, columns = history.head.ancestry(), history.columns
    undone = [commit for commit in history.commits if commit not in commits][-1]
    first = commits[0]
    assert named_start(history, ConfigError, undone.version) == first.version
    assert named_start(history, ConfigError, undone.timestamp) == first.version

    alter = f"ALTER TABLE {history.name} CREATE"
    history.spark.sql(f"{alter} TAG first AS OF VERSION {first.version}")
    history.spark.sql(f"{alter} BRANCH undone AS OF VERSION {undone.version}")
    assert_changes(history.changes("first", "undone"), undone.ancestry()[1:], columns)
    assert_changes(history.changes(until=undone.timestamp), undone.ancestry(), columns)

    day = timedelta(days=1)
    frame = history.changes(first.timestamp - day, history.head.timestamp + day)
    assert_changes(frame, commits, columns)
    assert_changes(history.changes(history.head.version), [], columns)
