"""A list that the server gives one page at a time."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar, overload

T = TypeVar("T")


class Pages(Sequence[T]):
    """Fetches the first page at once, and each further one when an item of it is needed.

    `fetch` takes a cursor, which is empty for the first page. It returns a page, and the next cursor if any.
    """

    def __init__(self, fetch: Callable[[str], tuple[list[T], str | None]]) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._items, self._cursor = fetch("")

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> list[T]: ...

    def __getitem__(self, index: int | slice) -> T | list[T]:
        if not isinstance(index, slice):
            return self._at_least(index + 1 if index >= 0 else math.inf)[index]
        is_from_start = index.stop is not None and min(index.start or 0, index.stop, index.step or 1) >= 0
        return self._at_least(index.stop if is_from_start else math.inf)[index]

    def __len__(self) -> int:
        return len(self._at_least(math.inf))

    def __bool__(self) -> bool:
        return bool(self._at_least(1))

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, list | Pages) else NotImplemented

    def __repr__(self) -> str:
        shown = [*map(repr, self._items), *(["..."] if self._cursor else [])]
        return f"[{', '.join(shown)}]"

    def _at_least(self, count: float) -> list[T]:
        with self._lock:
            while self._cursor and len(self._items) < count:
                page, self._cursor = self._fetch(self._cursor)
                self._items += page
        return self._items
