"""Which tenant the running code serves: that of the nearest `use` block, else that of `install`.

A context can be lost, as in a new thread, or outlive its block, as in a task that never ends.
Neither may fall back on some tenant, so once `use` has had a config, code outside an open block has none.
The same holds for end users: once `use` has had one, such code is not taken for the crew's own.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from warm_crewai._client.config import SECRET_FIELDS, WarmConfig, Withheld
from warm_crewai._client.origin import user_digest
from warm_crewai._client.server import Server
from warm_crewai._context import setting
from warm_crewai._errors import WarmError, reported

_HOW_TO_CARRY = (
    "build and run crews inside `with warm_crewai.use(config)`. A block does not reach a thread that "
    "you start, a task that outlives it, or a handler from a synchronous FastAPI dependency: open it "
    "in that thread, task or handler, or pass work on with contextvars.copy_context().run"
)
_HOW_TO_NAME = (
    "open `with warm_crewai.use(user=...)` in this thread, task or handler, or pass work on with "
    "contextvars.copy_context().run. For the crew's own memory, which every user recalls, "
    "open `with warm_crewai.use()`"
)


@dataclass(frozen=True)
class User:
    """An end user. Documents hold only the digest."""

    name: str = field(repr=False)
    digest: str

    @classmethod
    def named(cls, name: object) -> User:
        # None is what a request with no login gives, and must not mean the memory that everyone recalls.
        if not isinstance(name, str):
            raise WarmError(f"user must be a string, not {type(name).__name__}")
        return cls(name, user_digest(name))


@dataclass(frozen=True)
class Tenant:
    """A config that `install` or `use` has tried."""

    config: WarmConfig
    server: Server
    is_default: bool
    """It came from `install`, so nobody chose it for the work at hand."""
    is_for_user: bool = False
    """It came from a user's block, so what was built with it may hold that user's text."""

    @property
    def address(self) -> str:
        return address(self.config)

    def has_users_of(self, other: Tenant) -> bool:
        """The collections of a tenant have the same users. In another tenant, a name is someone else's."""
        return self.address.partition("#")[0] == other.address.partition("#")[0]


@dataclass(eq=False)
class _Block:
    tenant: Tenant | None
    user: User | None = None
    is_user_known: bool = True
    is_open: bool = True


@dataclass
class _Process:
    installed: Tenant | None = None
    used: set[str] = field(default_factory=set)
    """Up to two of the addresses that `use` has had, which is enough to tell one tenant from many."""
    has_users: bool = False
    users_blocks: set[_Block] = field(default_factory=set)
    """Those that are open."""


_process = _Process()
_block: ContextVar[_Block | None] = ContextVar("warm_crewai_block", default=None)


def current() -> Tenant | None:
    return _here().tenant


def current_user() -> User | None:
    """The user of the nearest block. Use `require_user` where None would mean the crew's own memory."""
    return _here().user


def current_digest() -> str | None:
    user = current_user()
    return user.digest if user else None


def has_users() -> bool:
    return _process.has_users


def require_user(tenant: Tenant | None = None) -> User | None:
    """Return the current user, or None for the crew's own work. `tenant` is that of the object in use."""
    if not (here := _here(tenant)).is_user_known:
        raise reported(
            WarmError(
                f"this process serves end users, and there is no telling whose work this is; {_HOW_TO_NAME}",
                code="no_user",
            )
        )
    return here.user


def _here(tenant: Tenant | None = None) -> _Block:
    """The open block, or what holds outside any. Ask once, since another thread may end it at any time."""
    if (block := _block.get()) and block.is_open:
        return block
    return _Block(None if _process.used else _process.installed, None, _is_crews_own_work(tenant))


def _is_crews_own_work(tenant: Tenant | None) -> bool:
    if tenant and tenant.is_for_user:
        return False
    if not _process.has_users:
        return True
    # Any other thread, and any task, may have been handed a user's work without its context.
    is_main = threading.current_thread() is threading.main_thread() and not asyncio._get_running_loop()
    return is_main and _block.get() is None and not _process.users_blocks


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
    if current_user() and not tenant.has_users_of(require_tenant()):
        require_tenant(tenant.address)


def enclosing_or_installed() -> Tenant:
    """A thread that has lost its block may take the installed tenant only if there is no other."""
    installed = _process.installed
    if current() is None and installed and _process.used <= {installed.address}:
        return installed
    return require_tenant()


def current_or_env() -> WarmConfig:
    return require_tenant().config if current() or _process.used else WarmConfig.from_env()


def set_default(tenant: Tenant) -> None:
    _process.installed = tenant


def note_use(config: WarmConfig) -> None:
    if len(_process.used) < 2:
        _process.used.add(address(config))


def note_user() -> None:
    _process.has_users = True


def forget_tenants() -> None:
    _process.installed, _process.used, _process.has_users = None, set(), False


@contextmanager
def serving(tenant: Tenant, user: User | None = None) -> Iterator[None]:
    """The block of `use`. Contexts that were copied from it lose the tenant when it ends."""
    token = _block.set(block := _Block(replace(tenant, is_for_user=user is not None), user))
    if user:
        _process.users_blocks.add(block)
    try:
        yield
    finally:
        block.is_open = False
        _process.users_blocks.discard(block)
        # FastAPI enters and leaves a synchronous dependency in different contexts.
        with suppress(ValueError):
            _block.reset(token)


def pinned(tenant: Tenant | None) -> AbstractContextManager[None]:
    """Serve a tenant, or else the current one, here and in all that starts here.

    The user stays the current one, even after the block that named it has ended.
    """
    return pinning(tenant)()


def pinning(tenant: Tenant | None = None) -> Callable[[], AbstractContextManager[None]]:
    """Return a way to do later, in any context, what `pinned` would do now."""
    if tenant:
        require_usable(tenant)
        if (config := with_keys(tenant.config)) is not tenant.config:
            tenant = replace(tenant, config=config)
    here = _here(tenant)
    block: _Block | None = _Block(tenant or here.tenant, here.user, here.is_user_known)
    return lambda: setting(_block, block)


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
