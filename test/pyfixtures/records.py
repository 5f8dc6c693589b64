"""Short ways to make and find memories on the two-dimensional server."""

import math
from datetime import datetime

from crewai.memory.types import MemoryRecord

NOON = datetime(2030, 1, 1, 12)
EAST = [1.0, 0.0]


def record(record_id, angle=0.0, **fields):
    """The greater the angle, up to pi, the lower `found` ranks it."""
    vector = [math.cos(angle), math.sin(angle)]
    defaults = {"content": record_id, "embedding": vector, "created_at": NOON, "last_accessed": NOON}
    return MemoryRecord(id=record_id, **(defaults | fields))


def found(storage, **filters):
    return [match.id for match, _ in storage.search(EAST, **filters)]


def logged(caplog):
    return [(each.levelname, each.getMessage()) for each in caplog.records if each.name == "warm_crewai"]
