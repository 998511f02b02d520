"""Tells who scanned from what Spark's SQL tab shows, which covers commands and streams too."""

import re
from contextlib import contextmanager
from enum import Flag

_CONNECTORS_SCAN = re.compile(r"PreparedDeltaFileIndex|IcebergScan\(|\(branch=\S*\) \[filters=")
_STREAMS_SCAN = re.compile(r"^\(\d+\) MicroBatchScan.*\n(.+\n)*", re.MULTILINE)


class Scans(Flag):
    NONE = 0
    OURS = 1
    THEIRS = 2


class Seen:
    scans = Scans.NONE
    plans = ""


@contextmanager
def watching(spark):
    """Fills in its result once the block has ended."""
    store, seen = spark._jsparkSession.sharedState().statusStore(), Seen()

    def newest_first():
        spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
        listed = store.executionsList()
        return (listed.apply(index) for index in reversed(range(listed.size())))

    last = next((each.executionId() for each in newest_first()), -1)
    yield seen
    for execution in newest_first():
        if execution.executionId() <= last:
            break
        seen.plans += _STREAMS_SCAN.sub("", execution.physicalPlanDescription())
    if "DvScan" in seen.plans:
        seen.scans |= Scans.OURS
    if _CONNECTORS_SCAN.search(seen.plans):
        seen.scans |= Scans.THEIRS
