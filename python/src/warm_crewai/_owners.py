"""Finds the storages that the factories gave to a crew, an agent or a flow."""

from __future__ import annotations

from crewai import Crew
from crewai.memory.unified_memory import Memory

from warm_crewai._config import WarmConfig
from warm_crewai._knowledge import WarmKnowledgeStorage
from warm_crewai._memory import WarmMemoryStorage


def storage_of(memory: Memory) -> WarmMemoryStorage | None:
    """None also where the user passed a storage, and so chose the tenant and the embedder."""
    is_ours = isinstance(memory.storage, str) and isinstance(memory._storage, WarmMemoryStorage)
    return memory._storage if is_ours else None  # type: ignore[return-value]


def memories_of(owner: object) -> list[Memory]:
    members = [owner]
    if isinstance(owner, Crew):
        members += [*owner.agents, owner.manager_agent, *(task.agent for task in owner.tasks)]
    # Crews and lite agents keep theirs in `_memory`, as does a scope or a slice that stands for one.
    views = (getattr(member, "_memory", None) or getattr(member, "memory", None) for member in members)
    memories = (getattr(view, "_memory", view) for view in views)
    return [memory for memory in memories if isinstance(memory, Memory) and storage_of(memory)]


def tenants_of(owner: object) -> list[WarmConfig]:
    storages = [storage_of(memory) for memory in memories_of(owner)]
    configs = [storage.config for storage in storages if storage]
    # An agent's knowledge is built anew at each kickoff, so it has no tenant of its own.
    if isinstance(owner, Crew) and owner.knowledge_sources and owner.knowledge:
        knowledge = owner.knowledge.storage
        configs += [knowledge.config] if isinstance(knowledge, WarmKnowledgeStorage) else []
    return configs
