"""A real Memory whose LLM adds nothing, so that only the ranking is measured."""

from __future__ import annotations

import json
from typing import Any

from crewai import BaseLLM
from crewai.memory.unified_memory import Memory


class ScriptedLLM(BaseLLM):
    """Suggests no other query, scope or time. CrewAI asks it about long questions and weak matches."""

    def call(self, *_: Any, **__: Any) -> str:
        return json.dumps({"recall_queries": [], "suggested_scopes": [], "complexity": "simple"})


def memory(**options: Any) -> Memory:
    return Memory(llm=ScriptedLLM(model="scripted"), **options)
