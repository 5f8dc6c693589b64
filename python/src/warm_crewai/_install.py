"""Makes warm-server the default storage, of a process or of a block."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from warm_crewai._client.config import WarmConfig
from warm_crewai._client.steps import Steps, arun, run
from warm_crewai._client.tenant import (
    Tenant,
    User,
    current_user,
    enclosing_or_installed,
    forget_tenants,
    note_use,
    note_user,
    require_tenant,
    serving,
    set_default,
    with_keys,
)
from warm_crewai._crewai.checkpoints import isolating_checkpoints
from warm_crewai._crewai.hooks import check_compatibility, hook_crewai, unhook_crewai
from warm_crewai._crewai.local import move_refused_storage, refuse_local_storage
from warm_crewai._errors import WarmError
from warm_crewai._storage.memory import MemoryStore
from warm_crewai._storage.views import CREWS_OWN

# Long enough for a new pod's network to come up, and short enough for a wrong URL to fail promptly.
CHECK_SECONDS = 5.0
# Not None, which may be passed by mistake.
_NOT_GIVEN: Any = object()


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


def use(config: WarmConfig = _NOT_GIVEN, *, user: str = _NOT_GIVEN) -> Block:
    """Choose a tenant, an end user or both, for one `with` or `async with` block.

    With a config it does as `install`, and from then on work outside a block raises. Without one, the
    tenant is the enclosing or the installed one. A user's memory is theirs alone. With neither argument,
    the block has no user, and works on the crew's own memory, which every user recalls.
    """
    if config is not _NOT_GIVEN and not isinstance(config, WarmConfig):
        raise WarmError(
            f"use takes a WarmConfig, not {type(config).__name__}; for a user, write use(user=...)"
        )
    return Block(None if config is _NOT_GIVEN else config, None if user is _NOT_GIVEN else User.named(user))


def uninstall() -> None:
    """Put CrewAI back as it was before `install` or `use`, as a test should."""
    unhook_crewai()
    forget_tenants()


class Block:
    def __init__(self, config: WarmConfig | None, user: User | None) -> None:
        self._config = config
        self._user = user
        self._exits: ExitStack | None = None

    def __enter__(self) -> None:
        tenant = self._begin()
        self._open(tenant if isinstance(tenant, Tenant) else run(tenant))

    def __exit__(self, *error: object) -> None:
        if self._exits:
            self._exits.close()

    async def __aenter__(self) -> None:
        tenant = self._begin()
        self._open(tenant if isinstance(tenant, Tenant) else await arun(tenant))

    async def __aexit__(self, *error: object) -> None:
        self.__exit__()

    def _begin(self) -> Tenant | Steps[Tenant]:
        """Return the tenant if it is known, and otherwise the steps that try it."""
        if self._exits:
            raise WarmError("call use() again for each block")
        self._exits = ExitStack()
        # First, so that code which carries on after a failed check gets neither the disk nor another's data.
        if self._user:
            note_user()
        if self._config is None:
            return enclosing_or_installed()
        note_use(self._config)
        check_compatibility()
        hook_crewai()
        store = MemoryStore(with_keys(self._config))
        # Held until the end, so that the block's storages use the connection of the check.
        self._exits.callback(store.close)
        return verified(store)

    def _open(self, tenant: Tenant) -> None:
        assert self._exits
        user = self._user
        # A function that opens its tenant's block must not publish the text of the user it is called for.
        if (
            self._config
            and not user
            and (user := current_user())
            and not tenant.has_users_of(require_tenant())
        ):
            raise WarmError(
                "this block is inside that of another tenant's user; name the user, as in "
                "use(config, user=...), or leave the user first, as in `with use(), use(config)`",
                code="no_user",
            )
        self._exits.enter_context(isolating_checkpoints(tenant.address, user))
        self._exits.enter_context(serving(tenant, user))


def verified(store: MemoryStore, is_default: bool = False) -> Steps[Tenant]:
    """Try a store's config, and complete it with the tenant and dimension that the server gave."""
    server = yield from store.documents.server(max_wait=CHECK_SECONDS)
    # With the usual timeouts, as this may have to wait for the tenant's store to load.
    yield from store.documents.through(CREWS_OWN).check_mask()
    return Tenant(
        replace(store.config, tenant_id=server.tenant, input_dim=server.dimension), server, is_default
    )
