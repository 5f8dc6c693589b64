"""Makes CrewAI's consolidation one write, and keeps it from mixing private records with others.

To merge a new memory with old ones, CrewAI deletes, then updates, then saves, and a failure in
between loses the deleted records. So a storage holds those calls back until CrewAI has made them all.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from crewai.flow.flow_context import current_flow_method_name
from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory

from warm_crewai._context import setting
from warm_crewai._patching import Method, patch

_MERGE_ATTEMPTS = 3
_PUBLIC = False, None


@dataclass
class Change:
    deletes: list[str] = field(default_factory=list)
    updates: list[MemoryRecord] = field(default_factory=list)
    saves: list[MemoryRecord] = field(default_factory=list)
    shown: dict[str, str] = field(default_factory=dict)
    """The contents that the LLM planned this from, by id."""

    def is_stale(self, stored: dict[str, MemoryRecord]) -> bool:
        """Whether someone has deleted a record to update, or rewritten one to update or delete."""
        has_gone = any(record.id not in stored for record in self.updates)
        return has_gone or any(
            self.shown.get(each.id, each.content) != each.content for each in stored.values()
        )

    def halves(self) -> tuple[Change, Change]:
        """Without the deletes, which are safe only together with all that replaces them."""
        middle = (len(self.updates) + len(self.saves)) // 2
        saves = max(0, middle - len(self.updates))
        first = Change([], self.updates[:middle], self.saves[:saves], self.shown)
        return first, Change([], self.updates[middle:], self.saves[saves:], self.shown)


Commit = Callable[[Change], bool]
"""Makes all of a change, or returns False because it is stale."""


@dataclass
class _Remembering:
    """One run of CrewAI's saving. Its LLM may run users' code, whose storage calls must pass as they are."""

    is_private: bool
    source: str | None
    may_merge: bool
    shown: dict[str, str] = field(default_factory=dict)
    held: dict[Commit, Change] = field(default_factory=dict)


_remembering: ContextVar[_Remembering | None] = ContextVar("warm_crewai_remembering", default=None)


def _during(step: str) -> _Remembering | None:
    return _remembering.get() if current_flow_method_name.get() == step else None


def is_saving_for_crewai() -> bool:
    return _during("execute_plans") is not None


def held_change(commit: Commit, begin: bool = True) -> Change | None:
    """Return the change to add a write to, if consolidation is making that write."""
    if remembering := _during("execute_plans"):
        return (
            remembering.held.setdefault(commit, Change(shown=remembering.shown))
            if begin
            else remembering.held.get(commit)
        )
    return None


def mergeable(hits: list[tuple[MemoryRecord, float]]) -> list[tuple[MemoryRecord, float]]:
    """Show consolidation the records of one audience, so that the LLM cannot copy text to a wider one."""
    remembering = _during("parallel_find_similar")
    if not remembering:
        return hits
    if not remembering.may_merge:
        return []
    own = True, remembering.source or None
    # A public memory may go into its own source's private record, where that source still finds it.
    allowed = [own] if remembering.is_private else [_PUBLIC, own] if remembering.source else [_PUBLIC]
    nearest = next((audience for record, _ in hits if (audience := _audience(record)) in allowed), None)
    hits = [hit for hit in hits if _audience(hit[0]) == nearest]
    remembering.shown.update({record.id: record.content for record, _ in hits})
    return hits


def _audience(record: MemoryRecord) -> tuple[bool, str | None]:
    return (True, record.source) if record.private else _PUBLIC


def watch_consolidation() -> None:
    """Other storages never ask what is under way, so for them nothing changes."""
    patch(Memory, "_encode_batch", _as_one_write)


def _as_one_write(encode_batch: Method) -> Method:
    signature = inspect.signature(encode_batch)

    def encode(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        # If another crew changed a record while the LLM was merging into it, the plan is made anew.
        # In the end the memory is added as it is, since a near-duplicate is better than a loss.
        for may_merge in (*[True] * _MERGE_ATTEMPTS, False):
            remembering = _Remembering(given.get("private", False), given.get("source"), may_merge)
            with setting(_remembering, remembering):
                records = encode_batch(*args, **kwargs)
            if all(commit(change) for commit, change in remembering.held.items()):
                break
        return records

    return encode
