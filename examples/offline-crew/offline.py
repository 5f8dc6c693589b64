"""An LLM and an embedder that need no key and no network."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np
from crewai import BaseLLM
from crewai.rag.core.types import Documents, Embeddings
from crewai.rag.embeddings.providers.custom.embedding_callable import CustomEmbeddingFunction
from pydantic import Field

from warm_crewai import HashingEmbedder

DIMENSION = 384
FACT_MARK = "Remember this: "


class WordEmbedder(CustomEmbeddingFunction):
    """HashingEmbedder as a class, which is what a crew takes. Texts that share words are near each other."""

    def __call__(self, input: Documents) -> Embeddings:
        return list(np.array(HashingEmbedder(DIMENSION)(input), dtype=np.float32))


EMBEDDER: Any = {"provider": "custom", "config": {"embedding_callable": WordEmbedder}}


def updates_to_figures(prompt: str) -> list[dict[str, str]]:
    """Rewrites each memory in a consolidation's prompt that differs from the new content only in numbers."""
    new = prompt.partition("New content to consider storing:\n")[2].partition("\n")[0]
    return [
        {"action": "update", "record_id": record_id, "new_content": new}
        for record_id, old in re.findall(r"- id=(\S+).*\n  content: (.*)", prompt)
        if old != new and re.sub(r"\d+", "0", old) == re.sub(r"\d+", "0", new)
    ]


class ScriptedLLM(BaseLLM):
    """Answers by the kind of prompt, and knows nothing that the prompt does not say."""

    model: str = "scripted"
    believes_new_figures: bool = False
    task_prompts: list[str] = Field(default_factory=list)

    def call(self, messages: Any, *args: Any, **kwargs: Any) -> str:
        prompt = messages if isinstance(messages, str) else "\n".join(m["content"] for m in messages)
        if prompt.startswith("You extract discrete"):
            return json.dumps({"memories": re.findall(f"{FACT_MARK}(.+)", prompt)[:1]})
        if prompt.startswith("You analyze content"):
            return json.dumps({"suggested_scope": "/facts", "categories": ["fact"], "importance": 0.8})
        if prompt.startswith("You are comparing"):
            updates = updates_to_figures(prompt) if self.believes_new_figures else []
            return json.dumps({"actions": updates, "insert_new": not updates})
        if prompt.startswith("You analyze a query"):
            return json.dumps({"keywords": [], "suggested_scopes": [], "complexity": "simple"})
        if prompt.startswith("Your goal is to rewrite"):
            return prompt.partition("The original query is: ")[2].partition("\n")[0]
        self.task_prompts.append(messages[-1]["content"])
        return "Final Answer: Done."

    def get_input_tokens_count(self, messages: Any, *args: Any, **kwargs: Any) -> int:
        """Without a count of its own, CrewAI warns at every call."""
        return len(str(messages).split())
