"""Unchanged crews, agents and flows, after install()."""

import asyncio
from dataclasses import replace

import pytest
from crewai import Crew, Memory

import offline
from crews import (
    FACT,
    FILED,
    HOSTED_LLM,
    LESSON,
    POLICY,
    QUESTION,
    Learning,
    agent,
    chunks,
    crew,
    in_new_process,
    lite_agent,
    llm,
    memories,
    naming,
    sources,
    task,
)
from warm_crewai import WarmMemoryStorage, install, use

pytestmark = pytest.mark.usefixtures("contained")

OLD_FACT = "Deploys go out from the main branch."
ASK_AND_TEACH = f"{QUESTION}\n{LESSON}"


def seed(scope="/"):
    return Memory(llm=llm()).remember(OLD_FACT, **FILED | {"scope": scope})


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(lambda team: team.kickoff(), id="kickoff"),
        pytest.param(lambda team: asyncio.run(team.akickoff()), id="akickoff"),
        pytest.param(lambda team: asyncio.run(team.kickoff_async()), id="kickoff_async"),
    ],
)
@pytest.mark.parametrize("async_execution", [False, True])
def test_a_crews_prompt_holds_its_memory_and_knowledge_and_its_result_is_saved(tenant, run, async_execution):
    install(tenant)
    seed("/crew/crew")
    handbook = "Deploys go out with release notes."
    member = agent(knowledge_sources=sources(handbook))
    team = Crew(
        agents=[member],
        tasks=[task(ASK_AND_TEACH, agent=member, async_execution=async_execution)],
        memory=True,
        knowledge_sources=sources(),
        tracing=False,
    )
    assert run(team).raw == "Done."
    (prompt,) = member.llm.task_prompts
    assert [each for each in (OLD_FACT, POLICY, handbook) if each not in prompt] == []
    assert memories(tenant) == [OLD_FACT, FACT]
    assert chunks(tenant) == [POLICY, handbook]
    assert WarmMemoryStorage(tenant).count("/crew/crew/agent/assistant/facts") == 1


def test_a_task_recalls_what_the_one_before_it_learned(tenant):
    install(tenant)
    team = crew(LESSON, QUESTION, memory=True)
    team.kickoff()
    assert FACT in team.agents[0].llm.task_prompts[1]


def test_a_streaming_crew_recalls_and_saves(tenant, openai):
    install(tenant)
    seed("/crew/crew")
    team = crew(ASK_AND_TEACH, member=agent(llm=HOSTED_LLM), memory=True, stream=True)
    assert "Done." in "".join(chunk.content for chunk in team.kickoff())
    assert OLD_FACT in openai.llm.task_prompts[0]
    assert memories(tenant) == [OLD_FACT, FACT]


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(lambda team, inputs: team.kickoff_for_each(inputs), id="kickoff_for_each"),
        pytest.param(
            lambda team, inputs: asyncio.run(team.akickoff_for_each(inputs)), id="akickoff_for_each"
        ),
    ],
)
def test_kickoff_for_each_saves_every_result_and_its_knowledge_once(tenant, run):
    install(tenant)
    facts = ["Ants dig.", "Bees hum.", "Cats purr."]
    team = crew(offline.FACT_MARK + "{fact}", memory=True, knowledge_sources=sources())
    assert len(run(team, [{"fact": fact} for fact in facts])) == 3
    assert (memories(tenant), chunks(tenant)) == (facts, [POLICY])


@pytest.mark.parametrize("build", [agent, lite_agent])
def test_a_lone_agent_recalls_and_saves(tenant, build):
    install(tenant)
    seed()
    lone = build(llm=(model := llm()), memory=True)
    lone.kickoff(ASK_AND_TEACH)
    getattr(lone, "_memory", lone.memory).drain_writes()
    assert OLD_FACT in model.prompts[0]
    assert memories(tenant) == [OLD_FACT, FACT]


def test_a_flow_remembers_and_recalls(tenant):
    install(tenant)
    assert Learning(tracing=False).kickoff() == [FACT]
    assert [record.scope for record in WarmMemoryStorage(tenant).list_records()] == ["/flow/learning"]


def test_a_memory_outlives_its_process_and_its_server(server, tmp_path):
    config = naming(server.new_tenant())
    script = """
import crewai, crews, warm_crewai
warm_crewai.install()
result = crewai.Memory().remember("deploys are on Friday", **crews.FILED).id
"""
    saved_id = in_new_process(script, server.secret(config), tmp_path / "home")
    server.kill()
    server.start()
    install(config)
    (match,) = Memory(llm=llm()).recall("deploy day")
    assert (match.record.id, match.record.content) == (saved_id, "deploys are on Friday")


def test_a_crew_with_memory_knowledge_and_no_embedder_works_on_one_server(start_server, openai):
    install(config := start_server(3072).new_tenant())
    team = crew(LESSON, QUESTION, memory=True, knowledge_sources=sources())
    team.kickoff()
    prompt = team.agents[0].llm.task_prompts[1]
    assert FACT in prompt
    assert POLICY in prompt
    assert (memories(config), chunks(config)) == ([FACT], [POLICY])
    assert {model for model, _ in openai.embedded} == {"text-embedding-3-large"}


@pytest.mark.parametrize(
    ("kind", "left"), [("memory", ([], [POLICY])), ("knowledge", ([FACT], [])), ("all", ([], []))]
)
def test_a_reset_spares_the_crew_of_another_collection(tenant, kind, left):
    teams = {}
    for name, fact, policy in ("a", FACT, POLICY), ("ab", "Ants dig.", "Bees hum."):
        with use(replace(tenant, collection=name)):
            teams[name] = crew(offline.FACT_MARK + fact, memory=True, knowledge_sources=sources(policy))
            teams[name].kickoff()
    teams["a"].reset_memories(kind)
    assert (memories(tenant), chunks(tenant)) == (["Ants dig.", *left[0]], ["Bees hum.", *left[1]])
