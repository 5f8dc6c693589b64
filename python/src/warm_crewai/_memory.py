"""CrewAI's StorageBackend on warm-server."""

from __future__ import annotations

import asyncio
from collections import Counter
from datetime import datetime
from typing import Any

from crewai.memory.types import MemoryRecord, ScopeInfo

from warm_crewai import _layout as layout
from warm_crewai._collection import Collection, Filter
from warm_crewai._config import WarmConfig


class WarmMemoryStorage:
    """Keeps a crew's memory in one tenant. Filters are ANDed, and applied before ranking.

    It is a plain class because CrewAI turns a pydantic backend into a dict when it copies an agent.
    """

    def __init__(self, config: WarmConfig | None = None) -> None:
        self.config = config or WarmConfig.from_env()
        self._documents = Collection(self.config)

    @property
    def input_dim(self) -> int:
        """The length of the server's vectors."""
        return self._documents.limits.dimension

    def close(self) -> None:
        """Drop the connections. The storage reconnects if it is used again."""
        self._documents.close()

    def save(self, records: list[MemoryRecord]) -> None:
        """Add records, replacing those with the same ids. One with no embedding stays out of search."""
        self._documents.put([layout.to_document(record) for record in records])

    def update(self, record: MemoryRecord) -> None:
        """Replace a record. Its embedding, source and privacy stay where the new one has none."""
        if stored := self.get_record(record.id):
            # Consolidation rebuilds a record without source and private, which would publish it.
            kept = {
                "embedding": record.embedding or stored.embedding,
                "source": record.source or stored.source,
                "private": record.private or stored.private,
            }
            record = record.model_copy(update=kept)
        self.save([record])

    def search(
        self,
        query_embedding: list[float],
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        metadata_filter: dict[str, Any] | None = None,
        limit: int = 10,
        min_score: float = 0.0,
    ) -> list[tuple[MemoryRecord, float]]:
        """Return the nearest records, without their embeddings.

        A score is 1 / (3 - 2 cos), as CrewAI's LanceDB backend gives on unit vectors.
        """
        if limit < 1:
            return []
        where = layout.selecting(scope_prefix, categories or None) | layout.SEARCHABLE
        ids = self._narrow(where, None, metadata_filter, None)
        nearest = self._documents.nearest(query_embedding, limit, where, ids)
        scored = [(layout.to_record(document), 1 / (3 - 2 * cosine)) for document, cosine in nearest]
        return [(record, score) for record, score in scored if score >= min_score]

    def delete(
        self,
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        record_ids: list[str] | None = None,
        older_than: datetime | None = None,
        metadata_filter: dict[str, Any] | None = None,
    ) -> int:
        """Delete the records that meet every condition. An empty list of ids or categories meets none."""
        where = layout.selecting(scope_prefix, categories)
        return self._documents.delete(where, self._narrow(where, record_ids, metadata_filter, older_than))

    def reset(self, scope_prefix: str | None = None) -> None:
        self.delete(scope_prefix)

    def get_record(self, record_id: str) -> MemoryRecord | None:
        return next(map(layout.to_record, self._documents.scan({}, [record_id], whole=True)), None)

    def list_records(
        self, scope_prefix: str | None = None, limit: int = 200, offset: int = 0
    ) -> list[MemoryRecord]:
        """Return records newest first, with ties in id order."""
        newest = sorted(self._outlines(scope_prefix), key=lambda record: record.created_at, reverse=True)
        ids = [record.id for record in newest[offset : offset + limit]]
        found = {document.id: document for document in self._documents.scan({}, ids, whole=True)}
        return [layout.to_record(found[record_id]) for record_id in ids if record_id in found]

    def get_scope_info(self, scope: str) -> ScopeInfo:
        records = self._outlines(scope)
        return ScopeInfo(
            path=layout.path(layout.segments(scope)),
            record_count=len(records),
            categories=sorted({category for record in records for category in record.categories}),
            oldest_record=min((record.created_at for record in records), default=None),
            newest_record=max((record.created_at for record in records), default=None),
            child_scopes=_children(scope, records),
        )

    def list_scopes(self, parent: str = "/") -> list[str]:
        return _children(parent, self._outlines(parent))

    def list_categories(self, scope_prefix: str | None = None) -> dict[str, int]:
        records = self._outlines(scope_prefix)
        return dict(Counter(category for record in records for category in record.categories))

    def count(self, scope_prefix: str | None = None) -> int:
        return self._documents.count(layout.selecting(scope_prefix))

    async def asave(self, records: list[MemoryRecord]) -> None:
        await asyncio.to_thread(self.save, records)

    async def asearch(
        self,
        query_embedding: list[float],
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        metadata_filter: dict[str, Any] | None = None,
        limit: int = 10,
        min_score: float = 0.0,
    ) -> list[tuple[MemoryRecord, float]]:
        return await asyncio.to_thread(
            self.search, query_embedding, scope_prefix, categories, metadata_filter, limit, min_score
        )

    async def adelete(
        self,
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        record_ids: list[str] | None = None,
        older_than: datetime | None = None,
        metadata_filter: dict[str, Any] | None = None,
    ) -> int:
        return await asyncio.to_thread(
            self.delete, scope_prefix, categories, record_ids, older_than, metadata_filter
        )

    def _outlines(self, scope: str | None) -> list[MemoryRecord]:
        """Every record in or below a scope, in id order, without content or embedding."""
        return [layout.to_record(document) for document in self._documents.scan(layout.selecting(scope))]

    def _narrow(
        self,
        where: Filter,
        ids: list[str] | None,
        metadata: dict[str, Any] | None,
        older_than: datetime | None,
    ) -> list[str] | None:
        """Narrow ids by what the server's filters cannot say: age, and Python's equality."""
        if not metadata and older_than is None:
            return ids
        return [
            record.id
            for record in map(layout.to_record, self._documents.scan(where, ids))
            if all(record.metadata.get(key) == value for key, value in (metadata or {}).items())
            and (older_than is None or record.created_at < layout.naive_utc(older_than))
        ]


def _children(parent: str, records: list[MemoryRecord]) -> list[str]:
    depth = len(layout.segments(parent)) + 1
    scopes = (layout.segments(record.scope) for record in records)
    return sorted({layout.path(parts[:depth]) for parts in scopes if len(parts) >= depth})
