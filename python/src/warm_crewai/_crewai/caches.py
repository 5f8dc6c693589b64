"""CrewAI's cache of tool results, which @CrewBase also uses for the crew that it has built."""

from __future__ import annotations

from typing import Any

from crewai import Crew
from crewai.agents.cache.cache_handler import CacheHandler

from warm_crewai._client.tenant import current
from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.owners import tenants_of
from warm_crewai._crewai.patching import Method, Patch

# Their results depend on whose storage they have, and one cache serves a whole crew.
_STORAGE_TOOLS = {"search_memory", "save_to_memory", "search_knowledge"}


def _reading(read: Method) -> Method:
    def read_if_ours(cache: CacheHandler, tool: str, input: str) -> Any:
        result = None if tool in _STORAGE_TOOLS else read(cache, tool, input)
        if isinstance(result, Crew):
            now = current()
            if any(now is None or each.address != now.address for each in tenants_of(result)):
                return None
        return result

    return read_if_ours


PATCHES = [Patch(CacheHandler, "read", _reading, "it would hand one party's memories, or crew, to the next")]
EXPECTED = [Expected(CacheHandler, "read", "tool input")]
