"""How a CrewAI record is laid out as a document. The layout is that of WARM's CrewAI adapter."""

from __future__ import annotations

import hashlib
from datetime import datetime, timezone
from typing import Any

from crewai.memory.types import MemoryRecord

from warm_crewai._collection import Document, Filter

_USER_PREFIX = "crew_m_"

# The one addition to WARM's layout. It marks a record stored with zeros for want of an embedding.
_NO_VECTOR = "crew_no_vector"
SEARCHABLE: Filter = {_NO_VECTOR: {"$exists": False}}


def segments(scope: str | None) -> list[str]:
    return [segment for segment in (scope or "").split("/") if segment]


def path(parts: list[str]) -> str:
    return "/" + "/".join(parts)


def naive_utc(moment: datetime) -> datetime:
    """CrewAI's recall fails on a datetime that has a zone."""
    return moment.astimezone(timezone.utc).replace(tzinfo=None) if moment.tzinfo else moment


def selecting(scope: str | None, categories: list[str] | None = None) -> Filter:
    """Select the records in or below a scope that have any of the categories."""
    where: Filter = {}
    if parts := segments(scope):
        where[_scope_key(parts)] = True
    if categories is not None:
        where["crew_categories"] = {"$in": categories}
    return where


def to_document(record: MemoryRecord) -> Document:
    parts = segments(record.scope)
    metadata: dict[str, Any] = {
        "crew_scope": path(parts),
        "crew_categories": record.categories,
        "crew_importance": record.importance,
        "crew_created_at": naive_utc(record.created_at).isoformat(),
        "crew_last_accessed": naive_utc(record.last_accessed).isoformat(),
        "crew_source": record.source or "",
        "crew_private": record.private,
        **{_scope_key(parts[: depth + 1]): True for depth in range(len(parts))},
        **{f"crew_c_{_digest(category)}": True for category in record.categories},
        **{f"{_USER_PREFIX}{key}": value for key, value in record.metadata.items()},
    }
    if not record.embedding:
        metadata[_NO_VECTOR] = True
    return Document(record.id, metadata, record.content, record.embedding)


def to_record(document: Document) -> MemoryRecord:
    stored = document.metadata
    # Not validated: Memory.update can store an importance outside 0 to 1, which must not break every read.
    return MemoryRecord.model_construct(
        id=document.id,
        content=document.text,
        scope=stored["crew_scope"],
        categories=stored["crew_categories"],
        metadata={k.removeprefix(_USER_PREFIX): v for k, v in stored.items() if k.startswith(_USER_PREFIX)},
        importance=stored.get("crew_importance", 0.5),
        created_at=naive_utc(datetime.fromisoformat(stored["crew_created_at"])),
        last_accessed=naive_utc(datetime.fromisoformat(stored["crew_last_accessed"])),
        embedding=None if _NO_VECTOR in stored else document.vector,
        source=stored["crew_source"] or None,
        private=stored["crew_private"],
    )


def _scope_key(parts: list[str]) -> str:
    return f"crew_s_{_digest(path(parts))}"


def _digest(text: str) -> str:
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()[:20]
