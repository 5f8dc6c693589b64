"""What CrewAI's recall and update are given in place of the storage."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from crewai.memory.types import MemoryRecord, ScopeInfo

from warm_crewai._errors import WarmError
from warm_crewai._storage import layout
from warm_crewai._storage.memory import MemoryStore
from warm_crewai._storage.writer import with_vector

Hits = list[tuple[MemoryRecord, float]]


class Scoped:
    """Reads only in and below one scope, whichever the LLM proposes. Nothing else is passed on."""

    def __init__(self, store: MemoryStore, scope: str) -> None:
        self._store = store
        self._scope = scope

    def search(self, query_embedding: list[float], scope_prefix: str | None = None, **options: Any) -> Hits:
        return self._store.search(query_embedding, scope_prefix=self._limited(scope_prefix), **options)

    def list_scopes(self, parent: str = "/") -> list[str]:
        return self._store.list_scopes(self._limited(parent))

    def list_categories(self, scope_prefix: str | None = None) -> dict[str, int]:
        return self._store.list_categories(self._limited(scope_prefix))

    def get_scope_info(self, scope: str) -> ScopeInfo:
        return self._store.get_scope_info(self._limited(scope))

    def _limited(self, scope: str | None) -> str:
        return scope if scope and layout.is_within(scope, self._scope) else self._scope


class Recalling(Scoped):
    def __init__(self, store: MemoryStore, scope: str, former_scope: str | None) -> None:
        super().__init__(store, scope)
        self._former_scope = former_scope if former_scope != scope else None
        self.failure: WarmError | None = None
        """Deep recall takes a failed search for an empty one."""

    def search(self, query_embedding: list[float], scope_prefix: str | None = None, **options: Any) -> Hits:
        try:
            hits = super().search(query_embedding, scope_prefix, **options)
            if self._former_scope and self._limited(scope_prefix) == self._scope:
                hits += self._store.search(query_embedding, scope_prefix=self._former_scope, **options)
                hits = sorted(hits, key=lambda hit: -hit[1])[: options.get("limit")]
        except WarmError as error:
            self.failure = self.failure or error
            raise
        return hits

    def list_scopes(self, parent: str = "/") -> list[str]:
        """Deep recall searches the first 20 of these. The parent covers the rest, and its own records."""
        return [self._limited(parent), *super().list_scopes(parent)]


class Updating:
    """Finds only the records of one scope, and says which embedder made a new vector."""

    def __init__(self, store: MemoryStore, scope: str, mark: Callable[[], str | None]) -> None:
        self._store = store
        self._scope = scope
        self._mark = mark

    def get_record(self, record_id: str) -> MemoryRecord | None:
        record = self._store.get_record(record_id)
        return record if record and layout.is_within(record.scope, self._scope) else None

    def update(self, record: MemoryRecord) -> None:
        self._store.update(marked(record, self._mark))


def marked(record: MemoryRecord, mark: Callable[[], str | None]) -> MemoryRecord:
    """A vector that is a plain list has just been made, by the Memory's embedder."""
    if record.embedding and type(record.embedding) is list:
        return with_vector(record, record.embedding, mark())
    return record
