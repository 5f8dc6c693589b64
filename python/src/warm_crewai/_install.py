"""Makes warm-server the default storage, of a process or of a block."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from warm_crewai._client.config import WarmConfig
from warm_crewai._client.steps import Steps, arun, run
from warm_crewai._client.tenant import Tenant, forget_tenants, note_use, serving, set_default, with_keys
from warm_crewai._crewai.checkpoints import isolating_checkpoints
from warm_crewai._crewai.hooks import check_compatibility, hook_crewai, unhook_crewai
from warm_crewai._crewai.local import move_refused_storage, refuse_local_storage
from warm_crewai._errors import WarmError
from warm_crewai._storage.memory import MemoryStore

# Long enough for a new pod's network to come up, and short enough for a wrong URL to fail promptly.
CHECK_SECONDS = 5.0


def install(config: WarmConfig | None = None) -> None:
    """Keep the memory and knowledge of every crew, agent and flow in the tenant.

    Without a config it reads the tenant's Secret, as `WarmConfig.from_env` does. It raises
    `WarmError` unless CrewAI fits, and the server answers, accepts the key and has the expected dimension.
    """
    check_compatibility()
    try:
        tenant = run(verified(MemoryStore(with_keys(config or WarmConfig.from_env())), is_default=True))
    except WarmError:
        # CrewAI's commands swallow this error, and would go on to reset the local disk.
        refuse_local_storage()
        raise
    set_default(tenant)
    hook_crewai()
    move_refused_storage(tenant)


def use(config: WarmConfig) -> Block:
    """Do as `install` for one `with` or `async with` block. From then on, work outside a block raises."""
    if not isinstance(config, WarmConfig):
        raise WarmError(f"use takes a WarmConfig, not {type(config).__name__}")
    return Block(config)


def uninstall() -> None:
    """Put CrewAI back as it was before `install` or `use`, as a test should."""
    unhook_crewai()
    forget_tenants()


class Block:
    def __init__(self, config: WarmConfig) -> None:
        self._config = config
        self._exits: ExitStack | None = None

    def __enter__(self) -> None:
        store = self._begin()
        self._open(store, run(verified(store)))

    def __exit__(self, *error: object) -> None:
        if self._exits:
            self._exits.close()

    async def __aenter__(self) -> None:
        store = self._begin()
        self._open(store, await arun(verified(store)))

    async def __aexit__(self, *error: object) -> None:
        self.__exit__()

    def _begin(self) -> MemoryStore:
        if self._exits:
            raise WarmError("call use() again for each block")
        self._exits = ExitStack()
        # First, so that code which carries on after a failed check gets neither the disk nor another tenant.
        note_use(self._config)
        check_compatibility()
        hook_crewai()
        return MemoryStore(with_keys(self._config))

    def _open(self, store: MemoryStore, tenant: Tenant) -> None:
        assert self._exits
        # Held until the end, so that the block's storages use the connection of the check.
        self._exits.callback(store.close)
        self._exits.enter_context(serving(tenant))
        self._exits.enter_context(isolating_checkpoints(tenant.address))


def verified(store: MemoryStore, is_default: bool = False) -> Steps[Tenant]:
    """Try a store's config, and complete it with the tenant and dimension that the server gave."""
    server = yield from store.documents.server(max_wait=CHECK_SECONDS)
    # With the usual timeouts, as this may have to wait for the tenant's store to load.
    yield from store.documents.check_mask()
    return Tenant(
        replace(store.config, tenant_id=server.tenant, input_dim=server.dimension), server, is_default
    )
