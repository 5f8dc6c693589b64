"""The time that a real Memory spends in its storage during one remember."""

import json
import time
from collections import defaultdict
from typing import Any

from crewai.events.event_listener import event_listener
from crewai.llms.base_llm import BaseLLM
from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory

from peers import records
from peers.datasets import Dataset
from peers.timing import Contender, Sample
from warm_crewai import WarmMemoryStorage


class ScriptedLLM(BaseLLM):
    """Files every memory in one place, and merges none. The reply serves for both of those questions."""

    def call(self, *_: Any, **__: Any) -> str:
        analysis = {"suggested_scope": records.scope_of(0), "categories": [records.category_of(0)]}
        return json.dumps(analysis | {"importance": 0.5, "actions": [], "insert_new": True})


class TimedStorage:
    def __init__(self, storage: Any) -> None:
        self._storage = storage
        self.seconds: dict[str, float] = defaultdict(float)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._storage, name)

        def timed(*args: Any, **kwargs: Any) -> Any:
            began = time.perf_counter()
            result = attribute(*args, **kwargs)
            self.seconds[name] += time.perf_counter() - began
            return result

        return timed if callable(attribute) else attribute


def remembering(storage: Any, data: Dataset, calls: int) -> Contender:
    """Each answer is the seconds by method."""
    # Its panels are drawn on another thread, which would hold the interpreter during the timed calls.
    event_listener.formatter.verbose = False
    timed: Any = TimedStorage(storage)
    # From the far end, since the nearer spares have been searched for.
    spares = iter(data.spares[::-1])
    # Ours embeds a few stored texts again, to see that the model has not changed.
    stored = {each.content: each.embedding for each in _first_by_id(storage, data)}
    memory = Memory(
        storage=timed,
        llm=ScriptedLLM(model="scripted"),
        embedder=lambda texts: [stored.get(text) or next(spares).tolist() for text in texts],
    )

    def run(numbers: range, sample: Sample) -> None:
        before = storage.count()
        for number in numbers:
            timed.seconds.clear()
            memory.remember(records.text_of(len(data) + number))
            sample.add(sum(timed.seconds.values()), dict(timed.seconds))
        if storage.count() != before + len(numbers):
            raise RuntimeError(f"CrewAI hid a failed save to {type(storage).__name__}")

    run(range(calls, calls + 1), Sample())
    return Contender(run, calls)


def _first_by_id(storage: Any, data: Dataset) -> list[MemoryRecord]:
    if not isinstance(storage, WarmMemoryStorage):
        return []
    first = (storage.get_record(each) for each in sorted(map(records.id_of, range(len(data))))[:20])
    return [each for each in first if each]
