"""One process that serves many tenants with use()."""

import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from crewai import Crew, Flow, Knowledge, Memory
from crewai.flow import start
from crewai.flow.persistence import SQLiteFlowPersistence

import offline
from crews import (
    FACT,
    FILED,
    HOSTED_LLM,
    LESSON,
    POLICY,
    QUESTION,
    Learning,
    Waiting,
    agent,
    chunks,
    crew,
    documents,
    llm,
    memories,
    sources,
    task,
)
from warm_crewai import WarmError, install, use

pytestmark = pytest.mark.usefixtures("contained")


def crew_of(config):
    name = config.tenant_id
    member = agent(knowledge_sources=sources(f"The handbook of {name}."))
    lesson = f"{offline.FACT_MARK}The fact of {name}."
    return crew(
        lesson, "The fact?", member=member, memory=True, knowledge_sources=sources(f"The rule of {name}.")
    )


def assert_apart(tenants, teams):
    for config, other, team in zip(tenants, reversed(tenants), teams, strict=True):
        fact, *known = (f"The {kind} of {config.tenant_id}." for kind in ("fact", "handbook", "rule"))
        assert (memories(config), chunks(config)) == ([fact], known)
        assert fact in team.agents[0].llm.task_prompts[1]
        assert other.tenant_id not in "".join(team.agents[0].llm.prompts)


def test_tenants_in_concurrent_threads_stay_apart(tenants):
    both = threading.Barrier(2, timeout=60)

    def serve(config):
        with use(config):
            both.wait()
            team = crew_of(config)
            both.wait()
            team.kickoff()
            both.wait()
        return team

    with ThreadPoolExecutor() as pool:
        assert_apart(tenants, list(pool.map(serve, tenants)))


@pytest.mark.parametrize("kickoff", ["akickoff", "kickoff_async"])
def test_tenants_in_concurrent_tasks_stay_apart(tenants, kickoff):
    async def serve(config):
        with use(config):
            await asyncio.sleep(0)
            team = crew_of(config)
            await asyncio.sleep(0)
            await getattr(team, kickoff)()
        return team

    async def serve_all():
        return await asyncio.gather(*map(serve, tenants))

    assert_apart(tenants, asyncio.run(serve_all()))


def remember(text):
    Memory(llm=llm()).remember(text, **FILED)


def test_a_block_gives_way_to_the_one_around_it_and_never_to_install(tenant, tenants):
    outer, inner = tenants

    def fail_inside():
        with use(inner):
            remember("inner")
            raise KeyError

    install(tenant)
    remember("installed")
    with use(outer):
        with pytest.raises(KeyError):
            fail_inside()
        remember("outer")
    with pytest.raises(WarmError, match="there is no tenant here"):
        remember("lost")
    assert [memories(each) for each in (inner, outer, tenant)] == [["inner"], ["outer"], ["installed"]]


BUILDERS = {
    "Memory": Memory,
    "Knowledge": lambda: Knowledge(collection_name="handbook", sources=sources()),
    "crew memory": lambda: crew(memory=True),
    "crew knowledge": lambda: crew(knowledge_sources=sources()),
    "agent memory": lambda: agent(memory=True),
    "agent knowledge": lambda: crew(member=agent(knowledge_sources=sources())).kickoff(),
    "Flow": lambda: Learning(tracing=False),
}


@pytest.mark.parametrize("what", BUILDERS)
def test_storage_built_outside_a_block_raises(tenant, what):
    with use(tenant):
        pass
    with pytest.raises(WarmError, match=r"inside `with warm_crewai.use\(config\)`"):
        BUILDERS[what]()
    assert documents(tenant) == []


def test_a_thread_that_the_user_starts_does_not_inherit_the_block(tenant):
    with use(tenant), ThreadPoolExecutor() as pool, pytest.raises(WarmError, match="there is no tenant here"):
        pool.submit(Memory).result()


RUNS = {
    "kickoff": lambda team: team.kickoff(),
    "akickoff": lambda team: asyncio.run(team.akickoff()),
    "kickoff_async": lambda team: asyncio.run(team.kickoff_async()),
    "copy": lambda team: team.copy().kickoff(),
    "kickoff_for_each": lambda team: team.kickoff_for_each([{}]),
    "replay": lambda team: (team.kickoff(), team.replay(str(team.tasks[0].id))),
}


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("holder", ["crew memory", "crew knowledge", "agent memory"])
def test_a_crew_stays_in_its_tenant_in_anothers_block(tenants, run, holder):
    home, away = tenants
    with use(home):
        member = agent(
            llm=HOSTED_LLM, memory=holder == "agent memory", knowledge_sources=sources("Cats purr.")
        )
        knowledge = sources() if holder == "crew knowledge" else None
        team = crew(member=member, memory=holder == "crew memory", knowledge_sources=knowledge)
    with use(away):
        RUNS[run](team)
    assert documents(away) == []
    assert chunks(home) == (["Cats purr.", POLICY] if knowledge else ["Cats purr."])
    assert any(FACT in each for each in memories(home)) == (knowledge is None)


