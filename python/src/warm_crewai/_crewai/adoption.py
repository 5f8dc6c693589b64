"""Binds each Memory whose storage is ours, as it is built."""

from __future__ import annotations

from typing import cast

from crewai import Crew
from crewai.memory.storage import factory
from crewai.memory.unified_memory import Memory
from crewai.memory.utils import sanitize_scope_name

from warm_crewai._client.tenant import Tenant, require_tenant
from warm_crewai._crewai import memory as subclass
from warm_crewai._crewai import slices
from warm_crewai._crewai.binding import Binding, TenantSpec
from warm_crewai._crewai.memory import WarmMemory, bind, binding_of
from warm_crewai._crewai.patching import Patch, after, with_subclasses
from warm_crewai._crewai.runs import active_crew
from warm_crewai._storage.collection import Collection
from warm_crewai._storage.embedder import embedder_for
from warm_crewai._storage.memory import MemoryStore

DEFAULT_SPEC = "lancedb"
EXPECTED = [*subclass.EXPECTED, *slices.EXPECTED]


def patches() -> list[Patch]:
    reason = "the storage factory is not told which Memory asks, and newer CrewAI calls it only at first use"
    # pydantic copies this method into each subclass as it is defined.
    classes = [each for each in with_subclasses(Memory) if not issubclass(each, WarmMemory)]
    return [*(Patch(each, "model_post_init", after(_adopt), reason) for each in classes), *slices.PATCHES]


def tenant_for(spec: str) -> Tenant | None:
    """A Memory that names a path or another backend has asked for a store of its own."""
    if isinstance(spec, TenantSpec):
        return spec.tenant
    if spec.startswith("warm://"):
        return require_tenant(spec)
    return require_tenant() if spec == DEFAULT_SPEC else None


def bind_to_tenant(memory: Memory, store: MemoryStore, tenant: Tenant) -> None:
    memory.storage = spec = TenantSpec.of(tenant, memory.storage)
    bind(memory, Binding(store.owned_by(spec.owner) if spec.owner else store, tenant))


def give_to_crew(memory: Memory, crew: Crew) -> None:
    """For the Memory of `Crew(memory=True)`, which goes by the crew's name and has its embedder."""
    if binding := binding_of(memory):
        memory.root_scope = root_scope_of(crew.name)
        binding.belong_to(memory, crew.name or "crew")
        if crew.embedder:
            binding.chosen_embedder = embedder_for(crew.embedder)


def _adopt(memory: Memory) -> None:
    spec = memory.storage
    if isinstance(memory, WarmMemory):
        return
    # Not by its type, so that a proxy which forwards every attribute counts too.
    if isinstance(getattr(spec, "documents", None), Collection):
        bind(memory, Binding(cast(MemoryStore, spec), None))
    elif (
        isinstance(spec, str) and getattr(factory._factory, "is_warm", False) and (tenant := tenant_for(spec))
    ):
        store = memory._storage
        assert isinstance(store, MemoryStore)
        bind_to_tenant(memory, store, tenant)
        # A crew makes its Memory again for each agent that starts.
        crew = active_crew()
        if crew and getattr(crew, "memory", None) is True and memory.root_scope == root_scope_of(crew.name):
            give_to_crew(memory, crew)


def root_scope_of(crews_name: str | None) -> str:
    return f"/crew/{sanitize_scope_name(crews_name or 'crew')}"
