"""The ways to answer a question. Each stores a case, and then gives the ids of its best items."""

from __future__ import annotations

import ssl
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any, Literal

import httpx
from crewai import Knowledge
from crewai.knowledge.source.base_knowledge_source import BaseKnowledgeSource
from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory
from crewai.rag.embeddings.providers.custom.embedding_callable import CustomEmbeddingFunction

from recall import scripted
from recall.cases import Case, Item, Question
from recall.embedders import Embedder
from warm_crewai import WarmConfig, WarmMemoryStorage, uninstall, use

Ask = Callable[[Question, int], list[str]]
Ranker = Callable[[Case, Embedder, WarmConfig], AbstractContextManager[Ask]]
"""The config is that of an empty tenant."""


@contextmanager
def warm(
    case: Case, embedder: Embedder, config: WarmConfig, ranking: Literal["hybrid", "crewai"] = "hybrid"
) -> Iterator[Ask]:
    try:
        with use(replace(config, embedder=embedder, ranking=ranking)):
            if case.is_knowledge:
                yield _querying(_knowledge(case), case)
            else:
                _save_in_tenant(case, embedder, config)
                yield _recalling(scripted.memory(), case)
    finally:
        uninstall()


@contextmanager
def default_store(case: Case, embedder: Embedder, _: WarmConfig) -> Iterator[Ask]:
    """CrewAI as it comes: LanceDB for memory, and Chroma for knowledge."""
    if case.is_knowledge:
        knowledge = _knowledge(case, _as_provider(embedder, case))
        yield _querying(knowledge, case)
        knowledge.reset()
        return
    with tempfile.TemporaryDirectory() as directory:
        storage = LanceDBStorage(directory, compact_every=0)
        _save(case, embedder, storage)
        storage.optimize()
        # Noting each access would change no ranking, and would make every later search slower.
        yield _recalling(
            scripted.memory(storage=storage, embedder=embedder.embed_query, read_only=True), case
        )


@contextmanager
def route(case: Case, embedder: Embedder, config: WarmConfig, by_words: bool) -> Iterator[Ask]:
    """The engine's own ranking by only the words or only the vector, with no filter and no boost."""
    _save_in_tenant(case, embedder, config)
    ids = _ids_by_record(case)
    headers = {"Authorization": f"Bearer {config.api_key}", "X-Tenant-ID": config.tenant_id or ""}
    trust = ssl.create_default_context(cadata=config.ca_cert)
    with httpx.Client(base_url=config.url, headers=headers, verify=trust, timeout=config.timeout) as client:

        def ask(question: Question, limit: int) -> list[str]:
            text = question.text
            query = {"query": text} if by_words else {"query_vector": embedder.embed_query([text])[0]}
            reply = client.post("/api/v1/recall", json={**query, "top_k": limit}).raise_for_status()
            return [ids[hit["id"]] for hit in reply.json()["hits"]]

        yield ask


crewai_ranking: Ranker = partial(warm, ranking="crewai")
cosine: Ranker = partial(route, by_words=False)
bm25: Ranker = partial(route, by_words=True)


def _record_id(item: Item) -> str:
    """As meaningless as CrewAI's own ids, so that no ranking can gain from their order."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, item.id))


def _ids_by_record(case: Case) -> dict[str, str]:
    return {_record_id(item): item.id for item in case.items}


def _save_in_tenant(case: Case, embedder: Embedder, config: WarmConfig) -> None:
    with closing(WarmMemoryStorage(config)) as storage:
        _save(case, embedder, storage)


def _save(case: Case, embedder: Embedder, storage: WarmMemoryStorage | LanceDBStorage) -> None:
    # CrewAI's times are in UTC, with no zone.
    now = datetime.now(timezone.utc).replace(tzinfo=None)
    vectors = iter(embedder([item.text for item in case.items]))
    for save in case.saves:
        records = [
            MemoryRecord(
                id=_record_id(item),
                content=item.text,
                scope=item.scope,
                importance=item.importance,
                created_at=now - timedelta(seconds=item.age_seconds),
                embedding=next(vectors),
                source=item.private_to,
                private=item.private_to is not None,
            )
            for item in save
        ]
        storage.save(records)


def _recalling(memory: Memory, case: Case) -> Ask:
    ids = _ids_by_record(case)
    return lambda question, limit: [
        ids[match.record.id] for match in memory.recall(question.text, limit=limit, source=question.user)
    ]


class _Chunks(BaseKnowledgeSource):
    """Texts that are not to be split any further."""

    def validate_content(self) -> None:
        pass

    def add(self) -> None:
        self._save_documents()

    async def aadd(self) -> None:
        await self._asave_documents()


def _knowledge(case: Case, embedder: Any = None) -> Knowledge:
    source = _Chunks(chunks=[item.text for item in case.items])
    knowledge = Knowledge(collection_name="benchmark", sources=[source], embedder=embedder)
    knowledge.add_sources()
    return knowledge


def _querying(knowledge: Knowledge, case: Case) -> Ask:
    ids = {item.text: item.id for item in case.items}
    return lambda question, limit: [
        ids[result["content"]] for result in knowledge.query([question.text], limit, case.score_threshold)
    ]


def _as_provider(embedder: Embedder, case: Case) -> Any:
    """CrewAI's knowledge takes an embedder only as a class, and does not tell it which texts are queries."""
    questions = {question.text for question in case.questions}

    class Function(CustomEmbeddingFunction):
        def __call__(self, input: Any) -> Any:
            return embedder.embed_query(input) if questions.issuperset(input) else embedder(input)

    return {"provider": "custom", "config": {"embedding_callable": Function}}
