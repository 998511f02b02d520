"""Plans a change and commits it, and plans it anew if another writer has made it stale."""

import logging
import random
import time
from collections.abc import Callable

from pyspark.sql import SparkSession

from dv_spark.model.pending_change import Change
from dv_spark.model.transaction import Committed, Conflict, Transaction, Unknown
from dv_spark.spark.commands.result import Result, result_of
from dv_spark.spark.compat import session_caches
from dv_spark.spark.conf import SessionConf

_PLANS = 10
# A rival that commits back to back wins every round, so a writer must outlast its burst.
_PATIENCE_SECONDS = 300
_PAUSE_SECONDS = 0.25
_log = logging.getLogger("dv_spark")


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
            return result_of(change, None)
        match transaction.commit(change):
            case Committed(version, committed):
                table = transaction.snapshot
                session_caches.refresh(spark, conf.sql, table, transaction.outdates_plans)
                return result_of(committed, version)
            case Unknown(error):
                raise error
            case Conflict(error):
                attempt += 1
                if attempt >= _PLANS and time.monotonic() >= deadline:
                    raise error
                _log.warning("Another commit came between, so the change is planned again.")
                time.sleep(random.uniform(0, _PAUSE_SECONDS * min(attempt, _PLANS)))
