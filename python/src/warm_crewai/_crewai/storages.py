"""The public storages. Each applies only the patches of the CrewAI class that it serves."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from crewai.rag.types import SearchResult

from warm_crewai._client.config import WarmConfig
from warm_crewai._client.tenant import current_or_env
from warm_crewai._crewai import adoption, knowledge
from warm_crewai._crewai.compatibility import Expected, require_compatible
from warm_crewai._crewai.consolidation import is_unguarded_search
from warm_crewai._crewai.patching import Patch, apply
from warm_crewai._crewai.runs import current_run
from warm_crewai._crewai.scoped import Hits
from warm_crewai._errors import WarmError
from warm_crewai._storage.knowledge import KnowledgeStore
from warm_crewai._storage.memory import MemoryStore


class WarmMemoryStorage(MemoryStore):
    """CrewAI's `StorageBackend` on one tenant. Without a config, it takes the current one, or the Secret."""

    def __init__(self, config: WarmConfig | None = None, **options: Any) -> None:
        _patch(adoption.patches(), adoption.EXPECTED)
        super().__init__(config or current_or_env(), **options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        _patch(adoption.patches(), adoption.EXPECTED)
        vars(self).update(state)

    def search(self, *args: Any, **kwargs: Any) -> Hits:
        # With nothing to merge into, a private memory cannot end up in a public record.
        return [] if is_unguarded_search() else super().search(*args, **kwargs)


class WarmKnowledgeStorage(KnowledgeStore):
    """CrewAI's knowledge storage on one tenant. Without a config, it takes the current one, or the Secret."""

    def __init__(self, config: WarmConfig | None = None, **fields: Any) -> None:
        _patch(knowledge.PATCHES, knowledge.EXPECTED)
        super().__init__(config, **fields)

    def __setstate__(self, state: dict[str, Any]) -> None:
        _patch(knowledge.PATCHES, knowledge.EXPECTED)
        super().__setstate__(state)

    def search(self, *args: Any, **kwargs: Any) -> list[SearchResult]:
        with self._noting_failed_reads():
            return super().search(*args, **kwargs)

    async def asearch(self, *args: Any, **kwargs: Any) -> list[SearchResult]:
        with self._noting_failed_reads():
            return await super().asearch(*args, **kwargs)

    @contextmanager
    def _noting_failed_reads(self) -> Iterator[None]:
        try:
            yield
        except WarmError as error:
            if run := current_run():
                run.note_failed_read(self.config, error)
            raise


def _patch(patches: list[Patch], expected: list[Expected]) -> None:
    require_compatible(patches, expected)
    apply(patches)
