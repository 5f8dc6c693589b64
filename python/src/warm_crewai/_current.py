"""Which tenant the running code serves: that of the nearest `use` block, else that of `install`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace

from warm_crewai._config import SECRET_FIELDS, WarmConfig, Withheld
from warm_crewai._context import setting
from warm_crewai._errors import WarmError

_installed: WarmConfig | None = None
_used: ContextVar[WarmConfig | None] = ContextVar("warm_crewai_config", default=None)


def current() -> WarmConfig | None:
    return _used.get() or _installed


def current_or_env() -> WarmConfig:
    return current() or WarmConfig.from_env()


def serve_by_default(config: WarmConfig | None) -> None:
    global _installed
    _installed = config


def serving(config: WarmConfig | None) -> AbstractContextManager[None]:
    """With None, the tenant stays as it is."""
    return setting(_used, config or _used.get())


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
        ours = current_or_env()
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
