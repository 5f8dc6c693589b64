"""Which embedder memory and knowledge take under install(), and what becomes of one that cannot work."""

import asyncio
from dataclasses import replace

import pytest
from crewai import Knowledge, Memory

import offline
from crews import (
    FACT,
    FILED,
    HOSTED_LLM,
    LESSON,
    POLICY,
    QUESTION,
    SECRETS_MODEL,
    Learning,
    agent,
    crew,
    documents,
    hosted,
    lite_agent,
    llm,
    memories,
    naming,
    sources,
    task,
)
from warm_crewai import WarmError, install

pytestmark = pytest.mark.usefixtures("contained")


@pytest.mark.parametrize("owner", ["crew", "agent"])
@pytest.mark.parametrize(
    "given",
    [("own", "crews", "configs"), ("crews", "configs"), ("configs",), ()],
    ids=["own", "crew", "config", "Secret"],
)
def test_memory_and_knowledge_take_the_first_embedder_that_is_given(server, openai, owner, given):
    own, crews, configs = (hosted(name) if name in given else None for name in ("own", "crews", "configs"))
    install(replace(naming(server.new_tenant()), embedder=configs))
    memory = Memory(embedder=own, llm=llm()) if own else True
    if owner == "agent":
        team = crew(member=agent(memory=memory, knowledge_sources=sources(), embedder=own), embedder=crews)
    elif own:
        knowledge = Knowledge(collection_name="handbook", sources=sources(), embedder=own)
        knowledge.add_sources()
        team = crew(memory=memory, knowledge=knowledge, embedder=crews)
    else:
        team = crew(memory=True, knowledge_sources=sources(), embedder=crews)
    team.kickoff()
    first = given[0] if given else SECRETS_MODEL
    assert (openai.models_of(FACT), openai.models_of(POLICY)) == ([first], [first])
    assert {model for model, _ in openai.embedded} == {first}


@pytest.mark.parametrize("of_crew", [None, "crews"])
@pytest.mark.parametrize("owner", ["crew", "agent"])
def test_a_copy_keeps_the_embedder(server, openai, owner, of_crew):
    install(naming(server.new_tenant()))
    member = agent(llm=HOSTED_LLM, memory=owner == "agent", knowledge_sources=sources())
    crew(member=member, memory=owner == "crew", embedder=of_crew and hosted(of_crew)).copy().kickoff()
    assert {model for model, _ in openai.embedded} == {of_crew or SECRETS_MODEL}
    assert len(openai.models_of(POLICY)) == 1


def test_an_agent_that_is_copied_out_of_its_crew_keeps_the_crews_embedder(server, openai):
    install(naming(server.new_tenant()))
    (member,) = crew(member=agent(memory=True), embedder=hosted("crews")).agents
    member.copy().memory.remember(FACT, **FILED)
    assert openai.models_of(FACT) == ["crews"]


def test_a_scope_of_a_memory_with_no_embedder_takes_the_crews(server, openai):
    install(naming(server.new_tenant()))
    crew(member=agent(memory=Memory(llm=llm()).scope("/ops")), embedder=hosted("crews")).kickoff()
    assert openai.models_of(FACT) == ["crews"]


def test_a_flow_takes_the_embedder_in_the_secret(server, openai):
    install(naming(server.new_tenant()))
    assert Learning(tracing=False).kickoff() == [FACT]
    assert {model for model, _ in openai.embedded} == {SECRETS_MODEL}


@pytest.mark.parametrize("of_crew", [None, "crews"])
def test_a_crew_tries_its_embedder_once_when_built_and_at_most_once_a_run(server, openai, of_crew):
    install(naming(server.new_tenant()))
    team = crew(
        LESSON, QUESTION, member=agent(memory=True), memory=True, embedder=of_crew and hosted(of_crew)
    )
    _, probe = openai.embedded[0]
    assert len(openai.models_of(probe)) <= (2 if of_crew else 1)
    openai.embedded.clear()
    team.kickoff()
    assert len(openai.models_of(probe)) <= 1


