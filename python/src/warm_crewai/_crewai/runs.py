"""What a run has failed to save or read. CrewAI only logs that, and returns as if all were well."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from crewai import Crew
from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory

from warm_crewai._client.config import WarmConfig
from warm_crewai._context import setting
from warm_crewai._errors import MemoryNotRead, MemoryNotSaved

T = TypeVar("T")


@dataclass(eq=False)
class Run:
    """One kickoff. Saves of its memories come from other threads, which only append."""

    owner: Any = None
    hides_errors: bool = False
    """A crew or an agent swallows what its memory raises. A flow's own code sees it."""
    is_over: bool = False
    saving: dict[int, Memory] = field(default_factory=dict)
    _lost: list[tuple[Exception, list[MemoryRecord]]] = field(default_factory=list)
    _failed_reads: list[Exception] = field(default_factory=list)

    def note_loss(self, config: WarmConfig, cause: Exception, records: list[MemoryRecord]) -> None:
        if config.on_lost_save == "raise":
            self._lost.append((cause, records))

    def note_failed_read(self, config: WarmConfig, cause: Exception) -> None:
        if config.on_lost_save == "raise" and self.hides_errors:
            self._failed_reads.append(cause)

    def wait_for_saves(self) -> None:
        """CrewAI does not wait for a lone agent's, nor for those of a Memory that it has rebuilt."""
        while self.saving:
            Memory.drain_writes(self.saving.popitem()[1])

    def checked(self, output: T) -> T:
        if lost := [self._lost.pop(0) for _ in range(len(self._lost))]:
            # CrewAI calls a failed tool several times.
            records = {(each.scope, each.source, each.content): each for _, some in lost for each in some}
            raise MemoryNotSaved(lost[0][0], list(records.values()), output)
        if self._failed_reads:
            raise MemoryNotRead(self._failed_reads[0], output)
        return output


_run: ContextVar[Run | None] = ContextVar("warm_crewai_run", default=None)
_crew: ContextVar[Crew | None] = ContextVar("warm_crewai_crew", default=None)


def current_run() -> Run | None:
    run = _run.get()
    return None if run is None or run.is_over else run


def hiding_run() -> Run | None:
    """The current run, if it would swallow an error that is raised here."""
    run = current_run()
    return run if run and run.hides_errors else None


def within(run: Run) -> AbstractContextManager[None]:
    return setting(_run, run)


def active_crew() -> Crew | None:
    """The crew that is being built or run, for which CrewAI may be building storage."""
    return _crew.get()


def acting_for(crew: Crew | None) -> AbstractContextManager[None]:
    return setting(_crew, crew)
