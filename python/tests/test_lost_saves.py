"""A run that has lost a save says so, and a read-only key saves nothing."""

import asyncio
import contextvars
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from crewai import Flow, Memory
from crewai.flow import start
from crewai.tools import tool

import offline
from crews import (
    FACT,
    FILED,
    HOSTED_LLM,
    LESSON,
    POLICY,
    QUESTION,
    agent,
    calling_once,
    crew,
    in_new_process,
    lite_agent,
    llm,
    memories,
    sources,
    task,
)
from warm_crewai import MemoryNotRead, MemoryNotSaved, WarmError, WarmMemoryStorage, install

pytestmark = pytest.mark.usefixtures("contained")

EARLIER = "Cats purr."


def answering_after(action):
    return llm(**{"You are Assistant": lambda _: action() or "Final Answer: Done."})


def stream_to_end(team):
    team.stream = True
    list(stream := team.kickoff())
    return stream.result


RUNS = {
    "kickoff": lambda model: crew(member=agent(llm=model), memory=True).kickoff(),
    "akickoff": lambda model: asyncio.run(crew(member=agent(llm=model), memory=True).akickoff()),
    "kickoff_async": lambda model: asyncio.run(crew(member=agent(llm=model), memory=True).kickoff_async()),
    "kickoff_for_each": lambda model: crew(member=agent(llm=model), memory=True).kickoff_for_each([{}])[0],
    "stream": lambda model: stream_to_end(crew(member=agent(llm=model), memory=True)),
    "agent in a crew": lambda model: crew(member=agent(llm=model, memory=True)).kickoff(),
    "passed storage": lambda model: crew(
        member=agent(llm=model),
        memory=Memory(storage=WarmMemoryStorage(), embedder=offline.WordEmbedder(), llm=model),
    ).kickoff(),
    "Agent.kickoff": lambda model: agent(llm=model, memory=True).kickoff(LESSON),
    "Agent.kickoff_async": lambda model: asyncio.run(agent(llm=model, memory=True).kickoff_async(LESSON)),
    "Task.execute_sync": lambda model: task().execute_sync(agent(llm=model, memory=True)),
    "LiteAgent": lambda model: lite_agent(llm=model, memory=True).kickoff(LESSON),
}


@pytest.fixture
def fill(server, tenant):
    """Installs a tenant with one record, and returns what makes that its whole quota."""
    install(tenant)
    Memory(llm=llm()).remember(EARLIER, **FILED)
    return lambda: server.set_quota(tenant, records=1)


@pytest.mark.parametrize("run", RUNS)
def test_a_quota_that_fills_during_a_run_raises_with_the_output_and_the_records(server, tenant, fill, run):
    with pytest.raises(MemoryNotSaved, match=r"1 memory was not saved.*quota") as raised:
        RUNS[run](answering_after(fill))
    loss = raised.value
    assert ("Done." in str(loss.output), loss.status, loss.code) == (True, 429, "quota_exceeded")
    assert FACT not in str(loss)
    server.set_quota(tenant)
    WarmMemoryStorage(tenant).save(loss.records)
    assert Memory(llm=llm()).recall(QUESTION)[0].record.content == FACT


@pytest.mark.parametrize("run", RUNS)
def test_a_quota_that_is_full_already_raises_before_any_work(fill, run):
    fill()
    with pytest.raises(MemoryNotSaved, match=r"no memory can be saved.*quota raised") as raised:
        RUNS[run](model := llm())
    assert (raised.value.output, raised.value.records, model.prompts) == (None, [], [])


@pytest.mark.parametrize("is_full_already", [False, True])
def test_a_loss_can_be_only_logged(tenant, fill, caplog, is_full_already):
    install(replace(tenant, on_lost_save="log"))
    if is_full_already:
        fill()
    assert RUNS["kickoff"](answering_after(fill)).raw == "Done."
    assert "quota" in caplog.text


@pytest.fixture
def own_server(start_server):
    server = start_server(offline.DIMENSION)
    install(replace(server.new_tenant(), embedder=offline.WordEmbedder(), retry_for=0.2))
    return server


