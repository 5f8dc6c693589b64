"""What to search for, as the LLM reads a long query."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from crewai.memory.analyze import QueryAnalysis, analyze_query
from crewai.memory.types import embed_texts

from warm_crewai._crewai.compatibility import Expected
from warm_crewai._storage import layout
from warm_crewai._storage.ranking import Query

# As in CrewAI's own deep recall.
_MAX_QUERIES = 3
# More, as from a table in a task, would not each find their memory.
_MAX_IDENTIFIERS = 8
_WORD = re.compile(r"\w+(?:[-.+@]\w+)*", re.ASCII)
# Such as TCK-40417, v2.4.1 or an e-mail address, but not an amount, a year or a date.
_IDENTIFIER = re.compile(r"(?!\d{1,4}(\.\d+)?[a-z]{0,3}$|\d{4}-\d\d-\d\d$)(?=.*[\d@]).{4}")

EXPECTED = [Expected(QueryAnalysis, name) for name in ("recall_queries", "time_filter")]


class Analysis(NamedTuple):
    texts: list[str]
    identifiers: tuple[str, ...] = ()
    """Those of the original query that none of the texts has."""
    since: datetime | None = None

    @classmethod
    def by_llm(cls, query: str, scopes: list[str], llm: Any) -> Analysis:
        """The scopes that it suggests are not used, as a wrong guess would hide the answer."""
        reply = analyze_query(query, scopes, None, llm)
        texts = list(dict.fromkeys(filter(str.strip, reply.recall_queries)))[:_MAX_QUERIES] or [query]
        kept = set(_identifiers(" ".join(texts)))
        dropped = [each for each in _identifiers(query) if each not in kept]
        return cls(texts, tuple(dropped[:_MAX_IDENTIFIERS]), _moment(reply.time_filter))

    def searches(self, embedder: Any, limit: int) -> list[tuple[Query, int]]:
        """Each query, and how many matches it may give.

        The identifiers get a search of their own. Added to a text, an address from a signature would
        become its subject.
        """
        queries = list(map(Query, self.texts, embed_texts(embedder, self.texts)))
        searches = [(query, limit) for query in queries]
        if self.identifiers:
            named = Query(" ".join(self.identifiers), queries[0].vector)
            searches.append((named, min(limit, len(self.identifiers))))
        return searches


def _identifiers(text: str) -> list[str]:
    return list(dict.fromkeys(filter(_IDENTIFIER.match, _WORD.findall(text.lower()))))


def _moment(timestamp: str | None) -> datetime | None:
    with suppress(ValueError, OverflowError):
        return layout.to_datetime(timestamp or "")
    return None
