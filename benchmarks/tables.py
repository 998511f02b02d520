"""Builds the benchmark's tables once, and keeps them."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from benchmarks import sales
from tests.support.delta import DeltaTable
from tests.support.iceberg import IcebergTable, bounds, column


@dataclass(frozen=True)
class Shape:
    files: int
    rows: int
    row_groups: int
    deletes: str = "random"
    copies: int = 1  # Hard links make a larger table out of the same files.


USUAL = Shape(24, 2_900_000, 8)


@dataclass(frozen=True)
class Tables:
    """The same Parquet files as plain data, and as a table of each format.

    In the tables, each data file has a vector in a file of its own.
    """

    shape: Shape
    plain: Path
    delta: Path
    iceberg: Path

    def read(self, columns: list[str], live_only: bool = True) -> Iterator[pa.Table]:
        """Each file's rows, by pyarrow and the generator's own masks."""
        for index, file in enumerate(sorted(self.plain.glob("*.parquet"))):
            rows = pq.read_table(file, columns=columns)
            deleted = sales.deleted_mask(self.shape.deletes, index, rows.num_rows)
            yield rows.filter(pa.array(~deleted)) if live_only else rows


def built_once(folder: Path, write: Callable[[Path], object]) -> Path:
    marker = folder.with_name(f"{folder.name}.complete")
    if not marker.exists():
        shutil.rmtree(folder, ignore_errors=True)
        write(folder)
        marker.touch()
    return folder


def build(spark: SparkSession, data: Path, shape: Shape, iceberg_url: str | None = None) -> Tables:
    name = f"sales-{shape.files}x{shape.rows}x{shape.row_groups}"
    write = partial(sales.write_files, spark, shape.files, shape.rows, shape.row_groups)
    plain = built_once(data / name, write)
    name += f"-{shape.deletes}-{shape.copies}"
    return Tables(
        shape,
        plain,
        built_once(data / f"{name}-delta", partial(_write_delta, shape, plain)),
        built_once(data / f"{name}-iceberg", partial(_write_iceberg, shape, plain, iceberg_url)),
    )


def _links(shape: Shape, plain: Path, folder: Path) -> Iterator[tuple[Path, range, list[int]]]:
    """Each data file in its new place, with its tickets and its deleted positions."""
    for index, file in enumerate(sorted(plain.glob("*.parquet"))):
        deleted = np.flatnonzero(sales.deleted_mask(shape.deletes, index, shape.rows)).tolist()
        for copy in range(shape.copies):
            link = folder / f"{copy}-{file.name}"
            os.link(file, link)
            yield link, range(index * shape.rows, (index + 1) * shape.rows), deleted


def _write_delta(shape: Shape, plain: Path, folder: Path) -> None:
    fields = [
        {"name": name, "type": kind, "nullable": True, "metadata": {}}
        for name, kind in sales.TYPES.items()
    ]
    table, adds = DeltaTable(folder, {"type": "struct", "fields": fields}), []
    for file, tickets, deleted in _links(shape, plain, folder):
        stats = {"numRecords": len(tickets), "tightBounds": False}
        stats |= {"minValues": {"ticket": tickets[0]}, "maxValues": {"ticket": tickets[-1]}}
        add = {"path": file.name, "size": file.stat().st_size, "stats": json.dumps(stats)}
        add |= {"partitionValues": {}, "modificationTime": 1, "dataChange": True}
        adds.append({"add": {**add, "deletionVector": table.vectors(deleted)[0]}})
    table.commit(*adds)


def _write_iceberg(shape: Shape, plain: Path, url: str | None, folder: Path) -> None:
    columns = [
        column(index + 1, name, kind.replace("integer", "int"))
        for index, (name, kind) in enumerate(sales.TYPES.items())
    ]
    table, files, vectors = IcebergTable(folder, columns, bound_for=url), [], []
    for file, tickets, deleted in _links(shape, plain, folder / "data"):
        sides = (ticket.to_bytes(8, "little") for ticket in (tickets[0], tickets[-1]))
        files.append(table.entry(file, len(tickets), **bounds(1, *sides)))
        vectors += table.vectors((files[-1], deleted))
    table.commit(*files).commit(*vectors)
