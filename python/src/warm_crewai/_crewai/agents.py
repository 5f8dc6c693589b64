"""Lets one Agent serve several crews and tenants in turn.

CrewAI keeps an agent's last crew, executor, knowledge and tool results on the agent itself. Its
next run would recall from, and save to, the memory of the one before.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from crewai import Agent, Crew
from crewai.agents.cache.cache_handler import CacheHandler
from crewai.memory.memory_scope import MemoryScope, MemorySlice

from warm_crewai._client.tenant import current, require_tenant
from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.knowledge import copying, reload_changed_files, setting_knowledge
from warm_crewai._crewai.leftovers import with_templates
from warm_crewai._crewai.owners import (
    agents_of,
    knowledge_of,
    makes_knowledge,
    members_of,
    memory_of,
    tenants_of,
)
from warm_crewai._crewai.patching import Method, Patch, after, around, private_state
from warm_crewai._crewai.turns import taking_turn
from warm_crewai._errors import WarmError, reported

_LAST_TENANT = "_warm_last_tenant"

# For each agent at work, the crew and the tenant of each of its runs.
_at_work: dict[int, list[tuple[int, str | None]]] = {}
_lock = threading.Lock()


def crew_of(agent: Agent) -> Crew | None:
    return agent.crew if isinstance(agent.crew, Crew) else None


@contextmanager
def reserving_agents(owner: object) -> Iterator[None]:
    """Two runs at once would each set the agent's crew and knowledge, and one would use the other's."""
    members = members_of(owner)
    has_storage = any(memory_of(each) or knowledge_of(each) or makes_knowledge(each) for each in members)
    agents = agents_of(owner) if has_storage else []
    job = id(owner if isinstance(owner, Crew) else None), _address()
    with _lock:
        for agent in agents:
            if any(each != job for each in _at_work.get(id(agent), [])):
                raise reported(
                    WarmError(
                        f"the agent {agent.role!a} is at work for another crew or tenant; "
                        "give each crew its own, as agent.copy() does"
                    )
                )
        for agent in agents:
            _at_work.setdefault(id(agent), []).append(job)
    try:
        yield
    finally:
        with _lock:
            for agent in agents:
                _at_work[id(agent)].remove(job)
                if not _at_work[id(agent)]:
                    del _at_work[id(agent)]


def leave_foreign_crew(agent: Agent, will_use_it: bool) -> None:
    """An agent that works alone still recalls from its last crew."""
    if (crew := crew_of(agent)) and (theirs := tenants_of(crew)):
        if will_use_it:
            require_tenant()
        if theirs[0].address != _address():
            agent.crew = None


def forget_last_run(agent: Agent, crew: Crew | None) -> None:
    last, now = private_state(agent).get(_LAST_TENANT, _address()), _address()
    private_state(agent)[_LAST_TENANT] = now
    executor = agent.agent_executor
    if executor is not None and (last != now or executor.crew is not crew):
        agent.agent_executor = None
    if last != now and agent.tools_handler and agent.tools_handler.cache:
        agent.set_cache_handler(CacheHandler())
    # At kickoff a crew rebuilds the knowledge of each agent that has sources, except its manager's.
    is_remade = crew is not None and agent is not crew.manager_agent and bool(agent.knowledge_sources)
    if makes_knowledge(agent) and agent.knowledge is not None and (last != now or not is_remade):
        agent.knowledge = None
        agent.set_knowledge()


def _address() -> str | None:
    tenant = current()
    return tenant.address if tenant else None


def _reload_sources(agent: Agent) -> None:
    reload_changed_files(agent.knowledge_sources)


def _keeping_views(copy: Method) -> Method:
    def copy_with_view(agent: Agent, *args: Any, **kwargs: Any) -> Any:
        with taking_turn(agent, only_reads=True), copying(agent):
            copied, memory = copy(agent, *args, **kwargs), memory_of(agent)
        if memory and isinstance(copied.memory, MemoryScope | MemorySlice):
            copied.memory.bind(memory)
        return with_templates(agent, copied)

    return copy_with_view


PATCHES = [
    Patch(Agent, "__init__", after(_reload_sources), "a source that is used again has its files' old text"),
    Patch(
        Agent, "copy", _keeping_views, "the copy of a scope or a slice loses its Memory, and so its tenant"
    ),
    Patch(Agent, "set_knowledge", around(setting_knowledge), "the factory is not told for whom it builds"),
]
EXPECTED = [
    *(Expected(Agent, name) for name in ("crew", "agent_executor", "tools_handler", "set_cache_handler")),
    *(Expected(Agent, name) for name in ("memory", "knowledge", "knowledge_sources")),
]
