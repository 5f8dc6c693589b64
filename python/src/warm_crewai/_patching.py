"""Wrapping CrewAI's methods."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

Method = Callable[..., Any]

_MARK = "_warm_crewai_wrapped"


def patch(owner: type, name: str, wrap: Callable[[Method], Method]) -> None:
    """Replace a method, class method or property with `wrap` of its function, unless that is done."""
    member = inspect.getattr_static(owner, name)
    function = getattr(member, "fget", None) or getattr(member, "__func__", member)
    if not hasattr(function, _MARK):
        wrapped = wraps(function)(wrap(function))
        setattr(wrapped, _MARK, True)
        setattr(owner, name, wrapped if function is member else type(member)(wrapped))


def surround(owner: type, around: Callable[[Any], AbstractContextManager[None]], *names: str) -> None:
    """Make methods run inside `with around(self)`."""

    def wrap(method: Method) -> Method:
        def blocking(self: object, /, *args: Any, **kwargs: Any) -> Any:
            with around(self):
                return method(self, *args, **kwargs)

        async def awaitable(self: object, /, *args: Any, **kwargs: Any) -> Any:
            with around(self):
                return await method(self, *args, **kwargs)

        return awaitable if inspect.iscoroutinefunction(method) else blocking

    for name in names:
        patch(owner, name, wrap)
