"""The MemoryRecord of each row of a set, and the filters that pass known shares of them."""

import hashlib
import random
import string
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

import numpy as np
from crewai.memory.types import MemoryRecord
from numpy.typing import NDArray

from peers.datasets import Dataset
from peers.vectors import Vectors

SCOPES = CATEGORIES = 10
TEXT_BYTES = 250
FIRST_MOMENT = datetime(2026, 1, 1)
BETWEEN_RECORDS = timedelta(seconds=1, microseconds=1009)


@dataclass(frozen=True)
class Filter:
    """Rows are in random order, so passing every nth says nothing about their vectors."""

    name: str
    every: int
    scope_prefix: str | None = None
    categories: list[str] | None = None

    def passes(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.equal(rows % self.every, 0)


def scope_of(row: int) -> str:
    return f"/crew/agent-{row % SCOPES}"


def category_of(row: int) -> str:
    return f"subject-{row // SCOPES % CATEGORIES}"


UNFILTERED = Filter("unfiltered", 1)
FILTERS = (
    UNFILTERED,
    Filter("10%", SCOPES, scope_of(0)),
    Filter("1%", SCOPES * CATEGORIES, scope_of(0), [category_of(0)]),
)


def id_of(row: int) -> str:
    return str(uuid.UUID(bytes=hashlib.blake2b(b"%d" % row, digest_size=16).digest(), version=4))


def text_of(row: int) -> str:
    start = row * 7919 % (len(_prose()) - TEXT_BYTES)
    return _prose()[start : start + TEXT_BYTES]


def record(row: int, vector: Vectors, text: str | None = None) -> MemoryRecord:
    moment = FIRST_MOMENT + row * BETWEEN_RECORDS
    return MemoryRecord(
        id=id_of(row),
        content=text or text_of(row),
        scope=scope_of(row),
        categories=[category_of(row)],
        created_at=moment,
        last_accessed=moment,
        embedding=vector.tolist(),
    )


def batches(data: Dataset, size: int) -> Iterator[list[MemoryRecord]]:
    for start in range(0, len(data), size):
        rows = range(start, min(start + size, len(data)))
        yield [record(row, data.vectors[row], data.texts[row] if data.texts else None) for row in rows]


def later_record(data: Dataset, number: int) -> MemoryRecord:
    return record(len(data) + number, data.spares[number % len(data.spares)])


def rows_of(data: Dataset, answers: Iterable[Iterable[str]]) -> list[list[int]]:
    """A record written after the set was loaded is left out, and so counts as a miss."""
    rows = _rows_by_id(len(data))
    return [[rows[found] for found in ids if found in rows] for ids in answers]


@cache
def _rows_by_id(count: int) -> dict[str, int]:
    return {id_of(row): row for row in range(count)}


@cache
def _prose() -> str:
    dice = random.Random(0)
    words = ["".join(dice.choices(string.ascii_lowercase, k=dice.randint(2, 9))) for _ in range(5000)]
    return " ".join(dice.choices(words, k=200_000))
