"""The subclass that a MemorySlice gets when its Memory is ours.

CrewAI's takes any scope to write to, lets `categories` replace its own, and joins a path to its
scopes with no slash between. It also lacks `remember_many`, so an agent's results are never saved.
And it recalls from each scope by itself, though the scores of two hybrid searches compare only roughly.
"""

from __future__ import annotations

from typing import Any, Literal

from crewai.memory.memory_scope import MemoryScope, MemorySlice
from crewai.memory.types import MemoryMatch, MemoryRecord, ScopeInfo

from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.consolidation import within_categories
from warm_crewai._crewai.memory import WarmMemory, recall_together
from warm_crewai._crewai.patching import Patch, after, change_class, mixed
from warm_crewai._crewai.recall import PARAMETERS, Question
from warm_crewai._errors import WarmError
from warm_crewai._storage import layout


class WarmSlice(MemorySlice):
    def remember(
        self,
        content: str,
        scope: str | None = None,
        categories: list[str] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> MemoryRecord | None:
        if self.read_only:
            return None
        with within_categories(self.categories):
            return super().remember(
                content, self._writable(scope), self._visible(categories), *args, **kwargs
            )

    def remember_many(
        self,
        contents: list[str],
        scope: str | None = None,
        categories: list[str] | None = None,
        **options: Any,
    ) -> list[MemoryRecord]:
        if self.read_only:
            return []
        # With `root_scope` an argument could move the write out of the slice.
        options.pop("root_scope", None)
        with within_categories(self.categories):
            memory = self._require_memory()
            return memory.remember_many(contents, self._writable(scope), self._visible(categories), **options)

    def recall(
        self,
        query: str,
        scope: str | None = None,
        categories: list[str] | None = None,
        limit: int = 10,
        depth: Literal["shallow", "deep"] = "deep",
        source: str | None = None,
        include_private: bool = False,
        **unknown: Any,
    ) -> list[MemoryMatch]:
        if categories and self.categories:
            categories = [each for each in categories if each in self.categories]
            if not categories:
                return []
        question = Question(query, categories or self.categories, limit, depth, source, include_private)
        memory, matches = self._require_memory(), None
        if self.scopes and isinstance(memory, WarmMemory) and not unknown:
            matches = recall_together(memory, self.scopes, question)
        return super().recall(query, scope, *question[1:], **unknown) if matches is None else matches

    def reset(self) -> None:
        """Without this, `crewai reset-memories` resets the whole Memory behind a flow's slice."""
        if self.read_only:
            raise WarmError("a read-only slice cannot be reset; reset its Memory")
        memory = self._require_memory()
        memory.drain_writes()
        for scope in self.scopes:
            memory.forget(scope=scope, categories=self.categories or None)

    def list_scopes(self, path: str = "/") -> list[str]:
        return super().list_scopes(layout.joined(None, path))

    def info(self, path: str = "/") -> ScopeInfo:
        return super().info(layout.joined(None, path))

    def list_categories(self, path: str | None = None) -> dict[str, int]:
        return super().list_categories(layout.joined(None, path))

    def _visible(self, categories: list[str] | None) -> list[str] | None:
        """A record with none of the slice's categories gets its first, or the slice would never recall it."""
        if not self.categories or set(categories or ()) & set(self.categories):
            return categories
        return [*(categories or ()), self.categories[0]]

    def _writable(self, scope: str | None) -> str:
        """A scope outside the slice is taken as relative to its first."""
        if not self.scopes:
            raise WarmError("this slice has no scope to save in")
        root = next((each for each in self.scopes if layout.is_within(scope, each)), self.scopes[0])
        return layout.kept_within(root, scope)


def adopt_slice(view: MemorySlice) -> None:
    if isinstance(view._memory, WarmMemory) and not isinstance(view, WarmSlice):
        change_class(view, mixed(type(view), WarmSlice))


PATCHES = [
    Patch(MemorySlice, "__init__", after(adopt_slice), "gives a slice of our Memory the subclass above"),
    Patch(MemorySlice, "bind", after(adopt_slice), "the same, for one that is copied or restored"),
]
EXPECTED = [
    Expected(MemorySlice, "remember", "content scope categories ..."),
    Expected(MemorySlice, "recall", PARAMETERS),
    *(Expected(MemorySlice, name, "path") for name in ("list_scopes", "info", "list_categories")),
    *(Expected(view, name) for view in (MemorySlice, MemoryScope) for name in ("_memory", "_require_memory")),
]
