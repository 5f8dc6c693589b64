"""What a run has failed to save or read. CrewAI only logs that, and returns as if all were well."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from crewai import Crew
from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory

from warm_crewai._client.config import WarmConfig
from warm_crewai._client.transport import retrying_until
from warm_crewai._context import setting
from warm_crewai._errors import MemoryNotRead, MemoryNotSaved

T = TypeVar("T")


@dataclass(eq=False)
class Kickoff:
    """One kickoff. Saves of its memories come from other threads, which only append."""

    owner: Any = None
    hides_errors: bool = False
    """A crew or an agent swallows what its memory raises. A flow's own code sees it."""
    outer: Kickoff | None = None
    """The run that this one is part of, if that would swallow its error."""
    outputs: list[Any] | None = None
    """For a run of several copies of a crew, those of the copies that have ended."""
    is_over: bool = False
    interrupted: threading.Event = field(default_factory=threading.Event)
    saving: dict[int, Memory] = field(default_factory=dict)
    _lost: list[tuple[Exception, list[MemoryRecord]]] = field(default_factory=list)
    _failed_reads: list[Exception] = field(default_factory=list)

    def __deepcopy__(self, memo: dict[int, object]) -> Kickoff:
        return Kickoff()

    def note_error(self, error: BaseException | None) -> None:
        """After Ctrl-C or a cancellation, the run's saves do not wait out an outage."""
        if isinstance(error, KeyboardInterrupt | SystemExit | asyncio.CancelledError):
            self.interrupted.set()

    def note_save(self, memory: Memory) -> None:
        note_saving(memory)
        if self.owner is not None:
            self.saving[id(memory)] = memory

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
        """Raise for what was lost, unless the outer run can: a crew would swallow an error of its tool."""
        if self.pass_to_outer_run():
            if self.outer and self.outer.outputs is not None:
                self.outer.outputs.append(output)
        elif lost := [self._lost.pop(0) for _ in range(len(self._lost))]:
            # CrewAI calls a failed tool several times.
            records = {(each.scope, each.source, each.content): each for _, some in lost for each in some}
            raise MemoryNotSaved(lost[0][0], list(records.values()), output)
        elif self._failed_reads:
            raise MemoryNotRead(self._failed_reads[0], output)
        return output

    def pass_to_outer_run(self) -> bool:
        if self.outer is None or self.outer.is_over:
            return False
        self.outer._lost += self._lost
        self.outer._failed_reads += self._failed_reads
        return True


_run: ContextVar[Kickoff | None] = ContextVar("warm_crewai_run", default=None)
_crew: ContextVar[tuple[Crew | None, bool]] = ContextVar("warm_crewai_crew", default=(None, False))
_saving: WeakValueDictionary[int, Memory] = WeakValueDictionary()


def current_run() -> Kickoff | None:
    run = _run.get()
    return None if run is None or run.is_over else run


def hiding_run() -> Kickoff | None:
    """The current run, if it would swallow an error that is raised here."""
    run = current_run()
    return run if run and run.hides_errors else None


@contextmanager
def within(run: Kickoff) -> Iterator[None]:
    with setting(_run, run), retrying_until(run.interrupted):
        try:
            yield
        except BaseException as error:
            run.note_error(error)
            run.pass_to_outer_run()
            raise
        finally:
            run.is_over = True


def active_crew() -> Crew | None:
    """The crew that is being built or run, for which CrewAI may be building storage."""
    return _crew.get()[0]


def is_building_crew() -> bool:
    return _crew.get()[1]


def acting_for(crew: Crew | None, is_building: bool = False) -> AbstractContextManager[None]:
    return setting(_crew, (crew, is_building))


def note_saving(memory: Memory) -> None:
    _saving[id(memory)] = memory


def saving_memories() -> list[Memory]:
    """Those that have begun a save in this process."""
    # Unlike `values`, this is safe while other threads add to it.
    return [memory for reference in _saving.valuerefs() if (memory := reference()) is not None]


def _finish_saves() -> None:
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for memory in saving_memories():
            Memory.drain_writes(memory)


# A save needs thread pools, which `atexit` finds shut down. CrewAI then drops the save without a word.
threading._register_atexit(_finish_saves)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    # A child has none of its parent's threads, and would wait for their saves forever.
    os.register_at_fork(after_in_child=_saving.clear)
