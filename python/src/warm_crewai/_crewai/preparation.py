"""What is checked and loaded before a crew or an agent does any work."""

from __future__ import annotations

from http import HTTPStatus

from crewai import Crew

from warm_crewai._crewai import agents
from warm_crewai._crewai.binding import is_misconfiguration
from warm_crewai._crewai.crews import refresh_memory, require_one_tenant
from warm_crewai._crewai.local import RefusedKnowledge
from warm_crewai._crewai.memory import built_too_early, require_binding
from warm_crewai._crewai.owners import (
    agents_of,
    knowledge_of,
    makes_knowledge,
    members_of,
    memory_of,
    view_of,
)
from warm_crewai._crewai.runs import active_crew
from warm_crewai._errors import WarmError


def prepare(owner: object) -> None:
    require_one_tenant(owner)
    members, crew = members_of(owner), active_crew()
    if crew:
        refresh_memory(crew)
    # An agent that is given a task by itself still uses its last crew's storage.
    if crew and crew is not owner:
        members.append(crew)
    _check_memories(members, crew)
    for agent in agents_of(owner):
        agents.forget_last_run(agent, crew)
    for member in members:
        if not makes_knowledge(member):
            _load_knowledge(member)


def _check_memories(members: list[object], crew: Crew | None) -> None:
    checked = set()
    for member in members:
        if memory := memory_of(member):
            binding, will_save = require_binding(memory), not view_of(member).read_only
            binding.embedder(memory, crew.embedder if crew else None)
            if (id(memory), will_save) not in checked:
                checked.add((id(memory), will_save))
                binding.check_before_run(memory, will_save)


def _load_knowledge(member: object) -> None:
    if isinstance(getattr(getattr(member, "knowledge", None), "storage", None), RefusedKnowledge):
        raise built_too_early("Knowledge")
    if (storage := knowledge_of(member)) is None:
        return
    try:
        if isinstance(member, Crew) and member.knowledge_sources:
            storage.add_sources()
        else:
            storage.check_embedder()
            storage.load()
    except WarmError as error:
        is_away = error.status is None or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        if storage.config.on_lost_save == "raise" or is_misconfiguration(error) or not is_away:
            raise
