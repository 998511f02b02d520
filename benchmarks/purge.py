"""Rewrites every file of the table without its deleted rows. Each round has a fresh copy."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import pyarrow.compute as pc

import dv_spark
from benchmarks.arms import DELTA, ICEBERG, OURS_DELTA, OURS_ICEBERG
from benchmarks.copies import catalog_session, delta_copy, iceberg_copy
from benchmarks.measure import Arm, Figure, alternate
from benchmarks.tables import USUAL, Shape, build

_SUMMED = ["ticket", "quantity", "net_profit"]
# Iceberg sets this on every table that it creates. Without it, it would use the slower gzip.
_CODEC = "'write.parquet.compression-codec' = 'zstd'"
# By default it leaves a file of which less than 30% is deleted.
_ANY_DELETE = "options => map('delete-file-threshold', '1')"


def run(data: Path, rounds: int, shape: Shape = USUAL) -> Iterator[Figure]:
    scratch, numbers = data / "purged", count()
    with catalog_session(scratch) as spark:
        tables, notes = build(spark, data, shape), {}
        copy_delta = partial(delta_copy, tables.delta)
        copy_iceberg = partial(iceberg_copy, spark, tables.iceberg, _CODEC)

        def arm(name: str, action: Callable[[str], object], copy: Callable[[Path], str]) -> Arm:
            current = {}

            def prepare() -> None:
                current["folder"] = scratch / f"t{next(numbers)}"
                current["table"] = copy(current["folder"])

            def answer(_: object) -> list[object]:
                """The rows in the files themselves, so one that was not rewritten shows."""
                files = [
                    file for file in current["folder"].rglob("*.parquet") if _is_new_data(file)
                ]
                size = sum(file.stat().st_size for file in files)
                notes[name] = f"{len(files)} files, {size / 1e6:,.0f} MB"
                totals = ["count(*)", *(f"sum({column})" for column in _SUMMED)]
                frames = (
                    spark.read.parquet(*map(str, files)),
                    dv_spark.read(spark, current["table"]),
                )
                found = [list(frame.selectExpr(*totals).first()) for frame in frames]
                shutil.rmtree(current["folder"])
                return found

            return Arm(lambda: action(current["table"]), [expected, expected], prepare, answer)

        def reorg(table: str) -> None:
            spark.sql(f"REORG TABLE delta.`{table}` APPLY (PURGE)")

        def rewrite_data_files(table: str) -> None:
            spark.sql(f"CALL tests.system.rewrite_data_files('{table}', {_ANY_DELETE})")

        of_files = [
            [rows.num_rows, *(pc.sum(column).as_py() for column in rows.columns)]
            for rows in tables.read(_SUMMED)
        ]
        expected, ours = list(map(sum, zip(*of_files, strict=True))), partial(dv_spark.purge, spark)
        ways = {
            OURS_DELTA: (ours, copy_delta),
            DELTA: (reorg, copy_delta),
            OURS_ICEBERG: (ours, copy_iceberg),
            ICEBERG: (rewrite_data_files, copy_iceberg),
        }
        arms = {name: arm(name, *way) for name, way in ways.items()}
        for figure in alternate("purge", "every file", arms, rounds):
            figure.note = notes[figure.arm]
            yield figure
    shutil.rmtree(scratch)


def _is_new_data(file: Path) -> bool:
    """The table's own files are hard links."""
    return file.stat().st_nlink == 1 and file.parent.name != "_delta_log"
