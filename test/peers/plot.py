"""The plot of search times."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from peers.report import OURS, Race, Search, duration

OUR_COLOUR, PEER_COLOUR = "#c2410c", "#475569"
TITLES = {False: "storage.search from Python (ours and pgvector over TLS)", True: "In process, on one thread"}


def draw(races: list[Race], path: Path) -> None:
    panels = {title: [race for race in races if race.is_in_process == kind] for kind, title in TITLES.items()}
    panels = {title: shown for title, shown in panels.items() if shown}
    figure = Figure(figsize=(9, 1.4 + 0.55 * len(races)), layout="constrained")
    heights = [len(shown) for shown in panels.values()]
    column = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, shown) in zip(column, panels.items(), strict=True):
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        _panel(axes, sorted(shown, key=lambda race: race.peer.store))
    milliseconds = [1000 * search.sample.median for race in races for search in (race.ours, race.peer)]
    column[-1].set_xlim(min(milliseconds) / 2, max(milliseconds) * 80)  # with room for the labels
    column[-1].set_xlabel("Median milliseconds for the top 10, on a logarithmic scale. Less is better.")
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    """Text stays text, and the same figures give the same file."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _panel(axes: Axes, races: list[Race]) -> None:
    for place, race in enumerate(races):
        _point(axes, place - 0.2, race.ours, OUR_COLOUR)
        _point(axes, place + 0.2, race.peer, PEER_COLOUR)
        if place % 2 == 0:
            axes.axhspan(place - 0.5, place + 0.5, color="#f1f5f9", zorder=0)
    axes.set_yticks(range(len(races)), [race.data for race in races])
    axes.set_ylim(len(races) - 0.5, -0.5)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_minor_formatter("")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def _point(axes: Axes, height: float, search: Search, colour: str) -> None:
    place = 1000 * search.sample.median, height
    label = f"{search.store}: {duration(search.sample.median)}, recall {search.recall:.3f}"
    axes.plot(*place, "o", color=colour)
    axes.annotate(label, place, (7, 0), textcoords="offset points", va="center", color=colour, fontsize=9)
