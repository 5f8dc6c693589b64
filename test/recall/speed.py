"""The time and the requests of one deep recall over many scopes, without the LLM's or the embedder's time."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from typing import Literal

from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory

from peers import backends, datasets, records, server, wordnet
from peers.datasets import Dataset
from peers.engine import Engine
from peers.machine import announce, scratch
from peers.parts import lance
from peers.report import duration, table, times
from peers.timing import Contender, Sample, alternate
from recall import scripted
from recall.figures import COLUMNS, DEFAULT, OURS
from warm_crewai import WarmMemoryStorage, uninstall, use

SCOPES = 20
RECALLS, LANCE_RECALLS = 500, 10
WARM_UPS = 100
LIMIT = 5
GLOSSES_PER_MEMORY = 3
# CrewAI asks the LLM about a question of 200 characters or more.
QUESTION_LENGTHS = range(40, 200)
# With older memories, CrewAI's own ranking would lack confidence, and search every scope a second time.
BETWEEN_MEMORIES = timedelta(seconds=10)


class Workload:
    """Synthetic vectors with English texts, so that BM25 meets words as common and as rare as real ones."""

    def __init__(self, size: int) -> None:
        glosses = wordnet.shuffled_glosses()
        held_out = [each for each in glosses[datasets.RECORDS :] if len(each) in QUESTION_LENGTHS]
        stored, chance = glosses[: datasets.RECORDS], random.Random(0)
        texts = [". ".join(chance.sample(stored, GLOSSES_PER_MEMORY)) for _ in range(size)]
        self.data = replace(datasets.load(datasets.SYNTHETIC_1536, size, RECALLS), texts=texts)
        self.questions, self.warm_ups = held_out[:RECALLS], held_out[RECALLS : RECALLS + WARM_UPS]
        self._vectors = dict(zip(texts, self.data.vectors, strict=True))
        self._vectors |= zip(self.questions, self.data.queries, strict=True)
        self._vectors |= zip(self.warm_ups, self.data.spares, strict=False)

    def embed(self, texts: list[str]) -> list[list[float]]:
        """The one text that it does not know is the package's probe of the embedder."""
        return [self._vectors.get(text, self.data.spares[-1]).tolist() for text in texts]


@dataclass
class Recalls:
    """One Memory's turns in the race."""

    name: str
    memory: Memory
    workload: Workload
    calls: int
    engine: Engine | None = None
    requests: list[int] = field(default_factory=list)

    def contender(self) -> Contender:
        for question in self.workload.warm_ups[: self.calls // 5]:
            self.memory.recall(question, limit=LIMIT)
        return Contender(self._run, self.calls)

    def _run(self, numbers: range, sample: Sample) -> None:
        before = self.engine.requests_answered() if self.engine else 0
        for number in numbers:
            sample.time(self.memory.recall, self.workload.questions[number], limit=LIMIT)
            # CrewAI hides a failed search, which must not pass for a fast one.
            if len(sample.answers.pop()) != LIMIT:
                raise RuntimeError(f"{self.name} recalled too little")
        if self.engine:
            self.requests.append(self.engine.requests_answered() - before)

    def cells(self, sample: Sample, ours: Sample) -> list[str]:
        requests = f"{sum(self.requests) / self.calls:.1f}" if self.engine else ""
        ratio = "" if sample is ours else times(sample.median / ours.median)
        return [self.name, f"{self.calls:,}", requests, duration(sample.median), ratio]


def measure(size: int, with_default_store: bool) -> str:
    workload = Workload(size)
    with ExitStack() as stack:
        ours = stack.enter_context(server.empty(workload.data))
        stack.callback(uninstall)
        _load(workload.data, ours.storage, server.BATCH)
        racers = [
            Recalls(COLUMNS[OURS], _memory(ours, workload, "hybrid"), workload, RECALLS, ours),
            Recalls('with `ranking="crewai"`', _memory(ours, workload, "crewai"), workload, RECALLS, ours),
        ]
        if with_default_store:
            storage = LanceDBStorage(stack.enter_context(scratch()))
            _load(workload.data, storage, lance.BATCH)
            storage.optimize()
            memory = scripted.memory(storage=storage, embedder=workload.embed)
            racers.append(Recalls(COLUMNS[DEFAULT], memory, workload, LANCE_RECALLS))
        announce("timing deep recalls")
        samples = alternate(*(racer.contender() for racer in racers))
    title = f"One deep recall, {SCOPES} scopes, {size:,} × {workload.data.dimension:,}"
    rows = [racer.cells(sample, samples[0]) for racer, sample in zip(racers, samples, strict=True)]
    return table([title, "Recalls", "Requests for each", "Median", "Times as long"], rows)


def _memory(engine: Engine, workload: Workload, ranking: Literal["hybrid", "crewai"]) -> Memory:
    with use(replace(engine.storage.config, embedder=workload.embed, ranking=ranking)):
        return scripted.memory()


def _load(data: Dataset, storage: WarmMemoryStorage | LanceDBStorage, batch_size: int) -> None:
    announce(f"{data}: loading {type(storage).__name__}")
    for batch in _batches(data, batch_size):
        storage.save(batch)
    backends.require_all(data, storage.count())


def _batches(data: Dataset, size: int) -> Iterator[list[MemoryRecord]]:
    oldest = datetime.now(timezone.utc).replace(tzinfo=None) - len(data) * BETWEEN_MEMORIES
    for number, batch in enumerate(records.batches(data, size)):
        for row, record in enumerate(batch, number * size):
            record.scope = f"/topic-{row % SCOPES}"
            record.created_at = record.last_accessed = oldest + row * BETWEEN_MEMORIES
        yield batch
