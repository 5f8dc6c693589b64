"""Lets one piece of code serve both blocking and async callers.

An operation is a generator. It yields a `Step` wherever it must wait, and is sent the step's
result. `run` and `arun` do the waiting.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

from warm_crewai._errors import WarmError, reported

T = TypeVar("T")

_MAX_THREADS = 256


class Step(NamedTuple):
    blocking: Callable[[], Any]
    awaitable: Callable[[], Awaitable[Any]]


Steps = Generator[Step, Any, T]


def pause(seconds: float) -> Step:
    return Step(lambda: time.sleep(seconds), lambda: asyncio.sleep(seconds))


def off_the_loop(work: Callable[[], object]) -> Step:
    """For what blocks: a request, or an embedder."""
    return Step(work, lambda: in_thread(work))


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads(os.getpid()), copy_context().run, work)


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Not the loop's own pool, whose few threads an outage would take from the rest of the program.

    Threads are made as they are needed, and do not survive a fork.
    """
    return ThreadPoolExecutor(_MAX_THREADS, "warm-crewai")


def run(operation: Steps[T]) -> T:
    steps = _reporting(operation)
    resume: Callable[[Any], Step] = steps.send
    outcome = None
    while True:
        # Outside the handler below, or each later error would chain this one, whose message may hold text.
        try:
            step = resume(outcome)
        except StopIteration as finished:
            return cast(T, finished.value)
        try:
            resume, outcome = steps.send, step.blocking()
        except Exception as error:
            resume, outcome = steps.throw, error


async def arun(operation: Steps[T]) -> T:
    steps = _reporting(operation)
    resume: Callable[[Any], Step] = steps.send
    outcome = None
    while True:
        try:
            step = resume(outcome)
        except StopIteration as finished:
            return cast(T, finished.value)
        try:
            resume, outcome = steps.send, await step.awaitable()
        except Exception as error:
            resume, outcome = steps.throw, error


def _reporting(operation: Steps[T]) -> Steps[T]:
    try:
        return (yield from operation)
    except WarmError as error:
        reported(error)
        raise
