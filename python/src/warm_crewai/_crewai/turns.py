"""Makes users take turns on a crew, an agent or a flow that they share.

CrewAI keeps a run's inputs, messages and outputs on those objects, so two runs at once would mix them.
"""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from crewai import Agent, Task

from warm_crewai._client.tenant import current_digest
from warm_crewai._context import setting
from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.leftovers import clearing, parts_of, require_same_user
from warm_crewai._crewai.patching import Method, Patch, around
from warm_crewai._crewai.streams import is_for_a_stream
from warm_crewai._errors import WarmError, reported

# A run that hangs would otherwise hold up every other user's thread for ever.
_MAX_WAIT_SECONDS = 600.0

# By the id of each object in use.
_turns: dict[int, list[_Turn]] = {}
# The turn that each waiting one waits for.
_waiting: dict[_Turn, _Turn] = {}
_lock = threading.Lock()
_enclosing: ContextVar[tuple[_Turn, ...]] = ContextVar("warm_crewai_turns", default=())


class _Turn:
    def __init__(self, owner: object, only_reads: bool) -> None:
        self._owner = owner
        self._only_reads = only_reads
        self._user = current_digest()
        self._thread = threading.get_ident()
        self._enclosing = _enclosing.get()
        self._is_stream = is_for_a_stream() and not self._enclosing
        self._holders: list[int | None] = [self._thread]
        """The thread of each piece of work that the turn lasts for. None is a thread of its own."""
        self._exits = ExitStack()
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
        parts = parts_of(self._owner)
        require_same_user(parts)
        with _lock:
            self._parts, lenders = [], set()
            for part in parts:
                others = _turns.get(id(part), [])
                if lender := next(filter(self._may_borrow_from, others), None):
                    lenders.add(lender)
                    continue
                self._parts.append(part)
                if other := next(filter(self._conflicts_with, others), None):
                    if not self._can_wait_for(other, would_block):
                        raise _busy(part)
                    _waiting[self] = other
                    return other
            for part in self._parts:
                _turns.setdefault(id(part), []).append(self)
            # An enclosing run that is cancelled must not hand on what this one still uses.
            for lender in lenders:
                lender._holders.append(self._thread)
                self._exits.callback(lender.release, self._thread)
        return None

    @contextmanager
    def waiting(self) -> Iterator[None]:
        try:
            yield
        finally:
            with _lock:
                _waiting.pop(self, None)

    @contextmanager
    def holding(self) -> Iterator[None]:
        self._exits.callback(self._end)
        try:
            if not self._only_reads:
                self._exits.enter_context(clearing(self._owner, self._parts))
            with setting(_enclosing, (*self._enclosing, self)):
                yield
        finally:
            self.release(self._thread)

    def extend(self, thread: int | None) -> bool:
        """Last until one more `release`. Return False if the turn is already over."""
        with _lock:
            if self._holders:
                self._holders.append(thread)
            return bool(self._holders)

    def release(self, thread: int | None) -> None:
        with _lock:
            self._holders.remove(thread)
            is_last = not self._holders
        if is_last:
            self._exits.close()

    def _end(self) -> None:
        with _lock:
            for part in self._parts:
                if others := [each for each in _turns.pop(id(part), []) if each is not self]:
                    _turns[id(part)] = others
        self.ended.set_result(None)

    def _may_borrow_from(self, other: _Turn) -> bool:
        return other in self._enclosing and other._user == self._user and bool(other._holders)

    def _can_wait_for(self, other: _Turn, would_block: bool) -> bool:
        # CrewAI turns `stream` off and on around a stream's run, so the next one would not run or not stream.
        if other._is_stream and other._owner is self._owner and not self._only_reads:
            return False
        if would_block and self._thread in other._holders:
            return False
        return self.seconds_left > 0 and not self._holds_up(other)

    def _holds_up(self, other: _Turn) -> bool:
        """Whether the other cannot end before this does, as when two runs' tools start each other's crews."""
        awaited = (each for waiter, each in _waiting.items() if other in waiter._enclosing)
        return other in self._enclosing or any(map(self._holds_up, awaited))

    def _conflicts_with(self, other: _Turn) -> bool:
        """Runs with no user do not wait for each other."""
        return bool(self._user or other._user) and not (self._only_reads and other._only_reads)


@contextmanager
def taking_turn(owner: object, only_reads: bool = False) -> Iterator[None]:
    turn = _Turn(owner, only_reads)
    while other := turn.try_to_begin(would_block=True):
        with turn.waiting():
            futures.wait([other.ended], turn.seconds_left)
    with turn.holding():
        yield


@asynccontextmanager
async def awaiting_turn(owner: object, only_reads: bool = False) -> AsyncIterator[None]:
    turn = _Turn(owner, only_reads)
    while other := turn.try_to_begin(would_block=False):
        with turn.waiting(), suppress(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(other.ended), turn.seconds_left)
    with turn.holding():
        yield


def _extend_turn(thread: int | None) -> Callable[[], None]:
    """Make the current turn last until the result is called."""
    turns = _enclosing.get()
    return partial(turns[-1].release, thread) if turns and turns[-1].extend(thread) else lambda: None


@contextmanager
def _extending_turn(_: object) -> Iterator[None]:
    release = _extend_turn(threading.get_ident())
    try:
        yield
    finally:
        release()


def _in_a_thread(start: Method) -> Method:
    def start_in_turn(task: Task, /, *args: Any, **kwargs: Any) -> Any:
        future, release = start(task, *args, **kwargs), _extend_turn(None)
        future.add_done_callback(lambda _: release())
        return future

    return start_in_turn


def _on_a_loop(execute: Method) -> Method:
    async def execute_in_turn(task: Task, /, *args: Any, **kwargs: Any) -> Any:
        with _extending_turn(task):
            return await execute(task, *args, **kwargs)

    return execute_in_turn


def _busy(part: object) -> WarmError:
    return reported(
        WarmError(
            f"this {type(part).__name__} is at work for another user, and this call cannot wait for it; "
            "build one for each request, or run copies of one that is itself never run",
            code="busy",
        )
    )


_GOES_ON = "it goes on after its run has failed or timed out, and writes on what the next user's run reads"
PATCHES = [
    Patch(Task, "execute_async", _in_a_thread, _GOES_ON),
    Patch(Task, "aexecute_sync", _on_a_loop, _GOES_ON, is_async=True),
    Patch(Agent, "_execute_without_timeout", around(_extending_turn), _GOES_ON),
]
EXPECTED = [Expected(Task, "execute_async", uses="Future")]

if hasattr(os, "register_at_fork"):
    # A child has none of the threads that would end these turns.
    os.register_at_fork(after_in_child=_turns.clear)
