"""Recall with hybrid ranking, which takes the place of CrewAI's.

CrewAI's searches only some scopes, filters after it has ranked, and lets age outweigh relevance. Its
flow also takes several times as long as the search.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, pairwise, zip_longest
from typing import Any, Literal, NamedTuple

from crewai.events.event_bus import crewai_event_bus
from crewai.events.types.memory_events import (
    MemoryQueryCompletedEvent,
    MemoryQueryFailedEvent,
    MemoryQueryStartedEvent,
)
from crewai.memory.types import MemoryConfig, MemoryMatch, MemoryRecord
from crewai.memory.unified_memory import Memory

from warm_crewai._client.steps import run
from warm_crewai._crewai import analysis
from warm_crewai._crewai.analysis import Analysis
from warm_crewai._crewai.compatibility import Expected
from warm_crewai._errors import WarmError
from warm_crewai._storage import layout
from warm_crewai._storage.filters import all_of
from warm_crewai._storage.memory import MemoryStore
from warm_crewai._storage.recall import best_matches

PARAMETERS = "query scope categories limit depth source include_private ..."
_EVENTS = "MemoryQueryStartedEvent MemoryQueryCompletedEvent MemoryQueryFailedEvent"
_SETTINGS = "semantic_weight recency_weight importance_weight recency_half_life_days query_analysis_threshold"

EXPECTED = [
    Expected(Memory, "recall", PARAMETERS, f"drain_writes _config _llm {_EVENTS}"),
    *(Expected(MemoryConfig, name) for name in _SETTINGS.split()),
    *analysis.EXPECTED,
]


class Question(NamedTuple):
    """The arguments of a recall, but for its scope."""

    query: str
    categories: list[str] | None
    limit: int
    depth: Literal["shallow", "deep"]
    source: str | None
    include_private: bool


def hybrid_recall(
    memory: Memory,
    store: MemoryStore,
    scopes: list[str],
    question: Question,
    embedder: Any,
    check_embedder: Callable[[], object],
) -> list[MemoryMatch]:
    """Search in and below the scopes, between CrewAI's events."""
    about: dict[str, Any] = {
        "query": question.query,
        "limit": question.limit,
        "source_type": "unified_memory",
    }
    try:
        crewai_event_bus.emit(memory, MemoryQueryStartedEvent(**about))
        start = time.perf_counter()
        check_embedder()
        matches = _search(memory, store, scopes, question, embedder)
        touch(store, [match.record for match in matches])
        milliseconds = (time.perf_counter() - start) * 1000
        crewai_event_bus.emit(
            memory, MemoryQueryCompletedEvent(results=matches, query_time_ms=milliseconds, **about)
        )
    except Exception as error:
        crewai_event_bus.emit(memory, MemoryQueryFailedEvent(error=str(error), **about))
        raise
    return matches


def touch(store: MemoryStore, records: list[MemoryRecord]) -> None:
    """Even for a read-only Memory, or retention would erase what it recalls as unused."""
    if records:
        with suppress(Exception):  # the recall or the save has succeeded
            store.touch_records([each.id for each in records])


def _search(
    memory: Memory, store: MemoryStore, scopes: list[str], question: Question, embedder: Any
) -> list[MemoryMatch]:
    query, limit, settings = question.query, question.limit, memory._config
    if isinstance(question.categories, str):
        raise WarmError(f"categories must be a list, such as [{question.categories!r}]")
    if limit < 1 or not query.strip():
        return []
    is_analysed = question.depth != "shallow" and len(query) >= settings.query_analysis_threshold
    wanted = Analysis.by_llm(query, scopes, memory._llm) if is_analysed else Analysis([query])
    where = all_of(
        layout.in_any_scope(scopes),
        layout.selecting(None, question.categories or None),
        {} if question.include_private else layout.visible_to(question.source),
        layout.created_since(wanted.since) if wanted.since else {},
    )
    searches = wanted.searches(embedder, limit)
    rankings = [run(best_matches(store, each, where, most, settings)) for each, most in searches]
    return _merged(rankings, limit)


def _merged(rankings: list[list[MemoryMatch]], limit: int) -> list[MemoryMatch]:
    """The queries take turns, because their scores compare only roughly. Callers expect falling scores."""
    chosen: dict[str, MemoryMatch] = {}
    for match in filter(None, chain.from_iterable(zip_longest(*rankings))):
        chosen.setdefault(match.record.id, match)
    matches = list(chosen.values())[:limit]
    for above, below in pairwise(matches):
        below.score = min(below.score, above.score)
    return matches
