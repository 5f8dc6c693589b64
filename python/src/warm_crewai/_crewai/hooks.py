"""Puts all the hooks and patches in place, and takes them out again."""

from __future__ import annotations

import threading
from typing import Any

from crewai.knowledge.storage import factory as knowledge_factory
from crewai.memory.storage import factory as memory_factory

from warm_crewai._crewai import (
    adoption,
    agents,
    caches,
    checkpoints,
    crews,
    flows,
    kickoff,
    knowledge,
    leftovers,
    local,
    streams,
    turns,
)
from warm_crewai._crewai.compatibility import require_compatible
from warm_crewai._crewai.factories import MemoryFactory, knowledge_storage
from warm_crewai._crewai.patching import Patch, apply, undo_all

_MODULES = agents, caches, checkpoints, crews, flows, kickoff, knowledge, leftovers, streams, turns
_MEMORY_FACTORY = MemoryFactory()

_earlier_factories: list[tuple[Any, Any]] = []
_lock = threading.Lock()


def patches() -> list[Patch]:
    return [*adoption.patches(), *(patch for module in _MODULES for patch in module.PATCHES)]


def check_compatibility() -> None:
    require_compatible(patches(), [each for module in (adoption, *_MODULES) for each in module.EXPECTED])


def hook_crewai() -> None:
    with _lock:
        apply(patches())
        is_first = not _earlier_factories
        if is_first:
            _earlier_factories.append((memory_factory._factory, knowledge_factory._factory))
        memory_factory.set_memory_storage_factory(_MEMORY_FACTORY)
        knowledge_factory.set_knowledge_storage_factory(knowledge_storage)
        if is_first:
            local.refuse_local_storage()


def unhook_crewai() -> None:
    with _lock:
        undo_all()
        local.restore_local_storage()
        if _earlier_factories:
            of_memory, of_knowledge = _earlier_factories.pop()
            memory_factory.set_memory_storage_factory(of_memory)
            knowledge_factory.set_knowledge_storage_factory(of_knowledge)
