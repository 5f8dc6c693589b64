"""The losses of saves that no run made, until `drain_writes` raises for them."""

from __future__ import annotations

import threading

from crewai.memory.types import MemoryRecord

from warm_crewai._client.config import WarmConfig
from warm_crewai._client.tenant import current_digest
from warm_crewai._errors import MemoryNotSaved

_lock = threading.Lock()


class Unsaved:
    """Keeps users apart: a caller who saves an error's records again would make them its own."""

    def __init__(self) -> None:
        self._by_user: dict[str | None, tuple[Exception, list[MemoryRecord]]] = {}

    def __deepcopy__(self, memo: dict[int, object]) -> Unsaved:
        return Unsaved()

    def note_loss(self, config: WarmConfig, cause: Exception, records: list[MemoryRecord]) -> None:
        if config.on_lost_save == "raise":
            with _lock:
                self._by_user.setdefault(current_digest(), (cause, []))[1].extend(records)

    def forget(self, digest: str) -> None:
        """A caller who got a forgotten user's records would save them again."""
        with _lock:
            self._by_user.pop(digest, None)

    def check(self) -> None:
        """Raise for the current user's losses. With no user, raise for anyone's, without users' records."""
        digest = current_digest()
        with _lock:
            lost = self._by_user.pop(digest, None)
            if digest is None and self._by_user:
                lost = lost or (self._by_user.popitem()[1][0], [])
                self._by_user.clear()
        if lost:
            cause, records = lost
            unique = {(each.scope, each.source, each.content): each for each in records}
            raise MemoryNotSaved(cause, list(unique.values()))
