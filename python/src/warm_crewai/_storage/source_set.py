"""The chunks that one crew or agent was given, among those of a collection that others use too.

What it sees follows from its own sources alone, so two crews, or two versions of one, never see
each other's text. Claims only decide what is deleted. If a chunk is deleted too soon, it is saved again.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

from crewai.rag.types import SearchResult

from warm_crewai._client.steps import Steps
from warm_crewai._errors import WarmError
from warm_crewai._storage import claims
from warm_crewai._storage.chunks import USER_PREFIX, Chunks
from warm_crewai._storage.claims import ANONYMOUS, PREVIOUS, UNVERSIONED, Claim, Metadata
from warm_crewai._storage.documents import EMBEDDER, ID, Document
from warm_crewai._storage.embedder import of_same_model
from warm_crewai._storage.filters import Filter, all_of, among, any_of, equal_to, groups, has
from warm_crewai._storage.ranking import Query
from warm_crewai._storage.sources import UNNAMED, Source

# How long the chunks of a source stay after their owner last had it, as when its file is renamed.
_UNUSED_DAYS = 7
# A filter may have 1,024 conditions and 1 MiB.
_CLAIMS_IN_ONE_FILTER = 250
_IDS_IN_ONE_FILTER = 20_000
_SEARCH_ATTEMPTS = 5
# With these, the chunks are there and can be found by their ids. Only their claims could not be set.
_CLAIM_REFUSED = {"forbidden", "quota_exceeded", "disk_full", "memory_full"}

# Those that are searching in this process. Their chunks are kept, or they could evict each other forever.
_searching: list[SourceSet] = []


class SourceSet:
    def __init__(self, chunks: Chunks, sources: Sequence[Source], owner: str) -> None:
        self._chunks = chunks
        self._owner = owner
        self.sources = {Claim(source.label, owner): source for source in sources}
        self._metadata: dict[str, list[Metadata]] = {}
        for source in sources:
            for chunk_id, given in source.metadata.items():
                self._metadata[chunk_id] = self._metadata.get(chunk_id, []) + given
        self._marks: list[str] | None = None
        """The fingerprints of our embedder that the chunks were last seen to have."""
        self._has_claims = False
        """Whether the claims select exactly our chunks. That is a smaller filter than their ids."""

    def load(self, direct: Claim) -> Steps[None]:
        """Make sure that every chunk is stored, and let go of those that the sources have lost.

        Here and below, `direct` is the claim of texts that were saved directly, with no source.
        """
        today = self._used_today()
        is_read_only = (yield from self._chunks.documents.server()).is_read_only
        # An empty source has no chunk that would show whether its old ones have been let go.
        none_is_empty = all(source.texts for source in self.sources.values())
        if none_is_empty and (yield from self._locate(by_claims=True, where={} if is_read_only else today)):
            return
        if is_read_only and (yield from self._locate(by_claims=False)):
            return
        try:
            yield from self.save()
            yield from self._retire()
            yield from self._chunks.embed_again(has(direct.key))
        except WarmError as error:
            if error.code not in _CLAIM_REFUSED or not (yield from self._locate(by_claims=False)):
                raise
        else:
            yield from self._locate(by_claims=True)

    def replacing(self, now: Sequence[Source], drop_others: bool) -> SourceSet:
        """The set with other versions of its sources."""
        named = frozenset[str]().union(*(each.label for each in now))
        kept = [each for each in self.sources.values() if not (drop_others or each.label & named)]
        return SourceSet(self._chunks, [*kept, *now], self._owner)

    def save(self) -> Steps[None]:
        today = self._used_today()
        return self._chunks.save(
            [(source, claim, {claim.key: source.version} | today) for claim, source in self.sources.items()]
        )

    def search(
        self, text: str, limit: int, metadata: Metadata | None, threshold: float, direct: Claim
    ) -> Steps[list[SearchResult]]:
        _searching.append(self)
        try:
            if self._marks is None:
                yield from self.load(direct)
            query = yield from self._chunks.embed_query(text)
            saved = all_of(has(direct.key), equal_to(USER_PREFIX, metadata))
            for _ in range(_SEARCH_ATTEMPTS):
                marks, by_claims = self._marks or [], self._has_claims
                if not marks:
                    marks = [(yield from self._chunks.fingerprint())]
                selections = [any_of(each, saved) for each in self._selections(by_claims, metadata)]
                hits = yield from self._best(query, selections, among(EMBEDDER, marks), limit, threshold)
                # Afterwards, since another version of the crew may delete a chunk at any time.
                if (yield from self._locate(by_claims)) and set(self._marks or []) <= set(marks):
                    return self._with_own_metadata(hits, metadata)
                if not (yield from self._locate(by_claims=False)):
                    yield from self.load(direct)
            raise WarmError(
                "other crews keep replacing the chunks of these knowledge sources; "
                'give each source its own name, as in metadata={"name": ...}'
            )
        finally:
            _searching.remove(self)

    def reset(self, direct: Claim, has_named_owner: bool) -> Steps[None]:
        """Let go of every version of the sources. A chunk that another crew has too stays."""
        named = [each for claim in self.sources if claim.label != UNNAMED for each in _with_ownerless(claim)]
        # Where neither a source nor its crew has a name, other text may be another crew's.
        if has_named_owner:
            named.append(Claim(UNNAMED, self._owner))
        listed = yield from self._claimed_by([*named, direct])
        own = yield from self._chunks.documents.list_metadata({}, list(self._metadata))
        ours = [each for claim in self.sources for each in _with_ownerless(claim)]

        def release(chunk: Document) -> Metadata:
            held = claims.claims_in(chunk.metadata)
            released = [
                claim
                for claim in (ours if chunk.id in self._metadata else named)
                if claim.owner == self._owner or held.get(claim) is UNVERSIONED
            ]
            return claims.without(chunk.metadata, direct, *released)

        yield from self._chunks.amend({each.id: each for each in [*listed, *own]}.values(), release)

    def _used_today(self) -> Metadata:
        return {claims.used_key(self._owner): _day(0)} if self._owner else {}

    def _locate(self, by_claims: bool, where: Filter | None = None) -> Steps[bool]:
        """Look for every chunk, with our embedder's vector. If all are there, note how to select them."""
        yield from self._chunks.documents.check_mask()
        fingerprint = yield from self._chunks.fingerprint()
        if by_claims and len(self.sources) > _CLAIMS_IN_ONE_FILTER:
            by_claims = False
            if where is not None:
                return False
        count, marks = 0, set()
        for selection in self._selections(by_claims):
            summary = yield from self._chunks.documents.summarise(all_of(selection, where or {}), [EMBEDDER])
            ours = of_same_model(summary.values[EMBEDDER], fingerprint)
            count += sum(summary.values[EMBEDDER][each] for each in ours)
            marks.update(ours)
        if count != len(self._metadata):
            return False
        self._marks, self._has_claims = sorted(marks), by_claims
        return True

    def _selections(self, by_claims: bool, wanted: Metadata | None = None) -> list[Filter]:
        if by_claims and self.sources and not wanted:
            return [any_of(*({claim.key: source.version} for claim, source in self.sources.items()))]
        # A chunk's stored metadata may be that of another crew with the same text, so ours decides.
        ids = [each for each, given in self._metadata.items() if _first_matching(given, wanted) is not None]
        return [among(ID, group) for group in groups(ids, _IDS_IN_ONE_FILTER)] or [among(ID, [])]

    def _best(
        self, query: Query, selections: list[Filter], where: Filter, limit: int, threshold: float
    ) -> Steps[list[SearchResult]]:
        hits = []
        for selection in selections:
            hits += yield from self._chunks.best(query, all_of(selection, where), limit, threshold)
        if len(selections) == 1:
            return hits
        # Each request ranks against its own best, so one more must rank what they have found together.
        nearest = sorted({hit["id"]: hit for hit in hits}.values(), key=lambda hit: -hit["score"])
        finalists = among(ID, [hit["id"] for hit in nearest[:_IDS_IN_ONE_FILTER]])
        hits = yield from self._chunks.best(query, all_of(finalists, where), limit, threshold)
        return (hits + nearest[_IDS_IN_ONE_FILTER:])[:limit]

    def _with_own_metadata(self, hits: list[SearchResult], wanted: Metadata | None) -> list[SearchResult]:
        for hit in hits:
            if (own := _first_matching(self._metadata.get(hit["id"], []), wanted)) is not None:
                hit["metadata"] = dict(own)
        return hits

    def _retire(self) -> Steps[None]:
        """Keep each source's previous version, for a rollout, and let go of the ones before it."""
        tracked = {
            each: source
            for claim, source in self.sources.items()
            if claim != ANONYMOUS
            for each in ([claim] if claim.label == UNNAMED else _with_ownerless(claim))
        }

        def lost(chunk: Document) -> dict[Claim, Any]:
            return {
                claim: value
                for claim, value in claims.claims_in(chunk.metadata).items()
                if claim in tracked
                and chunk.id not in tracked[claim].texts
                and (claim.owner == self._owner or value is UNVERSIONED)
            }

        used, long_ago = claims.used_key(self._owner), _day(-_UNUSED_DAYS)
        listed = yield from self._claimed_by(list(tracked))
        if self._owner:
            listed += yield from self._chunks.documents.list_metadata({used: {"$lt": long_ago}})
        edited = {
            claim.label for chunk in listed for claim, value in lost(chunk).items() if value != PREVIOUS
        }

        def retire(chunk: Document) -> Metadata | None:
            if self._owner and chunk.metadata.get(used, long_ago) < long_ago:
                owned = [each for each in claims.claims_in(chunk.metadata) if each.owner == self._owner]
                return claims.without(chunk.metadata, *owned)
            metadata = chunk.metadata
            for claim, value in lost(chunk).items():
                if value != PREVIOUS:
                    metadata = claims.without(metadata, claim) | {
                        Claim(claim.label, self._owner).key: PREVIOUS
                    }
                    if self._owner:
                        metadata.setdefault(used, _day(0))
                elif claim.label in edited and not any(
                    chunk.id in each._metadata for each in list(_searching)
                ):
                    metadata = claims.without(metadata, claim)
            return metadata

        yield from self._chunks.amend({each.id: each for each in listed}.values(), retire)

    def _claimed_by(self, wanted: Sequence[Claim]) -> Steps[list[Document]]:
        listed = []
        for group in groups(wanted, _CLAIMS_IN_ONE_FILTER):
            listed += yield from self._chunks.documents.list_metadata(
                any_of(*(has(claim.key) for claim in group))
            )
        return listed


def _with_ownerless(claim: Claim) -> set[Claim]:
    """A claim, and the one that a release before 0.3.0 made for the same source."""
    return {claim, Claim(claim.label, "")}


def _first_matching(given: list[Metadata], wanted: Metadata | None) -> Metadata | None:
    matching = (each for each in given if all(each.get(k) == v for k, v in (wanted or {}).items()))
    return next(matching, None)


def _day(offset: int) -> str:
    return (datetime.now(timezone.utc) + timedelta(days=offset)).date().isoformat()
