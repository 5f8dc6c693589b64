"""CrewAI's StorageBackend on warm-server."""

from __future__ import annotations

import math
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

from crewai.memory.types import MemoryRecord, ScopeInfo

from warm_crewai import _layout as layout
from warm_crewai._collection import Collection, Unchanged
from warm_crewai._config import WarmConfig
from warm_crewai._consolidation import (
    Change,
    held_change,
    is_saving_for_crewai,
    mergeable,
    watch_consolidation,
)
from warm_crewai._current import current_or_env
from warm_crewai._embedder import Embedder
from warm_crewai._errors import WarmError, log, reported
from warm_crewai._filters import all_of, among
from warm_crewai._steps import Steps, arun, run

_SCALES: dict[str, Callable[[float], float]] = {
    "crewai": lambda cosine: 1 / (3 - 2 * cosine),
    "warm": lambda cosine: 1 / (1 + math.sqrt(2 - 2 * cosine)),
}
_WRITE_ATTEMPTS = 20
_BAD_RECORD_CODES = {"invalid_request", "invalid_json", "nesting_too_deep", "payload_too_large"}


class WarmMemoryStorage:
    """Keeps a crew's memory in one tenant. Filters are ANDed, and applied before ranking.

    It is a plain class because CrewAI turns a pydantic backend into a dict when it copies an agent.
    """

    def __init__(self, config: WarmConfig | None = None) -> None:
        self._config = config = config or current_or_env()
        self._embedder = None if config.embedder is None else Embedder(config.embedder)
        self._documents = Collection(config, config.collection, layout.MEMORIES, self._embedder)
        watch_consolidation()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        watch_consolidation()

    @property
    def config(self) -> WarmConfig:
        return self._config

    @property
    def input_dim(self) -> int:
        """The length of the server's vectors."""
        return run(self._documents.server()).dimension

    def close(self) -> None:
        """Let go of the connections. The storage reconnects if it is used again."""
        self._documents.close()

    def save(self, records: list[MemoryRecord]) -> None:
        """Add records, replacing those with the same ids.

        One with no embedding gets it from `config.embedder`, or without that stays out of search.
        """
        if change := held_change(self._commit, begin=False):
            change.saves += records
        elif is_saving_for_crewai():
            self._commit(Change(saves=records))
        else:
            run(self._apply(Change(saves=records)))

    async def asave(self, records: list[MemoryRecord]) -> None:
        await arun(self._apply(Change(saves=records)))

    def update(self, record: MemoryRecord) -> None:
        """Replace a record, if it exists. Its embedding, source and privacy stay unless the new has them."""
        if change := held_change(self._commit):
            change.updates.append(record)
        elif not run(self._apply(Change(updates=[record]))):
            log.warning("there is no record %r to update", record.id)

    def touch_records(self, record_ids: list[str]) -> None:
        """Set `last_accessed` to now."""
        run(self._touch(record_ids))

    def search(
        self,
        query_embedding: list[float],
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        metadata_filter: dict[str, Any] | None = None,
        limit: int = 10,
        min_score: float = 0.0,
    ) -> list[tuple[MemoryRecord, float]]:
        """Return the nearest records, without their embeddings, and their scores on the config's scale."""
        return mergeable(
            run(self._search(query_embedding, scope_prefix, categories, metadata_filter, limit, min_score))
        )

    async def asearch(
        self,
        query_embedding: list[float],
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        metadata_filter: dict[str, Any] | None = None,
        limit: int = 10,
        min_score: float = 0.0,
    ) -> list[tuple[MemoryRecord, float]]:
        return await arun(
            self._search(query_embedding, scope_prefix, categories, metadata_filter, limit, min_score)
        )

    def delete(
        self,
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        record_ids: list[str] | None = None,
        older_than: datetime | None = None,
        metadata_filter: dict[str, Any] | None = None,
    ) -> int:
        """Delete the records that meet every condition. An empty list of ids or categories meets none."""
        return run(self._delete(scope_prefix, categories, record_ids, older_than, metadata_filter))

    async def adelete(
        self,
        scope_prefix: str | None = None,
        categories: list[str] | None = None,
        record_ids: list[str] | None = None,
        older_than: datetime | None = None,
        metadata_filter: dict[str, Any] | None = None,
    ) -> int:
        return await arun(self._delete(scope_prefix, categories, record_ids, older_than, metadata_filter))

    def reset(self, scope_prefix: str | None = None) -> None:
        self.delete(scope_prefix)

    def get_record(self, record_id: str) -> MemoryRecord | None:
        return next(map(layout.to_record, run(self._documents.fetch([record_id]))), None)

    def list_records(
        self, scope_prefix: str | None = None, limit: int = 200, offset: int = 0
    ) -> list[MemoryRecord]:
        """Return records newest first, with ties in id order."""
        newest = run(self._documents.latest(layout.selecting(scope_prefix), layout.CREATED_AT, limit, offset))
        return [layout.to_record(document) for document in newest]

    def get_scope_info(self, scope: str) -> ScopeInfo:
        summary = run(
            self._documents.summarise(
                layout.selecting(scope), [layout.SCOPE, layout.CATEGORIES], [layout.CREATED_AT]
            )
        )
        oldest, newest = (each and layout.to_datetime(each) for each in summary.extents[layout.CREATED_AT])
        return ScopeInfo(
            path=layout.path(layout.segments(scope)),
            record_count=summary.count,
            categories=sorted(summary.values[layout.CATEGORIES]),
            oldest_record=oldest,
            newest_record=newest,
            child_scopes=layout.children(scope, summary.values[layout.SCOPE]),
        )

    def list_scopes(self, parent: str = "/") -> list[str]:
        return layout.children(parent, self._tally(parent, layout.SCOPE))

    def list_categories(self, scope_prefix: str | None = None) -> dict[str, int]:
        return self._tally(scope_prefix, layout.CATEGORIES)

    def count(self, scope_prefix: str | None = None) -> int:
        return run(self._documents.summarise(layout.selecting(scope_prefix))).count

    def _tally(self, scope: str | None, key: str) -> dict[str, int]:
        return run(self._documents.summarise(layout.selecting(scope), [key])).values[key]

    def _search(
        self,
        vector: list[float],
        scope: str | None,
        categories: list[str] | None,
        metadata: dict[str, Any] | None,
        limit: int,
        min_score: float,
    ) -> Steps[list[tuple[MemoryRecord, float]]]:
        where = all_of(layout.selecting(scope, categories or None, metadata), layout.SEARCHABLE)
        nearest = yield from self._documents.nearest(
            vector, where, limit, _SCALES[self.config.score], min_score
        )
        return [(layout.to_record(document), score) for document, score in nearest]

    def _delete(
        self,
        scope: str | None,
        categories: list[str] | None,
        ids: list[str] | None,
        older_than: datetime | None,
        metadata: dict[str, Any] | None,
    ) -> Steps[int]:
        where = layout.selecting(scope, categories, metadata, older_than)
        if ids and not where and (change := held_change(self._commit)):
            change.deletes += ids
            return len(ids)  # CrewAI does not look at it
        return (yield from self._documents.delete(where, ids))

    def _touch(self, ids: list[str]) -> Steps[None]:
        try:
            yield from self._documents.patch(
                ids, {layout.LAST_ACCESSED: layout.to_timestamp(datetime.now(timezone.utc))}
            )
        except WarmError as error:
            # CrewAI calls this after every recall, which a read-only key is meant for.
            if error.code != "forbidden":
                raise

    def _commit(self, change: Change) -> bool:
        """Make a change of CrewAI's. It never tries again, so one bad record must not lose the rest."""
        refused = run(self._apply_what_can_be(change))
        if errors := [reported(error) for error in (refused or {}).values()]:
            raise errors[0]
        return refused is not None

    def _apply_what_can_be(self, change: Change) -> Steps[dict[str, WarmError] | None]:
        """Return the errors of the records that are at fault, by id, or None if the change is stale."""
        try:
            return {} if (yield from self._apply(change)) else None
        except WarmError as error:
            records = [*change.updates, *change.saves]
            if error.code not in _BAD_RECORD_CODES or not records:
                raise
            if len(records) == 1 and not change.deletes:
                return {records[0].id: error}
        refused: dict[str, WarmError] = {}
        for half in change.halves():
            if (more := (yield from self._apply_what_can_be(half))) is None:
                return None
            refused |= more
        return refused

    def _apply(self, change: Change) -> Steps[bool]:
        """Return False, with nothing done, if the change is stale."""
        for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
            documents = yield from self._documents.fetch(
                [*(each.id for each in change.updates), *change.deletes]
            )
            stored = {each.id: layout.to_record(each) for each in documents}
            if change.is_stale(stored):
                return False
            updates = [_merged(stored[record.id], record) for record in change.updates]
            records = yield from self._embedded([*updates, *change.saves])
            # Every update of CrewAI's sets last_accessed. So does a recall, which is why this tries again.
            stamps = among(layout.LAST_ACCESSED, [each.metadata[layout.LAST_ACCESSED] for each in documents])
            try:
                yield from self._documents.write(
                    list(map(layout.to_document, records)), change.deletes, Unchanged(list(stored), stamps)
                )
                break
            except WarmError as error:
                if error.code != "document_missing" or not attempts_left:
                    raise
        return True

    def _embedded(self, records: list[MemoryRecord]) -> Steps[list[MemoryRecord]]:
        # Blank content has no meaning to rank by, and hosted models refuse it.
        lacking = [i for i, record in enumerate(records) if not record.embedding and record.content.strip()]
        if self._embedder and lacking:
            dimension = (yield from self._documents.server()).dimension
            vectors = yield from self._embedder.embed([records[i].content for i in lacking], dimension)
            for i, vector in zip(lacking, vectors, strict=True):
                records[i] = records[i].model_copy(update={"embedding": vector})
        return records


def _merged(stored: MemoryRecord, update: MemoryRecord) -> MemoryRecord:
    """Consolidation rebuilds a record without source and private, which would publish it."""
    kept = ("embedding", "source", "private")
    return update.model_copy(update={name: getattr(update, name) or getattr(stored, name) for name in kept})
