"""Python's conditions in the server's filter language."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from warm_crewai._client.encoding import encode, repaired

T = TypeVar("T")
Filter = dict[str, Any]

# The most that the server takes in one list, page or patch.
MAX_ITEMS = 1000


def groups(items: Sequence[T], size: int = MAX_ITEMS) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def all_of(*filters: Filter) -> Filter:
    conditions = [each for each in filters if each]
    if len(conditions) > 1:
        return {"$and": conditions}
    return conditions[0] if conditions else {}


def any_of(*filters: Filter) -> Filter:
    return filters[0] if len(filters) == 1 else {"$or": list(filters)}


def among(key: str, values: Sequence[str]) -> Filter:
    """The key has one of the values, or is a list that holds one."""
    if len(values) <= MAX_ITEMS:
        return {key: {"$in": list(values)}}
    return {"$or": [among(key, group) for group in groups(values)]}


def has(key: str, is_there: bool = True) -> Filter:
    return {key: {"$exists": is_there}}


def equal_to(prefix: str, wanted: Mapping[str, Any] | None) -> Filter:
    """Holds where `metadata.get(key) == value` would, for each of the wanted."""
    return all_of(*(_equal(f"{prefix}{key}", value) for key, value in (wanted or {}).items()))


def _equal(key: str, value: Any) -> Filter:
    if json.loads(encode(value)) != repaired(value):
        return among(key, [])  # such as a tuple, which equals no list
    term = {key: {"$equiv": value}}
    return {"$or": [term, has(key, False)]} if value is None else term
