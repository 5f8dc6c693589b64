"""Which tenant the running code serves: that of the nearest `use` block, else that of `install`.

A context can be lost, as in a new thread, or outlive its block, as in a task that never ends.
Neither may fall back on some tenant, so once `use` has been called, code outside an open block has none.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from warm_crewai._client.config import SECRET_FIELDS, WarmConfig, Withheld
from warm_crewai._client.server import Server
from warm_crewai._errors import WarmError, reported

_HOW_TO_CARRY = (
    "build and run crews inside `with warm_crewai.use(config)`. A block does not reach a thread that "
    "you start, a task that outlives it, or a handler from a synchronous FastAPI dependency: open it "
    "in that thread, task or handler, or pass work on with contextvars.copy_context().run"
)


@dataclass(frozen=True)
class Tenant:
    """A config that `install` or `use` has tried."""

    config: WarmConfig
    server: Server
    is_default: bool
    """It came from `install`, so nobody chose it for the work at hand."""

    @property
    def address(self) -> str:
        return address(self.config)


@dataclass
class _Block:
    tenant: Tenant | None
    is_open: bool = True


@dataclass
class _Process:
    installed: Tenant | None = None
    used: set[str] = field(default_factory=set)
    """Up to two of the addresses that `use` has had, which is enough to tell one tenant from many."""


_process = _Process()
_block: ContextVar[_Block | None] = ContextVar("warm_crewai_block", default=None)


def current() -> Tenant | None:
    if (block := _block.get()) and block.is_open:
        return block.tenant
    return None if _process.used else _process.installed


def require_tenant(expected: str | None = None) -> Tenant:
    """Return the current tenant, which must have the expected address."""
    tenant = current()
    if tenant is None:
        raise reported(WarmError(f"there is no tenant here; {_HOW_TO_CARRY}", code="no_tenant"))
    if expected not in (None, tenant.address):
        raise reported(WarmError(f"this belongs to {expected}, and cannot be used with {tenant.address}"))
    return tenant


def require_usable(tenant: Tenant) -> None:
    """Refuse what was built for the installed tenant once the process also serves others.

    A crew at the top of a module would otherwise put every customer in that one tenant.
    """
    if tenant.is_default and _process.used - {tenant.address}:
        require_tenant(tenant.address)


def current_or_env() -> WarmConfig:
    return require_tenant().config if current() or _process.used else WarmConfig.from_env()


def set_default(tenant: Tenant) -> None:
    _process.installed = tenant


def note_use(config: WarmConfig) -> None:
    if len(_process.used) < 2:
        _process.used.add(address(config))


def forget_tenants() -> None:
    _process.installed, _process.used = None, set()


@contextmanager
def serving(tenant: Tenant) -> Iterator[None]:
    """The block of `use`. Contexts that were copied from it lose the tenant when it ends."""
    token = _block.set(block := _Block(tenant))
    try:
        yield
    finally:
        block.is_open = False
        # FastAPI enters and leaves a synchronous dependency in different contexts.
        with suppress(ValueError):
            _block.reset(token)


@contextmanager
def pinned(tenant: Tenant | None) -> Iterator[None]:
    """Serve a tenant, or else the current one, here and in all that starts here, such as a stream."""
    if tenant:
        require_usable(tenant)
        if (config := with_keys(tenant.config)) is not tenant.config:
            tenant = replace(tenant, config=config)
    token = _block.set(_Block(tenant or current()))
    try:
        yield
    finally:
        _block.reset(token)


def address(config: WarmConfig) -> str:
    """Name the place where a config keeps its records, with no key in the name."""
    server = config.url.partition("://")[2].rstrip("/")
    return f"warm://{config.tenant_id}@{server}" + (f"#{config.collection}" if config.collection else "")


def with_keys(config: WarmConfig) -> WarmConfig:
    """Give an unpickled config its keys back, if this process has them for the same tenant."""
    withheld = [name for name in SECRET_FIELDS if isinstance(getattr(config, name), Withheld)]
    if not withheld:
        return config
    if not config.tenant_id:
        raise WarmError("a pickled config holds no key, and with no tenant_id none can be chosen for it")
    try:
        # Any will do, since the key is taken only if it is for the same tenant.
        tenant = current() or _process.installed
        ours = tenant.config if tenant else WarmConfig.from_env()
    except WarmError:
        ours = config
    # A key with no tenant_id beside it is safe to try, as the server refuses it for another's tenant.
    is_same = ours.url.rstrip("/") == config.url.rstrip("/") and ours.tenant_id in (None, config.tenant_id)
    if is_same and all(getattr(ours, name) for name in withheld):
        return replace(config, **{name: getattr(ours, name) for name in withheld})
    raise WarmError(
        f"a pickle holds no {' or '.join(withheld)}; use it after install(), or inside use(), "
        f"of tenant {config.tenant_id} at {config.url}"
    )
