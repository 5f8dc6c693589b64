"""Against hnswlib: a search in process on one thread, and the time to load."""

import time
from typing import Any

import hnswlib
import numpy as np

from peers import inprocess_program, truth
from peers.datasets import Dataset
from peers.machine import CORES, output, processor
from peers.report import OURS, Race, Report, Row, Search, Topic, duration, times
from peers.server import Server
from peers.timing import Contender, Sample, alternate
from peers.vectors import Vectors

NAME = "hnswlib"
LINKS, EF_CONSTRUCTION = 16, 200
LARGEST_EF = 5000
MOST_SEARCH_RATIO = 1.25
LEAST_LOAD_SPEEDUP = 8
WIDEST_REGISTERS = {"avx512f": "%zmm", "avx": "%ymm"}


def measure(ours: Server, report: Report) -> None:
    data = ours.data
    _require_native_build()
    load_seconds = inprocess_program.load_seconds(data)
    vectors = np.array(data.vectors)  # so that reading the file is not timed
    began = time.perf_counter()
    graph = _build(vectors)
    build = NAME, time.perf_counter() - began
    for way, seconds in (("in process", load_seconds), ("by `storage.save`", ours.load_seconds)):
        report.add_speedup(
            Topic.LOAD, f"durable load until searchable, {way}", data, seconds, build, LEAST_LOAD_SPEEDUP
        )
    _compare_searches(data, graph, report)


def _compare_searches(data: Dataset, graph: Any, report: Report) -> None:
    def recall_at(effort: int) -> float:
        graph.set_ef(effort)
        return truth.recall(data, graph.knn_query(data.queries, truth.TOP, num_threads=CORES)[0])

    effort = truth.least_effort(recall_at, LARGEST_EF)
    graph.set_ef(effort)
    with inprocess_program.searching(data) as searching:
        our, their = alternate(searching, _searching(graph, data))
    peer = Search(NAME, their, truth.recall(data, their.answers), f"ef {effort}")
    report.add_race(
        Race(str(data), Search(OURS, our, truth.recall(data, our.answers)), peer, is_in_process=True)
    )
    ratio = our.median / their.median
    figures = duration(our.median), f"{NAME} {duration(their.median)}", f"{times(ratio)} its time"
    verdict = f"at most {MOST_SEARCH_RATIO}×", ratio <= MOST_SEARCH_RATIO
    report.add(Row(Topic.HNSWLIB, "search in process, one thread", str(data), *figures, *verdict))


def _build(vectors: Vectors) -> Any:
    # On unit vectors the inner product ranks as the cosine does, and costs less.
    graph = hnswlib.Index("ip", vectors.shape[1])
    graph.init_index(len(vectors), M=LINKS, ef_construction=EF_CONSTRUCTION)
    graph.add_items(vectors, num_threads=CORES)
    return graph


def _searching(graph: Any, data: Dataset) -> Contender:
    # Ours is timed inside Go, so hnswlib is not charged for the call from Python: a search of one vector.
    trivial, calls = _build(data.vectors[:1]), Sample()
    for query in data.queries:
        calls.time(trivial.knn_query, query, 1, num_threads=1)
    overhead = calls.median

    def run(numbers: range, sample: Sample) -> None:
        for number in numbers:
            sample.time(graph.knn_query, data.queries[number], truth.TOP, num_threads=1)
            sample.seconds[-1] -= overhead
            sample.answers[-1] = sample.answers[-1][0][0]

    return Contender(run, len(data.queries))


def _require_native_build() -> None:
    """A generic build has no instructions wider than SSE, and would flatter us."""
    flags = processor("flags").split()
    register = next((name for flag, name in WIDEST_REGISTERS.items() if flag in flags), None)
    if register and register not in output("objdump", "--disassemble", hnswlib.__file__):
        raise RuntimeError(
            "hnswlib was not compiled for this processor; delete test/peers/.venv and run again"
        )
