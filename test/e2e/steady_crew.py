"""Learns one numbered fact after another, until there is a file /tmp/stop. Then it says how it went."""

import logging
from pathlib import Path

import crew  # noqa: F401 (it turns telemetry off, before CrewAI is imported)

# isort: split
from crewai import Agent, Crew, Task
from crewai.events import crewai_event_bus
from crewai.events.types.memory_events import MemoryQueryFailedEvent, MemorySaveFailedEvent

import warm_crewai
from offline import EMBEDDER, FACT_MARK, ScriptedLLM
from warm_crewai._client.connections import Connections

attempts, answered = [], []


def counting_send(connections, request, send=Connections.send):
    """Retries are silent, and one on a closed connection does not even pause."""
    attempts.append(request.route)
    response = send(connections, request)
    if response.status == 200:
        answered.append(request.route)
    return response


@crewai_event_bus.on(MemorySaveFailedEvent)
@crewai_event_bus.on(MemoryQueryFailedEvent)
def report(source, event):
    print(type(event).__name__, event.error)


logging.basicConfig(level=logging.WARNING)
Connections.send = counting_send

warm_crewai.install()
agent = Agent(role="Assistant", goal="Learn", backstory="None.", llm=ScriptedLLM(model="scripted"))
task = Task(description=FACT_MARK + "Train {number} has left.", expected_output="One sentence.", agent=agent)
learners = Crew(agents=[agent], tasks=[task], memory=True, embedder=EMBEDDER, tracing=False)
facts = 0
while not Path("/tmp/stop").exists():
    learners.kickoff(inputs={"number": facts})
    facts += 1
print(f"{facts} facts, {len(answered)} calls, {len(attempts) - len(answered)} retries")
