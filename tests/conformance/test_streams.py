"""A foreachBatch stream of changes, with crashes, restarts and a purge beside it."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import StreamingQueryException

import dv_spark
from tests.conformance.test_iceberg_spark import add_catalog
from tests.support.checkpoints import checkpoint_versions
from tests.support.writing import sql_catalog

pytestmark = pytest.mark.oracle

SCHEMA = "id long, v long, lsn long, op string"
KEYS, CHANGES_OF_A_BATCH, BATCHES_BETWEEN_PURGES, CHECKPOINT_INTERVAL = 200, 40, 3, 4


def deliver(folder, batches, model):
    """Writes a file of changes for each batch, and applies them to the model."""
    for batch in batches:
        rng, changes = random.Random(batch), []
        for number in range(CHANGES_OF_A_BATCH):
            id, v, op = rng.randrange(KEYS), rng.randrange(10**6), rng.choice("UUUD")
            changes.append({"id": id, "v": v, "lsn": batch * CHANGES_OF_A_BATCH + number, "op": op})
            model.pop(id, None) if op == "D" else model.update({id: v})
        rng.shuffle(changes)
        path = folder / f"{batch}.parquet"
        pq.write_table(pa.Table.from_pylist(changes), path)
        os.utime(path, (batch + 1, batch + 1))  # Spark takes the files in the order of their times.


class Pipeline:
    def __init__(self, spark, table, folder, crashes):
        self.spark, self.table, self.folder, self.crashes = spark, table, folder, set(crashes)
        self.deliveries = []  # Each batch id, and whether it was committed.
        self.purges = 0
        self._is_purge_due = threading.Semaphore(0)

    def _apply(self, changes, batch):
        if batch % BATCHES_BETWEEN_PURGES == 2:
            self._is_purge_due.release()  # So that it races with this batch.
        options = {"keys": "id", "order_by": "lsn", "deleted": "op = 'D'", "app_id": "stream"}
        result = dv_spark.upsert(
            changes.sparkSession, self.table, changes, batch_id=batch, **options
        )
        self.deliveries.append((batch, result.version is not None))
        if batch in self.crashes:
            self.crashes.remove(batch)
            raise RuntimeError("crashed before Spark could record the batch")

    def run(self):
        """Until the files that are there have been applied. A crash is followed by a restart."""
        source = self.spark.readStream.schema(SCHEMA).option("maxFilesPerTrigger", 1)
        writer = source.parquet(str(self.folder / "changes")).writeStream.foreachBatch(self._apply)
        writer = writer.option("checkpointLocation", str(self.folder / "progress"))
        while True:
            try:
                return writer.trigger(availableNow=True).start().awaitTermination()
            except StreamingQueryException as error:
                if "crashed before Spark" not in str(error):
                    raise

    @contextmanager
    def purging(self):
        is_over = threading.Event()

        def loop():
            while self._is_purge_due.acquire() and not is_over.is_set():
                self.purges += dv_spark.purge(self.spark, self.table).version is not None

        with ThreadPoolExecutor(1) as thread:
            ending = thread.submit(loop)
            try:
                yield
            finally:
                is_over.set()
                self._is_purge_due.release()
            ending.result()


@pytest.fixture(scope="module")
def catalog(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("streamed")
    sql_catalog(folder)
    settings = {"type": "jdbc", "uri": f"jdbc:sqlite:{folder}/catalog.db", "warehouse": str(folder)}
    add_catalog(oracle, "streamed", settings)
    return "streamed"


@pytest.mark.parametrize("batches", [5, pytest.param(200, marks=pytest.mark.long)])
@pytest.mark.parametrize("format", ["delta", pytest.param("iceberg", marks=pytest.mark.long)])
def test_a_stream_ends_equal_to_its_model(oracle, configured, catalog, tmp_path, format, batches):
    is_delta, model = format == "delta", {}
    table = str(tmp_path / "t") if is_delta else f"{catalog}.db.of_{batches}"
    # The first batch creates the table.
    crashes = [0, *range(2, batches, 47)]
    pipeline, source = Pipeline(oracle, table, tmp_path, crashes), tmp_path / "changes"
    source.mkdir()
    settings = {
        "spark.sql.shuffle.partitions": "1",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.databricks.delta.properties.defaults.checkpointInterval": str(CHECKPOINT_INTERVAL),
    }
    with configured(settings):
        with pipeline.purging():
            restart = batches * 4 // 5
            for leg in (range(restart), range(restart, batches)):
                deliver(source, leg, model)
                pipeline.run()
        name = f"delta.`{table}`" if is_delta else table
        for frame in (oracle.table(name), dv_spark.read(oracle, table)):
            assert sorted(map(tuple, frame.select("id", "v").collect())) == sorted(model.items())
        history = f"DESCRIBE HISTORY {name}" if is_delta else f"TABLE {name}.snapshots"
        commits = len(oracle.sql(history).collect())

    assert [batch for batch, is_new in pipeline.deliveries if is_new] == list(range(batches))
    assert [batch for batch, is_new in pipeline.deliveries if not is_new] == crashes
    assert commits == batches + pipeline.purges and pipeline.purges > batches // 20
    if is_delta:
        assert checkpoint_versions(table)[-1] >= commits - CHECKPOINT_INTERVAL
