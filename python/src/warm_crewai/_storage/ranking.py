"""What the server's ranked search is asked, and what it answers."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from warm_crewai._client.encoding import utf8
from warm_crewai._errors import log
from warm_crewai._storage.documents import Document, received
from warm_crewai._storage.vectors import Vector

_MAX_QUERY_BYTES = 65_536


class Query(NamedTuple):
    text: str
    vector: Vector

    @property
    def words(self) -> str:
        """As much of the text as the server takes."""
        return utf8(self.text)[:_MAX_QUERY_BYTES].decode(errors="ignore")


class Hit(NamedTuple):
    document: Document
    cosine: float
    score: float
    """From 0 to 1. It is relative to the best that the same query found."""
    has_words: bool = False
    boosts: frozenset[str] = frozenset()
    """The names of those that raised its score. Like `has_words`, it needs a request with `explain`."""

    @classmethod
    def of(cls, reply: Any) -> Hit:
        why = reply.get("why", {})
        boosts = frozenset(name for name, size in why.get("boosts", {}).items() if size > 0)
        return cls(received(reply), clamped(reply["cosine"]), reply["score"], bool(why.get("words")), boosts)


def clamped(cosine: float) -> float:
    return max(-1.0, min(1.0, cosine))


def followed_by(ranked: list[Hit], nearest: list[tuple[Document, float]]) -> list[Hit]:
    """Add the documents that are not among the hits, given with their cosines. The scores go on falling."""
    seen, ceiling = {hit.document.id for hit in ranked}, ranked[-1].score if ranked else 1.0
    return ranked + [
        Hit(document, cosine, ceiling * (1 + cosine) / 2)
        for document, cosine in nearest
        if document.id not in seen
    ]


@cache
def warn_once_of_old_server(url: str) -> None:
    log.warning(
        "warm-server at %s is too old for hybrid ranking, so recall is ranked as CrewAI ranks it; "
        'upgrade the server and then restart this program, or set WarmConfig(ranking="crewai")',
        url,
    )
