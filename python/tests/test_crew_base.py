"""Crews in CrewAI's usual layout, which get their names only after they are built, and are built once."""

from dataclasses import replace

import numpy as np
import pytest
from crewai import Crew, Memory, project

import offline
from crews import FACT, FILED, LESSON, POLICY, QUESTION, agent, chunks, crew, llm, memories, sources, task
from warm_crewai import WarmError, WarmMemoryStorage, install, use

pytestmark = pytest.mark.usefixtures("contained")

OTHER = "Cats purr."


def crew_class(name, description=LESSON, model=None, knowledge=POLICY):
    def build(self):
        return Crew(
            agents=self.agents,
            tasks=self.tasks,
            memory=True,
            knowledge_sources=sources(knowledge),
            tracing=False,
        )

    def member(self):
        return agent(llm=model or llm())

    def work(self):
        return task(description, agent=self.member())

    methods = {"member": project.agent(member), "work": project.task(work), "crew": project.crew(build)}
    return project.CrewBase(type(name, (), {"agents_config": None, "tasks_config": None} | methods))


RUNS = {
    "kickoff": lambda team: team.kickoff(),
    "kickoff_for_each": lambda team: team.kickoff_for_each([{}]),
}


@pytest.mark.parametrize("first", RUNS)
@pytest.mark.parametrize("then", RUNS)
def test_a_crew_recalls_its_own_memory_and_no_others(tenant, first, then):
    install(tenant)
    RUNS[first](crew_class("Hr")().crew())
    crew(offline.FACT_MARK + OTHER, memory=True).kickoff()
    shown = {}
    for name in "Hr", "Support":
        RUNS[then](crew_class(name, QUESTION, model := llm())().crew())
        shown[name] = [each for each in (FACT, OTHER) if each in model.task_prompts[0]]
    assert shown == {"Hr": [FACT], "Support": []}


def test_a_copy_finds_what_its_copies_saved_before_records_had_owners(tenant):
    install(tenant)
    Memory(llm=llm()).remember(FACT, **FILED | {"scope": "/crew/crew/agent/assistant/facts"})
    RUNS["kickoff_for_each"](crew_class("Hr", QUESTION, model := llm())().crew())
    assert FACT in model.task_prompts[0]
    crew_class("Hr")().crew().reset_memories("memory")
    assert memories(tenant) == []


@pytest.mark.parametrize("run", RUNS)
def test_a_crew_that_has_not_run_resets_its_own_and_no_others(tenant, run):
    install(tenant)
    crew(offline.FACT_MARK + OTHER, memory=True, knowledge_sources=sources(OTHER)).kickoff()
    RUNS[run](crew_class("Support")().crew())
    crew_class("Support")().crew().reset_memories("all")
    assert (memories(tenant), chunks(tenant)) == ([OTHER], [OTHER])


def test_its_knowledge_is_the_same_before_and_during_a_run(tenant):
    install(tenant)
    crew_class("Support", knowledge=OTHER)().crew().kickoff()
    team = crew_class("Support", QUESTION, model := llm())().crew()
    team.knowledge.storage.save([FACT])
    assert team.knowledge.storage.sync(team.knowledge.sources) == 1
    team.kickoff()
    assert (FACT in model.task_prompts[0], chunks(tenant)) == (True, [FACT, POLICY])


def test_another_model_is_refused_before_any_work(tenant):
    install(tenant)
    crew_class("Support")().crew().kickoff()
    install(replace(tenant, embedder=lambda texts: list(np.roll(tenant.embedder(texts), 1, axis=1))))
    with pytest.raises(WarmError, match=r"another embedder.*reembed\('/crew/support'\)"):
        crew_class("Support", model=(model := llm()))().crew().kickoff()
    assert model.prompts == []


def test_one_instance_builds_a_crew_for_each_tenant_that_asks(server, tenant):
    other = replace(tenant, tenant_id=server.new_tenant().tenant_id)
    desk = crew_class("Desk", f"{QUESTION}\n{offline.FACT_MARK}{{fact}}", model := llm())()
    for config, fact in (tenant, FACT), (other, OTHER):
        with use(config):
            assert desk.crew() is desk.crew()
            desk.crew().kickoff({"fact": fact})
    assert (memories(tenant), memories(other), FACT in model.task_prompts[1]) == ([FACT], [OTHER], False)
    with pytest.raises(WarmError, match="there is no tenant here"):
        desk.crew()
    assert WarmMemoryStorage(other).count("/crew/desk") == 1
