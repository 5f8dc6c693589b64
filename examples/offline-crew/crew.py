"""Run one task in a real crew whose memory and knowledge are on warm-server, and print the agent's prompt.

    python crew.py "Remember this: Deploys go out on Friday."
    python crew.py "When do deploys go out?"

It needs only the tenant's Secret, as variables or mounted at WARM_BINDING_DIR.
"""

import os
import sys

# Before CrewAI is imported, so that it calls no one.
os.environ.update(
    OTEL_SDK_DISABLED="true",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_TRACING_ENABLED="false",
    CREWAI_DISABLE_VERSION_CHECK="true",
)

from crewai import Agent, Crew, Task
from crewai.knowledge.source.string_knowledge_source import StringKnowledgeSource

import warm_crewai
from offline import EMBEDDER, ScriptedLLM

HANDBOOK = "Every release needs the approval of the on-call engineer."


def main(description: str) -> None:
    warm_crewai.install()  # the only line that a crew needs

    llm = ScriptedLLM(model="scripted", believes_new_figures=True)
    agent = Agent(role="Assistant", goal="Keep track of facts", backstory="You take notes.", llm=llm)
    task = Task(description=description, expected_output="One sentence.", agent=agent)
    Crew(
        name="research",
        agents=[agent],
        tasks=[task],
        memory=True,
        knowledge_sources=[StringKnowledgeSource(content=HANDBOOK)],
        embedder=EMBEDDER,
        tracing=False,
    ).kickoff()
    print(llm.task_prompts[0])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
