"""The sets of vectors, made on first use and kept outside the repository."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import minilm
from peers import vectors, wordnet
from peers.machine import announce, data_directory
from peers.synthetic import Clusters
from peers.vectors import Vectors

RECORDS = 100_000
QUERIES = 1000
SPARES = 1000

WORDNET, SYNTHETIC_1536, SYNTHETIC_3072 = NAMES = "wordnet-384", "synthetic-1536", "synthetic-3072"


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    path: Path
    queries_path: Path
    vectors: Vectors
    queries: Vectors
    spares: Vectors
    """Held out like the queries. They warm stores up, and are the vectors of later writes."""
    texts: list[str] | None

    def __len__(self) -> int:
        return len(self.vectors)

    def __str__(self) -> str:
        return f"{self.name}, {len(self):,}"

    @property
    def dimension(self) -> int:
        return int(self.vectors.shape[1])

    def first(self, count: int) -> "Dataset":
        return replace(self, vectors=self.vectors[:count])


def load(name: str, records: int, queries: int) -> Dataset:
    dimension = _dimension(name)
    queries_path = _cached(f"{name}.queries.f32", lambda: _held_out(name))
    path = _cached(f"{name}.f32", lambda: _records(name))
    held_out = vectors.read(queries_path, dimension)
    texts = wordnet.shuffled_glosses() if name == WORDNET else None
    stored = vectors.read(path, dimension)[:records]
    return Dataset(name, path, queries_path, stored, held_out[:queries], held_out[QUERIES:], texts)


def enlarged(synthetic: Dataset, count: int) -> Dataset:
    path = _cached(f"{synthetic.name}-{count}.f32", lambda: Clusters(synthetic.dimension).records(count))
    return replace(synthetic, path=path, vectors=vectors.read(path, synthetic.dimension))


def _dimension(name: str) -> int:
    return int(name.rpartition("-")[2])


def _records(name: str) -> Iterable[Vectors]:
    if name == WORDNET:
        return [minilm.embed(wordnet.shuffled_glosses()[:RECORDS])]
    return Clusters(_dimension(name)).records(RECORDS)


def _held_out(name: str) -> Iterable[Vectors]:
    if name == WORDNET:
        return [minilm.embed(wordnet.shuffled_glosses()[RECORDS : RECORDS + QUERIES + SPARES])]
    return Clusters(_dimension(name)).queries(QUERIES + SPARES)


def _cached(file_name: str, make: Callable[[], Iterable[Vectors]]) -> Path:
    path = data_directory() / file_name
    if not path.exists():
        announce(f"making {path}")
        vectors.write(path, make())
    return path
