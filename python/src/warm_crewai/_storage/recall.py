"""Hybrid ranking of memories: CrewAI's weights as the server's boosts, and the server's hits as matches."""

from __future__ import annotations

from typing import Any

from crewai.memory.types import MemoryConfig, MemoryMatch, compute_composite_score

from warm_crewai._client.steps import Steps
from warm_crewai._storage import layout
from warm_crewai._storage.filters import Filter, all_of
from warm_crewai._storage.memory import SCALES, MemoryStore
from warm_crewai._storage.ranking import Hit, Query

# The server's defaults, against relevance's 1. They only decide between memories that match about equally.
_TIME_WEIGHT = 0.02
_NUMBER_WEIGHT = 0.01
_MAX_WEIGHT = 1000.0
_CREWAIS = MemoryConfig()


def best_matches(
    store: MemoryStore, query: Query, where: Filter, limit: int, settings: MemoryConfig
) -> Steps[list[MemoryMatch]]:
    where = all_of(where, layout.SEARCHABLE)
    hits = yield from store.documents.ranked(query, where, limit, explain=True, **_boosts(settings))
    if hits is not None:
        return [_match(hit, settings) for hit in hits]
    # A replica that has not been upgraded yet has answered.
    nearest = yield from store.documents.nearest(query.vector, where, limit, SCALES[store.config.score], 0)
    matches = []
    for document, similarity in nearest:
        record = layout.to_record(document)
        score, reasons = compute_composite_score(record, similarity, settings)
        matches.append(MemoryMatch(record=record, score=score, match_reasons=reasons))
    return sorted(matches, key=lambda match: -match.score)


def _boosts(settings: MemoryConfig) -> dict[str, Any]:
    """CrewAI's default weights give the server's.

    Those are so small that a weight must count squared, or none that a user is likely to set would
    outweigh relevance.
    """
    relevance = (settings.semantic_weight / _CREWAIS.semantic_weight) ** 2
    time = _TIME_WEIGHT * (settings.recency_weight / _CREWAIS.recency_weight) ** 2
    number = _NUMBER_WEIGHT * (settings.importance_weight / _CREWAIS.importance_weight) ** 2
    unit = max(relevance, time / _MAX_WEIGHT, number / _MAX_WEIGHT) or 1.0
    time, number = (min(each / unit, _MAX_WEIGHT) for each in (time, number))
    return {
        "time": {"key": layout.CREATED_AT, "weight": time, "half_life_days": settings.recency_half_life_days},
        "number": {"key": layout.IMPORTANCE, "weight": number},
    }


def _match(hit: Hit, settings: MemoryConfig) -> MemoryMatch:
    record = layout.to_record(hit.document)
    # Nearly every record gains a little from its age and importance. CrewAI says when that is worth naming.
    _, notable = compute_composite_score(record, 0, settings)
    reasons = {
        "semantic": hit.cosine > 0,
        "keywords": hit.has_words,
        "context": "context" in hit.boosts,
        "update": "update" in hit.boosts,
        "recency": "time" in hit.boosts and "recency" in notable,
        "importance": "number" in hit.boosts and "importance" in notable,
    }
    return MemoryMatch(
        record=record, score=hit.score, match_reasons=[k for k, is_so in reasons.items() if is_so]
    )
