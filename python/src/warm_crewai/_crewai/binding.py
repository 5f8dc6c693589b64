"""Ties one Memory to its storage, its tenant and its embedder."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from crewai.memory.unified_memory import Memory

from warm_crewai._client.steps import run
from warm_crewai._client.tenant import Tenant, require_usable, require_user
from warm_crewai._crewai.runs import active_crew, hiding_run
from warm_crewai._crewai.unsaved import Unsaved
from warm_crewai._errors import DimensionError, EmbedderError, MemoryNotSaved, WarmError
from warm_crewai._storage import layout
from warm_crewai._storage.default_embedder import CREWAIS_EMBEDDER, default_embedder
from warm_crewai._storage.embedder import Embedder, embedder_for
from warm_crewai._storage.layout import Owner
from warm_crewai._storage.memory import MemoryStore


class TenantSpec(str):
    """What a Memory has for `storage`. A copy passes on this very object, and JSON only the address."""

    tenant: Tenant
    owner: Owner | None = None
    crews_embedder: Any = None
    """For the copy of an agent, which may have no crew."""

    @classmethod
    def of(cls, tenant: Tenant, earlier: object = None, **changes: Any) -> TenantSpec:
        spec = cls(tenant.address)
        vars(spec).update(getattr(earlier, "__dict__", {}), tenant=tenant, **changes)
        return spec


@dataclass
class Binding:
    store: MemoryStore
    tenant: Tenant | None
    """None where the user passed a storage, and so chose the tenant and the embedder."""
    chosen_embedder: Embedder | None = None
    former_root: str | None = None
    """Where releases before 0.3.0 put what this Memory saved."""
    unsaved: Unsaved = field(default_factory=Unsaved)
    _owned: MemoryStore | None = None

    def usable_store(self) -> MemoryStore:
        if self.tenant:
            require_usable(self.tenant)
        require_user(self.tenant)
        return self.store

    def store_for(self, memory: Memory, scope: str | None = None) -> MemoryStore:
        """The store as one call sees it. An agent with no root scope must not reach into others' roots."""
        store, crew = self.usable_store(), active_crew()
        if not self.tenant or store.owner:
            return store
        if memory.root_scope:
            owner = Owner(None) if layout.segments(memory.root_scope) else None
        elif hiding_run() and not layout.segments(scope):
            owner = Owner.named(crew.name or "crew" if crew else "", shares=True)
        else:
            owner = None
        if owner is None:
            return store
        if (owned := self._owned) is None or owned.owner != owner:
            owned = self._owned = store.owned_by(owner)
        return owned

    def belong_to(self, memory: Memory, name: str) -> None:
        if self.tenant and self.store.owner != (owner := Owner.named(name)):
            self.store = self.store.owned_by(owner)
            memory.storage = TenantSpec.of(self.tenant, memory.storage, owner=owner)

    def embedder(self, memory: Memory, of_crew: Any = None) -> Embedder:
        """The first of the Memory's own, its crew's and the tenant's. It is chosen once."""
        if self.chosen_embedder is None:
            spec = memory.embedder
            if spec is None and self.tenant:
                of_crew = getattr(memory.storage, "crews_embedder", None) or of_crew
                spec = of_crew or default_embedder(self.tenant.config)
                memory.storage = TenantSpec.of(self.tenant, memory.storage, crews_embedder=of_crew)
            self.chosen_embedder = embedder_for(CREWAIS_EMBEDDER if spec is None else spec)
        return self.chosen_embedder

    def embedding_function(
        self, memory: Memory, are_queries: bool
    ) -> Callable[[list[str]], list[list[float]]]:
        embedder, store = self.embedder(memory), self.store
        return lambda input: run(embedder.embed(list(input), store.input_dim, are_queries))

    def mark(self, memory: Memory, again: bool = False) -> str | None:
        """Raise unless the embedder fits the server and the stored vectors. Return the mark for new ones."""
        models = self.store_for(memory).models
        return run(models.mark_for(self.embedder(memory), memory.root_scope, again))

    def check_before_run(self, memory: Memory, will_save: bool) -> None:
        must_raise = self.store.config.on_lost_save == "raise"
        try:
            if not run(self.usable_store().documents.server()).is_read_only and will_save:
                run(self.store.documents.check_writable())
        except WarmError as error:
            if must_raise and will_save:
                raise MemoryNotSaved(error) from error
            if must_raise:
                raise
        try:
            self.mark(memory, again=True)
        except WarmError as error:
            if must_raise or is_misconfiguration(error):
                raise


def is_misconfiguration(error: WarmError) -> bool:
    """It would spoil every save and recall, so no setting lets a run carry on."""
    codes = "wrong_embedder", "wrong_mask", "no_tenant", "no_user", "data_lost"
    return isinstance(error, EmbedderError | DimensionError) or error.code in codes
