"""Draws the README's chart."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure as Canvas

from benchmarks.measure import Figure

_PANELS = {
    ("local", "grouped sum, integer", "warm"): "Grouped sum, 70 M rows on disk",
    ("local", "all columns", "warm"): "All columns, 70 M rows on disk",
    ("S3", "sum", "cold"): "Sum, 2,461 files on S3",
}


def draw(figures: Sequence[Figure], path: Path) -> None:
    canvas = Canvas(figsize=(12, 2.8), layout="constrained")
    for axes, (key, title) in zip(canvas.subplots(1, len(_PANELS)), _PANELS.items(), strict=True):
        shown = [f for f in figures if (f.workload, f.query, f.cache) == key and f.seconds][::-1]
        colours = ["#d9480f" if f.arm.startswith("dv_spark") else "#adb5bd" for f in shown]
        bars = axes.barh([f.arm for f in shown], [f.median for f in shown], color=colours)
        axes.bar_label(bars, fmt="%.1f s", padding=3)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set_xticks([])
        axes.margins(x=0.25)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dv_spark"}):
        canvas.savefig(path, metadata={"Date": None, "Creator": None})
