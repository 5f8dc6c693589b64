"""Whose documents a request may read and change.

A user's documents have other keys in place of the collection's. So a filter that names no user selects
none of them, even that of a client which knows nothing of users.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Literal, NamedTuple

from warm_crewai._client.tenant import User, require_user
from warm_crewai._context import setting
from warm_crewai._storage.documents import COLLECTION, USER_COLLECTION, place_marks, wire_id
from warm_crewai._storage.filters import Filter, any_of

Reads = Literal["own", "own and crew's", "everyone's"]

_reads: ContextVar[Reads] = ContextVar("warm_crewai_reads", default="own and crew's")


class View(NamedTuple):
    """It changes only the documents of its user. With no user, those are the crew's own."""

    user: User | None = None
    reads: Reads = "own"

    @classmethod
    def current(cls) -> View:
        return cls(require_user(), _reads.get())

    @property
    def digest(self) -> str | None:
        return self.user.digest if self.user else None

    @property
    def name(self) -> str | None:
        return self.user.name if self.user else None

    def writable(self, collection: str) -> Filter:
        return place_marks(collection, self.digest)

    def readable(self, collection: str) -> Filter:
        if self.reads == "everyone's":
            return any_of({USER_COLLECTION: collection}, {COLLECTION: collection})
        return any_of(*[place_marks(collection, each) for each in self._readable_users])

    def wire_ids(self, collection: str, record_ids: Sequence[str]) -> list[str]:
        """Those that the records may have, if this view has read them."""
        return [wire_id(collection, each, user) for user in self._readable_users for each in record_ids]

    @property
    def _readable_users(self) -> list[str | None]:
        return [self.digest, None] if self.user and self.reads != "own" else [self.digest]


CREWS_OWN = View()
EVERYONES = View(None, "everyone's")


def reading_only_own() -> AbstractContextManager[None]:
    """In this block, a user does not see the crew's own documents."""
    own: Reads = "own"
    return setting(_reads, own)
