"""CrewAI's StorageBackend on warm-server."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from crewai.memory.types import MemoryRecord, ScopeInfo

from warm_crewai._client.config import WarmConfig
from warm_crewai._client.origin import in_no_run
from warm_crewai._client.server import Server
from warm_crewai._client.steps import Steps, arun, run
from warm_crewai._client.tenant import User, address
from warm_crewai._context import setting
from warm_crewai._errors import WarmError, log, reported
from warm_crewai._storage import layout
from warm_crewai._storage.collection import Collection, Summary
from warm_crewai._storage.default_embedder import default_embedder
from warm_crewai._storage.documents import USER
from warm_crewai._storage.embedder import Embedder
from warm_crewai._storage.filters import all_of, groups
from warm_crewai._storage.layout import Owner
from warm_crewai._storage.models import ModelCheck
from warm_crewai._storage.views import EVERYONES, View
from warm_crewai._storage.writer import Change, Writer

SCALES: dict[str, Callable[[float], float]] = {
    "crewai": lambda cosine: 1 / (3 - 2 * cosine),
    "warm": lambda cosine: 1 / (1 + math.sqrt(2 - 2 * cosine)),
}
_collecting: ContextVar[Change | None] = ContextVar("warm_crewai_collecting", default=None)


def collecting_writes(change: Change) -> AbstractContextManager[None]:
    """Add the writes of a block to a change. They still pass through a user's subclass or wrapper."""
    return setting(_collecting, change)


