"""Deletes and upserts. Each round starts from a fresh copy of the table's metadata."""

import json
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import dv_spark
from benchmarks.arms import DELTA, ICEBERG, OURS_DELTA, OURS_ICEBERG
from benchmarks.measure import Arm, Figure, alternate, peak_mb
from benchmarks.session import spark_session
from benchmarks.tables import USUAL, build
from tests.support.writing import sql_catalog

_CHANGES = 25_000
_MERGE_ON_READ = "'write.delete.mode' = 'merge-on-read', 'write.merge.mode' = 'merge-on-read'"


def run(data: Path, rounds: int) -> Iterator[Figure]:
    scratch, numbers = data / "written", count()
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    sql_catalog(scratch).create_namespace("db")
    settings = {"": "org.apache.iceberg.spark.SparkCatalog", ".type": "jdbc", ".warehouse": scratch}
    settings |= {".uri": f"jdbc:sqlite:{scratch}/catalog.db", ".jdbc.schema-version": "V1"}
    with spark_session(
        extra={f"spark.sql.catalog.tests{k}": str(v) for k, v in settings.items()}
    ) as spark:
        tables, current = build(spark, data, USUAL), {}

        def copy_delta() -> None:
            current["table"] = folder = str(scratch / f"delta{next(numbers)}")
            shutil.copytree(tables.delta, folder, copy_function=lambda a, b: Path(b).hardlink_to(a))

        def copy_iceberg() -> None:
            name = f"t{next(numbers)}"
            current["table"], folder = f"tests.db.{name}", scratch / name
            metadata = max((tables.iceberg / "metadata").glob("*.metadata.json"))
            with closing(sqlite3.connect(scratch / "catalog.db")) as database, database:
                row = ("tests", "db", name, _redirected(metadata, folder))
                database.execute(
                    "INSERT INTO iceberg_tables VALUES (?, ?, ?, ?, NULL, 'TABLE')", row
                )
            spark.sql(f"ALTER TABLE {current['table']} SET TBLPROPERTIES ({_MERGE_ON_READ})")

        def totals(_: Any) -> tuple:
            return tuple(
                dv_spark.read(spark, current["table"])
                .selectExpr("count(*)", "sum(quantity)")
                .first()
            )

        def arm(action: Callable[[str], Any], copy: Callable[[], None], expected: tuple) -> Arm:
            return Arm(lambda: action(current["table"]), expected, copy, totals)

        live = pa.concat_tables(tables.read(["ticket", "quantity"]))
        left = live.filter(pc.not_equal(live["quantity"], 7).fill_null(True))
        expected = (left.num_rows, pc.sum(left["quantity"]).as_py())
        ours = partial(dv_spark.delete, spark, predicate="quantity = 7")
        arms = {
            OURS_DELTA: arm(ours, copy_delta, expected),
            OURS_ICEBERG: arm(ours, copy_iceberg, expected),
            DELTA: arm(
                lambda t: spark.sql(f"DELETE FROM delta.`{t}` WHERE quantity = 7"),
                copy_delta,
                expected,
            ),
            ICEBERG: arm(
                lambda t: spark.sql(f"DELETE FROM {t} WHERE quantity = 7"), copy_iceberg, expected
            ),
        }
        yield from alternate("writes", "delete 1%", arms, rounds, skip=1)

        changed = live.take(list(range(0, live.num_rows, live.num_rows // _CHANGES))[:_CHANGES])
        keys = spark.createDataFrame(changed.select(["ticket"]))
        changes = dv_spark.read(spark, tables.delta).join(keys.hint("broadcast"), "ticket")
        changes.withColumn("quantity", changes.store * 0).na.fill(0, "quantity").write.parquet(
            str(scratch / "changes")
        )
        spark.read.parquet(str(scratch / "changes")).createOrReplaceTempView("changes")
        expected = (
            live.num_rows,
            pc.sum(live["quantity"]).as_py() - pc.sum(changed["quantity"]).as_py(),
        )
        merge = """MERGE INTO {} t USING changes c ON t.ticket = c.ticket
            WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""
        upsert = partial(dv_spark.upsert, spark, changes=scratch / "changes", keys="ticket")
        arms = {
            OURS_DELTA: arm(upsert, copy_delta, expected),
            OURS_ICEBERG: arm(upsert, copy_iceberg, expected),
            DELTA: arm(lambda t: spark.sql(merge.format(f"delta.`{t}`")), copy_delta, expected),
            ICEBERG: arm(lambda table: spark.sql(merge.format(table)), copy_iceberg, expected),
        }
        yield from alternate("writes", f"upsert {_CHANGES:,}", arms, rounds)

        for share in (1, 50):
            copy_delta()
            Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
            before = peak_mb(os.getpid())
            result = dv_spark.delete(spark, current["table"], f"quantity <= {share}")
            note = f"{result.rows_deleted:,} rows"
            yield Figure(
                "writes",
                f"delete {share}%",
                OURS_DELTA,
                "",
                [],
                {"driver growth": peak_mb(os.getpid()) - before},
                note,
            )
    shutil.rmtree(scratch)


def _redirected(metadata: Path, folder: Path) -> str:
    """A copy of the metadata file, under which new files go to `folder`."""
    content = json.loads(metadata.read_text()) | {"location": str(folder)}
    (folder / "metadata").mkdir(parents=True)
    (folder / "metadata" / "00000-copy.metadata.json").write_text(json.dumps(content))
    return str(folder / "metadata" / "00000-copy.metadata.json")
