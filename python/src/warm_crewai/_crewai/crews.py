"""Building, copying and resetting a crew. CrewAI has no hook for these, and hides some of their errors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from crewai import Agent, Crew, Knowledge

from warm_crewai._client.steps import run
from warm_crewai._client.tenant import current, pinned, require_tenant
from warm_crewai._context import setting
from warm_crewai._crewai.event_loop import is_on_a_loop
from warm_crewai._crewai.fit import Expected
from warm_crewai._crewai.knowledge import setting_knowledge
from warm_crewai._crewai.memory import binding_of
from warm_crewai._crewai.owners import keep_in, members_of, memory_of, tenants_of
from warm_crewai._crewai.patching import Method, Patch, around
from warm_crewai._crewai.runs import acting_for
from warm_crewai._errors import EmbedderError, surfacing
from warm_crewai._storage.embedder import sharing_embedders
from warm_crewai._storage.sources import reload_changed_files

_is_copying: ContextVar[bool] = ContextVar("warm_crewai_is_copying", default=False)


@contextmanager
def in_own_tenant(owner: object) -> Iterator[None]:
    """Copying or running a crew or a flow builds storage, which must not follow the caller's tenant."""
    with pinned(next(iter(tenants_of(owner)), None)):
        yield


def require_one_tenant(owner: object) -> None:
    for tenant in tenants_of(owner):
        require_tenant(tenant.address)


def _building(init: Method) -> Method:
    def build(crew: Crew, /, *args: Any, **fields: Any) -> None:
        if not _is_copying.get():
            agents = fields.get("agents")
            for holder in [fields, *(getattr(each, "__dict__", {}) for each in _listed(agents))]:
                for source in _listed(holder.get("knowledge_sources")):
                    reload_changed_files(source)
        with acting_for(crew), sharing_embedders():
            # The crew may be built only to be reset, which needs no embedder. It is tried again at kickoff.
            with surfacing(unless=(EmbedderError,)):
                init(crew, *args, **fields)
            require_one_tenant(crew)
            _choose_embedders(crew)
        keep_in(crew, current())

    return build


def _listed(value: object) -> list[Any]:
    """The fields have not been validated yet."""
    return value if isinstance(value, list) else []


def _choose_embedders(crew: Crew) -> None:
    for memory in map(memory_of, members_of(crew)):
        if memory and (binding := binding_of(memory)) and binding.tenant:
            embedder = binding.embedder(memory, crew.embedder)
            if not is_on_a_loop():
                with suppress(EmbedderError):
                    run(embedder.fingerprint(binding.tenant.server.dimension))


@contextmanager
def _copying(crew: Crew) -> Iterator[None]:
    with in_own_tenant(crew), setting(_is_copying, True):
        yield


def _resetting(reset_memories: Method) -> Method:
    def reset(crew: Crew, command_type: str) -> None:
        agents = [each for each in crew.agents if isinstance(each, Agent) and each.knowledge_sources]
        with in_own_tenant(crew), acting_for(crew):
            # An agent has no knowledge before its first run, and afterwards may have another crew's.
            for agent in agents if command_type in ("knowledge", "agent_knowledge", "all") else ():
                with setting_knowledge(agent):
                    embedder = agent.embedder or crew.embedder
                    agent.knowledge = Knowledge(agent.role, agent.knowledge_sources or [], embedder)
            reset_memories(crew, command_type)

    return reset


PATCHES = [
    Patch(
        Crew, "reset_memories", _resetting, "it passes over what its agents have saved in earlier processes"
    ),
    Patch(Crew, "__init__", _building, "the factories are told neither the crew nor its embedder"),
    Patch(Crew, "copy", around(_copying), "a copy builds storage, which must be in the original's tenant"),
]
EXPECTED = [
    Expected(Crew, "reset_memories", "command_type"),
    *(Expected(Crew, name) for name in ("_memory", "memory", "knowledge", "knowledge_sources", "embedder")),
    *(Expected(Crew, name) for name in ("agents", "tasks", "manager_agent", "stream")),
]
