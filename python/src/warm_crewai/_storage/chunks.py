"""The chunks of one knowledge collection, in the layout of WARM's CrewAI adapter.

Beyond that layout, a chunk names the embedder that made its vector, and each source that has it.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from crewai.rag.types import SearchResult

from warm_crewai._client.config import WarmConfig
from warm_crewai._client.server import Server
from warm_crewai._client.steps import Steps
from warm_crewai._errors import WarmError, log
from warm_crewai._storage import claims
from warm_crewai._storage.claims import Claim, Metadata
from warm_crewai._storage.collection import Collection
from warm_crewai._storage.documents import EMBEDDER, Document, digest
from warm_crewai._storage.embedder import Embedder, embedder_for, of_same_model
from warm_crewai._storage.filters import Filter, all_of, among, any_of, equal_to, groups, has
from warm_crewai._storage.hashing import HashingEmbedder
from warm_crewai._storage.layout import NOT_MEMORIES
from warm_crewai._storage.ranking import Query, clamped
from warm_crewai._storage.sources import UNNAMED, Source
from warm_crewai._storage.views import CREWS_OWN

USER_PREFIX = "k_"

# Each group is stored once it is embedded, so that a failure does not waste the earlier ones.
_GROUP_SIZE = 256
# The server's cosines are float32. With this margin, it keeps a chunk that scores exactly the threshold.
_ROUNDING = 1e-6


class Chunks:
    def __init__(self, config: WarmConfig, name: str | None, embedder: Any, server: Server | None) -> None:
        self._embedder = None if embedder is None else embedder_for(embedder)
        # Knowledge is no user's, and no revert may take back what its sources still have.
        self.documents = Collection(
            config, _collection(config, name), NOT_MEMORIES, self._embedder, server, CREWS_OWN, "skip"
        )
        self._are_unmarked_ours: bool | None = None

    def fingerprint(self) -> Steps[str]:
        return (yield from (yield from self._chosen_embedder()).fingerprint((yield from self._dimension())))

    def save(self, claimed: Sequence[tuple[Source, Claim, Metadata]]) -> Steps[None]:
        """Store the chunks that are missing or have another embedder's vectors, and put a claim on all.

        The metadata beside each claim holds its value, and whatever else is to be set with it.
        """
        ids = [each for source, _, _ in claimed for each in source.texts]
        if not ids:
            return
        yield from self.documents.check_mask()
        fingerprint = yield from self.fingerprint()
        stored = {each.id: each.metadata for each in (yield from self.documents.list_metadata({}, ids))}
        ours = of_same_model({each[EMBEDDER] for each in stored.values() if EMBEDDER in each}, fingerprint)
        ours.append(fingerprint)
        wanted = dict(stored)
        for source, claim, values in claimed:
            for each in source.texts:
                wanted[each] = _claimed(wanted.get(each, {}), claim, values, source.metadata[each])
        current = {each for each, metadata in stored.items() if metadata.get(EMBEDDER) in ours}
        written = set(current)
        for source, _, _ in claimed:
            for group in groups([each for each in source.texts if each not in written], _GROUP_SIZE):
                yield from self._embed_and_put(
                    source, {each: wanted[each] | {EMBEDDER: ours[0]} for each in group}
                )
                written.update(group)
        yield from self._amend([(each, stored[each], wanted[each]) for each in current])

    def embed_again(self, where: Filter) -> Steps[None]:
        """Give our embedder's vectors to those of the selected chunks that have another's."""
        marks = (yield from self.documents.summarise(where, [EMBEDDER])).values[EMBEDDER]
        fingerprint = yield from self.fingerprint()
        if foreign := sorted(marks.keys() - of_same_model(marks, fingerprint)):
            listed = yield from self.documents.list_metadata(all_of(where, among(EMBEDDER, foreign)))
            for group in groups([each.id for each in listed], _GROUP_SIZE):
                chunks = yield from self.documents.fetch({}, group)
                source = Source(UNNAMED, "", {each.id: each.text for each in chunks})
                marked = {each.id: each.metadata | {EMBEDDER: fingerprint} for each in chunks}
                yield from self._embed_and_put(source, marked)

    def amend(self, chunks: Iterable[Document], change: Callable[[Document], Metadata | None]) -> Steps[int]:
        """Give chunks other claims, delete those that are left with none, and count them.

        `change` returns a chunk's new metadata, or None to leave it as it is.
        """
        changed = ((chunk, change(chunk)) for chunk in chunks)
        return self._amend(
            [
                (chunk.id, chunk.metadata, claims.with_derived_keys(new))
                for chunk, new in changed
                if new is not None
            ]
        )

    def embed_query(self, text: str) -> Steps[Query]:
        embedder, dimension = (yield from self._chosen_embedder()), (yield from self._dimension())
        return Query(text, (yield from embedder.embed([text], dimension, are_queries=True))[0])

    def best(self, query: Query, where: Filter, limit: int, threshold: float) -> Steps[list[SearchResult]]:
        """The config's ranking gives the order. The scores and the threshold are of the cosine alone."""
        hits = None
        if (yield from self.documents.is_hybrid()):
            hits = yield from self.documents.ranked(
                query, where, limit, clamped(2 * threshold - 1 - _ROUNDING)
            )
        if hits is None:
            scored = yield from self.documents.nearest(query.vector, where, limit, _score, threshold)
        else:
            scored = [(hit.document, _score(hit.cosine)) for hit in hits]
        return [
            SearchResult(id=each.id, content=each.text, metadata=each.under(USER_PREFIX), score=score)
            for each, score in scored
            if score >= threshold
        ]

    def search(
        self, text: str, limit: int, metadata: Metadata | None, threshold: float
    ) -> Steps[list[SearchResult]]:
        """Search the whole collection."""
        where = all_of((yield from self._comparable()), has(claims.OUTDATED, False))
        query = yield from self.embed_query(text)
        return (yield from self.best(query, all_of(where, equal_to(USER_PREFIX, metadata)), limit, threshold))

    def _embed_and_put(self, source: Source, metadata: dict[str, Metadata]) -> Steps[None]:
        try:
            if (yield from self.documents.server()).is_read_only:
                raise WarmError("it is not stored, and the key is read-only (403)", 403, "forbidden")
            embedder, dimension = (yield from self._chosen_embedder()), (yield from self._dimension())
            vectors = yield from embedder.embed([source.texts[each] for each in metadata], dimension)
            yield from self.documents.write(
                [
                    Document(each, metadata[each], source.texts[each], vector)
                    for each, vector in zip(metadata, vectors, strict=True)
                ]
            )
        except WarmError as error:
            if source.name:
                error.args = (f"cannot save the knowledge source {source.name}: {error}",)
            raise

    def _amend(self, changes: Iterable[tuple[str, Metadata, Metadata | None]]) -> Steps[int]:
        unclaimed, patches = [], defaultdict[str, list[str]](list)
        for chunk_id, old, new in changes:
            if new is None:
                unclaimed.append(chunk_id)
            elif new != old:
                values = {key: value for key, value in new.items() if key not in old or old[key] != value}
                patches[json.dumps([values, sorted(old.keys() - new.keys())])].append(chunk_id)
        deleted = yield from self.documents.delete({}, unclaimed)
        for patch, ids in patches.items():
            yield from self.documents.patch(ids, *json.loads(patch))
        return deleted

    def _comparable(self) -> Steps[Filter]:
        """Select the chunks whose vectors our embedder made."""
        yield from self.documents.check_mask()
        fingerprint = yield from self.fingerprint()
        summary = yield from self.documents.summarise(has(claims.OUTDATED, False), [EMBEDDER])
        marked = summary.values[EMBEDDER]
        ours = of_same_model(marked, fingerprint)
        where, comparable = among(EMBEDDER, ours), sum(marked[each] for each in ours)
        # WARM's adapter does not name the embedder.
        if unmarked := summary.count - sum(marked.values()):
            if self._are_unmarked_ours is None:
                embedder = yield from self._chosen_embedder()
                self._are_unmarked_ours = yield from self.documents.was_embedded_by(
                    embedder, has(EMBEDDER, False)
                )
            if self._are_unmarked_ours:
                where, comparable = any_of(where, has(EMBEDDER, False)), comparable + unmarked
        if comparable < summary.count:
            log.warning(
                "%d chunks of another embedder are left out of the search; save or sync their sources again",
                summary.count - comparable,
            )
        return where

    def _chosen_embedder(self) -> Steps[Embedder]:
        if self._embedder is None:
            self._embedder = Embedder(HashingEmbedder((yield from self._dimension())))
        return self._embedder

    def _dimension(self) -> Steps[int]:
        return (yield from self.documents.server()).dimension


def _score(cosine: float) -> float:
    return (1 + cosine) / 2


def _collection(config: WarmConfig, name: str | None) -> str:
    base = config.collection or "knowledge"
    # A name may be a role of any length and script, so it is hashed and not cut.
    return f"{base}:{digest(name)[:16]}" if name else base


def _claimed(metadata: Metadata, claim: Claim, values: Metadata, given: list[Metadata]) -> Metadata:
    """A chunk's metadata once a source has claimed it, and given it metadata of its own."""
    others = claims.claims_in(metadata)
    # What an earlier release saved from this source now has an owner.
    if claim.owner and others.get(ownerless := Claim(claim.label, "")) is claims.UNVERSIONED:
        metadata = claims.without(metadata, ownerless)
    # Keys that the source has lost go, unless another source may have set them.
    if others.keys() == {claim} and (any(given) or values[claim.key] != claims.SAVED):
        metadata = {key: value for key, value in metadata.items() if not key.startswith(USER_PREFIX)}
    if claim not in others:
        metadata = claims.without_least_recent_owners(metadata)
    own = {f"{USER_PREFIX}{key}": value for each in given for key, value in each.items()}
    return claims.with_derived_keys(metadata | own | values) or {}
