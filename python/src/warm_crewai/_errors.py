"""The errors that the package raises, and how they get past CrewAI, which hides most."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from crewai.memory.storage.backend import EmbeddingDimensionMismatchError
from crewai.memory.types import MemoryRecord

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

    def __reduce__(self) -> tuple[Any, ...]:
        # The subclasses' constructors do not take the message.
        return Exception.__new__, (type(self),), vars(self) | {"args": self.args}


class EmbedderError(WarmError):
    """The embedder could not be built, or failed."""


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


class _FailedRun(WarmError):
    def __init__(self, summary: str, cause: Exception, output: Any) -> None:
        if isinstance(cause, WarmError):
            super().__init__(f"{summary}: {cause}", cause.status, cause.code)
        else:
            # Another's message may quote the text, and this one is logged.
            super().__init__(f"{summary}: {type(cause).__name__}")
        self.__cause__ = cause
        self.output = output


class MemoryNotSaved(_FailedRun):
    """Memories were lost, or would be if the run started.

    `output` is what the run would have returned, and `records` are the memories that are not stored.
    """

    def __init__(self, cause: Exception, records: Sequence[MemoryRecord] = (), output: Any = None) -> None:
        count = "1 memory was" if len(records) == 1 else f"{len(records)} memories were"
        super().__init__(f"{count} not saved" if records else "no memory can be saved", cause, output)
        self.records = list(records)


class MemoryNotRead(_FailedRun):
    """An agent worked without its memory or knowledge. `output` is what the run would have returned."""

    def __init__(self, cause: Exception, output: Any = None) -> None:
        super().__init__("an agent worked without its memory or knowledge", cause, output)


def reported(error: WarmError) -> WarmError:
    """Log an error on its way up: CrewAI hides a failed save, and shows a failed search as no memories."""
    log.error("%s", error)
    if (failures := _watched.get()) is not None:
        failures.append(error)
    return error


@contextmanager
def raising_reported_errors(unless: tuple[type[WarmError], ...] = ()) -> Iterator[None]:
    """Raise the first error reported in the block, even if CrewAI swallowed it or wrapped it in another."""
    failures: list[WarmError] = []
    try:
        with setting(_watched, failures):
            yield
    except Exception:
        if all(isinstance(each, unless) for each in failures):
            raise
    for failure in failures:
        if not isinstance(failure, unless):
            raise failure
