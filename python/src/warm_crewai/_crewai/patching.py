"""Wrapping CrewAI's methods, and putting them back."""

from __future__ import annotations

import inspect
import threading
import types
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, TypeVar

T = TypeVar("T")
Method = Callable[..., Any]


@dataclass(frozen=True)
class Patch:
    owner: type
    name: str
    wrap: Callable[[Method], Method]
    reason: str
    is_async: bool = False


@dataclass
class _Applied:
    original: Any
    """None if the class only inherited the method."""
    replacement: Any = None
    is_active: bool = True


_applied: dict[tuple[type, str], _Applied] = {}
_lock = threading.Lock()


def apply(patches: Iterable[Patch]) -> None:
    """Apply those that are not in force."""
    with _lock:
        for patch in patches:
            applied = _applied.get((patch.owner, patch.name))
            if applied is None or vars(patch.owner).get(patch.name) is not applied.replacement:
                # Someone has replaced ours. Theirs may still call it, and it must not act twice.
                if applied:
                    applied.is_active = False
                _applied[patch.owner, patch.name] = _replace(patch)


def undo_all() -> None:
    with _lock:
        for (owner, name), applied in _applied.items():
            # Where another library has wrapped ours, it stays in place and does nothing.
            applied.is_active = False
            if vars(owner).get(name) is applied.replacement:
                if applied.original is None:
                    delattr(owner, name)
                else:
                    setattr(owner, name, applied.original)
        _applied.clear()


def _replace(patch: Patch) -> _Applied:
    member = inspect.getattr_static(patch.owner, patch.name)
    function = member.__func__ if isinstance(member, classmethod) else getattr(patch.owner, patch.name)
    applied, wrapped = _Applied(vars(patch.owner).get(patch.name)), patch.wrap(function)

    def blocking(*args: Any, **kwargs: Any) -> Any:
        return (wrapped if applied.is_active else function)(*args, **kwargs)

    async def awaitable(*args: Any, **kwargs: Any) -> Any:
        return await blocking(*args, **kwargs)

    replacement = wraps(function)(awaitable if patch.is_async else blocking)
    applied.replacement = classmethod(replacement) if isinstance(member, classmethod) else replacement
    setattr(patch.owner, patch.name, applied.replacement)
    return applied


def around(context: Callable[[Any], AbstractContextManager[None]]) -> Callable[[Method], Method]:
    """Make a blocking method run inside `with context(self)`."""

    def wrap(method: Method) -> Method:
        def wrapped(self: object, /, *args: Any, **kwargs: Any) -> Any:
            with context(self):
                return method(self, *args, **kwargs)

        return wrapped

    return wrap


def after(then: Callable[[Any], None]) -> Callable[[Method], Method]:
    """Make a blocking method call `then(self)` once it has succeeded."""

    def wrap(method: Method) -> Method:
        def wrapped(self: object, /, *args: Any, **kwargs: Any) -> Any:
            result = method(self, *args, **kwargs)
            then(self)
            return result

        return wrapped

    return wrap


def is_overridden(method: Method) -> bool:
    """Whether a user's subclass, proxy or decorator has taken the place of a method of this package."""
    return hasattr(method, "__wrapped__") or not str(method.__module__).startswith("warm_crewai.")


def with_subclasses(cls: type) -> list[type]:
    subclasses: list[type] = cls.__subclasses__()
    return [cls, *(each for subclass in subclasses for each in with_subclasses(subclass))]


@cache
def mixed(base: type, ours: type[T]) -> type[T]:
    """A class like `base`, with our subclass between a user's own overrides and CrewAI's class."""
    bases = (ours,) if issubclass(ours, base) else (base, ours)
    return types.new_class(base.__name__, bases, exec_body=lambda body: body.update(__module__=__name__))


def change_class(instance: object, cls: type) -> None:
    """CrewAI builds its own objects, so they can only be given a subclass afterwards."""
    object.__setattr__(instance, "__class__", cls)


def private_state(model: Any) -> dict[str, Any]:
    """Where to keep something on a model of CrewAI's. It would take an attribute for a field, and save it."""
    state: dict[str, Any] | None = getattr(model, "__pydantic_private__", None)
    return {} if state is None else state
