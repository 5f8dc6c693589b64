"""A warm-server that holds one set."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from peers import backends, postgres_server, records
from peers.datasets import Dataset
from peers.engine import Engine
from peers.machine import announce, scratch
from peers.timing import Sample

BATCH = 256


class Server(Engine):
    load_seconds: float
    """Of the save calls and the first search, but not of making the records."""

    def __init__(self, data: Dataset, directory: Path, postgres_url: str | None) -> None:
        super().__init__(data.dimension, directory, postgres_url)
        self.data = data

    def load(self) -> None:
        calls = Sample()
        for batch in records.batches(self.data, BATCH):
            calls.time(self.storage.save, batch)
        backends.time_search(self.storage, self.data.spares[0], calls)
        self.load_seconds = sum(calls.seconds)
        backends.require_all(self.data, self.storage.count())


@contextmanager
def empty(data: Dataset, *, on_postgres: bool = False) -> Iterator[Server]:
    with (
        scratch() as directory,
        postgres_server.running() if on_postgres else nullcontext() as postgres_url,
        Server(data, directory, postgres_url) as server,
    ):
        yield server


@contextmanager
def serving(data: Dataset, *, on_postgres: bool = False) -> Iterator[Server]:
    announce(f"{data}: loading warm-server{' on PostgreSQL' if on_postgres else ''}")
    with empty(data, on_postgres=on_postgres) as server:
        server.load()
        yield server
