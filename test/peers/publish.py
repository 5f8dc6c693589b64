"""The report's place in the documentation."""

import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from peers import plot
from peers.machine import CORES, REPOSITORY, output, processor
from peers.report import Report

PAGE = REPOSITORY / "docs/reference/performance.md"
PLOT = PAGE.with_name("search.svg")
END = "<!-- to here -->"


@dataclass(frozen=True)
class Region:
    """All of its figures are from one run."""

    begin: str
    packages: tuple[str, ...]
    page: Path = PAGE


PEERS = Region(
    "<!-- make bench-peers writes from here -->",
    ("crewai", "lancedb", "qdrant-edge-py", "hnswlib", "psycopg"),
)
STORES = Region("<!-- the parts transfer and replica write from here -->", ("crewai", "psycopg"))


def setting(region: Region) -> str:
    software = [
        f"Go {output('go', 'env', 'GOVERSION').removeprefix('go')}",
        f"Python {platform.python_version()}",
    ]
    software += [f"{name} {version(name)}" for name in region.packages]
    return f"On {CORES} cores of {processor('model name')}, with {', '.join(software)}."


def text(region: Region, report: Report) -> str:
    return f"{setting(region)}\n\n{report.markdown()}"


def around(region: Region) -> tuple[str, str]:
    before, _, rest = region.page.read_text().partition(region.begin)
    _, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"{region.page} lacks the lines {region.begin} and {END}")
    return before, after


def write(region: Region, report: Report) -> None:
    picture = ""
    if report.races:
        plot.draw(report.races, PLOT)
        picture = f"![Median search times, ours beside each peer's]({PLOT.name})\n\n"
    fill(region, picture + text(region, report))


def fill(region: Region, markdown: str) -> None:
    before, after = around(region)
    region.page.write_text(f"{before}{region.begin}\n\n{markdown}\n\n{END}{after}")
