"""delta-spark and deltalake take over from a checkpoint of ours, with no earlier log."""

import json
import os

import pyarrow as pa
import pytest
from deltalake import DeltaTable as RustTable

import dv_spark
from tests.conformance.test_delta_spark import create, native
from tests.support.checkpoints import (
    actions_in,
    checkpoint_versions,
    last_checkpoint,
    remove_log_before,
)
from tests.support.reading import live_ids, spark_ids

pytestmark = pytest.mark.oracle

ROWS = """SELECT id, id % 2 AS p, 'n' || id AS name, CAST(id / 4 AS DECIMAL(9, 2)) AS price,
timestamp_micros(id * 1001) AS at, named_struct('x', id / 3) AS s FROM range({}, {}, 1, 1)"""
BOTH_FORMS = {"checkpoint.writeStatsAsStruct": "true", "columnMapping.mode": "name"}


@pytest.mark.parametrize(
    ("layout", "properties"),
    [
        ("CLUSTER BY (id)", {}),
        pytest.param(
            "PARTITIONED BY (p)", {"checkpointPolicy": "v2", **BOTH_FORMS}, marks=pytest.mark.long
        ),
        pytest.param(
            "PARTITIONED BY (p)",
            {"checkpoint.writeStatsAsJson": "false", "enableInCommitTimestamps": "true"},
            marks=pytest.mark.long,
        ),
    ],
    ids=["classic", "v2", "structs"],
)
def test_others_read_and_write_on(oracle, configured, tmp_path, layout, properties):
    """Their checkpoints are of versions 2 and 6, and ours of version 4."""

    def append(start, batch):
        writer = oracle.sql(ROWS.format(start, start + 10)).write.format("delta").mode("append")
        writer.options(txnAppId="app", txnVersion=batch).save(str(tmp_path))

    def row_ids():
        return dict(native(oracle, tmp_path).select("id", "_metadata.row_id").collect())

    properties = {"checkpointInterval": "2", "enableRowTracking": "true", **properties}
    with configured({"spark.databricks.delta.snapshotPartitions": "1"}):
        table = create(oracle, tmp_path, ROWS.format(0, 10), layout, **properties)
        append(10, 7)
        oracle.sql(f"DELETE FROM {table} WHERE id = 1")
        before = row_ids()
        dv_spark.delete(oracle, tmp_path, "id IN (2, 3)")
        assert dv_spark.delete(oracle, tmp_path, "id >= 19").version == 4
        assert checkpoint_versions(tmp_path) == [2, 4] and last_checkpoint(tmp_path)["version"] == 4
        remove_log_before(tmp_path, 4)
        oracle._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()

        left = [0, *range(4, 19)]
        assert row_ids() == {id: before[id] for id in left}
        found = native(oracle, tmp_path).where("price > 4 AND at > '1970-01-01 00:00:00.018'")
        assert spark_ids(found) == [18]
        adds = pa.table(RustTable(tmp_path).get_add_actions())
        deleted = [
            (each or {}).get("cardinality", 0) for each in adds["deletion_vector"].to_pylist()
        ]
        assert sum(adds["num_records"].to_pylist()) - sum(deleted) == len(left)

        append(100, 7)  # Skipped, as the table has had that batch.
        append(20, 8)
        assert min(row for id, row in row_ids().items() if id >= 20) > max(before.values())
        oracle.sql(f"DELETE FROM {table} WHERE id = 4")
        ours, theirs = actions_in(tmp_path, 4), last_checkpoint(tmp_path)
        assert theirs["version"] == 6 and theirs["numOfAddFiles"] > len(ours["add"])
        marks = {each["domain"]: each["configuration"] for each in ours["domainMetadata"]}
        assert json.loads(marks["delta.rowTracking"])["rowIdHighWaterMark"] == 19
        assert ("delta.clustering" in marks) == layout.startswith("CLUSTER")

        # Only a tombstone keeps VACUUM from a vector that was replaced a moment ago.
        vectors = set(tmp_path.rglob("*.bin"))
        for path in vectors:
            os.utime(path, (0, 0))
        with configured({"spark.sql.sources.parallelPartitionDiscovery.parallelism": "1"}):
            oracle.sql(f"VACUUM {table}")
        assert set(tmp_path.rglob("*.bin")) == vectors
        expected = [0, *range(5, 19), *range(20, 30)]
        assert spark_ids(native(oracle, tmp_path)) == live_ids(tmp_path) == expected
