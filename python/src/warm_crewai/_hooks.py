"""What CrewAI's storage factories cannot do.

They are not told a memory's embedder, nor for whom they build, and a crew swallows what they
raise. CrewAI's own hooks do not fire when a crew is built or copied, or when an agent runs alone.
So these wrap a few of its methods. For storage that the factories did not make, they change nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from crewai import Agent, Crew
from crewai.lite_agent import LiteAgent
from crewai.memory.unified_memory import Memory

from warm_crewai._current import address, serving
from warm_crewai._embedder import embedder_for, sharing_embedders
from warm_crewai._errors import surfacing
from warm_crewai._factories import TenantSpec, default_embedder, require_tenant
from warm_crewai._owners import memories_of, storage_of, tenants_of
from warm_crewai._patching import surround
from warm_crewai._steps import run

_running_crew: ContextVar[Crew | None] = ContextVar("warm_crewai_running_crew", default=None)


def hook_crewai() -> None:
    # model_post_init would be narrower, but pydantic copies that into each subclass as it is defined.
    surround(Memory, _building_memory, "__init__")
    surround(Memory, _embedding, "_embedder", "remember_many")
    surround(Crew, _building_crew, "__init__")
    surround(Crew, _in_own_tenant, "copy")
    surround(Crew, _working, "kickoff", "akickoff", "replay")
    surround(Agent, _working, "kickoff", "kickoff_async", "execute_task", "aexecute_task")
    surround(LiteAgent, _working, "kickoff")
    surround(Agent, lambda _: surfacing(), "set_knowledge")


@contextmanager
def _building_memory(memory: Memory) -> Iterator[None]:
    yield
    if storage := storage_of(memory):
        memory.storage = TenantSpec.of(storage.config)
        # One with no embedder must wait: its crew may bring one, and most Flows never use theirs.
        if memory.embedder is not None and not _is_rebuilt(memory):
            _fit_embedder(memory, memory.embedder)


def _is_rebuilt(memory: Memory) -> bool:
    """A running crew makes its Memory again and again, with the embedder that was checked at first."""
    crew = _running_crew.get()
    first = crew._memory if crew is not None and crew.memory is True else None
    return isinstance(first, Memory) and memory.root_scope == first.root_scope


@contextmanager
def _embedding(memory: Memory) -> Iterator[None]:
    _ensure_embedder(memory)
    yield


@contextmanager
def _building_crew(crew: Crew) -> Iterator[None]:
    with sharing_embedders():
        with surfacing():
            yield
        _prepare(crew)


@contextmanager
def _in_own_tenant(owner: object) -> Iterator[None]:
    """A crew builds storage whenever it is copied or run, which must not follow the caller's tenant."""
    with serving(next(iter(tenants_of(owner)), None)):
        yield


@contextmanager
def _working(owner: object) -> Iterator[None]:
    token = _running_crew.set(owner if isinstance(owner, Crew) else _running_crew.get())
    try:
        with _in_own_tenant(owner), sharing_embedders():
            _prepare(owner)
            yield
    finally:
        _running_crew.reset(token)


def _prepare(owner: object) -> None:
    for config in tenants_of(owner):
        require_tenant(address(config))
    for memory in memories_of(owner):
        _ensure_embedder(memory, owner.embedder if isinstance(owner, Crew) else None)


def _ensure_embedder(memory: Memory, of_crew: Any = None) -> None:
    if memory._embedder_instance is None and (storage := storage_of(memory)):
        _fit_embedder(memory, memory.embedder or of_crew or default_embedder(storage.config))


def _fit_embedder(memory: Memory, spec: Any) -> None:
    """Check the embedder in the caller's thread, because CrewAI hides the failure of every later save."""
    if storage := storage_of(memory):
        embedder = embedder_for(spec)
        run(embedder.fingerprint(storage.config.input_dim or storage.input_dim))
        memory._embedder_instance = embedder.function
