"""Keeps a stream to the user who asked for it. CrewAI starts its run in the context of its first reader."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager, aclosing, closing
from contextvars import ContextVar
from typing import Any

from crewai.types.streaming import StreamingOutputBase, StreamSessionBase

from warm_crewai._client.tenant import has_users, pinning
from warm_crewai._context import setting
from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.patching import Patch, after

Pin = Callable[[], AbstractContextManager[None]]
_END = object()
_is_for_a_stream: ContextVar[bool] = ContextVar("warm_crewai_is_for_a_stream", default=False)


def is_for_a_stream() -> bool:
    return _is_for_a_stream.get()


def _keep_user(stream: Any) -> None:
    if not has_users():
        return
    if isinstance(stream._sync_iterator, Generator):
        stream._sync_iterator = _read(stream._sync_iterator, pinning())
    if isinstance(stream._async_iterator, AsyncGenerator):
        stream._async_iterator = _aread(stream._async_iterator, pinning())


def _read(chunks: Generator[Any, None, None], pin: Pin) -> Generator[Any, None, None]:
    with closing(chunks):
        with pin(), setting(_is_for_a_stream, True):
            first = next(chunks, _END)
        if first is not _END:
            yield first
            yield from chunks


async def _aread(chunks: AsyncGenerator[Any, None], pin: Pin) -> AsyncGenerator[Any, None]:
    async with aclosing(chunks):
        with pin(), setting(_is_for_a_stream, True):
            first = await anext(chunks, _END)
        if first is not _END:
            yield first
            async for chunk in chunks:
                yield chunk


_STREAMS = StreamingOutputBase, StreamSessionBase
PATCHES = [Patch(each, "__init__", after(_keep_user), "it would run for its reader") for each in _STREAMS]
EXPECTED = [Expected(each, "__init__", uses="_sync_iterator _async_iterator") for each in _STREAMS]