class MemoryStore:
    """Keeps a crew's memory in one tenant. Filters are ANDed, and applied before ranking.

    Each call works for the user of the current `use` block, who reads the crew's own memory too.

    It is a plain class because CrewAI turns a pydantic backend into a dict when it copies an agent.
    `install` and `use` pass the `server` that they have checked.
    """

    def __init__(self, config: WarmConfig, server: Server | None = None, owner: Owner | None = None) -> None:
        self._config, self._server, self.owner = config, server, owner
        embedder = None if config.embedder is None else Embedder(config.embedder)
        kind = all_of(layout.MEMORIES, owner.visible if owner else {})
        self.documents = Collection(config, config.collection, kind, embedder, server)
        self.models = ModelCheck(self.documents, address(config), is_strict=server is not None)
        self.writer = Writer(self.documents, self.models, embedder, owner)

    @property
    def config(self) -> WarmConfig:
        return self._config

    @property
    def input_dim(self) -> int:
        """The length of the server's vectors."""
        return run(self.documents.server()).dimension

    def owned_by(self, owner: Owner) -> MemoryStore:
        return type(self)(self._config, server=self._server, owner=owner)

    def close(self) -> None:
        """Let go of the connections. The storage reconnects if it is used again."""
        self.documents.close()

    def save(self, records: list[MemoryRecord]) -> None:
        """Add records, replacing those with the same ids.

        One with no embedding gets it from `config.embedder`, or without that stays out of search.
        """
        if change := _collecting.get():
            change.saves += records
        else:
            run(self.writer.apply(Change(saves=records)))

    async def asave(self, records: list[MemoryRecord]) -> None:
        await arun(self.writer.apply(Change(saves=records)))

    def update(self, record: MemoryRecord) -> None:
        """Replace a record, if it exists. Its source and privacy stay unless the new one has them.

        The vector stays while the text does. New text needs its embedding, or `config.embedder`.
        """
        if change := _collecting.get():
            change.updates.append(record)
        elif not run(self.writer.apply(Change(updates=[record]))):
            if self.documents.view().user and run(self.documents.list_metadata({}, [record.id])):
                raise reported(
                    WarmError(
                        f"record {record.id!r} is the crew's own, which a user cannot change; "
                        "update it inside `with warm_crewai.use()`",
                        code="crews_own",
                    )
                )
            log.warning("there is no record %r to update", record.id)

    def commit(self, change: Change) -> dict[str, WarmError] | None:
        """Make all that can be of a change. Return the refusals by id, or None if the change is stale."""
        return run(self.writer.apply_what_can_be(change))

    def reembed(self, scope_prefix: str | None = None) -> int:
        """Give the records in or below a scope the vectors of the config's embedder, and count them.

        With no user, that includes the records of every user.
        """
        if self.config.embedder is None and not self.config.embedder_model:
            raise WarmError("reembed needs the new model in WarmConfig(embedder=...), or named in the Secret")
        embedder = Embedder(default_embedder(replace(self.config, input_dim=self.input_dim)))
        user = self.documents.view().user
        listed = self.documents.through(View(user) if user else EVERYONES)
        ids: dict[str | None, list[str]] = {}
        for each in run(listed.list_metadata(layout.selecting(scope_prefix))):
            ids.setdefault(each.metadata.get(USER), []).append(each.id)
        if not ids:
            log.warning("there is no memory in %r to embed again", scope_prefix or "/")
        count = 0
        # A run would be labelled with the user's name, which a digest does not give.
        with in_no_run():
            for digest, theirs in ids.items():
                documents = self.documents.through(View(User("", digest) if digest else None))
                writer = Writer(documents, self.models, None, self.owner)
                count += sum(run(writer.reembed(embedder, group)) for group in groups(theirs, 256))
        return count

    def touch_records(self, record_ids: list[str]) -> None:
        """Set `last_accessed` to now, if the server can at once. A failure is only logged."""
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
        return run(self._search(query_embedding, scope_prefix, categories, metadata_filter, limit, min_score))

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
        if (change := _collecting.get()) and record_ids:
            change.deletes += record_ids
            return len(record_ids)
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
        if self.owner and self.owner.shares:  # what others have shared is theirs to delete
            run(self.documents.delete(all_of(layout.selecting(scope_prefix), self.owner.own)))
        else:
            self.delete(scope_prefix)

    def delete_shared(self) -> None:
        """Delete what the owner has saved for others to see."""
        if self.owner and self.owner.shares:
            run(self.documents.delete(self.owner.marks))

    def get_record(self, record_id: str) -> MemoryRecord | None:
        """If a user and the crew both have the id, it is the user's record."""
        found = run(self.documents.fetch({}, [record_id]))
        return layout.to_record(max(found, key=lambda each: USER in each.metadata)) if found else None

    def list_records(
        self, scope_prefix: str | None = None, limit: int = 200, offset: int = 0
    ) -> list[MemoryRecord]:
        """Return records newest first, with ties in id order."""
        newest = run(self.documents.latest(layout.selecting(scope_prefix), layout.CREATED_AT, limit, offset))
        return [layout.to_record(document) for document in newest]

    def get_scope_info(self, scope: str) -> ScopeInfo:
        summary, children = self._with_children(scope, [layout.CATEGORIES], [layout.CREATED_AT])
        oldest, newest = (each and layout.to_datetime(each) for each in summary.extents[layout.CREATED_AT])
        return ScopeInfo(
            path=layout.path(layout.segments(scope)),
            record_count=summary.count,
            categories=sorted(summary.values[layout.CATEGORIES]),
            oldest_record=oldest,
            newest_record=newest,
            child_scopes=children,
        )

    def list_scopes(self, parent: str = "/") -> list[str]:
        return self._with_children(parent, [], [])[1]

    def list_categories(self, scope_prefix: str | None = None) -> dict[str, int]:
        summary = run(self.documents.summarise(layout.selecting(scope_prefix), [layout.CATEGORIES]))
        return summary.values[layout.CATEGORIES]

    def count(self, scope_prefix: str | None = None) -> int:
        return run(self.documents.summarise(layout.selecting(scope_prefix))).count

    def _with_children(self, scope: str, values: list[str], extents: list[str]) -> tuple[Summary, list[str]]:
        where, parent = layout.selecting(scope), layout.path(layout.segments(scope))
        summary, scopes = run(self.documents.summarise_paths(where, layout.SCOPE, parent, values, extents))
        return summary, layout.children(scope, scopes)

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
        nearest = yield from self.documents.nearest(
            vector, where, limit, SCALES[self.config.score], min_score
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
        return (
            yield from self.documents.delete(layout.selecting(scope, categories, metadata, older_than), ids)
        )

    def _touch(self, ids: list[str]) -> Steps[None]:
        now = layout.to_timestamp(datetime.now(timezone.utc))
        try:
            yield from self.documents.touch(ids, layout.LAST_ACCESSED, now)
        except WarmError as error:
            # An error that left here would be reported, and could fail the run whose recall has succeeded.
            log.debug("last_accessed was not set: %s", error)
