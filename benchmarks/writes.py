"""Deletes and upserts. Each round starts from a fresh copy of the table's metadata."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import dv_spark
from benchmarks.arms import DELTA, ICEBERG, OURS_DELTA, OURS_ICEBERG
from benchmarks.copies import catalog_session, delta_copy, iceberg_copy
from benchmarks.measure import Arm, Figure, alternate, peak_mb
from benchmarks.tables import USUAL, build

_CHANGES = 25_000
_MERGE_ON_READ = "'write.delete.mode' = 'merge-on-read', 'write.merge.mode' = 'merge-on-read'"


def run(data: Path, rounds: int) -> Iterator[Figure]:
    scratch, numbers = data / "written", count()
    with catalog_session(scratch) as spark:
        tables, current = build(spark, data, USUAL), {}

        def copy_delta() -> None:
            current["table"] = delta_copy(tables.delta, scratch / f"delta{next(numbers)}")

        def copy_iceberg() -> None:
            folder = scratch / f"t{next(numbers)}"
            current["table"] = iceberg_copy(spark, tables.iceberg, _MERGE_ON_READ, folder)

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
