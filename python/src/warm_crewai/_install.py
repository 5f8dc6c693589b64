"""Makes warm-server the default storage, of a process or of a block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from crewai.knowledge.storage.factory import set_knowledge_storage_factory
from crewai.memory.storage.factory import set_memory_storage_factory

from warm_crewai._checkpoints import apart_from_other_tenants, guard_checkpoints
from warm_crewai._config import WarmConfig
from warm_crewai._current import serve_by_default, serving, with_keys
from warm_crewai._factories import knowledge_storage, memory_storage
from warm_crewai._hooks import hook_crewai
from warm_crewai._memory import WarmMemoryStorage
from warm_crewai._steps import run

# Long enough for a new pod's network to come up, and short enough for a wrong URL to fail promptly.
_CHECK_SECONDS = 5.0


def install(config: WarmConfig | None = None) -> None:
    """Keep the memory and knowledge of every crew, agent and flow built from now on in the tenant.

    Without a config it reads the tenant's Secret, as `WarmConfig.from_env` does. It raises
    `WarmError` unless the server answers, accepts the key and has the expected dimension.
    """
    serve_by_default(verified(config or WarmConfig.from_env()))
    _redirect_crewai()


@contextmanager
def use(config: WarmConfig) -> Iterator[None]:
    """Do as `install` for one block, in this thread or task. With no `install`, building outside raises."""
    # First, so that code which carries on after a failed check does not get the local disk.
    _redirect_crewai()
    config = verified(config)
    with serving(config), apart_from_other_tenants(config):
        yield


def verified(config: WarmConfig) -> WarmConfig:
    """Try a config, and return it with the tenant and dimension that the server gave."""
    config = with_keys(config)
    documents = WarmMemoryStorage(config)._documents
    server = run(documents.server(patience=_CHECK_SECONDS))
    # With the usual patience, as this may have to wait for the tenant's store to load.
    run(documents.check_mask())
    return replace(config, tenant_id=server.tenant, input_dim=server.dimension)


def _redirect_crewai() -> None:
    set_memory_storage_factory(memory_storage)
    set_knowledge_storage_factory(knowledge_storage)
    hook_crewai()
    guard_checkpoints()
