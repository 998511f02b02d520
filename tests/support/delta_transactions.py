"""Drives Delta's transactions without Spark."""

import json
import time

import pyarrow as pa

from dv_spark.execution.write.data_files import Layout, with_partitions, write_files
from dv_spark.execution.write.delete_files import Destination
from dv_spark.formats.delta.opening import absent_at
from dv_spark.formats.opening import open_snapshot
from dv_spark.formats.table_request import TableRequest
from dv_spark.model.pending_change import Change, RemovedFile
from dv_spark.model.schema import arrow_schema
from dv_spark.model.transaction import Committed, Intent, Operation
from tests.support.delta import DeltaTable

UPSERT, PURGE, DELETE = Operation.UPSERT, Operation.PURGE, Operation.DELETE
DEFAULTS = "spark.databricks.delta.properties.defaults."


def built(root, schema=None, partition_by=(), writers=(), both=(), **properties):
    properties = {"delta.enableDeletionVectors": "true", **properties}
    table = DeltaTable(root, schema, partition_by, both, properties)
    table.protocol["writerFeatures"] = [*table.protocol["writerFeatures"], *writers]
    return table


def begin(table, operation=UPSERT, **intent):
    return open_snapshot(TableRequest(table)).begin(Intent(operation, **intent))


def creating(root, schema, partition_by=(), **defaults):
    intent = Intent(UPSERT, session_settings={DEFAULTS + k: v for k, v in defaults.items()})
    return absent_at(TableRequest(root), str(root)).begin(schema, partition_by, intent)


def written(transaction, rows):
    """`rows` are dictionaries, in the order of their partitions."""
    columns, partitioner = transaction.columns, transaction.partitioner()
    batches = [pa.RecordBatch.from_pylist(rows, arrow_schema(columns))]
    layout = Layout(Destination.of(transaction, False), columns, transaction.new_file_rules())
    batches = with_partitions(partitioner, batches) if partitioner else batches
    return list(write_files(layout, batches))


def numbered(transaction, *numbers):
    return written(transaction, [{"id": n} for n in numbers])


def append(transaction, rows):
    outcome = transaction.commit(Change(files=written(transaction, rows)))
    assert isinstance(outcome, Committed)
    return outcome.version


def removal(table, add):
    path = f"{table}/{add['add']['path']}"
    return RemovedFile(path, path, 1, "deletionVector" in add["add"])


def logged(table, version, kind):
    with open(f"{table}/_delta_log/{version:020}.json") as file:
        return [line[kind] for line in map(json.loads, file) if kind in line]


def txn(app, version, age_s=0):
    updated = int((time.time() - age_s) * 1000)
    return {"txn": {"appId": app, "version": version, "lastUpdated": updated}}
