"""Calling a user's embedder, and telling one from another."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np
from crewai.rag.embeddings.factory import build_embedder
from numpy.typing import NDArray

from warm_crewai._client.encoding import well_formed
from warm_crewai._client.steps import Steps, off_the_loop
from warm_crewai._context import setting
from warm_crewai._errors import EmbedderError
from warm_crewai._storage.redaction import redacted
from warm_crewai._storage.vectors import Vector, as_float32

# Stored fingerprints rest on this text and this length.
_PROBE = "Which model embeds this short text, and is it the same one that we used on 3 May?"
_FINGERPRINT_LENGTH = 16
# Of two vectors of one text. A hosted model's answers vary, but by much less.
SAME_MODEL_COSINE = 0.995
_SAME_MODEL_DISTANCE = (2 - 2 * SAME_MODEL_COSINE) ** 0.5
_MAX_TEXTS_IN_ONE_CALL = 64


class Alternatives(list[Any]):
    """Specs of one model, of which the first that works is used."""


class Embedder:
    """Takes a function, or a spec as `Crew(embedder=...)` does."""

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self._function: Any = None
        self._texts_in_one_call = _MAX_TEXTS_IN_ONE_CALL
        self._fingerprints: dict[int, str] = {}

    def __reduce__(self) -> tuple[type[Embedder], tuple[object]]:
        """Leaves out what was built from a spec, which holds a client and the provider's key."""
        return Embedder, (self.spec,)

    def __deepcopy__(self, memo: dict[int, object]) -> Embedder:
        return self

    def embed(self, texts: list[str], dimension: int, are_queries: bool = False) -> Steps[list[list[float]]]:
        """A failed call is halved: providers limit its texts and tokens, and each says so in its own way."""
        vectors: list[list[float]] = []
        size = self._texts_in_one_call
        while group := [well_formed(text) for text in texts[len(vectors) : len(vectors) + size]]:
            try:
                embedded = yield from self._call(group, are_queries)
            except EmbedderError:
                if len(group) == 1:
                    raise
                size = len(group) // 2
            else:
                vectors += [as_float32(vector, dimension).tolist() for vector in embedded]
        self._texts_in_one_call = size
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

    def _call(self, texts: list[str], are_queries: bool) -> Steps[list[Vector]]:
        specs = self.spec if isinstance(self.spec, Alternatives) and not self._function else [self.spec]
        for spec in specs:
            try:
                vectors: list[Vector] = yield off_the_loop(self._calling(spec, texts, are_queries))
            except Exception as error:
                settings = getattr(spec, "__dict__", spec)
                reason = redacted(str(error), [] if texts == [_PROBE] else texts, settings)
                failure = f"the embedder failed with {type(error).__name__}: {reason}"
                continue
            if len(vectors) != len(texts):
                raise EmbedderError(f"the embedder gave {len(vectors)} vectors for {len(texts)} texts")
            return vectors
        # Outside the handler, since CrewAI logs tracebacks, and the provider's would hold the text.
        raise EmbedderError(failure)

    def _calling(self, spec: Any, texts: list[str], are_queries: bool) -> Callable[[], list[Vector]]:
        def call() -> list[Vector]:
            function = self._function or (spec if callable(spec) else build_embedder(spec))
            vectors = list(_embed_queries(function, texts) if are_queries else function(texts))
            self._function = function
            return vectors

        return call


def _embed_queries(function: Any, texts: list[str]) -> Any:
    if not hasattr(function, "embed_query"):
        return function(texts)
    # CrewAI's embed_query takes a list, and LangChain's one text.
    first = next(iter(inspect.signature(function.embed_query).parameters.values()))
    if first.annotation is first.empty:
        takes_one = hasattr(function, "embed_documents") or first.name in ("text", "query")
    else:
        takes_one = first.annotation in (str, "str")
    if takes_one:
        return map(function.embed_query, texts)
    return function.embed_query(texts)


_shared: ContextVar[list[Embedder] | None] = ContextVar("warm_crewai_embedders", default=None)


def sharing_embedders() -> AbstractContextManager[None]:
    """Build and check each embedder once in a block. A crew rebuilds its storage several times a run."""
    shared = _shared.get()
    return setting(_shared, [] if shared is None else shared)


def embedder_for(spec: Any) -> Embedder:
    if (shared := _shared.get()) is None:
        return Embedder(spec)
    for embedder in shared:
        if embedder.spec is spec or (isinstance(spec, dict | Alternatives) and embedder.spec == spec):
            return embedder
    shared.append(embedder := Embedder(spec))
    return embedder


def of_same_model(fingerprints: Iterable[str], ours: str) -> list[str]:
    """Those of the fingerprints that the same model made."""
    sketch = _sketch(ours)
    return [
        each
        for each in fingerprints
        if len(each) == len(ours) and np.linalg.norm(_sketch(each) - sketch) < _SAME_MODEL_DISTANCE
    ]


def cosine(one: Vector, other: Vector) -> float:
    return float(_unit(one) @ _unit(other))


def _sketch(fingerprint: str) -> NDArray[np.float64]:
    return np.frombuffer(bytes.fromhex(fingerprint), "<f2").astype(float)


def _unit(vector: Vector) -> NDArray[np.float64]:
    values = np.asarray(vector, np.float64)
    return values / (float(np.linalg.norm(values)) or 1)
