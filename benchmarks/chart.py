"""Draws the README's chart: each TPC-H query, against each peer."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure as Canvas

from benchmarks.arms import COMET, DELTA, ICEBERG, OURS_DELTA, OURS_ICEBERG
from benchmarks.measure import Figure
from benchmarks.named_tables import ALL_QUERIES, OURS_COMET

_PANELS = {
    "Delta": (OURS_DELTA, DELTA),
    "Iceberg": (OURS_ICEBERG, ICEBERG),
    "Under Comet: our Delta scan, and its Iceberg scan": (OURS_COMET, COMET),
}


def draw(figures: Sequence[Figure], path: Path) -> None:
    seconds = {(f.query, f.arm): f.median for f in figures if f.workload == "TPC-H"}
    queries = list(dict.fromkeys(query for query, _ in seconds if query != ALL_QUERIES))
    canvas = Canvas(figsize=(10, 6), layout="constrained")
    for axes, (title, arms) in zip(canvas.subplots(len(_PANELS)), _PANELS.items(), strict=True):
        for arm, colour, shift in zip(arms, ("#d9480f", "#adb5bd"), (-0.2, 0.2), strict=True):
            label = f"{arm.partition(',')[0]}: {seconds[ALL_QUERIES, arm]:.0f} s in all"
            places = [place + shift for place in range(len(queries))]
            axes.bar(places, [seconds[q, arm] for q in queries], 0.4, color=colour, label=label)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set_xticks(range(len(queries)), queries)
        axes.set_ylabel("Seconds")
        axes.margins(x=0.01, y=0.1)
        axes.legend(frameon=False, loc="upper center", ncols=2)
        axes.spines[["top", "right"]].set_visible(False)
    canvas.supxlabel("TPC-H query", fontsize=10)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dv_spark"}):
        canvas.savefig(path, metadata={"Date": None, "Creator": None})