@pytest.mark.parametrize("run", RUNS)
def test_a_crew_runs_after_its_block_has_ended(tenant, run):
    with use(tenant):
        team = crew(memory=True, knowledge_sources=sources())
    RUNS[run](team)
    assert (set(memories(tenant)), chunks(tenant)) == ({FACT}, [POLICY])


def test_a_stream_that_is_read_in_anothers_block_stays_in_its_tenant(tenants):
    home, away = tenants
    with use(home):
        stream = crew(member=agent(knowledge_sources=sources()), memory=True, stream=True).kickoff()
    with use(away):
        list(stream)
    assert (memories(home), chunks(home), documents(away)) == ([FACT], [POLICY], [])


def test_a_stream_keeps_the_tenant_of_its_kickoff_though_only_its_agent_has_knowledge(tenants):
    home, away = tenants
    with use(home):
        stream = crew(member=agent(knowledge_sources=sources()), stream=True).kickoff()
    with use(away):
        list(stream)
    assert (chunks(home), documents(away)) == ([POLICY], [])


@pytest.mark.parametrize("is_copied", [False, True])
def test_an_agent_stays_in_its_tenant_in_anothers_block(tenants, is_copied):
    home, away = tenants
    with use(home):
        member = agent(llm=HOSTED_LLM, memory=True)
    with use(away):
        member = member.copy() if is_copied else member
        member.kickoff(LESSON)
    member.memory.drain_writes()
    (saved,) = memories(home)
    assert FACT in saved
    assert documents(away) == []


def test_an_agent_with_unpickled_knowledge_takes_the_key_of_the_block_that_it_runs_in(tenant):
    with use(tenant):
        knowledge = Knowledge(collection_name="handbook", sources=sources())
        knowledge.add_sources()
    member = agent(knowledge=pickle.loads(pickle.dumps(knowledge)))
    with use(tenant):
        task(QUESTION).execute_sync(member)
    assert POLICY in member.llm.task_prompts[0]


class Delegating(Flow):
    @start()
    def delegate(self):
        crew(memory=True).kickoff()


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(lambda flow: flow.kickoff(), id="kickoff"),
        pytest.param(lambda flow: asyncio.run(flow.akickoff()), id="akickoff"),
        pytest.param(lambda flow: list(flow.stream_events()), id="stream_events"),
    ],
)
def test_a_crew_that_a_flow_builds_is_in_the_flows_tenant(tenants, run):
    home, away = tenants
    with use(home):
        flow = Delegating(tracing=False)
    with use(away):
        run(flow)
    assert (memories(home), documents(away)) == ([FACT], [])


def test_a_paused_flow_resumes_in_its_tenant(tenants, tmp_path):
    home, away = tenants
    saved = SQLiteFlowPersistence(str(tmp_path / "flows.db"))
    with use(home):
        pause = Waiting(persistence=saved, tracing=False).kickoff()
        flow = Waiting.from_pending(pause.context.flow_id, saved, tracing=False)
    with use(away):
        flow.resume("Yes.")
    assert (memories(home), documents(away)) == ([FACT], [])


@pytest.mark.parametrize("place", ["agents", "task", "manager", "memory"])
def test_one_tenants_agent_or_memory_in_anothers_crew_raises(tenants, place):
    home, away = tenants
    with use(home):
        foreign_agent = agent(memory=True)
    options = {
        "agents": {"agents": [foreign_agent]},
        "task": {"tasks": [task(agent=foreign_agent)]},
        "manager": {"manager_agent": foreign_agent, "process": "hierarchical"},
        "memory": {"memory": foreign_agent.memory},
    }[place]
    local = agent()
    with use(away), pytest.raises(WarmError, match=f"belongs to warm://{home.tenant_id}.*{away.tenant_id}"):
        Crew(**{"agents": [local], "tasks": [task(agent=local)], "memory": True} | options, tracing=False)


def test_another_tenants_agent_that_joins_a_crew_later_raises_at_kickoff(tenants):
    home, away = tenants
    with use(home):
        foreign_agent = agent(memory=True)
    with use(away):
        team = crew(memory=True)
        team.tasks[0].agent = foreign_agent
        with pytest.raises(WarmError, match="belongs to"):
            team.kickoff()
    assert (foreign_agent.llm.prompts, documents(home), documents(away)) == ([], [], [])


def test_an_agent_that_serves_two_tenants_in_turn_shows_neither_the_others_memory(tenants):
    member = agent()
    for config, description in zip(tenants, [LESSON, QUESTION], strict=True):
        with use(config):
            crew(description, member=member, memory=True).kickoff()
    assert FACT not in member.llm.task_prompts[-1]
    assert [memories(each) for each in tenants] == [[FACT], []]
