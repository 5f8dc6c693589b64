"""Saves one batch of new memories: CrewAI plans the change, and the store makes it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from crewai.memory.types import MemoryRecord

from warm_crewai._crewai.consolidation import Consolidating
from warm_crewai._crewai.recall import touch
from warm_crewai._errors import EmbedderError, MemoryNotSaved, WarmError, reported
from warm_crewai._storage import layout
from warm_crewai._storage.memory import MemoryStore

_MERGE_ATTEMPTS = 3


@dataclass
class Saving:
    store: MemoryStore
    mark: Callable[[], str | None]
    plan: Callable[[Consolidating, list[str]], list[MemoryRecord]]
    """CrewAI's own saving of some contents."""
    options: dict[str, Any]
    """Its arguments, other than the contents."""

    def save(self, contents: list[str]) -> list[MemoryRecord]:
        """Raises `MemoryNotSaved`, with only those records that are not stored."""
        try:
            mark = self.mark()
        except WarmError as error:
            raise MemoryNotSaved(error, self.unplanned(contents)) from error
        try:
            return self._merge(contents, mark)
        except EmbedderError as error:
            if len(contents) == 1:
                raise MemoryNotSaved(error, self.unplanned(contents)) from error
        # CrewAI never tries again, so one text that the embedder refuses must not lose the rest.
        saved, losses = [], []
        for content in contents:
            try:
                saved += self.save([content])
            except MemoryNotSaved as loss:
                losses.append(loss)
        if losses:
            raise MemoryNotSaved(cause_of(losses[0]), [each for loss in losses for each in loss.records])
        return saved

    def unplanned(self, contents: list[str]) -> list[MemoryRecord]:
        """The records of contents that were lost before CrewAI had made any."""
        names = "categories", "metadata", "importance", "source", "private"
        fields = {name: self.options[name] for name in names if self.options.get(name) is not None}
        return [MemoryRecord.model_construct(content=each, scope=self._scope, **fields) for each in contents]

    @property
    def _scope(self) -> str:
        return layout.joined(self.options.get("root_scope"), self.options.get("scope"))

    def _merge(self, contents: list[str], mark: str | None) -> list[MemoryRecord]:
        source, is_private = self.options["source"], self.options["private"]
        # If another crew changed a record while the LLM was merging into it, the plan is made anew.
        # In the end the memory is added as it is, since a near-duplicate is better than a loss.
        for may_merge in (*[True] * _MERGE_ATTEMPTS, False):
            storage = Consolidating(self.store, self._scope, source, is_private, may_merge)
            records = self.plan(storage, contents)
            storage.mark_vectors(mark)
            try:
                refused = self.store.commit(storage.change)
            except WarmError as error:
                raise MemoryNotSaved(error, storage.change.records) from error
            if refused:
                cause, *_ = map(reported, refused.values())
                raise MemoryNotSaved(cause, [each for each in storage.change.records if each.id in refused])
            if refused is not None:
                break
        # CrewAI writes nothing for a fact that it already has, and retention would take that for unused.
        written = {each.id for each in storage.change.records}
        touch(self.store, [each for each in records if each.id not in written])
        return records


def cause_of(error: Exception) -> Exception:
    cause = error.__cause__
    return cause if isinstance(error, MemoryNotSaved) and isinstance(cause, Exception) else error
