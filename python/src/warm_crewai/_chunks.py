"""The chunks of one knowledge collection, in the layout of WARM's CrewAI adapter.

Beyond that layout, a chunk names the embedder that made its vector, and each source that has it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from crewai.rag.types import SearchResult

from warm_crewai._collection import Collection
from warm_crewai._config import WarmConfig
from warm_crewai._documents import Document, digest
from warm_crewai._embedder import Embedder, embedder_for, same_fingerprint
from warm_crewai._errors import log
from warm_crewai._filters import Filter, all_of, among, equal_to, groups, has
from warm_crewai._hashing import HashingEmbedder
from warm_crewai._layout import NOT_MEMORIES
from warm_crewai._sources import UNNAMED, Label
from warm_crewai._steps import Steps

_USER_PREFIX = "k_"
_EMBEDDER = "warm_embedder"
# A key for each source, not one list, so that one source's patch does not undo another's.
_SOURCE_PREFIX = "warm_source_"
# Each group is stored once it is embedded, so that a failure does not waste the earlier ones.
_GROUP_SIZE = 256


class Chunks:
    def __init__(self, config: WarmConfig, name: str | None, embedder: Any) -> None:
        self._embedder = None if embedder is None else embedder_for(embedder)
        self._documents = Collection(config, _collection(config, name), NOT_MEMORIES, self._embedder)
        self._are_unmarked_ours: bool | None = None

    def close(self) -> None:
        self._documents.close()

    def fingerprint(self) -> Steps[str]:
        return (yield from (yield from self._chosen_embedder()).fingerprint((yield from self._dimension())))

    def save(self, texts: Iterable[str], source: Label) -> Steps[None]:
        by_id = {_chunk_id(text): text for text in texts if text.strip()}
        if not by_id:
            return
        yield from self._documents.check_mask()
        fingerprint, claim = (yield from self.fingerprint()), {_source_key(source): True}
        stored = {each.id: each.metadata for each in (yield from self._documents.outlines(list(by_id)))}
        ours = _alike({each[_EMBEDDER] for each in stored.values() if _EMBEDDER in each}, fingerprint)
        current = {chunk_id for chunk_id, metadata in stored.items() if metadata.get(_EMBEDDER) in ours}
        yield from self._documents.patch(
            [each for each in current if source not in _sources(stored[each])], claim
        )
        for ids in groups([each for each in by_id if each not in current], _GROUP_SIZE):
            vectors = yield from self._embed([by_id[each] for each in ids])
            yield from self._documents.write(
                [
                    Document(
                        each, stored.get(each, {}) | claim | {_EMBEDDER: fingerprint}, by_id[each], vector
                    )
                    for each, vector in zip(ids, vectors, strict=True)
                ]
            )

    def sync(self, sources: Mapping[Label, list[str]], drop_others: bool) -> Steps[int]:
        # Saving comes first, so that a failure leaves too many chunks and never too few.
        for label, texts in sources.items():
            yield from self.save(texts, label)
        wanted = {label: set(map(_chunk_id, texts)) for label, texts in sources.items()}
        named = frozenset[str]().union(*sources)
        unclaimed, released = [], defaultdict[Label, list[str]](list)
        for chunk in (yield from self._documents.outlines()):
            claims = _sources(chunk.metadata) or {UNNAMED}
            stale = {
                each
                for each in claims
                if (drop_others or each & named) and chunk.id not in wanted.get(each, ())
            }
            if stale == claims:
                unclaimed.append(chunk.id)
            else:
                for label in stale:
                    released[label].append(chunk.id)
        for label, ids in released.items():
            yield from self._documents.patch(ids, unset=[_source_key(label)])
        return (yield from self._documents.delete({}, unclaimed))

    def search(
        self, query: str, limit: int, metadata: dict[str, Any] | None, threshold: float
    ) -> Steps[list[SearchResult]]:
        if not query.strip():
            return []
        where = all_of((yield from self._comparable()), equal_to(_USER_PREFIX, metadata))
        (vector,) = yield from self._embed([query])
        nearest = yield from self._documents.nearest(
            vector, where, limit, lambda cosine: (1 + cosine) / 2, threshold
        )
        return [
            SearchResult(id=each.id, content=each.text, metadata=each.under(_USER_PREFIX), score=score)
            for each, score in nearest
        ]

    def reset(self) -> Steps[int]:
        return self._documents.delete({})

    def _comparable(self) -> Steps[Filter]:
        """Select the chunks whose vectors our embedder made."""
        yield from self._documents.check_mask()
        fingerprint = yield from self.fingerprint()
        summary = yield from self._documents.summarise({}, [_EMBEDDER])
        marked = summary.values[_EMBEDDER]
        ours = _alike(marked, fingerprint)
        where, comparable = among(_EMBEDDER, ours), sum(marked[each] for each in ours)
        # WARM's adapter does not name the embedder.
        if unmarked := summary.count - sum(marked.values()):
            if self._are_unmarked_ours is None:
                embedder = yield from self._chosen_embedder()
                self._are_unmarked_ours = yield from self._documents.was_embedded_by(
                    embedder, has(_EMBEDDER, False)
                )
            if self._are_unmarked_ours:
                where, comparable = {"$or": [where, has(_EMBEDDER, False)]}, comparable + unmarked
        if comparable < summary.count:
            log.warning(
                "%d chunks of another embedder are left out of the search; save or sync their sources again",
                summary.count - comparable,
            )
        return where

    def _embed(self, texts: list[str]) -> Steps[list[list[float]]]:
        return (yield from (yield from self._chosen_embedder()).embed(texts, (yield from self._dimension())))

    def _chosen_embedder(self) -> Steps[Embedder]:
        if self._embedder is None:
            self._embedder = Embedder(HashingEmbedder((yield from self._dimension())))
        return self._embedder

    def _dimension(self) -> Steps[int]:
        return (yield from self._documents.server()).dimension


def _collection(config: WarmConfig, name: str | None) -> str:
    base = config.collection or "knowledge"
    # A name may be a role of any length and script, so it is hashed and not cut.
    return f"{base}:{digest(name)[:16]}" if name else base


def _alike(fingerprints: Iterable[str], ours: str) -> list[str]:
    return [each for each in fingerprints if same_fingerprint(each, ours)]


def _chunk_id(text: str) -> str:
    return digest(text)[:32]


def _source_key(label: Label) -> str:
    return _SOURCE_PREFIX + "_".join(sorted(label))


def _sources(metadata: dict[str, Any]) -> set[Label]:
    keys = (key for key in metadata if key.startswith(_SOURCE_PREFIX))
    return {frozenset(key.removeprefix(_SOURCE_PREFIX).split("_")) for key in keys}
