"""Builds the benchmark's tables once, with their right answers, and keeps them."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from benchmarks import sales
from tests.support.delta import DeltaTable


@dataclass(frozen=True)
class Shape:
    files: int
    rows: int
    row_groups: int
    deletes: str = "random"


@dataclass(frozen=True)
class Tables:
    """The same Parquet files as plain data and as a Delta table with a vector on each file."""

    shape: Shape
    plain: Path
    root: Path

    @property
    def delta(self) -> Path:
        return self.root / "delta"

    def read(self, columns: list[str], live_only: bool):
        """Each file's rows, by pyarrow and the generator's own masks."""
        for index, file in enumerate(sorted(self.plain.glob("*.parquet"))):
            rows = pq.read_table(file, columns=columns)
            deleted = sales.deleted_mask(self.shape.deletes, index, rows.num_rows)
            yield rows.filter(pa.array(~deleted)) if live_only else rows


def build(spark: SparkSession, folder: Path, shape: Shape) -> Tables:
    plain = folder / f"sales-{shape.files}x{shape.rows}x{shape.row_groups}"
    tables = Tables(shape, plain / "files", plain / shape.deletes)
    if not (plain / "complete").exists():
        sales.write_files(spark, tables.plain, shape.files, shape.rows, shape.row_groups)
        (plain / "complete").touch()
    if not (tables.root / "complete").exists():
        shutil.rmtree(tables.root, ignore_errors=True)
        _write_delta(spark, tables)
        (tables.root / "complete").touch()
    return tables


def _write_delta(spark: SparkSession, tables: Tables) -> None:
    files = sorted(tables.plain.glob("*.parquet"))
    schema = spark.read.parquet(str(files[0])).schema.jsonValue()
    for field in schema["fields"]:
        field["metadata"] = {}
    table, adds = DeltaTable(tables.delta, schema), []
    for index, file in enumerate(files):
        os.link(file, table.root / file.name)
        rows = tables.shape.rows
        deleted = np.flatnonzero(sales.deleted_mask(tables.shape.deletes, index, rows))
        stats = {
            "numRecords": rows,
            "minValues": {"ticket": index * rows},
            "maxValues": {"ticket": (index + 1) * rows - 1},
            "tightBounds": False,
        }
        add = {"path": file.name, "size": file.stat().st_size, "stats": json.dumps(stats)}
        add |= {"partitionValues": {}, "modificationTime": 1, "dataChange": True}
        adds.append({"add": {**add, "deletionVector": table.vectors(deleted.tolist())[0]}})
    table.commit(*adds)
