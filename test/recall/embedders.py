"""Real embedding models, with their vectors kept on disk."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import minilm

DIMENSION = minilm.DIMENSION
# An interrupted run keeps the groups that it has finished.
GROUP = 512


@dataclass(frozen=True)
class Model:
    name: str
    embed: Callable[[list[str]], NDArray[np.float32]]
    query_prefix: str = ""
    passage_prefix: str = ""


@cache
def _e5() -> Any:
    # Imported here because it is installed only for this model.
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("intfloat/e5-small-v2", device="cpu")


MINILM = Model("all-MiniLM-L6-v2", minilm.embed)
E5 = Model(
    "e5-small-v2", lambda texts: _e5().encode(texts, normalize_embeddings=True), "query: ", "passage: "
)
MODELS = {model.name: model for model in (MINILM, E5)}


class Embedder:
    """Embeds each text once, and keeps its vector in a file of the model's in `directory`."""

    def __init__(self, model: Model, directory: Path) -> None:
        self._model = model
        self._path = directory / f"{model.name}.sqlite"
        directory.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (text TEXT PRIMARY KEY, vector BLOB)")
            self._vectors: dict[str, bytes] = dict(database.execute("SELECT text, vector FROM vectors"))

    def __call__(self, texts: list[str]) -> list[list[float]]:
        return self._embed([self._model.passage_prefix + text for text in texts])

    def embed_query(self, texts: list[str]) -> list[list[float]]:
        return self._embed([self._model.query_prefix + text for text in texts])

    def _embed(self, texts: list[str]) -> list[list[float]]:
        missing = sorted({text for text in texts if text not in self._vectors}, key=len)
        for start in range(0, len(missing), GROUP):
            group = missing[start : start + GROUP]
            made = dict(zip(group, (vector.tobytes() for vector in self._model.embed(group)), strict=True))
            with closing(sqlite3.connect(self._path)) as database, database:
                database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", made.items())
            self._vectors |= made
        return [np.frombuffer(self._vectors[text], np.float32).tolist() for text in texts]
