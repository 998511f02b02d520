"""Compacted logs from which their writer has left out the expired removes."""

import os
import time

import deltalake
import pytest

import dv_spark
from dv_spark import MissingFileError
from dv_spark.formats.delta.metadata.compacted_logs import retention_ms
from tests.support.delta import DeltaTable, ids, inline, remove, with_vector
from tests.support.reading import live_ids

DAY = 86_400
RETENTION = "delta.deletedFileRetentionDuration"


def deleted(root, days_ago, is_copy=False):
    """Version 1 removes a file, and 2 gives another a vector. The ids 2 and 4 are left."""
    table, then = DeltaTable(root), time.time() - days_ago * DAY
    first, second = table.file(ids(2)), table.file(ids(2, 5))
    table.commit(first, second)
    assert live_ids(table) == list(range(5))
    info = {"commitInfo": {"timestamp": int(then * 1000)}}
    for old, *new in [(first,), (second, with_vector(second, inline({1})))]:
        gone = {**remove(old)["remove"], "deletionTimestamp": int(then * 1000)}
        table.commit(info, {"remove": gone}, *new)
        if not is_copy:
            os.utime(table.commit_file(table.version), (then, then))
    return table


def compact(table, first, last):
    """Whether any remove is left."""
    deltalake.DeltaTable(table.root).compact_logs(first, last)
    return '"remove"' in (table.log / f"{first:020}.{last:020}.compacted.json").read_text()


@pytest.mark.parametrize("is_copy", [False, True])
@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("days_ago", [5, 8])
def test_deleted_rows_stay_deleted(tmp_path, log_reads, days_ago, is_kept, is_copy):
    table = deleted(tmp_path, days_ago, is_copy)
    assert compact(table, 1, 2) == (days_ago < 7)
    if not is_kept:
        os.utime(table.commit_file(0), (1.5, 1.5))
    log_reads.short_names()
    assert live_ids(table) == [2, 4]
    read = log_reads.short_names()
    assert ("0.json" in read, "2.json" in read) == (not is_kept, days_ago > 7)


@pytest.mark.parametrize("is_change_compacted", [False, True])
def test_a_retention_that_was_shortened_later(tmp_path, is_change_compacted):
    table = deleted(tmp_path, 2)
    for retention in ("interval 1 hours", "interval 30 days"):
        table.commit({"metaData": {**table.metadata, "configuration": {RETENTION: retention}}})
        if table.version == 3:
            assert not compact(table, 1, 2)
    if is_change_compacted:
        compact(table, 3, 4)
    for version in (4, 3, 2):
        os.utime(table.commit_file(0), (version, version))
        assert live_ids(table, version=version) == [2, 4]


def test_one_that_begins_the_log_needs_no_removes(tmp_path, log_reads):
    table = deleted(tmp_path, 8)
    assert not compact(table, 0, 2)
    os.utime(table.commit_file(0), (1.5, 1.5))
    log_reads.short_names()
    assert live_ids(table) == [2, 4]
    assert log_reads.short_names() == ["0.2.compacted.json"]


def test_without_its_commits_it_is_refused(tmp_path):
    table = deleted(tmp_path, 8)
    assert not compact(table, 1, 2)
    table.commit_file(2).unlink()
    with pytest.raises(MissingFileError, match="may have left out expired removes"):
        dv_spark.plan(table)


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        (None, 168),
        ("INTERVAL 2 WEEKS", 336),
        ("1 day 2 hours 5 minutes", 26),
        ("interval 0.9 days", 0),
        ("interval 9 days -8 days", 0),
        ("soon", 0),
    ],
)
def test_a_retention_is_never_overstated(text, hours):
    assert retention_ms({"configuration": {RETENTION: text}}) == hours * 3_600_000
