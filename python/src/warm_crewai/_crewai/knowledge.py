"""Tells a knowledge storage which sources it was given, and for whom. CrewAI passes it only their text."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from crewai import Agent, Crew, Knowledge
from crewai.knowledge.source.base_knowledge_source import BaseKnowledgeSource

from warm_crewai._context import setting
from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.event_loop import is_on_a_loop, without_blocking, yielding_to_loop
from warm_crewai._crewai.patching import Method, Patch, after, private_state
from warm_crewai._crewai.runs import active_crew, is_building_crew
from warm_crewai._errors import raising_reported_errors
from warm_crewai._storage.documents import digest
from warm_crewai._storage.knowledge import GivenSources, KnowledgeStore, owner_named
from warm_crewai._storage.sources import reload_files

_OWNER = "_warm_sources_owner"
_FILES = "_warm_files"

_agent: ContextVar[Agent | None] = ContextVar("warm_crewai_agent", default=None)
_original: ContextVar[Crew | Agent | None] = ContextVar("warm_crewai_original", default=None)


def copying(original: Crew | Agent) -> AbstractContextManager[None]:
    """A copy keeps the text and the owner of the original's sources."""
    return setting(_original, original)


@contextmanager
def setting_knowledge(agent: Agent) -> Iterator[None]:
    with setting(_agent, agent), raising_reported_errors(), yielding_to_loop():
        yield


def given_by(crew: Crew | None, sources: list[BaseKnowledgeSource]) -> GivenSources:
    """The sources of a crew or of one of its agents. With no crew, they are a lone agent's."""
    return GivenSources(list(sources), sources_owner(crew), crew.name if crew else None)


def sources_owner(crew: Crew | None) -> str:
    """What a crew's sources are known by from one version of it to the next.

    It is settled when the crew is built and saves them. A later name does not change it.
    """
    if crew is None:
        return digest("a lone agent")[:16]
    if isinstance(original := _original.get(), Crew) and original is not crew:
        private_state(crew).setdefault(_OWNER, sources_owner(original))
    roles = sorted(getattr(each, "_original_role", None) or each.role for each in crew.agents)
    owner = owner_named(crew.name) or digest(f"roles {roles}")[:16]
    return str(private_state(crew).setdefault(_OWNER, owner))


def reload_changed_files(sources: list[BaseKnowledgeSource] | None) -> None:
    """A source reads its files once, though a program may build many crews with it."""
    for source in sources if sources and not _original.get() else ():
        states = []
        for path in getattr(source, "safe_file_paths", ()):
            with suppress(OSError):  # it may be a URL
                stat = os.stat(path)
                states.append((stat.st_mtime_ns, stat.st_size))
        seen = private_state(source).get(_FILES, states)
        if seen != states and len(seen) == len(states):
            reload_files(source)
        private_state(source)[_FILES] = states


def _give_sources(knowledge: Knowledge) -> None:
    """A copy of the storage, since one storage may serve several Knowledge objects."""
    storage, sources, crew = knowledge.storage, knowledge.sources, active_crew()
    if not isinstance(storage, KnowledgeStore) or not (sources or storage.given):
        return
    holders = (getattr(each, "knowledge_sources", None) for each in (crew, _agent.get()))
    is_held = any(sources is each for each in holders)
    # CrewAI also builds a holder's Knowledge at each run, and a crew that is running keeps its text.
    if not is_held or is_building_crew():
        reload_changed_files(sources)
    given = given_by(crew, sources) if is_held else GivenSources(list(sources))
    knowledge.storage = storage.limited_to(given if sources else None)


def _storage_to_add_to(knowledge: Knowledge) -> KnowledgeStore | None:
    storage, sources = knowledge.storage, list(knowledge.sources)
    if not isinstance(storage, KnowledgeStore):
        return None
    # The sources or the storage may have been changed since it was built.
    given = storage.given or GivenSources([])
    if list(map(id, given.sources)) != list(map(id, sources)):
        knowledge.storage = storage = storage.limited_to(GivenSources(sources, given.owner, given.crews_name))
    for source in sources:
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
    crew = active_crew()
    is_crews = crew is not None and knowledge.sources is crew.knowledge_sources
    return is_crews and (is_on_a_loop() or not is_building_crew())


def _adding_async(aadd_sources: Method) -> Method:
    def add(knowledge: Knowledge) -> Any:
        storage = _storage_to_add_to(knowledge)
        return aadd_sources(knowledge) if storage is None else storage.aadd_sources()

    return add


_REASON = "a source does not tell the storage its name or metadata, nor which chunks it no longer has"
PATCHES = [
    Patch(
        Knowledge, "__init__", after(_give_sources), "the storage is not told the sources that it may show"
    ),
    Patch(Knowledge, "add_sources", _adding, _REASON),
    Patch(Knowledge, "aadd_sources", _adding_async, _REASON, is_async=True),
]
EXPECTED = [
    *(Expected(Knowledge, name, "") for name in ("add_sources", "aadd_sources")),
    *(Expected(Knowledge, name, uses="storage") for name in ("query", "aquery", "reset", "areset")),
    *(Expected(Knowledge, name) for name in ("sources", "storage")),
    *(Expected(BaseKnowledgeSource, name) for name in ("add", "aadd", "chunks", "storage", "metadata")),
]
