"""The plot of quality: a panel for each measure, and in it a bar for each ranker."""

from __future__ import annotations

import math
import textwrap
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from peers.plot import OUR_COLOUR, PEER_COLOUR, save
from recall.figures import BM25, COLUMNS, COSINE, DEFAULT, OURS, Row

COLOURS = {OURS: OUR_COLOUR, DEFAULT: PEER_COLOUR, COSINE: "#a8b3c2", BM25: "#a8b3c2"}
ACROSS = 3


def draw(embedder: str, rows: list[Row], path: Path) -> None:
    rows = [row for row in rows if not row.is_subset]
    down = math.ceil(len(rows) / ACROSS)
    figure = Figure(figsize=(9, 0.4 + 1.55 * down), layout="constrained")
    panels = list(figure.subplots(down, ACROSS, sharex=True, sharey=True, squeeze=False).flat)
    for axes, row in zip(panels, rows, strict=False):
        _panel(axes, row)
    for axes in panels[len(rows) :]:
        axes.set_visible(False)
    figure.supxlabel(f"With {embedder}. More is better, and 1 is the most.", fontsize=10)
    save(figure, path)


def _panel(axes: Axes, row: Row) -> None:
    for place, name in enumerate(COLUMNS):
        if name in row.values:
            bars = axes.barh(place, row.values[name], color=COLOURS[name])
            axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=9)
    axes.set_title(textwrap.fill(row.title, 26), loc="left", fontsize=9.5, fontweight="bold")
    axes.set_yticks(range(len(COLUMNS)), COLUMNS.values(), fontsize=9)
    axes.set(xlim=(0, 1.18), xticks=[], ylim=(len(COLUMNS) - 0.4, -0.6))  # with room for the labels
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
