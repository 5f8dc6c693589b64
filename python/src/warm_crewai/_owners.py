"""Finds the storages that the factories gave to a crew, an agent or a flow, and so its tenant."""

from __future__ import annotations

from typing import Any

from crewai import Agent, Crew
from crewai.memory.unified_memory import Memory

from warm_crewai._config import WarmConfig
from warm_crewai._memory import WarmMemoryStorage

_TENANT = "_warm_tenant"


def storage_of(memory: Memory) -> WarmMemoryStorage | None:
    """None also where the user passed a storage, and so chose the tenant and the embedder."""
    storage = memory._storage
    return storage if isinstance(memory.storage, str) and isinstance(storage, WarmMemoryStorage) else None


def memories_of(owner: object) -> list[Memory]:
    # Crews and lite agents keep theirs in `_memory`, as does a scope or a slice that stands for one.
    views = (
        getattr(member, "_memory", None) or getattr(member, "memory", None) for member in _members(owner)
    )
    memories = (getattr(view, "_memory", view) for view in views)
    return [memory for memory in memories if isinstance(memory, Memory) and storage_of(memory)]


def tenants_of(owner: object) -> list[WarmConfig]:
    storages = (storage_of(memory) for memory in memories_of(owner))
    # Knowledge that an agent makes from its sources is left from the last kickoff, and will be made anew.
    knowledges = (getattr(each, "knowledge", None) for each in _members(owner) if not _makes_knowledge(each))
    marked = [owner, *(getattr(knowledge, "storage", None) for knowledge in knowledges)]
    configs = [*map(_mark_of, marked), *(storage.config for storage in storages if storage)]
    return [config for config in configs if config]


def keep_in(crew: Crew, config: WarmConfig | None) -> None:
    """Tie a crew to the tenant that it was built in, if it has storage or will have."""
    if tenants_of(crew) or any(map(_makes_knowledge, _members(crew))):
        mark(crew, config)


def mark(model: Any, config: WarmConfig | None) -> None:
    # Not an attribute, which pydantic would take for a field and put in checkpoints.
    model.__pydantic_private__[_TENANT] = config


def _mark_of(model: object) -> WarmConfig | None:
    return (getattr(model, "__pydantic_private__", None) or {}).get(_TENANT)


def _members(owner: object) -> list[object]:
    if isinstance(owner, Crew):
        return [owner, *owner.agents, owner.manager_agent, *(task.agent for task in owner.tasks)]
    return [owner]


def _makes_knowledge(member: object) -> bool:
    return isinstance(member, Agent) and bool(member.knowledge_sources)