def test_a_server_that_is_unavailable_raises_before_a_run_or_after_it(own_server):
    with pytest.raises(MemoryNotSaved, match="cannot reach") as raised:
        RUNS["kickoff"](answering_after(own_server.kill))
    assert (raised.value.output.raw, [each.content for each in raised.value.records]) == ("Done.", [FACT])
    assert pickle.loads(pickle.dumps(raised.value)).records == raised.value.records
    with pytest.raises(MemoryNotSaved, match="cannot reach"):
        RUNS["kickoff"](model := llm())
    assert model.prompts == []


@pytest.mark.parametrize(
    "options", [{"memory": True}, {"knowledge_sources": sources()}], ids=["memory", "knowledge"]
)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_run_that_could_not_read_does_not_pass_for_a_success(own_server, options, is_async):
    team = crew(QUESTION, QUESTION, member=agent(llm=answering_after(own_server.kill)), **options)
    with pytest.raises(MemoryNotRead, match="cannot reach") as raised:
        asyncio.run(team.akickoff()) if is_async else team.kickoff()
    assert raised.value.output.raw == "Done."


def test_deep_recall_does_not_take_an_outage_for_no_memories(own_server):
    memory = Memory(llm=llm())
    for text in FACT, EARLIER:
        memory.remember(text, **FILED)
    own_server.kill()
    with pytest.raises(WarmError, match="cannot reach"):
        memory.recall(QUESTION)


def test_a_save_by_the_agents_tool_is_not_hidden(fill):
    model = calling_once("save_to_memory", {"contents": [FACT]}, fill)
    with pytest.raises(MemoryNotSaved) as raised:
        crew(QUESTION, member=agent(llm=model), memory=True).kickoff()
    assert [each.content for each in raised.value.records] == [FACT]


def test_the_loss_of_a_crew_inside_a_tool_reaches_the_outer_caller(fill):
    @tool
    def consult():
        """Ask another crew."""
        return RUNS["kickoff"](answering_after(fill)).raw

    with pytest.raises(MemoryNotSaved) as raised:
        crew(QUESTION, member=agent(llm=calling_once("consult", {}), tools=[consult])).kickoff()
    assert [each.content for each in raised.value.records] == [FACT]


class Noting(Flow):
    @start()
    def note(self):
        self.remember([FACT], **FILED)
        return "noted"


def test_a_flow_raises_for_what_it_saved_in_the_background(fill):
    fill()
    with pytest.raises(MemoryNotSaved) as raised:
        Noting(tracing=False).kickoff()
    assert (raised.value.output, [each.content for each in raised.value.records]) == ("noted", [FACT])


@pytest.mark.parametrize("wait", ["drain_writes", "close"])
def test_a_loss_outside_any_run_is_raised_once_to_whoever_waits(fill, wait):
    fill()
    (memory := Memory(llm=llm())).remember_many([FACT], **FILED)
    assert [match.record.content for match in memory.recall(QUESTION)] == [EARLIER]
    with pytest.raises(MemoryNotSaved):
        getattr(memory, wait)()
    getattr(memory, wait)()


def test_a_crew_raises_for_a_passed_storage_without_install(server, tenant):
    memory = Memory(storage=WarmMemoryStorage(tenant), embedder=tenant.embedder, llm=llm())
    memory.remember(EARLIER, **FILED)
    server.set_quota(tenant, records=1)
    with pytest.raises(MemoryNotSaved) as raised:
        crew(memory=memory).kickoff()
    assert [each.content for each in raised.value.records] == [FACT]


def test_a_text_that_the_embedder_refuses_is_the_only_one_lost(tenant):
    def picky(texts):
        if EARLIER in texts:
            raise ValueError("refused")
        return tenant.embedder(texts)

    install(replace(tenant, embedder=picky))
    model = llm(**{"You extract": lambda _: json.dumps({"memories": [EARLIER, FACT]})})
    with pytest.raises(MemoryNotSaved, match="refused") as raised:
        RUNS["kickoff"](model)
    assert ([each.content for each in raised.value.records], memories(tenant)) == ([EARLIER], [FACT])


def test_a_lone_agents_memory_is_stored_when_it_returns(tenant):
    install(tenant)
    agent(llm=HOSTED_LLM, memory=True).kickoff(LESSON)
    assert len(memories(tenant)) == 1


