"""Clustered vectors shaped like a text model's, in dimensions that no small model has."""

from collections.abc import Iterator

import numpy as np

from peers.vectors import Vectors, unit_length

TOPICS = 50
SUBTOPICS = 2000
LATENT_DIMENSION = 24
CHUNK = 5000

# Shares of a vector's squared length. They give the cosines that the report prints:
# about 0.31 for a random pair, and 0.65 for the tenth neighbour among 100,000.
# Weaker topics can give the same cosines, but are much harder on a graph, which would flatter us.
SHARES = {"mean": 0.30, "topic": 0.13, "subtopic": 0.11, "second": 0.04, "latent": 0.275, "noise": 0.145}


class Clusters:
    """One distribution for each dimension, so that a larger set is the same clusters, denser."""

    def __init__(self, dimension: int) -> None:
        random = np.random.default_rng([0, dimension])
        variances = np.arange(1, dimension + 1) ** -0.5
        self._spread = np.sqrt(variances / variances.sum()).astype(np.float32)
        self._mean = unit_length(self._directions(random, 1))
        self._topics = self._directions(random, TOPICS)
        self._subtopics = self._directions(random, SUBTOPICS)
        self._latent_axes = self._directions(random, LATENT_DIMENSION) / np.float32(LATENT_DIMENSION**0.5)
        zipf = 1 / np.arange(1, SUBTOPICS + 1)
        self._popularity = zipf / zipf.sum()
        self._rotation = np.linalg.qr(random.standard_normal((dimension, dimension))).Q.astype(np.float32)

    def records(self, count: int) -> Iterator[Vectors]:
        return self._draw(count, stream=1)

    def queries(self, count: int) -> Iterator[Vectors]:
        return self._draw(count, stream=2)

    def _draw(self, count: int, stream: int) -> Iterator[Vectors]:
        random = np.random.default_rng([stream, len(self._spread)])
        for start in range(0, count, CHUNK):
            yield self._chunk(random)[: count - start]

    def _chunk(self, random: np.random.Generator) -> Vectors:
        first, second = random.choice(SUBTOPICS, (2, CHUNK), p=self._popularity)
        parts = {
            "mean": self._mean,
            "topic": self._topics[first % TOPICS],
            "subtopic": self._subtopics[first],
            "second": self._subtopics[second],
            "latent": random.standard_normal((CHUNK, LATENT_DIMENSION), np.float32) @ self._latent_axes,
            "noise": self._directions(random, CHUNK),
        }
        mixed = np.zeros((CHUNK, len(self._spread)), np.float32)
        for name, share in SHARES.items():
            mixed += share**0.5 * parts[name]
        return unit_length(mixed @ self._rotation)

    def _directions(self, random: np.random.Generator, count: int) -> Vectors:
        """Of about unit length, with variances that fall by a power law."""
        return np.asarray(random.standard_normal((count, len(self._spread)), np.float32) * self._spread)
