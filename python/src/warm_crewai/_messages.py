"""A request and its response, whichever library carries them."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(slots=True)
class Request:
    method: str
    route: str
    headers: dict[str, str] = field(repr=False)
    body: Sequence[bytes] = field(repr=False)
    """In parts, so that a batch's megabytes need not be copied into one."""
    timeout: float

    @property
    def connect_timeout(self) -> float:
        """A pod that has gone may drop a connection attempt without a word."""
        return min(self.timeout, 5.0)


@dataclass(slots=True)
class Response:
    status_code: int
    retry_after: str
    content: bytes = field(repr=False)
