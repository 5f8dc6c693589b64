"""Work whose tenant is unclear raises, and nothing of one tenant stays on an object for the next."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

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
    Learning,
    agent,
    chunks,
    crew,
    documents,
    llm,
    memories,
    sources,
    task,
)
from warm_crewai import WarmError, WarmKnowledgeStorage, WarmMemoryStorage, install, use

pytestmark = pytest.mark.usefixtures("contained")

NO_TENANT = r"there is no tenant here.*copy_context"


def in_a_thread(config, work):
    with use(config), ThreadPoolExecutor() as pool:
        pool.submit(work).result()


def in_an_executor_of_the_loop(config, work):
    async def main():
        async with use(config):
            await asyncio.get_running_loop().run_in_executor(None, work)

    asyncio.run(main())


def entered_in_another_context(config, work):
    """As FastAPI runs a synchronous dependency."""
    block = use(config)
    contextvars.copy_context().run(block.__enter__)
    try:
        work()
    finally:
        contextvars.copy_context().run(block.__exit__, None, None, None)


def in_a_worker_that_outlives_the_block(config, work):
    async def main():
        async def worker():
            await asyncio.to_thread(work)

        with use(config):
            started = asyncio.create_task(worker())
        await started

    asyncio.run(main())


LOSSES = [
    in_a_thread,
    in_an_executor_of_the_loop,
    entered_in_another_context,
    in_a_worker_that_outlives_the_block,
]
WORK = {
    "crew": lambda: crew(memory=True).kickoff(),
    "agent knowledge": lambda: crew(member=agent(knowledge_sources=sources())).kickoff(),
    "Memory": lambda: Memory(llm=llm()).remember(FACT, **FILED),
    "memory storage": lambda: WarmMemoryStorage().count(),
    "knowledge storage": lambda: WarmKnowledgeStorage().save([POLICY]),
}


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize("lose", LOSSES)
def test_work_that_has_lost_its_block_raises_though_a_tenant_is_installed(
    server, tenants, monkeypatch, lose, work
):
    installed, customer = tenants
    for name, value in server.secret(installed).items():
        monkeypatch.setenv(name, value)
    install(installed)
    with pytest.raises(WarmError, match=NO_TENANT):
        lose(customer, WORK[work])
    assert (documents(installed), documents(customer)) == ([], [])


def test_a_copied_context_carries_the_tenant(tenants):
    with use(tenants[0]), ThreadPoolExecutor() as pool:
        pool.submit(contextvars.copy_context().run, WORK["crew"]).result()
    assert memories(tenants[0]) == [FACT]


SHARED = {
    "crew": lambda: crew(memory=True).kickoff,
    "copy of a crew": lambda: crew(memory=True).copy,
    "flow": lambda: Learning(tracing=False).kickoff,
    "Memory": lambda: lambda memory=Memory(llm=llm()): memory.remember(FACT, **FILED),  # noqa: B008
}


@pytest.mark.parametrize("what", SHARED)
def test_what_was_built_for_the_installed_tenant_does_not_serve_customers(tenants, what):
    installed, customer = tenants
    install(installed)
    work = SHARED[what]()
    with use(customer), pytest.raises(WarmError, match=f"belongs to warm://{installed.tenant_id}"):
        work()
    with pytest.raises(WarmError, match=NO_TENANT):
        work()
    assert (documents(installed), documents(customer)) == ([], [])
    with use(installed):
        work()


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda: Memory.model_validate({"llm": llm()}), id="model_validate"),
        pytest.param(lambda: Memory.model_validate_json("{}"), id="model_validate_json"),
        pytest.param(lambda: Memory.model_construct(llm=llm()), id="model_construct"),
        pytest.param(lambda: Special.model_validate({"llm": llm()}), id="subclass"),
        pytest.param(lambda: agent(memory={"memory_kind": "memory"}).memory, id="field"),
        pytest.param(lambda: Memory(llm=llm()).model_copy(), id="model_copy"),
        pytest.param(lambda: type(Memory())(llm=llm()), id="its class"),
    ],
)
def test_a_memory_stays_in_the_tenant_that_it_was_built_in(tenants, build):
    home, away = tenants
    with use(home):
        memory = build()
    with use(away):
        memory.remember(FACT, **FILED)
    assert (memories(home), documents(away)) == ([FACT], [])


class Special(Memory):
    note: str = ""


def searching(tool, **options):
    """An agent that uses a search tool once in each run, if it has that tool."""

    def reply(prompt):
        if tool in prompt and "Found" not in prompt and "No relevant" not in prompt:
            return f'Thought: I look.\nAction: {tool}\nAction Input: {{"queries": ["{QUESTION}"]}}'
        return "Final Answer: Done."

    return agent(llm=llm(**{"You are Assistant": reply}), **options)


RUNS = {
    "alone": lambda member: member.kickoff(QUESTION),
    "async": lambda member: asyncio.run(member.kickoff_async(QUESTION)),
    "task": lambda member: task(QUESTION).execute_sync(member),
    "crew": lambda member: crew(QUESTION, member=member).kickoff(),
}


@pytest.mark.parametrize("then", RUNS)
@pytest.mark.parametrize("sources_then", [None, "Deploys go out at noon."])
def test_an_agent_takes_no_knowledge_from_one_tenant_to_the_next(tenants, then, sources_then):
    first, second = tenants
    member = searching("search_knowledge", knowledge_sources=sources(), cache=True)
    with use(first):
        RUNS["crew"](member)
        RUNS["alone"](member)
    assert POLICY in "".join(member.llm.prompts)
    member.llm.prompts.clear()
    member.knowledge_sources = sources_then and sources(sources_then)
    with use(second):
        RUNS[then](member)
    assert POLICY not in "".join(member.llm.prompts)
    assert (chunks(first), chunks(second)) == ([POLICY], [sources_then] if sources_then else [])


def test_an_agent_saves_to_the_crew_that_it_works_for_now(tenants):
    member = agent()
    for config, fact in zip(tenants, ["Ants dig.", "Bees hum."], strict=True):
        with use(config):
            crew(offline.FACT_MARK + fact, member=member, memory=True).kickoff()
    assert [memories(each) for each in tenants] == [["Ants dig."], ["Bees hum."]]


def test_an_agent_alone_does_not_recall_from_its_last_crew_in_another_tenant(tenants):
    first, second = tenants
    with use(first):
        crew(member=(member := agent()), memory=True).kickoff()
    with pytest.raises(WarmError, match=NO_TENANT):
        task(QUESTION).execute_sync(member)
    with use(second):
        task(f"{QUESTION}\n{offline.FACT_MARK}Bees hum.").execute_sync(member)
    assert (FACT in member.llm.task_prompts[-1], memories(first)) == (False, [FACT])


def test_an_agent_at_work_for_one_tenant_is_refused_to_another(tenants):
    working, refused = threading.Event(), threading.Event()
    member = agent(
        llm=llm(
            **{"You are Assistant": lambda _: working.set() or (refused.wait(30) and "Final Answer: Done.")}
        )
    )

    def serve(config):
        with use(config):
            crew(LESSON, member=member, memory=True).kickoff()

    with ThreadPoolExecutor() as pool:
        first = pool.submit(serve, tenants[0])
        working.wait(30)
        try:
            with pytest.raises(WarmError, match="is at work for another crew or tenant"):
                serve(tenants[1])
        finally:
            refused.set()
        first.result()
    assert [memories(each) for each in tenants] == [[FACT], []]


def test_a_view_of_a_copied_agent_stays_in_its_tenant(tenants):
    home, away = tenants
    with use(home):
        member = agent(llm=HOSTED_LLM, memory=Memory(llm=llm(), root_scope="/users/a").scope("/notes"))
    with use(away):
        member.copy().kickoff(LESSON)
    assert [each.scope for each in WarmMemoryStorage(home).list_records()] == ["/users/a/notes"]


def test_knowledge_of_the_installed_tenant_does_not_serve_customers(tenants):
    installed, customer = tenants
    install(installed)
    knowledge = Knowledge(collection_name="handbook", sources=sources())
    with use(customer), pytest.raises(WarmError, match="belongs to"):
        knowledge.query([QUESTION])
