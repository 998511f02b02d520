"""Builds the demo's Delta table of orders, which allows vectors and has none yet."""

import json
import time
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dv_spark.model.schema import Column, arrow_schema, spark_struct

_FILES = 4
_ROWS_PER_FILE = 2500
_CANCELLED_EVERY = 7
_REGIONS = ("east", "north", "south", "west", "central")
_COLUMNS = (
    Column("id", "long"),
    Column("region", "string"),
    Column("amount", "decimal(9,2)"),
    Column("status", "string"),
)


def build_demo_table(root: Path) -> None:
    (root / "_delta_log").mkdir(parents=True)
    now = int(time.time() * 1000)
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    metadata = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps(spark_struct(_COLUMNS)),
        "partitionColumns": [],
        "configuration": {"delta.enableDeletionVectors": "true"},
    }
    actions: list[dict[str, Any]] = [
        {"commitInfo": {"timestamp": now, "operation": "WRITE"}},
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"metaData": metadata},
    ]
    for index in range(_FILES):
        ids = range(index * _ROWS_PER_FILE, (index + 1) * _ROWS_PER_FILE)
        file = root / f"part-{index}.parquet"
        pq.write_table(_orders(ids), file)
        add = {"path": file.name, "size": file.stat().st_size, "partitionValues": {}}
        add |= {"modificationTime": now, "dataChange": True}
        actions.append({"add": {**add, "stats": json.dumps({"numRecords": len(ids)})}})
    lines = "".join(json.dumps(action) + "\n" for action in actions)
    (root / "_delta_log" / f"{0:020}.json").write_text(lines)


def _orders(ids: range) -> pa.Table:
    regions = [_REGIONS[id % len(_REGIONS)] for id in ids]
    amounts = [Decimal(id * 37 % 10_000) / 100 for id in ids]
    statuses = ["shipped" if id % _CANCELLED_EVERY else "cancelled" for id in ids]
    return pa.table([list(ids), regions, amounts, statuses], schema=arrow_schema(_COLUMNS))
