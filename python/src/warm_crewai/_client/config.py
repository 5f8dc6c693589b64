"""Where the server is and who is calling."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from warm_crewai._client.encoding import strict
from warm_crewai._errors import WarmError

SECRET_FIELDS = ("api_key", "zero_trust_key")


class MountedKey(str):
    """A key that knows its mount. The key does, not the config, so that replacing it forgets the mount."""

    directory: Path
    url: str


class Withheld(str):
    """The empty string that a pickle holds in place of a key."""


@dataclass(frozen=True, kw_only=True)
class WarmConfig:
    """The connection to one tenant of a warm-server."""

    url: str = "http://127.0.0.1:8080"
    api_key: str | None = field(default=None, repr=False)
    tenant_id: str | None = None
    collection: str | None = None
    """Keeps this client's records apart from others' in the tenant. It is no access boundary."""
    embedder: Any = field(default=None, repr=False, hash=False)
    """A function from a list of texts to their vectors, or what `Crew(embedder=...)` takes."""
    input_dim: int | None = None
    """If given, the server must have this dimension."""
    zero_trust_key: str | None = field(default=None, repr=False)
    """Shuffles each vector before it is sent. That is obfuscation, not encryption."""
    max_fetch: int = 100
    """The most results to ask for in one request."""
    overfetch: int = 5
    """Accepted for WARM's users. It has no effect, since the server filters before it ranks."""
    timeout: float = 30.0
    """Seconds to wait for one reply."""
    retry_for: float = 60.0
    """Seconds to keep trying while the server is unavailable, as when its pod restarts."""
    ca_cert: str | None = field(default=None, repr=False)
    """The CA to trust in place of the system's, as PEM text."""
    score: Literal["crewai", "warm"] = "crewai"
    """Whose scale the scores of a storage's `search` are on."""
    ranking: Literal["hybrid", "crewai"] = "hybrid"
    """Whether recall and knowledge queries rank by meaning and words together, or as CrewAI does."""
    on_lost_save: Literal["raise", "log"] = "raise"
    """Whether a run raises, or only logs, when it could not save or read."""
    embedder_provider: str | None = None
    embedder_model: str | None = None

    def __post_init__(self) -> None:
        _check_url(self.url)
        # These go into headers as they are.
        for name, value in (("api_key", self.api_key), ("tenant_id", self.tenant_id)):
            if value and not (value.isascii() and value.isprintable() and value == value.strip()):
                raise WarmError(f"{name} must be printable ASCII, with no space or newline at its ends")
        if self.collection is not None and (not self.collection or "/" in self.collection):
            raise WarmError("collection must not be empty or hold a /")
        strict(self.collection or "")
        if self.max_fetch < 1:
            raise WarmError("max_fetch must be at least 1")
        if not (self.timeout > 0 and self.retry_for >= 0):
            raise WarmError("timeout must be above 0, and retry_for 0 or more")
        if self.score not in ("crewai", "warm"):
            raise WarmError('score must be "crewai" or "warm"')
        if self.ranking not in ("hybrid", "crewai"):
            raise WarmError('ranking must be "hybrid" or "crewai"')
        if self.on_lost_save not in ("raise", "log"):
            raise WarmError('on_lost_save must be "raise" or "log"')

    # Copies would otherwise go through __getstate__, and lose the keys.
    def __copy__(self) -> WarmConfig:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> WarmConfig:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {name: Withheld() for name in SECRET_FIELDS if getattr(self, name)}

    @classmethod
    def from_env(cls) -> WarmConfig:
        """Read a tenant's Secret from the mount at `WARM_BINDING_DIR`, or without one from variables."""
        directory = os.environ.get("WARM_BINDING_DIR")
        config = cls._read(_Secret(Path(directory).absolute() if directory else None))
        # The operator does not know this key, so it is never in the mount.
        return replace(config, zero_trust_key=os.environ.get("WARM_ZERO_TRUST_KEY") or None)

    @classmethod
    def from_mount(cls, directory: str | os.PathLike[str]) -> WarmConfig:
        """Read a tenant's Secret from where it is mounted."""
        return cls._read(_Secret(Path(directory).absolute()))

    @classmethod
    def _read(cls, secret: _Secret) -> WarmConfig:
        return cls(
            url=secret.required("WARM_URL"),
            api_key=secret.key(),
            tenant_id=secret.text("WARM_TENANT_ID"),
            input_dim=secret.count("WARM_INPUT_DIM"),
            max_fetch=secret.count("WARM_MAX_FETCH") or cls.max_fetch,
            # What stands around a certificate is not read, so it may be in any encoding.
            ca_cert=secret.text("WARM_CA_CERT", errors="replace"),
            embedder_provider=secret.text("WARM_EMBEDDER_PROVIDER"),
            embedder_model=secret.text("WARM_EMBEDDER_MODEL"),
        )


def _check_url(url: str) -> None:
    try:
        parsed = urlsplit(url)
        _ = parsed.port
    except ValueError:
        # Its message may quote a password.
        raise WarmError("url is not valid: check its host and port") from None
    if parsed.scheme not in ("http", "https") or not parsed.hostname:
        raise WarmError("url must begin with http:// or https://, and name a host")
    if "@" in parsed.netloc:
        raise WarmError("url must not hold a user or password; the key goes in api_key")
    if "?" in url or "#" in url:
        raise WarmError("url must not hold a ? or a #")
    if not url.isprintable() or url != url.strip() or " " in parsed.netloc:
        raise WarmError("url is not valid: it holds a space or a control character")


@dataclass(frozen=True)
class _Secret:
    """A tenant's Secret, as files in a directory or else as variables."""

    directory: Path | None

    def text(self, name: str, errors: str = "strict") -> str | None:
        if self.directory is None:
            return os.environ.get(name, "").strip() or None
        path = self.directory / name
        try:
            return path.read_text(encoding="utf-8-sig", errors=errors).strip() or None
        except FileNotFoundError:
            return None
        except (OSError, UnicodeError) as error:
            raise WarmError(f"cannot read {path} as UTF-8 text: {error}") from None

    def required(self, name: str) -> str:
        if value := self.text(name):
            return value
        if self.directory:
            raise WarmError(f"{self.directory / name} is missing or empty; mount the tenant's Secret there")
        raise WarmError(
            f"{name} is not set; mount the tenant's Secret and set WARM_BINDING_DIR, or pass it with envFrom"
        )

    def count(self, name: str) -> int | None:
        value = self.text(name)
        if value is None:
            return None
        if not value.isdecimal() or int(value) < 1:
            raise WarmError(f"{name} must be a whole number above 0")
        return int(value)

    def key(self) -> str:
        key = self.required("WARM_API_KEY")
        if self.directory:
            key = MountedKey(key)
            key.directory, key.url = self.directory, self.required("WARM_URL")
        return key
