"""Building, naming, copying and resetting a crew. CrewAI has no hook for these, and hides some errors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from crewai import Agent, Crew, Knowledge
from crewai.memory.utils import sanitize_scope_name

from warm_crewai._client.steps import run
from warm_crewai._client.tenant import current, pinned, require_tenant
from warm_crewai._crewai.adoption import give_to_crew, root_scope_of
from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.event_loop import is_on_a_loop
from warm_crewai._crewai.knowledge import copying, reload_changed_files, setting_knowledge, sources_owner
from warm_crewai._crewai.memory import binding_of
from warm_crewai._crewai.owners import agents_of, keep_in, knowledge_of, members_of, memory_of, tenants_of
from warm_crewai._crewai.patching import Method, Patch, around, private_state
from warm_crewai._crewai.runs import Kickoff, acting_for, within
from warm_crewai._crewai.turns import taking_turn
from warm_crewai._errors import EmbedderError, raising_reported_errors
from warm_crewai._storage.embedder import sharing_embedders

_FORMER_ROOT = "_warm_former_root"


@contextmanager
def in_own_tenant(owner: object) -> Iterator[None]:
    """Copying or running a crew or a flow builds storage, which must not follow the caller's tenant."""
    with pinned(next(iter(tenants_of(owner)), None)):
        yield


def require_one_tenant(owner: object) -> None:
    for tenant in tenants_of(owner):
        require_tenant(tenant.address)


def refresh_memory(crew: Crew) -> None:
    """The crew may have been restored, named or given another embedder since its Memory was built."""
    if crew.memory is True and (memory := memory_of(crew)):
        give_to_crew(memory, crew)


def _building(init: Method) -> Method:
    def build(crew: Crew, /, *args: Any, **fields: Any) -> None:
        with acting_for(crew, is_building=True), sharing_embedders():
            # The crew may be built only to be reset, which needs no embedder. It is tried again at kickoff.
            with raising_reported_errors(unless=(EmbedderError,)):
                init(crew, *args, **fields)
            for agent in members_of(crew)[1:]:
                reload_changed_files(agent.knowledge_sources)
            sources_owner(crew)
            require_one_tenant(crew)
            _choose_embedders(crew)
        keep_in(crew, current())

    return build


def _choose_embedders(crew: Crew) -> None:
    for memory in map(memory_of, members_of(crew)):
        if memory and (binding := binding_of(memory)) and binding.tenant:
            embedder = binding.embedder(memory, crew.embedder)
            if not is_on_a_loop():
                with suppress(EmbedderError):
                    run(embedder.fingerprint(binding.tenant.server.dimension))


def _naming(set_attribute: Method) -> Method:
    def name(crew: Crew, attribute: str, value: Any) -> None:
        if attribute != "name":
            set_attribute(crew, attribute, value)
            return
        private_state(crew).setdefault(_FORMER_ROOT, root_scope_of(crew.name))
        set_attribute(crew, attribute, value)
        refresh_memory(crew)
        if crew.knowledge_sources and (storage := knowledge_of(crew)) and storage.given:
            storage.given.crews_name = crew.name

    return name


@contextmanager
def _copying(crew: Crew) -> Iterator[None]:
    # Before 0.3.0, the copies of a crew that was named late went on saving under its first root.
    if crew.memory is True and (binding := binding_of(memory_of(crew))):
        binding.former_root = private_state(crew).get(_FORMER_ROOT)
    with in_own_tenant(crew), taking_turn(crew, only_reads=True), copying(crew):
        yield


def _resetting(reset_memories: Method) -> Method:
    def reset(crew: Crew, command_type: str) -> None:
        agents = agents_of(crew)
        # As in a run, so that a Memory with no root scope keeps out of other crews' records.
        with in_own_tenant(crew), acting_for(crew), within(Kickoff(crew, hides_errors=True)):
            if command_type in ("knowledge", "agent_knowledge", "all"):
                for agent in agents:
                    _reset_knowledge(agent, crew)
            if command_type in ("memory", "all"):
                for agent in agents:
                    _forget_what_it_saved(agent, crew)
            reset_memories(crew, command_type)

    return reset


def _reset_knowledge(agent: Agent, crew: Crew) -> None:
    """An agent has no knowledge before its first run, and afterwards may have another crew's."""
    if agent.knowledge_sources:
        with setting_knowledge(agent):
            agent.knowledge = Knowledge(agent.role, agent.knowledge_sources, agent.embedder or crew.embedder)
            agent.knowledge.reset()


def _forget_what_it_saved(agent: Agent, crew: Crew) -> None:
    # A Memory with no root scope is shared with other agents, so only this crew's records go.
    memory = memory_of(agent)
    if memory and memory is agent.memory and (binding := binding_of(memory)):
        memory.drain_writes()
        binding.store_for(memory).delete_shared()
    # Other crews had the same former root. Only the role tells which records there were this one's.
    former_root = private_state(crew).get(_FORMER_ROOT)
    if former_root and crew.memory is True and (binding := binding_of(memory_of(crew))):
        binding.usable_store().reset(f"{former_root}/agent/{sanitize_scope_name(agent.role)}")


PATCHES = [
    Patch(Crew, "__init__", _building, "the factories are told neither the crew nor its embedder"),
    Patch(Crew, "__setattr__", _naming, "@CrewBase names a crew only after its Memory has a root scope"),
    Patch(Crew, "copy", around(_copying), "a copy builds storage, which must be in the original's tenant"),
    Patch(Crew, "reset_memories", _resetting, "it passes over what the crew's agents have saved"),
]
EXPECTED = [
    Expected(Crew, "reset_memories", "command_type"),
    *(Expected(Crew, name) for name in ("_memory", "memory", "knowledge", "knowledge_sources", "embedder")),
    *(Expected(Crew, name) for name in ("agents", "tasks", "manager_agent", "stream", "name")),
]
