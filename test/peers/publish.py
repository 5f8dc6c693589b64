"""The report's place in the documentation."""

import platform
from importlib.metadata import version

from peers import plot
from peers.machine import CORES, REPOSITORY, output, processor
from peers.report import Report

PAGE = REPOSITORY / "docs/performance.md"
PLOT = PAGE.with_name("search.svg")
BEGIN, END = "<!-- make bench-peers writes from here -->", "<!-- to here -->"
PACKAGES = "crewai", "lancedb", "qdrant-edge-py", "hnswlib", "psycopg"


def text(report: Report) -> str:
    software = [
        f"Go {output('go', 'env', 'GOVERSION').removeprefix('go')}",
        f"Python {platform.python_version()}",
    ]
    software += [f"{name} {version(name)}" for name in PACKAGES]
    return (
        f"On {CORES} cores of {processor('model name')}, with {', '.join(software)}.\n\n{report.markdown()}"
    )


def around_region() -> tuple[str, str]:
    before, _, rest = PAGE.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"{PAGE} lacks the lines {BEGIN} and {END}")
    return before, after


def write(report: Report) -> None:
    plot.draw(report.races, PLOT)
    before, after = around_region()
    picture = f"![Median search times, ours beside each peer's]({PLOT.name})"
    PAGE.write_text(f"{before}{BEGIN}\n\n{picture}\n\n{text(report)}\n\n{END}{after}")
