"""The errors that the package raises, and how they get past CrewAI, which hides most."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from crewai.memory.storage.backend import EmbeddingDimensionMismatchError

from warm_crewai._context import setting

log = logging.getLogger("warm_crewai")

_watched: ContextVar[list[WarmError] | None] = ContextVar("warm_crewai_failures", default=None)


class WarmError(Exception):
    """A failure of configuration, connection or request.

    `status` and `code` are those of the server's reply, if there was one.
    """

    def __init__(self, message: str, status: int | None = None, code: str | None = None) -> None:
        Exception.__init__(self, message)
        self.status = status
        self.code = code


class DimensionError(WarmError, EmbeddingDimensionMismatchError):
    """A vector of the wrong length. CrewAI's own text advises a reset, which would not help here."""

    def __init__(self, stored_dim: int, new_dim: int, embedder: str = "the embedder") -> None:
        super().__init__(
            f"{embedder} gives {new_dim} dimensions, but the server takes {stored_dim}; "
            "use the embedder that the CrewMemory was made for, as in Crew(embedder=...), "
            "Memory(embedder=...) or WarmConfig(embedder=...)"
        )
        self.stored_dim = stored_dim
        self.new_dim = new_dim

    def __reduce__(self) -> tuple[type[DimensionError], tuple[int, int], dict[str, object]]:
        return DimensionError, (self.stored_dim, self.new_dim), {"args": self.args}


def reported(error: WarmError) -> WarmError:
    """Log an error on its way up: CrewAI hides a failed save, and shows a failed search as no memories."""
    log.error("%s", error)
    if (failures := _watched.get()) is not None:
        failures.append(error)
    return error


@contextmanager
def surfacing() -> Iterator[None]:
    """Raise the first error reported in the block, even if CrewAI swallowed it or wrapped it in another."""
    failures: list[WarmError] = []
    try:
        with setting(_watched, failures):
            yield
    except Exception:
        if not failures:
            raise
    if failures:
        raise failures[0]
