"""Beside CrewAI's Qdrant Edge storage, which runs in the client's process."""

from contextlib import closing
from pathlib import Path

from crewai.memory.storage.qdrant_edge_storage import VECTOR_NAME, QdrantEdgeStorage
from qdrant_edge import EdgeShard, Query, QueryRequest

from peers import backends, records, truth
from peers.datasets import Dataset
from peers.machine import scratch
from peers.report import OURS, Race, Report, Search, Topic, duration
from peers.server import Server
from peers.timing import Sample, alternate

NAME = "Qdrant Edge"
BATCH = 10_000
SEARCHES = 50


def measure(ours: Server, report: Report) -> None:
    data = ours.data
    with scratch() as directory, closing(QdrantEdgeStorage(directory, data.dimension)) as qdrant:
        # It is fastest with everything in its central shard, the only one that it optimises.
        for batch in records.batches(data, BATCH):
            qdrant.save(batch)
            qdrant.flush_to_central()
        qdrant.optimize()
        backends.require_all(data, qdrant.count())
        calls = min(SEARCHES, len(data.queries))
        our, their = alternate(
            backends.searching(ours.storage, data), backends.searching(qdrant, data, calls)
        )
        _measure_open_shard(directory / "central", data, report)
    peer = Search(NAME, their, backends.recall(data, their))
    report.add_race(Race(str(data), Search(OURS, our, backends.recall(data, our)), peer))
    report.add_speedup(Topic.QDRANT, "`storage.search`", data, our.median, (NAME, their.median), None)


def _measure_open_shard(path: Path, data: Dataset, report: Report) -> None:
    """CrewAI's storage opens the shard for every search, which is no fault of Qdrant's."""
    searches = Sample()
    with closing(EdgeShard.load(str(path))) as shard:

        def search(vector: list[float]) -> tuple[str, ...]:
            nearest = Query.Nearest(vector, using=VECTOR_NAME)
            points = shard.query(QueryRequest(query=nearest, limit=truth.TOP, with_payload=True))
            return tuple(point.payload["record_id"] for point in points)

        for spare in data.spares[: len(data.queries)]:
            search(spare.tolist())
        for query in data.queries:
            searches.time(search, query.tolist())
    shown = f"{duration(searches.median)} at recall {backends.recall(data, searches):.4f}"
    report.add_detail(data, f"{NAME} called directly, with its shard kept open", shown)
