"""Keeps an event loop running while CrewAI waits for a storage.

Its async kickoffs recall, save knowledge and wait for saves with blocking calls, on the loop. So they
run in a greenlet, as SQLAlchemy's async sessions do, and such a call can await a thread from there.
The coroutine stays in its own task, so cancellation, timeouts and users' async tools work as before.
"""

from __future__ import annotations

import asyncio
import types
from collections.abc import Awaitable, Callable, Generator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from greenlet import getcurrent, greenlet

from warm_crewai._client.steps import in_thread
from warm_crewai._context import setting

T = TypeVar("T")

_may_yield: ContextVar[bool] = ContextVar("warm_crewai_may_yield", default=False)


class _Bridge(greenlet):
    pass


def is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def yielding_to_loop() -> AbstractContextManager[None]:
    """For CrewAI's own calls alone. A user's callback may hold a lock, which the next task would wait for."""
    return setting(_may_yield, True)


def without_blocking(work: Callable[[], T]) -> T:
    """Under `bridged` and `yielding_to_loop`, other tasks run meanwhile. Elsewhere it is a plain call."""
    return _wait_for(in_thread(work)) if _may_yield.get() and isinstance(getcurrent(), _Bridge) else work()


@types.coroutine
def bridged(awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
    bridge = _Bridge(lambda: _wait_for(awaitable))
    bridge.gr_context = getcurrent().gr_context
    result = bridge.switch()
    while not bridge.dead:
        try:
            sent = yield result
        except BaseException as error:
            result = bridge.throw(type(error), error, error.__traceback__)
        else:
            result = bridge.switch(sent)
    return cast(T, result)


def _wait_for(awaitable: Awaitable[T]) -> T:
    """Do what `await` does, handing each future to `bridged`, which hands it to the task."""
    outside, steps = cast(greenlet, getcurrent().parent), awaitable.__await__()
    resume: Callable[[Any], Any] = steps.send
    value = None
    while True:
        try:
            future = resume(value)
        except StopIteration as finished:
            return cast(T, finished.value)
        try:
            resume, value = steps.send, outside.switch(future)
        except BaseException as error:
            resume, value = steps.throw, error
