"""What CrewAI's saving is given in place of the storage.

To merge a new memory with old ones, CrewAI deletes, then updates, then saves, and a failure in
between loses the deleted records. It also shows the LLM private records beside public ones, and
deletes any id that the LLM names.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from crewai.flow.flow_context import current_flow_method_name
from crewai.memory.types import MemoryRecord

from warm_crewai._context import setting
from warm_crewai._crewai.scoped import Hits, Scoped, marked
from warm_crewai._storage.memory import MemoryStore, collecting_writes
from warm_crewai._storage.views import reading_only_own
from warm_crewai._storage.writer import Change

SEARCH_STEP = "parallel_find_similar"

_PUBLIC = False, None
_only_categories: ContextVar[list[str] | None] = ContextVar("warm_crewai_categories", default=None)
_is_guarded: ContextVar[bool] = ContextVar("warm_crewai_is_guarded", default=False)


def within_categories(categories: list[str] | None) -> AbstractContextManager[None]:
    """Saves in this block merge only with records that have one of the categories."""
    return setting(_only_categories, categories or None)


class Consolidating(Scoped):
    """Holds the writes back in `change`, to be made as one."""

    def __init__(
        self, store: MemoryStore, scope: str, source: str | None, is_private: bool, may_merge: bool
    ) -> None:
        super().__init__(store, scope)
        self.change = Change(history="keep")
        self._categories = _only_categories.get()
        own = True, source or None
        # A public memory may go into its own source's private record, where that source still finds it.
        audiences: list[tuple[bool, str | None]] = (
            [own] if is_private else [_PUBLIC, own] if source else [_PUBLIC]
        )
        self._audiences = audiences if may_merge else []

    def search(self, query_embedding: list[float], scope_prefix: str | None = None, **options: Any) -> Hits:
        """Show the records of one audience, so that the LLM cannot copy text to a wider one.

        Nor is a user shown the crew's own, which they cannot change.
        """
        options["categories"] = self._categories
        with setting(_is_guarded, True), reading_only_own():
            hits = super().search(query_embedding, scope_prefix, **options) if self._audiences else []
        nearest = next((each for record, _ in hits if (each := _audience(record)) in self._audiences), None)
        hits = [hit for hit in hits if _audience(hit[0]) == nearest]
        self.change.shown.update({record.id: record.content for record, _ in hits})
        return hits

    def list_categories(self, scope_prefix: str | None = None) -> dict[str, int]:
        counts = super().list_categories(scope_prefix)
        return {name: n for name, n in counts.items() if not self._categories or name in self._categories}

    def delete(self, record_ids: list[str]) -> int:
        if not (shown := [each for each in record_ids if each in self.change.shown]):
            return 0
        with collecting_writes(self.change):
            return self._store.delete(record_ids=shown)

    def update(self, record: MemoryRecord) -> None:
        with collecting_writes(self.change):
            self._store.update(record)

    def save(self, records: list[MemoryRecord]) -> None:
        with collecting_writes(self.change):
            self._store.save(records)

    def mark_vectors(self, mark: str | None) -> None:
        for records in self.change.updates, self.change.saves:
            records[:] = [marked(record, lambda: mark) for record in records]


def is_unguarded_search() -> bool:
    """Whether consolidation is searching for a Memory whose storage wraps ours, and so is unguarded."""
    return current_flow_method_name.get() == SEARCH_STEP and not _is_guarded.get()


def _audience(record: MemoryRecord) -> tuple[bool, str | None]:
    return (True, record.source) if record.private else _PUBLIC
