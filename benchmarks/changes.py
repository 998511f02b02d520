"""Reads what one commit changed in two of the table's files, also at ten times the size."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

import dv_spark
from benchmarks import sales
from benchmarks.arms import OURS_DELTA, OURS_ICEBERG
from benchmarks.copies import catalog_session, delta_copy, iceberg_copy
from benchmarks.measure import Arm, Figure, alternate
from benchmarks.tables import USUAL, Shape, Tables, build
from tests.support.writing import sql_catalog

FEED = "table_changes"
_FILES, _EVERY = 2, 1000
_FEED_ON = "'delta.enableChangeDataFeed' = 'true'"


def run(data: Path, rounds: int, shape: Shape = USUAL) -> Iterator[Figure]:
    scratch = data / "changed"
    with catalog_session(scratch) as spark:
        tables = build(spark, data, shape)
        hit = _hit_rows(tables)
        for copies in (1, 10):
            sized = build(spark, data, replace(shape, copies=copies))
            delta, iceberg = _after_a_delete(spark, sized, scratch / f"t{copies}")
            reads = {
                OURS_DELTA: partial(dv_spark.changes, spark, delta, _parent(delta)),
                OURS_ICEBERG: partial(dv_spark.changes, spark, iceberg, _parent(iceberg, scratch)),
                FEED: partial(_feed, spark, delta),
            }
            query = f"delete, {shape.files * copies} files"
            yield from alternate("changes", query, _arms(reads, hit), rounds, skip=1)

        delta = _with_properties(spark, tables, scratch / "updated", _FEED_ON)
        spark.sql(f"UPDATE delta.`{delta}` SET promo = -1 WHERE {_predicate(shape)}")
        promo = hit.schema.get_field_index("promo")
        updated = hit.set_column(promo, "promo", pa.repeat(pa.scalar(-1, pa.int32()), len(hit)))
        reads = {
            OURS_DELTA: partial(dv_spark.changes, spark, delta, _parent(delta), keys=["ticket"]),
            FEED: partial(_feed, spark, delta),
        }
        arms = _arms(reads, pa.concat_tables([hit, updated]))
        yield from alternate("changes", "update, with the feed on", arms, rounds, skip=1)

        no_vectors = "'delta.enableDeletionVectors' = 'false'"
        delta = _with_properties(spark, tables, scratch / "rewritten", no_vectors)
        spark.sql(f"DELETE FROM delta.`{delta}` WHERE {_predicate(shape)}")
        arms = _arms({OURS_DELTA: partial(dv_spark.changes, spark, delta, _parent(delta))}, hit)
        yield from alternate("changes", "copy-on-write delete", arms, rounds, skip=1)
    shutil.rmtree(scratch)


def by_comparing(data: Path, rounds: int, shape: Shape = USUAL) -> Iterator[Figure]:
    """The same delete, found by comparing the connectors' snapshots in one direction."""
    scratch = data / "changed"
    with catalog_session(scratch) as spark:
        tables = build(spark, data, shape)
        delta, iceberg = _after_a_delete(spark, tables, scratch / "t")

        def compared(name: str, parent: int) -> DataFrame:
            old = spark.sql(f"SELECT * FROM {name} VERSION AS OF {parent}")
            return old.exceptAll(spark.table(name))

        reads = {
            "exceptAll, delta-spark": partial(compared, f"delta.`{delta}`", _parent(delta)),
            "exceptAll, Iceberg runtime": partial(compared, iceberg, _parent(iceberg, scratch)),
        }
        arms = _arms(reads, _hit_rows(tables))
        yield from alternate("except-all", f"delete, {shape.files} files", arms, rounds)
    shutil.rmtree(scratch)


def _predicate(shape: Shape) -> str:
    """Its rows lie in every page of their files."""
    return f"ticket < {_FILES * shape.rows} AND ticket % {_EVERY} = 0"


def _hit_rows(tables: Tables) -> pa.Table:
    files = zip(range(_FILES), tables.read(list(sales.COLUMNS)), strict=False)
    rows = pa.concat_tables(each for _, each in files)
    return rows.filter(np.asarray(rows["ticket"]) % _EVERY == 0)


def _with_properties(spark: SparkSession, tables: Tables, folder: Path, properties: str) -> str:
    delta = delta_copy(tables.delta, folder)
    spark.sql(f"ALTER TABLE delta.`{delta}` SET TBLPROPERTIES ({properties})")
    return delta


def _after_a_delete(spark: SparkSession, tables: Tables, folder: Path) -> tuple[str, str]:
    """A larger table repeats its tickets, so only the first copy of each file is touched."""
    delta = _with_properties(spark, tables, folder.with_name(f"{folder.name}-delta"), _FEED_ON)
    iceberg = iceberg_copy(spark, tables.iceberg, "'write.delete.mode' = 'merge-on-read'", folder)
    for table, path in ((delta, "_metadata.file_path"), (iceberg, "_file")):
        dv_spark.delete(spark, table, f"{_predicate(tables.shape)} AND {path} LIKE '%/0-part%'")
    return delta, iceberg


def _parent(table: str, catalog_folder: Path | None = None) -> int:
    catalog = catalog_folder and sql_catalog(catalog_folder)
    name = table.removeprefix("tests.") if catalog else table
    return dv_spark.history(name, catalog=catalog)["version"][1].as_py()


def _feed(spark: SparkSession, delta: str) -> DataFrame:
    """The delete is the third commit, after the table's own and the one that set the property."""
    return spark.sql("SELECT * FROM table_changes_by_path({path}, 2)", path=delta)


def _arms(reads: dict[str, Callable[[], DataFrame]], expected: pa.Table) -> dict[str, Arm]:
    def rows(table: pa.Table) -> list[dict[str, object]]:
        ordered = table.sort_by([("ticket", "ascending"), ("promo", "ascending")])
        return ordered.select(list(sales.COLUMNS)).to_pylist()

    return {
        name: Arm(lambda read=read: read().toArrow(), rows(expected), answer=rows)
        for name, read in reads.items()
    }
