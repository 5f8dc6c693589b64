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

from warm_crewai._errors import WarmError, reported
from warm_crewai._patching import Method, patch

_ATTEMPTS = 3
_PUBLIC = False, None


@dataclass
class Change:
    deletes: list[str] = field(default_factory=list)
    updates: list[MemoryRecord] = field(default_factory=list)
    saves: list[MemoryRecord] = field(default_factory=list)


Commit = Callable[[Change], bool]
"""Makes all of a change, or returns False and makes none because a record to update has gone."""


@dataclass
class _Remembering:
    """One run of CrewAI's saving. Its LLM may run users' code, whose storage calls must pass as they are."""

    is_private: bool
    source: str | None
    held: dict[Commit, Change] = field(default_factory=dict)


_remembering: ContextVar[_Remembering | None] = ContextVar("warm_crewai_remembering", default=None)


def _during(step: str) -> _Remembering | None:
    return _remembering.get() if current_flow_method_name.get() == step else None


def is_saving_for_crewai() -> bool:
    return _during("execute_plans") is not None


def held_change(commit: Commit, begin: bool = True) -> Change | None:
    """Return the change to add a write to, if consolidation is making that write."""
    if remembering := _during("execute_plans"):
        return remembering.held.setdefault(commit, Change()) if begin else remembering.held.get(commit)
    return None


def mergeable(hits: list[tuple[MemoryRecord, float]]) -> list[tuple[MemoryRecord, float]]:
    """Show consolidation the records of one audience, so that the LLM cannot copy text to a wider one."""
    remembering = _during("parallel_find_similar")
    if not remembering:
        return hits
    own = True, remembering.source or None
    # A public memory may go into its own source's private record, where that source still finds it.
    allowed = [own] if remembering.is_private else [_PUBLIC, own] if remembering.source else [_PUBLIC]
    nearest = next((audience for record, _ in hits if (audience := _audience(record)) in allowed), None)
    return [hit for hit in hits if _audience(hit[0]) == nearest]


def _audience(record: MemoryRecord) -> tuple[bool, str | None]:
    return (True, record.source) if record.private else _PUBLIC


def watch_consolidation() -> None:
    """Other storages never ask what is under way, so for them nothing changes."""
    patch(Memory, "_encode_batch", _watched)


def _watched(encode_batch: Method) -> Method:
    signature = inspect.signature(encode_batch)

    def watched(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        for _ in range(_ATTEMPTS):
            remembering = _Remembering(given.get("private", False), given.get("source"))
            token = _remembering.set(remembering)
            try:
                records = encode_batch(*args, **kwargs)
            finally:
                _remembering.reset(token)
            # If another crew deleted a record while the LLM was merging into it, the plan is made anew.
            if all(commit(change) for commit, change in remembering.held.items()):
                return records
        raise reported(WarmError("the memory was not saved, as the records to merge it with kept vanishing"))

    return watched
