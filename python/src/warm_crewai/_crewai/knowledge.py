"""Tells a knowledge storage which sources it was given, and for whom. CrewAI passes it only their text."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from crewai import Agent, Crew, Knowledge
from crewai.knowledge.source.base_knowledge_source import BaseKnowledgeSource

from warm_crewai._context import setting
from warm_crewai._crewai.event_loop import is_on_a_loop, without_blocking
from warm_crewai._crewai.fit import Expected
from warm_crewai._crewai.patching import Method, Patch, after
from warm_crewai._crewai.runs import active_crew, current_run
from warm_crewai._errors import surfacing
from warm_crewai._storage.documents import digest
from warm_crewai._storage.knowledge import KnowledgeStore

_agent: ContextVar[Agent | None] = ContextVar("warm_crewai_agent", default=None)


def give_sources(knowledge: Knowledge, owner: str | None = None) -> None:
    """A copy of the storage, since one storage may serve several Knowledge objects."""
    storage = knowledge.storage
    if isinstance(storage, KnowledgeStore) and (knowledge.sources or storage._sources):
        knowledge.storage = storage.given(knowledge.sources, _owner_of(knowledge) if owner is None else owner)


def owner_name(crew: Crew | None) -> str:
    """What a crew's sources are known by from one version of it to the next."""
    if crew is None:
        name = "a lone agent"
    elif crew.name and crew.name != "crew":
        name = f"crew {crew.name}"
    else:
        name = f"roles {sorted(getattr(each, '_original_role', None) or each.role for each in crew.agents)}"
    return digest(name)[:16]


@contextmanager
def setting_knowledge(agent: Agent) -> Iterator[None]:
    with setting(_agent, agent), surfacing():
        yield


def _owner_of(knowledge: Knowledge) -> str:
    crew = active_crew()
    holders = (getattr(each, "knowledge_sources", None) for each in (crew, _agent.get()))
    return owner_name(crew) if any(knowledge.sources is sources for sources in holders) else ""


def _storage_to_add_to(knowledge: Knowledge) -> KnowledgeStore | None:
    storage = knowledge.storage
    if not isinstance(storage, KnowledgeStore):
        return None
    # The sources or the storage may have been changed since it was built.
    if list(map(id, storage._sources)) != list(map(id, knowledge.sources)):
        knowledge.storage = storage = storage.given(knowledge.sources, storage._owner)
    for source in knowledge.sources:
        source.storage = storage
    return storage


def _adding(add_sources: Method) -> Method:
    def add(knowledge: Knowledge) -> None:
        if (storage := _storage_to_add_to(knowledge)) is None:
            add_sources(knowledge)
        elif not _can_wait(knowledge):
            without_blocking(storage.add_sources)

    return add


def _can_wait(knowledge: Knowledge) -> bool:
    """A crew's knowledge is saved when the crew starts. CrewAI builds it again for each agent after that."""
    crew, run = active_crew(), current_run()
    is_crews = crew is not None and knowledge.sources is crew.knowledge_sources
    return is_crews and (is_on_a_loop() or (run is not None and run.owner is crew))


def _adding_async(aadd_sources: Method) -> Method:
    def add(knowledge: Knowledge) -> Any:
        storage = _storage_to_add_to(knowledge)
        return aadd_sources(knowledge) if storage is None else storage.aadd_sources()

    return add


_REASON = "a source does not tell the storage its name or metadata, nor which chunks it no longer has"
PATCHES = [
    Patch(Knowledge, "__init__", after(give_sources), "the storage is not told the sources that it may show"),
    Patch(Knowledge, "add_sources", _adding, _REASON),
    Patch(Knowledge, "aadd_sources", _adding_async, _REASON, is_async=True),
]
EXPECTED = [
    *(Expected(Knowledge, name, "") for name in ("add_sources", "aadd_sources")),
    *(Expected(Knowledge, name, uses="storage") for name in ("query", "aquery", "reset", "areset")),
    *(Expected(Knowledge, name) for name in ("sources", "storage")),
    *(Expected(BaseKnowledgeSource, name) for name in ("add", "aadd", "chunks", "storage", "metadata")),
]
