"""Makes users take turns on a crew, an agent or a flow that they share.

CrewAI keeps a run's inputs, messages and outputs on those objects, so two runs at once would mix them.
"""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Iterator
from concurrent import futures
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from contextvars import ContextVar

from warm_crewai._client.tenant import current_digest
from warm_crewai._context import setting
from warm_crewai._crewai.leftovers import clearing, parts_of, require_same_user
from warm_crewai._errors import WarmError, reported

# Two runs whose tools each start the other's crew would otherwise wait forever.
_MAX_WAIT_SECONDS = 600.0

# By the id of each object in use.
_turns: dict[int, list[_Turn]] = {}
_lock = threading.Lock()
_enclosing: ContextVar[tuple[_Turn, ...]] = ContextVar("warm_crewai_turns", default=())


class _Turn:
    def __init__(self, owner: object, only_reads: bool) -> None:
        self._owner = owner
        self._only_reads = only_reads
        self._user = current_digest()
        self._thread = threading.get_ident()
        self._deadline = time.monotonic() + _MAX_WAIT_SECONDS
        self._parts: list[object] = []
        """Those that no enclosing turn has."""
        self.ended: futures.Future[None] = futures.Future()
        # So that a waiter which is cancelled cannot cancel it for the others.
        self.ended.set_running_or_notify_cancel()

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def try_to_begin(self, would_block: bool) -> _Turn | None:
        """Begin, or else return a turn to wait for."""
        parts, enclosing = parts_of(self._owner), _enclosing.get()
        require_same_user(parts)
        with _lock:
            self._parts = []
            for part in parts:
                others = _turns.get(id(part), [])
                if any(each in enclosing and each._user == self._user for each in others):
                    continue
                self._parts.append(part)
                if other := next(filter(self._conflicts_with, others), None):
                    is_stuck = other in enclosing or (would_block and other._thread == self._thread)
                    if is_stuck or self.seconds_left <= 0:
                        raise _busy(part)
                    return other
            for part in self._parts:
                _turns.setdefault(id(part), []).append(self)
        return None

    @contextmanager
    def holding(self) -> Iterator[None]:
        try:
            with (
                setting(_enclosing, (*_enclosing.get(), self)),
                nullcontext() if self._only_reads else clearing(self._owner, self._parts),
            ):
                yield
        finally:
            with _lock:
                for part in self._parts:
                    if others := [each for each in _turns.pop(id(part), []) if each is not self]:
                        _turns[id(part)] = others
            self.ended.set_result(None)

    def _conflicts_with(self, other: _Turn) -> bool:
        """Runs with no user do not wait for each other."""
        return bool(self._user or other._user) and not (self._only_reads and other._only_reads)


@contextmanager
def taking_turn(owner: object, only_reads: bool = False) -> Iterator[None]:
    turn = _Turn(owner, only_reads)
    while other := turn.try_to_begin(would_block=True):
        futures.wait([other.ended], turn.seconds_left)
    with turn.holding():
        yield


@asynccontextmanager
async def awaiting_turn(owner: object) -> AsyncIterator[None]:
    turn = _Turn(owner, only_reads=False)
    while other := turn.try_to_begin(would_block=False):
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(other.ended), turn.seconds_left)
    with turn.holding():
        yield


def _busy(part: object) -> WarmError:
    return reported(
        WarmError(
            f"this {type(part).__name__} is at work for another user, and this call cannot wait for it; "
            "build one for each request, or run copies of one that is itself never run",
            code="busy",
        )
    )


if hasattr(os, "register_at_fork"):
    # A child has none of the threads that would end these turns.
    os.register_at_fork(after_in_child=_turns.clear)
