"""Remembers when a tenant's outage began, so that each call does not wait out the whole of it again."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

# Longer than a crew spends between two calls. A failure after a longer silence is a new outage.
_FORGET_AFTER_SECONDS = 600.0

Place = tuple[str, str | None]
"""A URL and a tenant."""


class _Outage(NamedTuple):
    began: float
    last_seen: float
    status: int | None


_outages: dict[Place, _Outage] = {}


def began(place: Place) -> float:
    """When the present outage began, or infinity if there is none."""
    known = _outages.get(place)
    return known.began if known and time.monotonic() - known.last_seen < _FORGET_AFTER_SECONDS else math.inf


def note_failure(place: Place, attempted: float, status: int | None) -> None:
    """`attempted` is when the attempt started, and `status` is None if it had no reply."""
    start, known = min(began(place), attempted), _outages.get(place)
    # A server that was silent, and now answers "not ready", is coming back. That is worth a new wait.
    if known and known.status is None and status is not None:
        start = attempted
    _outages[place] = _Outage(start, time.monotonic(), status)


def note_reply(place: Place) -> None:
    _outages.pop(place, None)
