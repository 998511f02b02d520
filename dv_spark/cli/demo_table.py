"""Builds the demo's Delta table: orders, and a second commit that deletes the cancelled ones."""

import json
import time
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

from dv_spark.model.schema import Column, arrow_schema, spark_struct
from dv_spark.vectors import z85
from dv_spark.vectors.codec import FRAME_OVERHEAD, encode_frame

_FILES = 4
_ROWS_PER_FILE = 2500
_CANCELLED_EVERY = 7
_REGIONS = ("east", "north", "south", "west", "central")
_COLUMNS = (Column("id", "long"), Column("region", "string"), Column("amount", "decimal(9,2)"))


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
    create: list[dict[str, Any]] = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"metaData": metadata},
    ]
    delete: list[dict[str, Any]] = []
    vector_id, vectors = uuid.uuid4(), bytearray(b"\x01")
    for index in range(_FILES):
        ids = range(index * _ROWS_PER_FILE, (index + 1) * _ROWS_PER_FILE)
        file = root / f"part-{index}.parquet"
        pq.write_table(_orders(ids), file)
        add = {"path": file.name, "size": file.stat().st_size, "partitionValues": {}}
        add |= {"modificationTime": now, "dataChange": True}
        add |= {"stats": json.dumps({"numRecords": len(ids), "tightBounds": False})}
        cancelled = BitMap64(row for row, id in enumerate(ids) if id % _CANCELLED_EVERY == 0)
        frame = encode_frame(cancelled)
        descriptor = {
            "storageType": "u",
            "pathOrInlineDv": z85.encode(vector_id.bytes),
            "offset": len(vectors),
            "sizeInBytes": len(frame) - FRAME_OVERHEAD,
            "cardinality": len(cancelled),
        }
        vectors += frame
        create.append({"add": add})
        delete.append({"remove": {"path": file.name, "deletionTimestamp": now, "dataChange": True}})
        delete.append({"add": {**add, "deletionVector": descriptor}})
    (root / f"deletion_vector_{vector_id}.bin").write_bytes(vectors)
    for version, actions in enumerate((create, delete)):
        lines = "".join(json.dumps(action) + "\n" for action in actions)
        (root / "_delta_log" / f"{version:020}.json").write_text(lines)


def _orders(ids: range) -> pa.Table:
    regions = [_REGIONS[id % len(_REGIONS)] for id in ids]
    amounts = [Decimal(id * 37 % 10_000) / 100 for id in ids]
    return pa.table([list(ids), regions, amounts], schema=arrow_schema(_COLUMNS))
