"""Loading and searching through CrewAI's StorageBackend calls, alike for every store."""

from typing import Protocol

from crewai.memory.types import MemoryRecord

from peers import records, truth
from peers.datasets import Dataset
from peers.records import UNFILTERED, Filter
from peers.timing import Contender, Sample
from peers.vectors import Vectors

Hits = list[tuple[MemoryRecord, float]]


class Searchable(Protocol):
    def search(
        self,
        query_embedding: list[float],
        *,
        scope_prefix: str | None,
        categories: list[str] | None,
        limit: int,
    ) -> Hits: ...


def time_search(storage: Searchable, query: Vectors, sample: Sample, among: Filter = UNFILTERED) -> None:
    scope, categories = among.scope_prefix, among.categories
    sample.time(storage.search, query.tolist(), scope_prefix=scope, categories=categories, limit=truth.TOP)
    # Qdrant Edge's storage hides its errors, and a failure must not pass for a fast answer.
    if not sample.answers[-1]:
        raise RuntimeError(f"{type(storage).__name__} found nothing")


def searching(
    storage: Searchable, data: Dataset, calls: int | None = None, among: Filter = UNFILTERED
) -> Contender:
    """Warms the storage up first, but not with the queries, whose neighbours it would then have cached."""
    calls = calls or len(data.queries)
    for spare in data.spares[: max(calls // 5, 1)]:
        time_search(storage, spare, Sample(), among)

    def run(numbers: range, sample: Sample) -> None:
        for number in numbers:
            time_search(storage, data.queries[number % len(data.queries)], sample, among)
            # Kept records would lengthen the pauses of Python's collector.
            sample.answers[-1] = tuple(found.id for found, _ in sample.answers[-1])

    return Contender(run, calls)


def recall(data: Dataset, searches: Sample, among: Filter = UNFILTERED) -> float:
    return truth.recall(data, records.rows_of(data, searches.answers), among)


def require_all(data: Dataset, stored: int) -> None:
    if stored != len(data):
        raise RuntimeError(f"a store holds {stored:,} of the {len(data):,} records that it was given")
