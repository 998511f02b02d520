import os

import pytest

from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from tests.support.delta import DeltaTable

ENABLED = {"delta.enableInCommitTimestamps": "true"}
SINCE_1 = {**ENABLED, "delta.inCommitTimestampEnablementVersion": "1"}


@pytest.mark.parametrize(
    ("properties", "times"),
    [(ENABLED, [2000, 1000]), (SINCE_1, [2000, 70_000]), ({}, [80_000, 70_000])],
)
def test_a_commit_has_its_own_time_only_while_the_table_asks_for_it(tmp_path, properties, times):
    table = DeltaTable(tmp_path, properties=properties)
    for version in (0, 1):
        table.commit({"commitInfo": {"inCommitTimestamp": 1000 * (version + 1)}})
        os.utime(table.commit_file(version), (0, 70 + 10 * version))
    commits = open_snapshot(TableRequest(table)).commits()
    assert [commit.timestamp_ms for commit in commits] == times
