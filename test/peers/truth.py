"""Exact search in float64, and recall against it."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from peers.datasets import Dataset
from peers.machine import data_directory
from peers.records import UNFILTERED, Filter
from peers.vectors import Vectors

TOP = 10
TOLERANCE = 1e-6
PEER_RECALL = 0.99
CHUNK = 10_000


def recall(data: Dataset, answers: Sequence[Sequence[int]], among: Filter = UNFILTERED) -> float:
    """The answers are rows, for the set's first queries in order."""
    hits = 0
    for answer, query, tenth in zip(
        answers, _precise(data.queries), tenth_cosines(data, among), strict=False
    ):
        rows = np.unique(np.array(answer[:TOP], np.int64))
        cosines = _precise(data.vectors[rows[among.passes(rows)]]) @ query
        hits += int(np.count_nonzero(cosines >= tenth - TOLERANCE))
    return hits / (TOP * len(answers))


def least_effort(recall_at: Callable[[int], float], most: int) -> int:
    """The smallest ef at which a graph reaches PEER_RECALL."""
    too_little, enough = TOP - 1, 4 * TOP
    while recall_at(enough) < PEER_RECALL:
        if enough == most:
            raise RuntimeError(f"a peer does not reach recall {PEER_RECALL}, even at ef {most}")
        too_little, enough = enough, min(2 * enough, most)
    while enough - too_little > 1:
        middle = (too_little + enough) // 2
        too_little, enough = (too_little, middle) if recall_at(middle) >= PEER_RECALL else (middle, enough)
    return enough


def tenth_cosines(data: Dataset, among: Filter = UNFILTERED) -> NDArray[np.float64]:
    passing = data.vectors[:: among.every]
    # Named after a sample of the data, so that a set made anew does not meet the old one's answers.
    sample = hashlib.sha256(passing[::100].tobytes() + data.queries.tobytes()).hexdigest()[:16]
    path = data_directory() / "truth" / f"{data.name}-{len(passing)}-{sample}.npy"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".draft.npy")
        np.save(draft, _scan(passing, data.queries))
        draft.replace(path)
    return np.asarray(np.load(path))


def random_pair_cosine(data: Dataset) -> float:
    return float(np.mean(_precise(data.queries) @ _precise(data.vectors[:CHUNK]).T))


def _scan(vectors: Vectors, queries: Vectors) -> NDArray[np.float64]:
    best = np.full((len(queries), TOP), -np.inf)
    for start in range(0, len(vectors), CHUNK):
        cosines = _precise(queries) @ _precise(vectors[start : start + CHUNK]).T
        best = np.partition(np.hstack([best, cosines]), -TOP, axis=1)[:, -TOP:]
    return np.asarray(best.min(axis=1))


def _precise(vectors: Vectors) -> NDArray[np.float64]:
    wide = vectors.astype(np.float64)
    return np.asarray(wide / np.linalg.norm(wide, axis=1, keepdims=True))
