"""What a server says of itself and of a key."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from warm_crewai._client.config import WarmConfig
from warm_crewai._errors import WarmError


@dataclass(frozen=True)
class Server:
    tenant: str
    dimension: int
    max_fetch: int
    max_batch: int
    scopes: tuple[str, ...] | None
    """What the key may do. A server before 0.3.0 does not say."""
    capabilities: tuple[str, ...] = ()

    @property
    def is_read_only(self) -> bool:
        return self.scopes is not None and "write" not in self.scopes

    @classmethod
    def from_info(cls, config: WarmConfig, info: Any) -> Server:
        dimension = info["input_dim"]
        if "tenant" not in info:
            raise WarmError(
                "warm-server is older than this package; set the CrewMemory's spec.image to a newer one"
            )
        if config.input_dim not in (None, dimension):
            raise WarmError(
                f"input_dim is {config.input_dim}, but the server has {dimension}; "
                "take the url and input_dim from the same Secret, or leave input_dim out"
            )
        max_fetch = min(info["max_top_k"], config.max_fetch)
        scopes = tuple(info["scopes"]) if "scopes" in info else None
        capabilities = tuple(info.get("capabilities", ()))
        return cls(info["tenant"], dimension, max_fetch, info["limits"]["batch"], scopes, capabilities)
