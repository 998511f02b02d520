"""Which commits of other writers each operation may pass."""

import pytest

from dv_spark.model.pending_change import Batch, Change
from dv_spark.model.transaction import Conflict
from tests.support.delta import ids, remove, with_vector
from tests.support.delta_transactions import (
    DELETE,
    PURGE,
    UPSERT,
    begin,
    built,
    numbered,
    removal,
    txn,
)
from tests.support.reading import live_ids
from tests.support.writing import listing


def moving(*actions):
    return [{k: {**action, "dataChange": False} for k, action in each.items()} for each in actions]


def deleting_in(table, add):
    return [remove(add), with_vector(add, table.vectors([0, 1])[0])]


def respelt(table, add):
    return {"add": {**add["add"], "path": f"file:{table}/{add['add']['path']}"}}


# Each rival's commit, from the table, our file and another, and then who passes it.
RIVALS = {
    "append": (lambda t, ours, other: [t.file(ids(20, 22))], "purge upsert delete"),
    "delete elsewhere": (lambda t, ours, other: deleting_in(t, other), "purge"),
    "delete in ours": (lambda t, ours, other: deleting_in(t, ours), ""),
    "removal of ours": (lambda t, ours, other: [remove(respelt(t, ours))], ""),
    "rewrite elsewhere": (
        lambda t, ours, other: moving(remove(other), t.file(ids(10, 13))),
        "purge upsert delete",
    ),
    "rewrite of ours": (lambda t, ours, other: moving(remove(ours), t.file(ids(1, 3))), ""),
    "same application": (lambda t, ours, other: [txn("app", 0)], "purge delete"),
    "other application": (lambda t, ours, other: [txn("other", 0)], "purge upsert delete"),
    "metadata": (lambda t, ours, other: t.state[1:], ""),
    "protocol": (lambda t, ours, other: t.state[:1], ""),
}


@pytest.mark.parametrize("rival", RIVALS)
@pytest.mark.parametrize("operation", [PURGE, UPSERT, DELETE])
def test_conflicts(tmp_path, operation, rival):
    table = built(tmp_path)
    ours, other = table.file(ids(3), deleted=[0]), table.file(ids(10, 13))
    transaction = begin(table.commit(ours, other), operation)
    actions, passing = RIVALS[rival]
    table.commit(*actions(table, ours, other))
    before, rows = listing(table), live_ids(table)
    change = Change(
        removed=[removal(table, ours)],
        files=[] if operation is DELETE else numbered(transaction, 1, 2),
        batch=Batch("app", 1) if operation is UPSERT else None,
        in_appended=lambda _: None if operation is PURGE else [],
    )
    outcome = transaction.commit(change)
    if operation.name.lower() in passing:
        assert outcome.version == 2
        assert live_ids(table) == (rows[2:] if operation is DELETE else rows)
    else:
        assert isinstance(outcome, Conflict)
        assert listing(table) == before


def test_a_delete_does_not_follow_appended_rows_into_a_file_that_has_left(tmp_path):
    table = built(tmp_path)
    transaction = begin(table.commit(ours := table.file(ids(3))), DELETE)
    table.commit(late := table.file(ids(5, 7))).commit(*moving(remove(late), table.file(ids(5, 7))))
    change = Change(removed=[removal(table, ours)], in_appended=lambda _: [removal(table, late)])
    assert isinstance(transaction.commit(change), Conflict)
