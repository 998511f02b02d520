"""The workloads by name."""

import traceback
from dataclasses import asdict
from pathlib import Path

from benchmarks import (
    changes,
    checkpoints,
    cores,
    delta_opening,
    equality,
    flag,
    large_values,
    local,
    planning,
    purge,
    remote,
    star,
    tpch,
    writes,
)

WORKLOADS = {
    "tpch": tpch.run,
    "star": star.run,
    "lookups": tpch.lookups,
    "sums": local.sums,
    "runs": local.runs,
    "join": local.join,
    "wide": local.wide,
    "rewrite": local.rewrite,
    "python": local.python,
    "cores": cores.run,
    "memory": local.memory,
    "large-values": large_values.run,
    "s3": remote.run,
    "planning": planning.run,
    "spark-planning": planning.on_spark,
    "delta-files": delta_opening.many_files,
    "delta-files-spark": delta_opening.on_spark,
    "delta-commits": delta_opening.many_commits,
    "checkpoints": checkpoints.run,
    "flag-rule": flag.rule_cost,
    "flag-small": flag.small_scans,
    "equality": equality.run,
    "many-keys": equality.many_keys,
    "writes": writes.run,
    "purge": purge.run,
    "changes": changes.run,
    "except-all": changes.by_comparing,
}


def run_workload(name: str, data: Path, rounds: int) -> list[dict]:
    figures = []
    try:
        for figure in WORKLOADS[name](data, rounds):
            print(figure, flush=True)
            figures.append(asdict(figure))
    except Exception:  # py4j's errors cannot be pickled.
        raise RuntimeError(traceback.format_exc()) from None
    return figures
