"""Row tracking: the ids that a commit keeps, and those that it hands out."""

import json

import pyarrow as pa
import pytest

from dv_spark.execution.scan import scan_batches
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.pending_change import Change
from dv_spark.model.predicates import TRUE
from dv_spark.options import Settings
from dv_spark.planning.query import Query
from dv_spark.planning.table_view import TableView
from tests.support.delta import ids, remove
from tests.support.delta_transactions import (
    PURGE,
    begin,
    built,
    logged,
    numbered,
    removal,
)

TRACKED = {
    "delta.enableRowTracking": "true",
    "delta.rowTracking.materializedRowIdColumnName": "_row-id",
    "delta.rowTracking.materializedRowCommitVersionColumnName": "_row-version",
}


def with_ids(add, first, version):
    return {"add": {**add["add"], "baseRowId": first, "defaultRowCommitVersion": version}}


def mark(highest):
    state = json.dumps({"rowIdHighWaterMark": highest})
    action = {"domain": "delta.rowTracking", "configuration": state, "removed": False}
    return {"domainMetadata": action}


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
