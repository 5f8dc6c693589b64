"""CrewAI's knowledge storage on warm-server."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from crewai.knowledge.source.base_knowledge_source import BaseKnowledgeSource
from crewai.knowledge.storage.base_knowledge_storage import BaseKnowledgeStorage
from crewai.rag.types import SearchResult
from pydantic import Field, InstanceOf, PrivateAttr

from warm_crewai._chunks import Chunks
from warm_crewai._config import WarmConfig
from warm_crewai._current import current_or_env
from warm_crewai._sources import Label, label_of, label_of_caller, reread
from warm_crewai._steps import Steps, arun, off_the_loop, run


class WarmKnowledgeStorage(BaseKnowledgeStorage):
    """Keeps knowledge in one tenant. A chunk is embedded once, and again only if the embedder changes."""

    config: InstanceOf[WarmConfig] = Field(default_factory=current_or_env, exclude=True, frozen=True)
    collection_name: str | None = Field(default=None, frozen=True)
    """Keeps these chunks apart from others of the same config."""
    embedder: Any = Field(default=None, exclude=True, repr=False, frozen=True)
    """Takes the place of `config.embedder`. With neither, it is `HashingEmbedder`."""

    _chunks: Chunks = PrivateAttr()

    def __init__(self, config: WarmConfig | None = None, **fields: Any) -> None:
        super().__init__(**fields, **({} if config is None else {"config": config}))
        embedder = self.config.embedder if self.embedder is None else self.embedder
        self._chunks = Chunks(self.config, self.collection_name, embedder)

    def close(self) -> None:
        """Let go of the connections. The storage reconnects if it is used again."""
        self._chunks.close()

    def save(self, documents: list[str]) -> None:
        run(self._chunks.save(documents, label_of_caller()))

    async def asave(self, documents: list[str]) -> None:
        await arun(self._chunks.save(documents, label_of_caller()))

    def search(
        self,
        query: list[str],
        limit: int = 5,
        metadata_filter: dict[str, Any] | None = None,
        score_threshold: float = 0.6,
    ) -> list[SearchResult]:
        """A score is (1 + cos) / 2, as in CrewAI's default knowledge store."""
        return run(self._chunks.search(_joined(query), limit, metadata_filter, score_threshold))

    async def asearch(
        self,
        query: list[str],
        limit: int = 5,
        metadata_filter: dict[str, Any] | None = None,
        score_threshold: float = 0.6,
    ) -> list[SearchResult]:
        return await arun(self._chunks.search(_joined(query), limit, metadata_filter, score_threshold))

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
        run(self._chunks.reset())

    async def areset(self) -> None:
        await arun(self._chunks.reset())

    def _sync(self, sources: Iterable[BaseKnowledgeSource], drop_others: bool) -> Steps[int]:
        chunks = yield off_the_loop(lambda: _by_label(sources))
        return (yield from self._chunks.sync(chunks, drop_others))


def _by_label(sources: Iterable[BaseKnowledgeSource]) -> dict[Label, list[str]]:
    by_label = defaultdict[Label, list[str]](list)
    for source in sources:
        chunks = reread(source)
        by_label[label_of(source)] += chunks
    return by_label


def _joined(query: list[str] | str) -> str:
    return query if isinstance(query, str) else " ".join(query)
