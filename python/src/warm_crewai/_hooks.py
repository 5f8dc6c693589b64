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

from crewai import Agent, Crew, Flow
from crewai.lite_agent import LiteAgent
from crewai.memory.unified_memory import Memory
from crewai.memory.utils import sanitize_scope_name

from warm_crewai._context import setting
from warm_crewai._current import address, current, serving, with_keys
from warm_crewai._embedder import embedder_for, sharing_embedders
from warm_crewai._errors import surfacing
from warm_crewai._factories import TenantSpec, default_embedder, require_tenant
from warm_crewai._owners import keep_in, memories_of, storage_of, tenants_of
from warm_crewai._patching import surround
from warm_crewai._steps import run

_active_crew: ContextVar[Crew | None] = ContextVar("warm_crewai_active_crew", default=None)


def hook_crewai() -> None:
    # model_post_init would be narrower, but pydantic copies that into each subclass as it is defined.
    surround(Memory, _building_memory, "__init__")
    surround(Memory, _embedding, "_embedder", "remember_many")
    surround(Crew, _building_crew, "__init__")
    surround(Crew, _in_own_tenant, "copy")
    surround(Flow, _in_own_tenant, "kickoff", "kickoff_async", "resume_async")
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
        if memory.embedder is not None and not _is_active_crews(memory):
            _fit_embedder(memory, memory.embedder)


def _is_active_crews(memory: Memory) -> bool:
    """A crew makes its Memory again for each agent that starts. `_prepare` checks its embedder once."""
    crew = _active_crew.get()
    if crew is None or getattr(crew, "memory", None) is not True:
        return False
    return memory.root_scope == f"/crew/{sanitize_scope_name(crew.name or 'crew')}"


@contextmanager
def _embedding(memory: Memory) -> Iterator[None]:
    _ensure_embedder(memory)
    yield


@contextmanager
def _building_crew(crew: Crew) -> Iterator[None]:
    with _active(crew):
        with surfacing():
            yield
        _prepare(crew)
        keep_in(crew, current())


@contextmanager
def _in_own_tenant(owner: object) -> Iterator[None]:
    """Copying or running a crew or a flow builds storage, which must not follow the caller's tenant."""
    with serving(next(map(with_keys, tenants_of(owner)), None)):
        yield


@contextmanager
def _working(owner: object) -> Iterator[None]:
    with _in_own_tenant(owner), _active(owner):
        _prepare(owner)
        yield


@contextmanager
def _active(owner: object) -> Iterator[None]:
    crew = owner if isinstance(owner, Crew) else _active_crew.get()
    with setting(_active_crew, crew), sharing_embedders():
        yield


def _prepare(owner: object) -> None:
    for config in tenants_of(owner):
        require_tenant(address(config))
    of_crew = owner.embedder if isinstance(owner, Crew) else None
    for memory in memories_of(owner):
        if of_crew and isinstance(owner, Crew) and owner.memory is True and memory is owner._memory:
            _fit_embedder(memory, of_crew)
        _ensure_embedder(memory, of_crew)


def _ensure_embedder(memory: Memory, of_crew: Any = None) -> None:
    if memory._embedder_instance is None and (storage := storage_of(memory)):
        of_crew = getattr(memory.storage, "crews_embedder", None) or of_crew
        _fit_embedder(memory, memory.embedder or of_crew or default_embedder(storage.config))
        memory.storage = TenantSpec.of(storage.config, of_crew)


def _fit_embedder(memory: Memory, spec: Any) -> None:
    """Check the embedder in the caller's thread, because CrewAI hides the failure of every later save."""
    if storage := storage_of(memory):
        embedder = embedder_for(spec)
        run(embedder.fingerprint(storage.config.input_dim or storage.input_dim))
        memory._embedder_instance = embedder.function
