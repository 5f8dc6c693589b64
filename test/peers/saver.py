"""One side of `saves`. It makes each request's saves in one kickoff, and answers with their seconds."""

import json
import random
import re
import subprocess
import sys
import time
import zlib
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from crewai import BaseLLM, Memory
from crewai.events.event_listener import event_listener
from crewai.flow.flow import Flow, FlowState, start
from crewai.memory.types import MemoryRecord
from pydantic import Field

import warm_crewai

DIMENSION, PAIRS = 1536, 5000
FILLER = "A fact that a crew has learnt. " * 8


def embed(texts: list[str]) -> list[list[float]]:
    """Texts that begin with the same word have the same vector."""
    sources = (np.random.default_rng(zlib.crc32(each.split()[0].encode())) for each in texts)
    return [each.standard_normal(DIMENSION).tolist() for each in sources]


class MergingLLM(BaseLLM):
    """Rewrites one of two similar memories, and removes the other. It answers at once."""

    def call(self, messages: Any, *_: Any, **__: Any) -> str:
        kept, removed, *_others = re.findall(r"- id=(\S+)", messages[-1]["content"])
        update = {"action": "update", "record_id": kept, "new_content": f"merged-{kept} {FILLER}"}
        return json.dumps(
            {"actions": [update, {"action": "delete", "record_id": removed}], "insert_new": False}
        )


class Contents(FlowState):
    contents: list[str] = Field(default_factory=list)


def serve() -> None:
    # Its panels would go to standard output, from a thread that takes the interpreter from the saves.
    event_listener.formatter.verbose = False
    texts = [f"pair-{i} {FILLER}" for i in range(PAIRS)]
    storage = warm_crewai.WarmMemoryStorage()
    for _ in range(2):
        storage.save([MemoryRecord(content=t, embedding=v) for t, v in zip(texts, embed(texts), strict=True)])
    random.Random(1).shuffle(texts)
    memory = Memory(llm=MergingLLM(model="scripted"), embedder=embed, root_scope="/")
    fresh = (f"new-{i} {FILLER}" for i in count())

    class Saving(Flow[Contents]):
        @start()
        def save(self) -> list[float]:
            seconds = []
            for content in self.state.contents:
                began = time.perf_counter()
                memory.remember(content, scope="/", categories=["facts"], importance=0.5)
                seconds.append(time.perf_counter() - began)
            return seconds

    for request in map(json.loads, sys.stdin):
        contents = [next(fresh) for _ in range(request["saves"])]
        contents += [texts.pop() for _ in range(request["merges"])]
        expected = storage.count() + request["saves"] - request["merges"]
        seconds = Saving(memory=memory, suppress_flow_events=True).kickoff({"contents": contents})
        if storage.count() != expected:
            raise RuntimeError("CrewAI hid a failed save or merge")
        print(json.dumps(seconds), flush=True)


def main(server: Path) -> None:
    command = [str(server), f"--input-dim={DIMENSION}", "--bind=127.0.0.1:0"]
    with (
        server.with_suffix(".log").open("w") as log,
        subprocess.Popen(
            command,
            cwd=server.parent,
            env={"WARM_API_KEY": "key"},
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            assert process.stdout
            url = f"http://{process.stdout.readline().split()[-1]}"
            warm_crewai.install(warm_crewai.WarmConfig(url=url, api_key="key"))
            serve()
        finally:
            process.kill()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
