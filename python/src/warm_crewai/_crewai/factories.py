"""The storage that CrewAI gets through its public hooks, under `install` or `use`."""

from __future__ import annotations

from typing import Any

from warm_crewai._client.tenant import Tenant, require_tenant
from warm_crewai._crewai.adoption import tenant_for
from warm_crewai._crewai.storages import WarmKnowledgeStorage, WarmMemoryStorage
from warm_crewai._storage.default_embedder import default_embedder


class MemoryFactory:
    is_warm = True

    def __call__(self, spec: str) -> WarmMemoryStorage | None:
        tenant = tenant_for(spec)
        return memory_storage(tenant) if tenant else None


def memory_storage(tenant: Tenant) -> WarmMemoryStorage:
    return WarmMemoryStorage(tenant.config, server=tenant.server)


def knowledge_storage(
    embedder: Any, collection_name: str | None, tenant: Tenant | None = None
) -> WarmKnowledgeStorage:
    tenant = tenant or require_tenant()
    embedder = embedder or default_embedder(tenant.config)
    return WarmKnowledgeStorage(
        tenant.config, tenant=tenant, collection_name=collection_name, embedder=embedder
    )
