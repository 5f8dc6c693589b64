"""Where the server is and who is calling."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from warm_crewai._errors import WarmError


@dataclass(frozen=True, kw_only=True)
class WarmConfig:
    """The connection to one tenant of a warm-server."""

    url: str = "http://127.0.0.1:8080"
    api_key: str | None = field(default=None, repr=False)
    tenant_id: str | None = None
    collection: str | None = None
    """Keeps this client's records apart from others' in the tenant. It is no access boundary."""
    input_dim: int | None = None
    """If given, the server must have this dimension."""
    max_fetch: int = 100
    """The most results to ask for in one request."""
    timeout: float = 30.0
    """Seconds to wait for one reply."""
    retry_for: float = 60.0
    """Seconds to keep trying while the server is away, as when its pod restarts."""
    ca_cert: str | None = field(default=None, repr=False)
    """The CA to trust in place of the system's, as PEM text."""
    embedder_provider: str | None = None
    embedder_model: str | None = None

    def __post_init__(self) -> None:
        if not self.url.startswith(("http://", "https://")):
            raise WarmError("url must begin with http:// or https://")
        # Checked here because the HTTP library's error would quote the key.
        for name, value in (("api_key", self.api_key), ("tenant_id", self.tenant_id)):
            if value and not (value.isascii() and value.isprintable() and value == value.strip()):
                raise WarmError(f"{name} must be printable ASCII, with no space or newline at its ends")
        if self.collection is not None and (not self.collection or "/" in self.collection):
            raise WarmError("collection must not be empty or hold a /")
        if self.max_fetch < 1:
            raise WarmError("max_fetch must be at least 1")

    @classmethod
    def from_env(cls) -> WarmConfig:
        """Read a tenant's Secret from the mount at `WARM_BINDING_DIR`, or without one from variables."""
        return cls(
            url=_required("WARM_URL"),
            api_key=_required("WARM_API_KEY"),
            tenant_id=_setting("WARM_TENANT_ID"),
            input_dim=_count("WARM_INPUT_DIM"),
            max_fetch=_count("WARM_MAX_FETCH") or cls.max_fetch,
            ca_cert=_setting("WARM_CA_CERT"),
            embedder_provider=_setting("WARM_EMBEDDER_PROVIDER"),
            embedder_model=_setting("WARM_EMBEDDER_MODEL"),
        )


def _setting(name: str) -> str | None:
    directory = os.environ.get("WARM_BINDING_DIR")
    if not directory:
        return os.environ.get(name, "").strip() or None
    path = Path(directory, name)
    try:
        return path.read_text(encoding="utf-8-sig").strip() or None
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError) as error:
        raise WarmError(f"cannot read {path} as UTF-8 text: {error}") from None


def _required(name: str) -> str:
    if value := _setting(name):
        return value
    if directory := os.environ.get("WARM_BINDING_DIR"):
        raise WarmError(f"{Path(directory, name)} is missing or empty; mount the tenant's Secret there")
    raise WarmError(
        f"{name} is not set; mount the tenant's Secret and set WARM_BINDING_DIR, or pass it with envFrom"
    )


def _count(name: str) -> int | None:
    value = _setting(name)
    if value is None:
        return None
    if not value.isdecimal() or int(value) < 1:
        raise WarmError(f"{name} must be a whole number above 0")
    return int(value)
