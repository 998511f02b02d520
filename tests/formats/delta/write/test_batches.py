"""The `txn` action, which tells the last batch of an application."""

import json
import uuid

import pytest

from dv_spark.model.pending_change import Batch, Change
from tests.support.delta_transactions import (
    begin,
    built,
    txn,
)


@pytest.mark.parametrize("holder", ["commits", "parquet", "v2.json", "v2.parquet", "compacted"])
def test_the_last_batch_is_found_wherever_the_log_holds_it(tmp_path, holder):
    retention = {"delta.setTransactionRetentionDuration": "interval 1 hour 30 minutes"}
    table = built(tmp_path, both=["v2Checkpoint"], **retention)
    kept = [txn("a", 7, 5000), txn("old", 1, 5500), txn("b", 1)]
    table.commit(txn("a", 9)).commit(*kept)
    state = [*table.state, *kept]
    if holder == "compacted":
        name = f"{0:020}.{1:020}.compacted.json"
        (table.log / name).write_text("".join(json.dumps(each) + "\n" for each in state))
    elif holder != "commits":
        ending = holder.replace("v2", str(uuid.uuid4()))
        table.checkpoint(*state, {"checkpointMetadata": {"version": 1}}, ending=ending)
    for version in (0, 1) if holder != "commits" else ():
        table.commit_file(version).unlink()
    for version in range(2, 9):
        table.commit(txn("b", version))
    transaction = begin(table)
    assert [transaction.last_batch(app) for app in ("a", "b", "old", "c")] == [7, 8, None, None]
    transaction.commit(Change(batch=Batch("c", 0)))
    assert begin(table).last_batch("c") == 0
