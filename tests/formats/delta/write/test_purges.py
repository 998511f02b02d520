"""The commits of a purge."""

import json
from dataclasses import replace

import pytest

from dv_spark import ConfigError
from dv_spark.model.pending_change import Change, NewDeletes
from tests.support.delta import DeltaTable, ids, struct
from tests.support.delta_transactions import (
    PURGE,
    begin,
    built,
    logged,
    numbered,
    removal,
)
from tests.support.reading import live_ids


def test_a_purge_changes_no_data_and_keeps_the_spelling_of_partitions(tmp_path):
    table = built(tmp_path, struct(id="long", p="timestamp"), ["p"], **{"delta.appendOnly": "true"})
    texts = ["2020-01-01 00:00:00", "2020-01-01T00:00:00Z", "", None, "2020-01-01 00:00:00"]
    adds = [table.file(ids(3), deleted=[0], partition={"p": text}) for text in texts]
    transaction = begin(table.commit(*adds), PURGE)
    groups = transaction.partitions_of(transaction.snapshot.files().take([4, 3, 2, 1, 0]))
    assert [groups.index(group) for group in groups] == [0, 1, 1, 3, 0]
    old, (file,) = removal(table, adds[0]), numbered(transaction, 1, 2)
    transaction.commit(Change(removed=[old], files=[replace(file, beside=old.data_file)]))
    (added,), (removed,) = logged(table, 1, "add"), logged(table, 1, "remove")
    assert (added["dataChange"], removed["dataChange"]) == (False, False)
    assert added["partitionValues"] == {"p": texts[0]}
    assert removed["deletionVector"] == adds[0]["add"]["deletionVector"]
    assert logged(table, 1, "commitInfo")[0]["operation"] == "REORG"


def test_a_purge_asks_for_no_upgrade(tmp_path):
    table = DeltaTable(tmp_path, properties={"owner": "me"})
    table.protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
    assert not begin(table.commit(table.file(ids(3))), PURGE).snapshot.has_deletes
    with pytest.raises(ConfigError, match="upgrade=True"):
        begin(table)


def test_a_purged_file_may_come_with_a_vector(tmp_path):
    table = built(tmp_path)
    transaction = begin(table.commit(old := table.file(ids(4), deleted=[0])), PURGE)
    (file,), (vector,) = numbered(transaction, 1, 2, 3), table.vectors([1])
    place = str(table.last_vector_file), vector["offset"], vector["sizeInBytes"] + 8
    file = replace(file, deletes=NewDeletes(file.path, file.path, 3, 1, 1, False, *place))
    transaction.commit(Change(removed=[removal(table, old)], files=[file]))
    assert live_ids(table) == [1, 3]
    assert json.loads(logged(table, 1, "add")[0]["stats"])["tightBounds"] is False


@pytest.mark.parametrize("is_on", [True, False])
def test_a_purge_may_write_vectors_only_where_they_are_on(tmp_path, is_on):
    table = built(tmp_path, **{"delta.enableDeletionVectors": str(is_on)})
    assert begin(table.commit(), PURGE).takes_deletes_of_new_files == is_on