@pytest.mark.parametrize("run", RUNS)
def test_a_read_only_key_recalls_and_makes_no_save_nor_llm_call_for_one(server, tenant, proxy, caplog, run):
    install(tenant)
    for scope in "/", "/crew/crew":
        Memory(llm=llm()).remember(EARLIER, **FILED | {"scope": scope})
    install(proxy.before(server.with_own_key(tenant, ["read"])))
    model = llm()
    assert "Done." in str(RUNS[run](model))
    (prompt,) = model.prompts
    assert (EARLIER in prompt, "save_to_memory" in prompt) == (True, False)
    assert (set(proxy.statuses), "ERROR" in caplog.text) == ({200}, False)


def test_a_read_only_key_uses_the_knowledge_that_another_has_saved(server, tenant, proxy):
    install(tenant)
    crew(name="loader", knowledge_sources=sources())
    install(proxy.before(server.with_own_key(tenant, ["read"])))
    (team := crew(QUESTION, knowledge_sources=sources())).kickoff()
    assert (POLICY in team.agents[0].llm.task_prompts[0], set(proxy.statuses)) == (True, {200})


def test_a_copy_or_a_dump_does_not_keep_a_keys_read_only(server, tenant):
    install(server.with_own_key(tenant, ["read"]))
    memory = Memory(llm=llm())
    assert (memory.read_only, memory.remember(FACT), memory.model_dump()["read_only"]) == (True, None, False)


def test_a_copy_that_cannot_start_does_not_lose_the_outputs_before_it(server, tenant):
    install(tenant)
    server.set_quota(tenant, records=1)
    with pytest.raises(MemoryNotSaved, match="no memory can be saved") as raised:
        crew(memory=True).kickoff_for_each([{}, {}])
    assert [each.raw for each in raised.value.output] == ["Done."]


def test_copies_that_run_at_once_all_end_before_their_loss_is_raised(fill):
    together = threading.Barrier(2, action=fill, timeout=30)
    team = crew(
        offline.FACT_MARK + "{fact}",
        member=agent(llm=answering_after(lambda: together.wait() and None)),
        memory=True,
    )
    with pytest.raises(MemoryNotSaved) as raised:
        asyncio.run(team.kickoff_for_each_async([{"fact": "Ants dig."}, {"fact": "Bees hum."}]))
    assert [each.raw for each in raised.value.output] == ["Done."] * 2
    assert sorted(each.content for each in raised.value.records) == ["Ants dig.", "Bees hum."]


def test_a_save_that_is_under_way_when_the_program_ends_is_finished(server, tmp_path):
    script = """
import crewai, crews, warm_crewai
warm_crewai.install()
crewai.Memory(llm=crews.llm()).remember_many([crews.FACT])
"""
    in_new_process(script, server.secret(config := server.new_tenant()), tmp_path / "home")
    assert memories(config) == [FACT]


def test_copies_raise_for_the_save_of_an_agent_inside_a_tool(fill):
    @tool
    def consult():
        """Ask another agent."""
        return RUNS["Agent.kickoff"](answering_after(fill)).raw

    team = crew(QUESTION, member=agent(llm=calling_once("consult", {}), tools=[consult]))
    with pytest.raises(MemoryNotSaved) as raised:
        team.kickoff_for_each([{}])
    assert ([each.raw for each in raised.value.output], len(raised.value.records)) == (["Done."], 1)


def test_an_outage_between_copies_keeps_the_outputs_and_the_lost_records(own_server):
    team = crew(member=agent(llm=answering_after(own_server.kill)), memory=True, knowledge_sources=sources())
    with pytest.raises(MemoryNotSaved) as raised:
        team.kickoff_for_each([{}, {}])
    assert ([each.raw for each in raised.value.output], len(raised.value.records)) == (["Done."], 1)


@pytest.mark.filterwarnings("ignore:A function callback cannot be saved")
def test_a_run_that_outlives_the_one_that_started_it_raises_for_itself(fill):
    working, ended, followups = threading.Event(), threading.Event(), []
    model = answering_after(lambda: working.set() or (ended.wait(30) and fill()))

    def follow_up(_):
        followups.append(pool.submit(contextvars.copy_context().run, RUNS["Agent.kickoff"], model))
        working.wait(30)

    with ThreadPoolExecutor() as pool:
        crew(QUESTION, task_callback=follow_up).kickoff()
        ended.set()
        with pytest.raises(MemoryNotSaved):
            followups[0].result()
