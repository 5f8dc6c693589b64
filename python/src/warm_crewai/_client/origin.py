"""The headers that tell the server which run a write belongs to, and what becomes of what it replaces."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Literal
from urllib.parse import quote

from warm_crewai._client.encoding import utf8
from warm_crewai._context import setting

History = Literal["keep", "skip"]
"""`keep` keeps what a write replaces or deletes. `skip` hides the write from runs and reverts."""

_MAX_LABEL_BYTES = 1024


class RunLabel:
    """What the server is told of one kickoff."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_over = False
        self._ids: dict[str | None, str] = {}

    def id_for(self, user: str | None) -> str:
        """A kickoff that writes for several users is a run for each, so that each can be forgotten alone."""
        return self._ids.setdefault(user, uuid.uuid4().hex)


_label: ContextVar[RunLabel | None] = ContextVar("warm_crewai_run_label", default=None)


@contextmanager
def in_a_run(name: str) -> Iterator[None]:
    """Start a run, unless this is part of one. Work that the block starts keeps its run after the end."""
    if (outer := _label.get()) and not outer.is_over:
        yield
        return
    with setting(_label, label := RunLabel(name)):
        try:
            yield
        finally:
            label.is_over = True


def in_no_run() -> AbstractContextManager[None]:
    return setting(_label, None)


def user_digest(user: str) -> str:
    """Stands for an end user, whose name may be any string. It is part of the stored format."""
    return hashlib.sha256(user.encode(errors="surrogatepass")).hexdigest()[:32]


def origin_headers(history: History | None, user: str | None) -> dict[str, str]:
    headers: dict[str, str] = {"Warm-History": history} if history else {}
    label = _label.get()
    if label is None or history == "skip":
        return headers
    headers |= {"Warm-Run": label.id_for(user), "Warm-Run-Name": _escaped(label.name)}
    if user is not None:
        headers |= {"Warm-Run-User": _escaped(user), "Warm-Run-User-Digest": user_digest(user)}
    return headers


def _escaped(name: str) -> str:
    return quote(utf8(name[:_MAX_LABEL_BYTES])[:_MAX_LABEL_BYTES].decode(errors="ignore"), safe="")