STARTS = {
    "crew memory": lambda model: crew(member=agent(llm=model), memory=True).kickoff(),
    "crew knowledge": lambda model: crew(member=agent(llm=model), knowledge_sources=sources()).kickoff(),
    "agent memory in a crew": lambda model: crew(member=agent(llm=model, memory=True)).kickoff(),
    "manager's memory": lambda model: crew(
        process="hierarchical", manager_agent=agent(llm=model, memory=True)
    ).kickoff(),
    "agent knowledge": lambda model: crew(member=agent(llm=model, knowledge_sources=sources())).kickoff(),
    "agent knowledge in a copy": lambda model: crew(
        member=agent(llm=model, knowledge_sources=sources())
    ).kickoff_for_each([{}]),
    "Agent.kickoff": lambda model: agent(llm=model, memory=True).kickoff(LESSON),
    "Agent.kickoff_async": lambda model: asyncio.run(agent(llm=model, memory=True).kickoff_async(LESSON)),
    "Task.execute_sync": lambda model: task().execute_sync(agent(llm=model, memory=True)),
    "Task.aexecute_sync": lambda model: asyncio.run(task().aexecute_sync(agent(llm=model, memory=True))),
    "copy of an agent": lambda model: agent(llm=model, memory=True).copy().kickoff(LESSON),
    "LiteAgent.kickoff": lambda model: lite_agent(llm=model, memory=True).kickoff(LESSON),
    "LiteAgent.kickoff_async": lambda model: asyncio.run(
        lite_agent(llm=model, memory=True).kickoff_async(LESSON)
    ),
    "Flow.remember": lambda _: Learning(tracing=False).kickoff(),
    "Flow.remember of many": lambda _: Learning(tracing=False).remember([FACT]),
    "Flow.recall": lambda _: Learning(tracing=False).recall(QUESTION),
    "Knowledge": lambda _: Knowledge(collection_name="handbook", sources=sources()).add_sources(),
}


def broken(texts):
    raise ConnectionError("the model is away")


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize(
    ("embedder", "message"),
    [
        pytest.param(None, "gives 3072 dimensions, but the server takes 2", id="never hashing"),
        pytest.param(
            offline.WordEmbedder(), "gives 384 dimensions, but the server takes 2", id="wrong dimension"
        ),
        pytest.param(broken, "the embedder failed with ConnectionError: the model is away", id="broken"),
    ],
)
def test_an_embedder_that_cannot_work_raises_before_any_llm_call(server_2d, openai, start, embedder, message):
    install(config := replace(server_2d.new_tenant(), embedder=embedder))
    with pytest.raises(WarmError, match=message):
        STARTS[start](model := llm())
    assert (model.prompts, openai.llm.task_prompts, documents(config)) == ([], [], [])


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda spec: crew(memory=True, embedder=spec).kickoff(), id="crew memory"),
        pytest.param(
            lambda spec: crew(knowledge_sources=sources(), embedder=spec).kickoff(), id="crew knowledge"
        ),
        pytest.param(
            lambda spec: crew(member=agent(memory=True), embedder=spec).kickoff(), id="agent memory"
        ),
        pytest.param(
            lambda spec: crew(member=agent(knowledge_sources=sources(), embedder=spec)).kickoff(),
            id="agent knowledge",
        ),
        pytest.param(lambda spec: Memory(embedder=spec).remember(FACT), id="Memory"),
    ],
)
@pytest.mark.parametrize(
    ("spec", "message"),
    [(hosted("wide"), "gives 768 dimensions, but the server takes 384"), (hosted("retired"), "is retired")],
    ids=["wrong dimension", "broken"],
)
def test_a_given_embedder_that_cannot_work_is_not_swapped_for_one_that_can(tenant, build, spec, message):
    install(tenant)
    with pytest.raises(WarmError, match=message):
        build(spec)
    assert documents(tenant) == []


@pytest.mark.filterwarnings("ignore:A function callback cannot be saved")
def test_a_crew_built_while_another_of_its_name_runs_is_checked_too(tenant):
    def build_another(_):
        with pytest.raises(WarmError) as raised:
            crew(memory=True, embedder=hosted("wide"))
        messages.append(str(raised.value))

    install(tenant)
    messages = []
    crew(memory=True, task_callback=build_another).kickoff()
    assert [message[:33] for message in messages] == ["the embedder gives 768 dimensions"]


def test_an_embedder_that_is_set_after_building_is_checked_at_kickoff(tenant):
    install(tenant)
    team = crew(memory=True)
    team.embedder = hosted("wide")
    with pytest.raises(WarmError, match="gives 768 dimensions"):
        team.kickoff()
    assert team.agents[0].llm.prompts == []


def test_a_missing_provider_key_is_named(server, monkeypatch):
    install(naming(server.new_tenant()))
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(WarmError, match="OPENAI_API_KEY"):
        crew(memory=True).kickoff()


class Custom(Memory):
    pass


def test_a_subclass_defined_before_install_is_checked_too(server_2d):
    install(server_2d.new_tenant())
    with pytest.raises(WarmError, match="gives 384 dimensions"):
        Custom(embedder=offline.WordEmbedder()).remember(FACT)


def test_an_embedder_that_has_recovered_is_tried_again(tenant):
    embedders = [broken]
    install(replace(tenant, embedder=lambda texts: embedders[-1](texts)))
    flow = Learning(tracing=False)
    with pytest.raises(WarmError, match="the model is away"):
        flow.remember(FACT, **FILED)
    embedders.append(tenant.embedder)
    flow.remember(FACT, **FILED)
    assert memories(tenant) == [FACT]
