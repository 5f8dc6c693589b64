"""Checks that CrewAI is still as the patches and subclasses expect.

A patch that no longer fits would not fail. CrewAI would bypass it, and a private record could be
merged into a public one. So every mismatch raises.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import crewai

from warm_crewai._crewai.patching import Patch
from warm_crewai._errors import WarmError

_MISSING = object()


@dataclass(frozen=True)
class Expected:
    """A member of one of CrewAI's classes that our code relies on."""

    owner: type
    name: str
    parameters: str | None = None
    """Their names after `self`, in order. More may follow only if this ends in `...`."""
    uses: str = ""
    """Attributes that the method must read, since that is where our code steps in."""


def require_compatible(patches: Iterable[Patch], expected: Iterable[Expected]) -> None:
    mismatches = [_mismatch(Expected(each.owner, each.name), each.is_async) for each in patches]
    mismatches += [_mismatch(each, None) for each in expected]
    if causes := list(dict.fromkeys(filter(None, mismatches))):
        raise WarmError(
            f"warm-crewai does not fit CrewAI {crewai.__version__}: {'; '.join(causes)}. "
            "Upgrade warm-crewai, or go back to an earlier CrewAI",
            code="crewai_misfit",
        )


def _mismatch(expected: Expected, is_async: bool | None) -> str | None:
    owner, name = expected.owner, expected.name
    member = next((vars(each)[name] for each in owner.__mro__ if name in vars(each)), _MISSING)
    if member is _MISSING:
        models = getattr(owner, "__pydantic_fields__", {}), getattr(owner, "__private_attributes__", {})
        cause = None if any(name in each for each in models) else "is missing"
    elif is_async is None and expected.parameters is None and not expected.uses:
        cause = "is missing" if member is None else None
    else:
        cause = _method_mismatch(member, expected, is_async)
    return cause and f"{owner.__name__}.{name} {cause}"


# `use` checks at every request of a service.
@lru_cache(maxsize=256)
def _method_mismatch(member: Any, expected: Expected, is_async: bool | None) -> str | None:
    function = inspect.unwrap(getattr(member, "__func__", member))
    if not inspect.isfunction(function):
        return "is not a method"
    if is_async is not None and inspect.iscoroutinefunction(function) != is_async:
        return "is no longer async" if is_async else "has become async"
    if expected.parameters is not None:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        given = [str(each.replace(annotation=each.empty, default=each.empty)) for each in parameters]
        wanted = expected.parameters.split()
        if (given[: len(wanted) - 1] != wanted[:-1]) if wanted[-1:] == ["..."] else (given != wanted):
            return f"takes ({', '.join(given)}), not ({', '.join(wanted)})"
    unused = [each for each in expected.uses.split() if each not in function.__code__.co_names]
    return f"no longer uses {' or '.join(unused)}" if unused else None
