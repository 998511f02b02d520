"""Plans a change and commits it, and plans it anew if another writer has made it stale."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

from pyspark.sql import SparkSession

from dv_spark.errors import CommitConflictError, UnsupportedTableError
from dv_spark.formats.delta.snapshot import DeltaSnapshot
from dv_spark.formats.delta.write.transaction import DeltaTransaction
from dv_spark.formats.iceberg.snapshot import IcebergSnapshot
from dv_spark.formats.iceberg.write.transaction import IcebergTransaction
from dv_spark.formats.request import TableRequest
from dv_spark.model.transaction import Change, Transaction
from dv_spark.planning.view import open_table
from dv_spark.spark.commands import session_caches
from dv_spark.spark.conf import SessionConf

_PLANS = 10
# A rival that commits back to back wins every round, so a writer must outlast its burst.
_PATIENCE_SECONDS = 300
_PAUSE_SECONDS = 0.25


@dataclass(frozen=True)
class Result:
    """What a writer did, or in a dry run would do. The files are data files."""

    version: int | None = None
    rows_deleted: int | None = 0  # None for equality deletes, which are written without reading.
    rows_added: int = 0
    files_added: int = 0
    files_removed: int = 0
    vectors_added: int = 0
    vectors_retired: int = 0


def begin(request: TableRequest, conf: SessionConf, mode: str, upgrade: bool) -> Transaction:
    snapshot = open_table(request).snapshot
    if isinstance(snapshot, DeltaSnapshot):
        return DeltaTransaction(snapshot, upgrade, conf.sql)
    return _on_iceberg(cast(IcebergSnapshot, snapshot), request, conf, mode, upgrade)


def begin_on_iceberg(
    request: TableRequest, conf: SessionConf, mode: str, upgrade: bool
) -> IcebergTransaction:
    snapshot = open_table(request).snapshot
    if not isinstance(snapshot, IcebergSnapshot):
        raise UnsupportedTableError(
            f"{snapshot.location!r} is a Delta table, and this needs Iceberg. Use delta-spark."
        )
    return _on_iceberg(snapshot, request, conf, mode, upgrade)


def _on_iceberg(
    snapshot: IcebergSnapshot, request: TableRequest, conf: SessionConf, mode: str, upgrade: bool
) -> IcebergTransaction:
    if staging := [key for key in conf.sql if key.startswith("spark.wap.")]:
        raise UnsupportedTableError(
            f"{staging[0]} is set, and dv_spark commits only to the main branch. Unset it."
        )
    if listing := snapshot.listing:
        request = replace(request, table=listing.table, catalog=listing.catalog)
    return IcebergTransaction(
        snapshot, lambda: cast(IcebergSnapshot, open_table(request).snapshot), mode, upgrade
    )


def run(
    spark: SparkSession,
    conf: SessionConf,
    plan: Callable[[], tuple[Transaction, Change]],
    dry_run: bool,
) -> Result:
    attempt, deadline = 0, time.monotonic() + _PATIENCE_SECONDS
    while True:
        transaction, change = plan()
        if dry_run or change.is_empty:
            return _result(change, None)
        try:
            version = transaction.commit(change)
        except CommitConflictError:
            transaction.discard(change)
            attempt += 1
            if attempt >= _PLANS and time.monotonic() >= deadline:
                raise
            time.sleep(random.uniform(0, _PAUSE_SECONDS * min(attempt, _PLANS)))
        else:
            session_caches.refresh(spark, conf, transaction.snapshot, transaction.outdates_plans)
            return _result(transaction.caught_up(change), version)


def _result(change: Change, version: int | None) -> Result:
    data = [file for file in change.files if not file.equality_ids]
    is_counted = len(data) == len(change.files)
    return Result(
        version,
        sum(deletes.rows_deleted for deletes in change.deletes) if is_counted else None,
        sum(file.num_rows for file in data),
        len(data),
        sum(deletes.path is None for deletes in change.deletes),
        sum(deletes.offset is not None for deletes in change.deletes),
        sum(deletes.had_vector for deletes in change.deletes),
    )
