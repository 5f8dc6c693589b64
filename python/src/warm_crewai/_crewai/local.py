"""Deals with storage that CrewAI built on the local disk before `install` or `use` was called.

`crewai reset-memories`, for one, builds every crew before it loads the file that calls `install`.
No hook has seen those objects, so they are looked for once among all that are alive.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from crewai import Agent, Crew, Knowledge
from crewai.knowledge.storage.base_knowledge_storage import BaseKnowledgeStorage
from crewai.knowledge.storage.knowledge_storage import KnowledgeStorage
from crewai.memory.memory_scope import MemorySlice
from crewai.memory.unified_memory import Memory
from pydantic import PrivateAttr

from warm_crewai._client.tenant import Tenant
from warm_crewai._crewai.adoption import DEFAULT_SPEC, bind_to_tenant
from warm_crewai._crewai.agents import crew_of
from warm_crewai._crewai.crews import refresh_memory
from warm_crewai._crewai.factories import knowledge_storage, memory_storage
from warm_crewai._crewai.knowledge import given_by
from warm_crewai._crewai.memory import WarmMemory, bind, binding_of, built_too_early, release
from warm_crewai._crewai.patching import with_subclasses
from warm_crewai._crewai.slices import adopt_slice
from warm_crewai._errors import DimensionError, log
from warm_crewai._storage.knowledge import GivenSources

T = TypeVar("T")

# What has been taken over, and how to give it back.
_taken: list[tuple[weakref.ref[Any], Callable[[Any], None]]] = []


class RefusedKnowledge(BaseKnowledgeStorage):
    _local: KnowledgeStorage = PrivateAttr()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise built_too_early("Knowledge")

    search = asearch = save = asave = reset = areset = _refuse


def refuse_local_storage() -> None:
    """Until `install` names the tenant. Under `use` alone, nothing says whose it is."""
    alive = _alive(Memory, MemorySlice, Knowledge)
    for memory in _of_type(alive, Memory):
        if vars(memory).get("storage") == DEFAULT_SPEC and not isinstance(memory, WarmMemory):
            bind(memory, None)
            _taken.append((weakref.ref(memory), _restore_memory))
    for view in _of_type(alive, MemorySlice):
        if view.__pydantic_private__:
            adopt_slice(view)
    for knowledge in _of_type(alive, Knowledge):
        local = vars(knowledge).get("storage")
        # CrewAI gives both to the storage that it makes. One that the user passed is local on purpose.
        if type(local) is KnowledgeStorage and local.model_fields_set >= {"embedder", "collection_name"}:
            knowledge.storage = refused = RefusedKnowledge()
            refused._local = local
            _taken.append((weakref.ref(knowledge), _restoring_knowledge(local)))


def move_refused_storage(tenant: Tenant) -> None:
    taken = [each for reference, _ in _taken if (each := reference()) is not None]
    memories = [each for each in _of_type(taken, WarmMemory) if not binding_of(each)]
    knowledges = [each for each in _of_type(taken, Knowledge) if isinstance(each.storage, RefusedKnowledge)]
    if not memories and not knowledges:
        return
    holders = [each for each in _alive(Crew, Agent) if each.__pydantic_private__ and vars(each)]
    for memory in memories:
        bind_to_tenant(memory, memory_storage(tenant), tenant)
    for crew in _of_type(holders, Crew):
        if any(crew._memory is each for each in memories):
            refresh_memory(crew)
    for knowledge in knowledges:
        _move_knowledge(knowledge, tenant, holders)
    log.warning(
        "storage that was built before install() now uses the tenant; "
        "`warm-crewai import-lancedb` copies memories that it saved on the local disk"
    )


def restore_local_storage() -> None:
    while _taken:
        reference, restore = _taken.pop()
        if (taken := reference()) is not None:
            restore(taken)


def _move_knowledge(knowledge: Any, tenant: Tenant, holders: list[Any]) -> None:
    local = knowledge.storage._local
    try:
        storage = knowledge_storage(local.embedder, local.collection_name, tenant)
    except DimensionError:
        return  # it is logged, and the knowledge stays refused
    sources = knowledge.sources
    holder = next((each for each in holders if each.knowledge_sources is sources), None)
    crew = crew_of(holder) if isinstance(holder, Agent) else holder
    given = given_by(crew, sources) if holder else GivenSources(list(sources))
    knowledge.storage = storage.limited_to(given if sources else None)


def _restore_memory(memory: Memory) -> None:
    release(memory)
    memory.storage = DEFAULT_SPEC


def _restoring_knowledge(local: KnowledgeStorage) -> Callable[[Knowledge], None]:
    return lambda knowledge: setattr(knowledge, "storage", local)


def _alive(*classes: type) -> list[Any]:
    # By type, since isinstance would wake every lazy proxy in the process.
    wanted = {id(each) for cls in classes for each in with_subclasses(cls)}
    # A server that forks may have frozen its objects, which hides them.
    is_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()
    alive = [each for each in gc.get_objects() if id(type(each)) in wanted]
    if is_frozen:
        gc.freeze()
    return alive


def _of_type(objects: list[Any], cls: type[T]) -> list[T]:
    return [each for each in objects if isinstance(each, cls)]
