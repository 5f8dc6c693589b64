"""CrewAI's knowledge storage on warm-server."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet

from crewai.knowledge.source.base_knowledge_source import BaseKnowledgeSource
from crewai.knowledge.storage.base_knowledge_storage import BaseKnowledgeStorage
from crewai.rag.types import SearchResult
from pydantic import Field, InstanceOf, PrivateAttr

from warm_crewai._client.config import WarmConfig
from warm_crewai._client.encoding import repaired
from warm_crewai._client.steps import Steps, arun, off_the_loop, run
from warm_crewai._client.tenant import Tenant, current_or_env, require_usable
from warm_crewai._errors import WarmError
from warm_crewai._storage import claims
from warm_crewai._storage.chunks import Chunks
from warm_crewai._storage.claims import ANONYMOUS, SAVED, Claim, Metadata
from warm_crewai._storage.documents import Document, digest
from warm_crewai._storage.source_set import SourceSet
from warm_crewai._storage.sources import UNNAMED, Source, aread, read, reload_files, with_metadata

Store = TypeVar("Store", bound="KnowledgeStore")


@dataclass(eq=False)
class GivenSources:
    """The sources that a storage may show."""

    sources: Sequence[BaseKnowledgeSource]
    owner: str = ""
    """The digest of the crew or agent whose sources they are, if any."""
    crews_name: str | None = None
    source_set: SourceSet | None = None
    """The sources as they were read. None until then."""
    _identity: str = ""

    def note(self, source_set: SourceSet) -> None:
        self.source_set = source_set
        # Text with no name is known only by what it says.
        each = (
            f"{sorted(s.label)} {s.version if s.label == UNNAMED else ''}"
            for s in source_set.sources.values()
        )
        self._identity = " ".join(sorted(each))

    @property
    def has_named_owner(self) -> bool:
        return self.owner == owner_named(self.crews_name)

    @property
    def saved_claim(self) -> Claim:
        """The next process knows saved texts by their crew's name, or else by the sources beside them."""
        return Claim(frozenset({SAVED, owner_named(self.crews_name) or digest(self._identity)[:16]}), "")


def owner_named(crews_name: str | None) -> str | None:
    """CrewAI calls a crew that has no name "crew"."""
    return None if crews_name in (None, "crew") else digest(f"crew {crews_name}")[:16]


_given_through: WeakKeyDictionary[Chunks, WeakSet[GivenSources]] = WeakKeyDictionary()


