"""Times a crew's saves, beside those of the last commit that kept no history. `make bench-saves` runs it."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from peers.coprocess import coprocess
from peers.machine import REPOSITORY, scratch
from peers.timing import Contender, Sample, alternate

SAVES_PER_RUN, RUNS = 5, 100


@contextmanager
def saver(source: Path) -> Iterator[Callable[[Any], Any]]:
    """Start the server and the package of one source tree."""
    with scratch() as directory:
        server = directory / "warm-server"
        subprocess.run(
            ["go", "build", "-trimpath", "-o", server, "./cmd/warm-server"], cwd=source, check=True
        )
        path = f"{source / 'python/src'}:{REPOSITORY / 'test'}"
        with coprocess([sys.executable, "-m", "peers.saver", str(server)], PYTHONPATH=path) as ask:
            ask({"merges": 0, "saves": 1})
            yield ask


def saving(ask: Callable[[Any], Any], kind: str) -> Contender:
    def run(numbers: range, sample: Sample) -> None:
        for _ in numbers:
            for seconds in ask({"merges": 0, "saves": 0} | {kind: SAVES_PER_RUN}):
                sample.add(seconds)

    return Contender(run, RUNS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", default="5fbfa5e", help="the commit to compare with")
    commit = parser.parse_args().before
    with scratch() as earlier:
        files = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
        subprocess.run(["tar", "-x", "-C", earlier], input=files, check=True)
        with saver(earlier) as before, saver(REPOSITORY) as now:
            for kind in "saves", "merges":
                old, new = alternate(saving(before, kind), saving(now, kind), rounds=RUNS)
                print(f"{kind}: {new.median * 1000:.1f} ms, {new.median / old.median:.2f} times as long")


if __name__ == "__main__":
    main()
