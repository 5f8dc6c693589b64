"""Calling a user's embedder, and telling one from another."""

from __future__ import annotations

import hashlib
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np
from crewai.rag.embeddings.factory import build_embedder
from numpy.typing import NDArray

from warm_crewai._context import setting
from warm_crewai._errors import WarmError
from warm_crewai._filters import groups
from warm_crewai._steps import Steps, off_the_loop
from warm_crewai._vectors import Vector, as_float32

# Stored fingerprints rest on this text and this length.
_PROBE = "Which model embeds this short text, and is it the same one that we used on 3 May?"
_FINGERPRINT_LENGTH = 16
# The distance of unit vectors at a cosine of 0.995. A hosted model's answers vary, but by much less.
_SAME_MODEL_DISTANCE = 0.1
# Hosted models limit the texts and the tokens of one request.
_TEXTS_IN_ONE_CALL = 64


class Embedder:
    """Takes a function, or a spec as `Crew(embedder=...)` does."""

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self._fingerprints: dict[int, str] = {}

    def __reduce__(self) -> tuple[type[Embedder], tuple[object]]:
        """Leaves out what was built from a spec, which holds a client and the provider's key."""
        return Embedder, (self.spec,)

    @cached_property
    def function(self) -> Any:
        return self.spec if callable(self.spec) else build_embedder(self.spec)

    def embed(self, texts: list[str], dimension: int) -> Steps[list[list[float]]]:
        vectors = []
        for group in groups(texts, _TEXTS_IN_ONE_CALL):
            vectors += [
                as_float32(vector, dimension).tolist() for vector in (yield from self._call(list(group)))
            ]
        return vectors

    def _call(self, texts: list[str]) -> Steps[list[Vector]]:
        try:
            vectors: list[Vector] = yield off_the_loop(lambda: list(self.function(texts)))
        except Exception as error:
            # This is logged, and an embedder's message may quote the texts.
            cause = f"{type(error).__name__}: {error}" if texts == [_PROBE] else type(error).__name__
            raise WarmError(f"the embedder failed with {cause}") from error
        if len(vectors) != len(texts):
            raise WarmError(f"the embedder gave {len(vectors)} vectors for {len(texts)} texts")
        return vectors

    def fingerprint(self, dimension: int) -> Steps[str]:
        """Check that the embedder fits, and sketch its vector for a fixed text.

        A name would not do: a function has none that follows its model, and a model can change under one.
        """
        if dimension not in self._fingerprints:
            (probe,) = yield from self.embed([_PROBE], dimension)
            noise = np.frombuffer(hashlib.shake_128().digest(_FINGERPRINT_LENGTH * dimension), np.uint8)
            signs = np.where(noise % 2, 1, -1).reshape(_FINGERPRINT_LENGTH, dimension)
            # A random projection keeps the distances between unit vectors, roughly.
            sketch = signs @ _unit(probe) / np.sqrt(_FINGERPRINT_LENGTH)
            self._fingerprints[dimension] = sketch.astype("<f2").tobytes().hex()
        return self._fingerprints[dimension]


_shared: ContextVar[list[Embedder] | None] = ContextVar("warm_crewai_embedders", default=None)


def sharing_embedders() -> AbstractContextManager[None]:
    """Build and check each embedder once in a block. A crew rebuilds its storage several times a run."""
    return setting(_shared, _shared.get() or [])


def embedder_for(spec: Any) -> Embedder:
    if (shared := _shared.get()) is None:
        return Embedder(spec)
    for embedder in shared:
        if embedder.spec is spec or (isinstance(spec, dict) and embedder.spec == spec):
            return embedder
    shared.append(embedder := Embedder(spec))
    return embedder


def same_fingerprint(one: str, other: str) -> bool:
    first, second = (np.frombuffer(bytes.fromhex(each), "<f2").astype(float) for each in (one, other))
    return bool(np.linalg.norm(first - second) < _SAME_MODEL_DISTANCE)


def same_vector(one: Vector, other: Vector) -> bool:
    return bool(np.linalg.norm(_unit(one) - _unit(other)) < _SAME_MODEL_DISTANCE)


def _unit(vector: Vector) -> NDArray[np.float64]:
    values = np.asarray(vector, np.float64)
    return values / (float(np.linalg.norm(values)) or 1)
