"""The engine with no HTTP and no Python, by way of the Go program in inprocess/."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from peers import backends
from peers.coprocess import coprocess
from peers.datasets import Dataset
from peers.machine import output, program, scratch
from peers.timing import Contender, Sample

PACKAGE = "test/peers/inprocess"


def load_seconds(data: Dataset) -> float:
    with scratch() as directory:
        loaded = json.loads(output(*_command(data), f"-load-into={directory}"))
    backends.require_all(data, loaded["records"])
    return float(loaded["seconds"])


@contextmanager
def searching(data: Dataset) -> Iterator[Contender]:
    with coprocess(_command(data), GOMAXPROCS="1") as ask:

        def run(numbers: range, sample: Sample) -> None:
            for answer in ask({"from": numbers.start, "to": numbers.stop}):
                sample.add(answer["seconds"], answer["rows"])

        # The graph that it is compared with has seen every query too, in the search for its ef.
        run(range(len(data.queries)), Sample())
        yield Contender(run, len(data.queries))


def _command(data: Dataset) -> list[str]:
    files = [f"-vectors={data.path}", f"-queries={data.queries_path}"]
    return [str(program(PACKAGE)), *files, f"-dimension={data.dimension}", f"-records={len(data)}"]
