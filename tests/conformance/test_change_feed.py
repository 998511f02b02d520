"""Our changes beside delta-spark's `table_changes`, on tables whose feed is on."""

import random

import pytest

import dv_spark
from tests.support.histories.delta import DeltaHistory
from tests.support.histories.expected import assert_same_rows, collected, minus, unpaired
from tests.support.histories.history import WRITING_SETTINGS

pytestmark = [pytest.mark.oracle, pytest.mark.long]


def feed(spark, folder, first):
    return collected(spark.sql(f"SELECT * FROM table_changes_by_path('{folder}', {first})"))


@pytest.mark.parametrize("vectors", ["true", "false"], ids=["vectors", "rewrites"])
def test_the_feed_is_matched_where_keys_are_unique_and_updates_change_values(
    oracle, configured, tmp_path, vectors
):
    name, rows = f"delta.`{tmp_path}`", "SELECT id, id % 2 AS p, {} AS v FROM range({}, 1, 1)"
    with configured(WRITING_SETTINGS):
        for statement in (
            f"""CREATE TABLE {name} USING delta PARTITIONED BY (p) TBLPROPERTIES (
            delta.enableChangeDataFeed = true, delta.enableDeletionVectors = {vectors})
            AS {rows.format("id", "0, 200")}""",
            f"DELETE FROM {name} WHERE id % 7 = 0",
            f"UPDATE {name} SET v = v + 1, p = 0 WHERE id % 10 < 2",
            f"""MERGE INTO {name} t USING ({rows.format("-id", "180, 220")}) s ON t.id = s.id
            WHEN MATCHED AND s.id % 3 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET *
            WHEN NOT MATCHED THEN INSERT *""",
        ):
            oracle.sql(statement)
        theirs = feed(oracle, tmp_path, 0)
    assert len({row["_change_type"] for row in theirs}) == 4

    for keys, expected in ((["id"], theirs), (None, unpaired(theirs))):
        ours = dv_spark.changes(oracle, tmp_path, keys=keys).drop("_change_ordinal")
        assert_same_rows(collected(ours), expected, keys)


def test_the_feed_is_matched_once_its_unchanged_rows_are_taken_out(oracle, configured, tmp_path):
    with configured(WRITING_SETTINGS):
        history = DeltaHistory(oracle, random.Random(0), tmp_path, enableChangeDataFeed="true")
        history.take("update_nothing", "our_upsert", "overwrite", "restore")
        theirs = unpaired(feed(oracle, tmp_path, 1))
    opposite = {"insert": "delete", "delete": "insert"}
    net = minus(theirs, [{**row, "_change_type": opposite[row["_change_type"]]} for row in theirs])
    assert 0 < len(net) < len(theirs)
    assert_same_rows(collected(history.changes(since=0).drop("_change_ordinal")), net)
