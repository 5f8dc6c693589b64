"""Learns the facts in its arguments, one a task. The middle one is written while the engine is away."""

import logging
import socket
import sys
import time
from contextlib import suppress
from urllib.parse import urlsplit

import crew  # noqa: F401 (it turns telemetry off, before CrewAI is imported)

# isort: split
from crewai import Agent, Crew, Task
from crewai.events import crewai_event_bus
from crewai.events.types.memory_events import MemoryQueryFailedEvent, MemorySaveFailedEvent

import warm_crewai
from offline import EMBEDDER, FACT_MARK, ScriptedLLM
from warm_crewai._client import transport

FACTS = sys.argv[1:]
failed_attempts = []


class WaitingLLM(ScriptedLLM):
    """A save searches, asks the LLM, and then writes. This holds one save just before its write."""

    def call(self, messages, *args, **kwargs):
        asked = messages[0]["content"].startswith("You analyze content")
        if asked and FACTS[len(FACTS) // 2] in messages[-1]["content"]:
            print("A save is under way.", flush=True)
            engine = urlsplit(warm_crewai.WarmConfig.from_env().url)
            with suppress(ConnectionError, TimeoutError):
                while True:
                    socket.create_connection((engine.hostname, engine.port), timeout=1).close()
                    time.sleep(0.05)
            print("The engine is away.", flush=True)
        return super().call(messages, *args, **kwargs)


def noting_pause(seconds, pause=transport.pause):
    """A retry is silent, so the pause before it is the only sign of a failed attempt."""
    failed_attempts.append(seconds)
    return pause(seconds)


@crewai_event_bus.on(MemorySaveFailedEvent)
@crewai_event_bus.on(MemoryQueryFailedEvent)
def report(source, event):
    print(type(event).__name__, event.error)


logging.basicConfig(level=logging.WARNING)
transport.pause = noting_pause

warm_crewai.install()
agent = Agent(role="Assistant", goal="Learn", backstory="None.", llm=WaitingLLM(model="scripted"))
tasks = [Task(description=FACT_MARK + fact, expected_output="One sentence.", agent=agent) for fact in FACTS]
Crew(agents=[agent], tasks=tasks, memory=True, embedder=EMBEDDER, tracing=False).kickoff()
print("A request met the outage." if failed_attempts else "No request met the outage.")
