"""Commits through Glue, a Hive metastore and a Hadoop catalog, beside Iceberg's Java library."""

import gzip
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from py4j.protocol import Py4JJavaError

import dv_spark
from tests.support.reading import spark_ids
from tests.support.shared_table import NO_LOCK, Shared

pytestmark = [pytest.mark.oracle, pytest.mark.on_server]


@pytest.mark.parametrize("kind", ["glue", "hive", "hadoop"], indirect=True)
def test_java_carries_on_from_a_table_that_we_made(oracle, configured, kind):
    catalog, name = f"by_{kind}", f"by_{kind}.fresh.t"
    made = oracle.sql(
        "SELECT id, id % 2 AS p, map('a', array(named_struct('d', 1.5))) AS m, "
        "timestamp'2020-01-01' AS at FROM range(0, 20, 1, 1)"
    )
    gzipped = f"spark.sql.catalog.{catalog}.table-default.write.metadata.compression-codec"
    with configured({gzipped: "gzip"}):
        dv_spark.upsert(oracle, name, made, keys="id", delete_mode="eq", partition_by="p")
    loaded = oracle.table(name)
    assert sorted(loaded.collect()) == made.collect()
    dv_spark.migrate(oracle, "fresh.t", catalog=catalog, upgrade=True)
    dv_spark.delete(oracle, name, "id < 5", upgrade=True)
    assert spark_ids(oracle.table(name)) == list(range(5, 20))
    oracle.sql(f"DELETE FROM {name} WHERE id = 5")
    dv_spark.upsert(oracle, name, made.where("id < 2"), keys="id")
    assert spark_ids(oracle.table(name)) == [0, 1, *range(6, 20)]
    log = [row.file for row in oracle.table(f"{name}.metadata_log_entries").collect()]
    assert len(set(log)) == len(log) >= 5
    for file in log:
        assert file.endswith(".gz.metadata.json")
        assert json.loads(gzip.decompress(Path(file.removeprefix("file:")).read_bytes()))


@pytest.mark.parametrize(
    ("kind", "properties"),
    [("glue", {}), ("hive", {}), ("hive", NO_LOCK), ("hadoop", {})],
    ids=["glue", "hive", "hive without locks", "hadoop"],
    indirect=["kind"],
)
@pytest.mark.parametrize("deletes", [3, pytest.param(10, marks=pytest.mark.long)])
def test_a_race_with_java_loses_no_commit(oracle, kind, properties, deletes):
    table, is_over = Shared(oracle, kind, properties), threading.Event()

    def rival():
        pauses, appended = random.Random(0), []
        while len(appended) < 15 * deletes and not is_over.wait(pauses.uniform(0, 0.1)):
            try:
                appended.append(table.append())
            except Py4JJavaError as error:
                assert "CommitFailedException" in error.java_exception.toString()
        return appended

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(rival)
        try:
            ours = [table.delete(key).version for key in range(deletes)]
        finally:
            is_over.set()
    assert table.ids() == [*range(deletes, 10), *running.result()]
    history = [entry.snapshotId() for entry in table.java.history()]
    assert len(history) == 1 + deletes + len(running.result()) and set(ours) < set(history)
    assert history.index(ours[-1]) > deletes