class KnowledgeStore(BaseKnowledgeStorage):
    """Keeps knowledge in one tenant. A chunk is embedded once, and again only if the embedder changes.

    It sees its whole collection, until `limited_to` makes a copy that sees only some sources.
    """

    config: InstanceOf[WarmConfig] = Field(default_factory=current_or_env, exclude=True, frozen=True)
    collection_name: str | None = Field(default=None, frozen=True)
    """Keeps these chunks apart from others of the same config."""
    embedder: Any = Field(default=None, exclude=True, repr=False, frozen=True)
    """Takes the place of `config.embedder`. With neither, it is `HashingEmbedder`."""

    _chunks: Chunks = PrivateAttr()
    _tenant: Tenant | None = PrivateAttr(default=None)
    _given: GivenSources | None = PrivateAttr(default=None)

    def __init__(
        self, config: WarmConfig | None = None, *, tenant: Tenant | None = None, **fields: Any
    ) -> None:
        super().__init__(**fields, **({} if config is None else {"config": config}))
        embedder = self.config.embedder if self.embedder is None else self.embedder
        self._tenant = tenant
        self._chunks = Chunks(self.config, self.collection_name, embedder, tenant.server if tenant else None)

    @property
    def tenant(self) -> Tenant | None:
        """None where the user built the storage, and so chose the tenant."""
        return self._tenant

    @property
    def given(self) -> GivenSources | None:
        """None if it sees the whole collection."""
        return self._given

    def limited_to(self: Store, given: GivenSources | None) -> Store:
        copy = self.model_copy()
        copy._given = given
        if given:
            _given_through.setdefault(self._chunks, WeakSet()).add(given)
        return copy

    def close(self) -> None:
        """Let go of the connections. The storage reconnects if it is used again."""
        self._chunks.documents.close()

    def add_sources(self) -> None:
        """Read the given sources, and save what is new in them."""
        if self._given:
            self._given.source_set = None
        self.load()

    async def aadd_sources(self) -> None:
        if given := self._given:
            given.note(SourceSet(self._chunks, await aread(given.sources), given.owner))
        await arun(self._load())

    def load(self) -> None:
        """Save what is missing of the given sources, as they were last read."""
        run(self._load())

    def check_embedder(self) -> None:
        run(self._chunks.fingerprint())

    def save(self, documents: list[str]) -> None:
        run(self._save(documents, None))

    async def asave(self, documents: list[str]) -> None:
        await arun(self._save(documents, None))

    def save_with(self, documents: list[str], metadata: Metadata | list[Metadata] | None = None) -> None:
        """Save texts with metadata for `search` to filter on: one dict for all, or one for each."""
        run(self._save(documents, metadata))

    async def asave_with(
        self, documents: list[str], metadata: Metadata | list[Metadata] | None = None
    ) -> None:
        await arun(self._save(documents, metadata))

    def search(
        self,
        query: list[str],
        limit: int = 5,
        metadata_filter: dict[str, Any] | None = None,
        score_threshold: float = 0.6,
    ) -> list[SearchResult]:
        """A score is (1 + cos) / 2, as in CrewAI's default store. The order is the config's ranking."""
        return run(self._search(query, limit, metadata_filter, score_threshold))

    async def asearch(
        self,
        query: list[str],
        limit: int = 5,
        metadata_filter: dict[str, Any] | None = None,
        score_threshold: float = 0.6,
    ) -> list[SearchResult]:
        return await arun(self._search(query, limit, metadata_filter, score_threshold))

    def sync(self, sources: Iterable[BaseKnowledgeSource], *, drop_others: bool = False) -> int:
        """Save the sources as they are now, drop the chunks that they no longer have, and count those.

        A source is known by `metadata["name"]`, or else by its files. All that have neither count
        as one source, so pass them together. The chunks of other sources stay, unless `drop_others`.
        """
        return run(self._sync(sources, drop_others))

    async def async_sync(self, sources: Iterable[BaseKnowledgeSource], *, drop_others: bool = False) -> int:
        """The async form of `sync`."""
        return await arun(self._sync(sources, drop_others))

    def reset(self) -> None:
        run(self._reset())

    async def areset(self) -> None:
        await arun(self._reset())

    def _read_sources(self) -> Steps[SourceSet | None]:
        """None means the whole collection."""
        if self._tenant:
            require_usable(self._tenant)
        if (given := self._given) and given.source_set is None:
            sources = yield off_the_loop(lambda: read(given.sources))
            given.note(SourceSet(self._chunks, sources, given.owner))
        return given.source_set if given else None

    @property
    def _owner(self) -> str:
        return self._given.owner if self._given else ""

    @property
    def _saved_claim(self) -> Claim:
        """The claim of texts that come from no source."""
        return self._given.saved_claim if self._given else ANONYMOUS

    def _note_replaced(self, synced: list[BaseKnowledgeSource], now: list[Source], drop_others: bool) -> None:
        """Tell the storages that have these sources, or they would save the deleted chunks again."""
        if self._given and self._given.source_set:
            self._given.source_set = self._given.source_set.replacing(now, drop_others)
            return
        for given in list(_given_through.get(self._chunks, ())):
            if any(each is own for each in synced for own in given.sources):
                given.source_set = None  # its sources have been reloaded, so it can read them itself
            elif held := given.source_set:
                # Text with no name may be another's.
                labels = frozenset[str]().union(*(claim.label for claim in held.sources)) - UNNAMED
                given.source_set = held.replacing([each for each in now if each.label & labels], drop_others)

    def _load(self) -> Steps[None]:
        if source_set := (yield from self._read_sources()):
            yield from source_set.load(self._saved_claim)

    def _save(self, documents: list[str], metadata: Any) -> Steps[None]:
        yield from self._read_sources()
        source, claim = Source(UNNAMED, ""), self._saved_claim
        for text, own in with_metadata(documents, metadata):
            source.add([text], own)
        yield from self._chunks.save([(source, claim, {claim.key: SAVED})])

    def _search(
        self, query: list[str] | str, limit: int, metadata: Metadata | None, threshold: float
    ) -> Steps[list[SearchResult]]:
        text = query if isinstance(query, str) else " ".join(query)
        if not text.strip():
            return []
        if source_set := (yield from self._read_sources()):
            return (
                yield from source_set.search(text, limit, repaired(metadata), threshold, self._saved_claim)
            )
        return (yield from self._chunks.search(text, limit, metadata, threshold))

    def _reset(self) -> Steps[None]:
        if source_set := (yield from self._read_sources()):
            yield from source_set.reset(self._saved_claim, bool(self._given and self._given.has_named_owner))
        else:
            yield from self._chunks.documents.delete({})
        self._note_replaced([], [], drop_others=True)

    def _sync(self, sources: Iterable[BaseKnowledgeSource], drop_others: bool) -> Steps[int]:
        if not isinstance(sources, Iterable):
            raise WarmError(f"sync takes a list of knowledge sources, not {type(sources).__name__}")
        synced, before = list(sources), (yield from self._read_sources())
        now: list[Source] = yield off_the_loop(lambda: read(map(reload_files, synced)))
        # Saving comes first, so that a failure leaves too many chunks and never too few.
        yield from SourceSet(self._chunks, now, self._owner).save()
        wanted = {source.label: source.texts for source in now}
        named = frozenset[str]().union(*wanted)

        def is_synced(claim: Claim, value: Any) -> bool:
            # Text with no name, from another owner, may be anything. So may what was saved directly.
            is_ours = claim.owner == self._owner and (not before or SAVED not in claim.label)
            if claim.label & named:
                return is_ours or (claim.label != UNNAMED and (not before or value is claims.UNVERSIONED))
            return drop_others and (is_ours or not before or claim == self._saved_claim)

        def release(chunk: Document) -> Metadata | None:
            # WARM's adapter leaves no claim.
            held = claims.claims_in(chunk.metadata) or {ANONYMOUS: claims.UNVERSIONED}
            stale = [
                claim
                for claim, value in held.items()
                if is_synced(claim, value) and chunk.id not in wanted.get(claim.label, ())
            ]
            return claims.without(chunk.metadata, *stale) if stale else None

        self._note_replaced(synced, now, drop_others)
        return (yield from self._chunks.amend((yield from self._chunks.documents.list_metadata({})), release))
