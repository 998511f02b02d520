"""Commits through a Hadoop catalog, beside Iceberg's Java library."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import pytest

import dv_spark
from tests.support.reading import spark_ids
from tests.support.shared_table import Shared
from tests.support.writing import listing

pytestmark = [pytest.mark.oracle, pytest.mark.on_server]


@pytest.mark.long
def test_javas_own_draft_is_waited_for(oracle, hadoop, monkeypatch):
    """Java takes a lock in its own memory between writing the draft and renaming it."""
    table, locks = Shared(oracle, "hadoop"), oracle._jvm.org.apache.iceberg.util.LockManagers
    held = f"{table.java.location()}/metadata/v3.metadata.json", "test"
    assert locks.defaultLockManager().acquire(*held)
    pauses = count()

    def pause(seconds):
        if not next(pauses):
            locks.defaultLockManager().release(*held)
        time.sleep(seconds)

    clock = SimpleNamespace(sleep=pause, monotonic=time.monotonic)
    monkeypatch.setattr("dv_spark.formats.iceberg.catalogs.hadoop.time", clock)
    with ThreadPoolExecutor(1) as pool:
        rival = pool.submit(table.append)
        while not (rival.done() or list(table.folder.glob("metadata/*-*.metadata.json"))):
            time.sleep(0.01)
        ours = table.delete().version
    table.assert_deleted_once(rival.result())
    assert table.java.currentSnapshot().snapshotId() == ours and next(pauses)


def test_a_hadoop_table_by_its_folder(oracle, hadoop):
    table = Shared(oracle, "hadoop")
    assert spark_ids(oracle.table(table.name)) == list(range(10))
    dv_spark.delete(oracle, table.folder, "id = 1")
    assert spark_ids(oracle.table(table.name)) == [0, *range(2, 10)]
    # Hadoop compares what it reads with the checksum that it keeps beside the file.
    hint = table.java.io().newInputFile(f"{table.folder}/metadata/version-hint.text").newStream()
    assert hint.readAllBytes() == b"3"
    hint.close()
    with pytest.raises(dv_spark.UnsupportedTableError, match="only through its catalog"):
        dv_spark.delete(oracle, table.folder / "metadata/v3.metadata.json", "id = 2")


def test_a_folder_of_another_catalog_is_never_committed_to(oracle, hadoop, hive, configured):
    owned, registered = Shared(oracle, "hive"), Shared(oracle, "hadoop")
    file = f"{registered.folder}/metadata/v2.metadata.json"
    oracle.sql(f"CALL by_hive.system.register_table('lake.taken', '{file}')")
    dv_spark.delete(oracle, "by_hive.lake.taken", "id = 1")
    assert spark_ids(oracle.table("by_hive.lake.taken")) == [0, *range(2, 10)]
    before = listing(owned.folder) | listing(registered.folder)
    shared = {"spark.sql.catalog.by_hadoop.warehouse": str(owned.folder.parent)}
    for settings, table in (
        ({}, registered.name),
        ({}, registered.folder),
        (shared, f"by_hadoop.{owned.own_name}"),
        (shared, owned.folder),
    ):
        with configured(settings), pytest.raises(dv_spark.ConfigError, match="Cannot tell which"):
            dv_spark.upsert(oracle, table, oracle.range(1), keys="id")
    assert listing(owned.folder) | listing(registered.folder) == before
