"""One object serves many users and carries no text between them. Work whose user is unclear raises."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from crewai import CheckpointConfig, Crew, Flow, Memory, Process
from crewai.events import crewai_event_bus
from crewai.flow import start
from crewai.tools import tool
from pydantic import BaseModel

from crews import (
    FACT,
    FILED,
    HOSTED_LLM,
    LESSON,
    QUESTION,
    agent,
    crew,
    documents,
    llm,
    memories,
    task,
    texts,
)
from offline import FACT_MARK
from warm_crewai import MemoryNotSaved, WarmError, WarmMemoryStorage, install, use
from warm_crewai._crewai import turns

pytestmark = pytest.mark.usefixtures("contained")

NAMES = ["ann", "bob", "eve"]
TEMPLATE = FACT_MARK + "{fact}"
NO_USER = "no telling whose work this is"


@pytest.fixture(autouse=True)
def installed(tenant):
    install(tenant)


def secret(name):
    return f"The code is {name}7391."


def stored():
    """Each user's own memories, and under None the crew's."""
    with use():
        own = {None: [each.content for each in WarmMemoryStorage().list_records()]}
    for name in NAMES:
        with use(user=name):
            own[name] = [e.content for e in WarmMemoryStorage().list_records() if e.content not in own[None]]
    return {name: contents for name, contents in own.items() if contents}


def assert_apart(prompts):
    assert {sum(secret(name) in prompt for name in NAMES) for prompt in prompts} <= {0, 1}
    assert stored() == {name: [secret(name)] for name in NAMES}


class Noting(Flow):
    @start()
    async def note(self):
        await asyncio.sleep(0.01)
        self.memory.remember_many([self.state["fact"]], **FILED)


def shared(kind, model):
    """How to run one object with a fact, blocking and not."""
    if kind == "agent":
        one = agent(llm=model, memory=Memory(llm=model))
        return lambda fact: one.kickoff(FACT_MARK + fact), lambda fact: one.kickoff_async(FACT_MARK + fact)
    if kind == "memory":
        one = Memory(llm=model)
        return one.remember, one.aremember
    if kind == "flow":
        one = Noting(tracing=False)
        return lambda fact: one.kickoff({"fact": fact}), lambda fact: one.kickoff_async({"fact": fact})
    one = crew(TEMPLATE, member=agent(llm=model, goal="Know {fact}"), memory=True)
    if kind == "copies":
        return lambda fact: one.kickoff_for_each([{"fact": fact}]), lambda fact: one.akickoff_for_each(
            [{"fact": fact}]
        )
    return lambda fact: one.kickoff({"fact": fact}), lambda fact: one.akickoff({"fact": fact})


KINDS = ["crew", "copies", "agent", "flow", "memory"]


@pytest.mark.parametrize("kind", KINDS)
def test_one_object_serves_users_in_threads_at_once(kind):
    run, _ = shared(kind, model := llm())

    def serve(name):
        with use(user=name):
            run(secret(name))

    with ThreadPoolExecutor() as pool:
        list(pool.map(serve, NAMES))
    assert_apart(model.prompts)
    assert not turns._turns


@pytest.mark.parametrize("kind", KINDS)
def test_one_object_from_another_users_block_serves_users_in_tasks_at_once(kind):
    with use(user="ann"):
        _, run = shared(kind, model := llm())

    async def serve(name):
        async with use(user=name):
            await run(secret(name))

    async def main():
        await asyncio.gather(*map(serve, NAMES))

    asyncio.run(main())
    assert_apart(model.prompts)


def test_a_crew_recalls_each_users_earlier_run_and_the_crews_own():
    one = crew(f"What is the code?\n{TEMPLATE}", member=(member := agent()), memory=True)
    for name in NAMES:
        with use(user=name):
            one.kickoff({"fact": secret(name)})
    one.kickoff({"fact": FACT})
    with use(user="bob"):
        one.kickoff({"fact": "Nothing."})
    assert [secret(name) in member.llm.task_prompts[-2] for name in NAMES] == [False] * 3
    assert [each in member.llm.task_prompts[-1] for each in (*map(secret, NAMES), FACT)] == [0, 1, 0, 1]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", ["crew", "flow"])
def test_a_stream_keeps_its_user_wherever_it_is_read(kind, is_async):
    one = crew(TEMPLATE, memory=True, stream=True) if kind == "crew" else Noting(stream=True, tracing=False)

    async def main():
        with use(user="ann"):
            inputs = {"fact": secret("ann")}
            stream = await one.kickoff_async(inputs) if is_async else one.kickoff(inputs)
        with use(user="bob"):
            return [each async for each in stream] if is_async else list(stream)

    asyncio.run(main())
    assert stored() == {"ann": [secret("ann")]}


def test_a_save_that_ends_after_its_block_is_still_the_users():
    ended = threading.Event()
    memory = Memory(llm=llm(**{"You analyze content": lambda _: ended.wait(30) and "{}"}))
    for name in NAMES:
        with use(user=name):
            memory.remember_many([secret(name)])
    ended.set()
    memory.drain_writes()
    assert_apart(memory.llm.prompts)


def test_a_lost_save_gives_its_records_to_its_user_alone():
    memory = Memory(llm=llm())
    for name in ("ann", "bob"):
        with use(user=name):
            memory.remember_many([secret(name)], metadata={"not JSON": object()}, **FILED)
    with use(user="eve"):
        memory.drain_writes()
    with use(user="bob"), pytest.raises(MemoryNotSaved) as bobs:
        memory.drain_writes()
    with pytest.raises(MemoryNotSaved) as anyones:
        memory.drain_writes()
    assert ([each.content for each in bobs.value.records], anyones.value.records) == ([secret("bob")], [])


def in_a_thread(work):
    with use(user="ann"), ThreadPoolExecutor() as pool:
        pool.submit(work).result()


def in_a_thread_after_the_block(work):
    with use(user="ann"):
        pass
    with ThreadPoolExecutor() as pool:
        pool.submit(work).result()


def in_a_context_that_outlives_the_block(work):
    with use(user="ann"):
        context = contextvars.copy_context()
    context.run(work)


def in_an_empty_context(work):
    with use(user="ann"):
        contextvars.Context().run(work)


def on_a_loop_after_the_block(work):
    async def main():
        async with use(user="ann"):
            pass
        work()

    asyncio.run(main())


LOSSES = [
    in_a_thread,
    in_a_thread_after_the_block,
    in_a_context_that_outlives_the_block,
    in_an_empty_context,
    on_a_loop_after_the_block,
]
WORK = {
    "crew": lambda: crew(memory=True).kickoff,
    "background save": lambda: lambda memory=Memory(llm=llm()): memory.remember_many([FACT]),  # noqa: B008
    "recall": lambda: lambda memory=Memory(llm=llm()): memory.recall(QUESTION),  # noqa: B008
    "reset": lambda: Memory(llm=llm()).reset,
    "storage": lambda: WarmMemoryStorage().count,
}


@pytest.mark.parametrize(
    ("lose", "what"), [*((in_a_thread, each) for each in WORK), *((each, "crew") for each in LOSSES[1:])]
)
def test_work_that_has_lost_its_user_raises(tenant, lose, what):
    install(replace(tenant, on_lost_save="log"))
    work = WORK[what]()
    with pytest.raises(WarmError, match=NO_USER):
        lose(work)
    assert documents(tenant) == []


@pytest.mark.parametrize("what", ["crew", "background save"])
def test_what_was_built_for_a_user_is_not_the_crews_own_after_the_block(what):
    with use(user="ann"):
        work = WORK[what]()
    with pytest.raises(WarmError, match=NO_USER):
        work()


def test_the_crews_own_memory_can_be_saved_on_purpose(tenant):
    memory = Memory(llm=llm())

    def save(text, *config):
        with use(*config):
            memory.remember(text, **FILED)

    with use(user="ann"):
        save("In a user's block.")
        memory.remember(secret("ann"), **FILED)
    memory.remember("In the main thread.", **FILED)
    in_a_thread(lambda: save("In any thread.", tenant))
    own = ["In any thread.", "In the main thread.", "In a user's block."]
    assert stored() == {None: own, "ann": [secret("ann")]}


def test_a_tenants_block_keeps_the_enclosing_user_or_raises(tenant, tenants):
    memory = Memory(llm=llm())
    with use(user="ann"):
        with use(tenant):
            memory.remember(secret("ann"), **FILED)
        with pytest.raises(WarmError, match="another tenant's user"), use(tenants[0]):
            pass
        with use(), use(tenants[0]), use(user="bob"):
            Memory(llm=llm()).remember(FACT, **FILED)
    with use(tenant):
        assert (stored(), memories(tenants[0])) == ({"ann": [secret("ann")]}, [FACT])
    with pytest.raises(WarmError, match="no tenant here"), use(user="ann"):
        pass


def test_a_user_does_not_reach_their_namesake_in_another_tenant(tenants):
    with use(tenants[0], user="ann"):
        memory = Memory(llm=llm())
        memory.remember(FACT, **FILED)
        assert texts(memory.recall(QUESTION)) == [FACT]
    with use(tenants[1], user="ann"), pytest.raises(WarmError, match="belongs to"):
        memory.recall(QUESTION)


@pytest.mark.parametrize("then", ["kickoff", "copy"])
def test_a_users_inputs_do_not_stay_in_the_crew(then):
    one = crew(TEMPLATE, member=(member := agent(goal="Know {fact}")))
    with use(user="ann"):
        one.kickoff({"fact": secret("ann"), "crewai_trigger_payload": secret("ann")})
    member.llm.prompts.clear()
    with use(user="bob"):
        (one.copy() if then == "copy" else one).kickoff()
    assert ["{fact}" in each and secret("ann") not in each for each in member.llm.prompts] == [True]


def test_a_users_copy_takes_its_own_inputs_after_a_run_with_no_user():
    one = crew(TEMPLATE, member=(member := agent(goal="Know {fact}")))
    one.kickoff({"fact": FACT})
    with use(user="bob"):
        one.copy().kickoff({"fact": secret("bob")})
    assert (member.llm.prompts[-1].count(secret("bob")), FACT in member.llm.prompts[-1]) == (2, False)


@pytest.mark.parametrize("is_answer", [False, True])
def test_a_tools_result_does_not_reach_the_next_user(is_answer):
    results = [secret("ann"), secret("bob")]

    @tool("look_up", result_as_answer=is_answer)
    def look_up() -> str:
        """Gives the caller's code."""
        return results.pop(0)

    def reply(prompt):
        if "7391" in prompt or not results:
            return "Final Answer: Done."
        return "Thought: I look.\nAction: look_up\nAction Input: {}"

    member = agent(llm=llm(**{"You are Assistant": reply}), tools=[look_up], cache=True)
    one, seen = crew(QUESTION, member=member, cache=True), {}
    for name in NAMES:
        member.llm.prompts.clear()
        with use(user=name):
            shown = one.kickoff().raw + "".join(member.llm.prompts)
        seen[name] = [each for each in NAMES if secret(each) in shown]
    assert seen == {"ann": ["ann"], "bob": ["bob"], "eve": []}


@pytest.mark.parametrize("first", ["ann", None])
def test_another_crews_output_is_context_for_its_user_or_if_it_has_none(first):
    earlier = crew(member=agent(llm=llm(**{"You are": lambda _: f"Final Answer: {secret('ann')}"})))
    member = agent()
    later = Crew(agents=[member], tasks=[task(agent=member, context=earlier.tasks)], tracing=False)
    with use(user=first) if first else use():
        earlier.kickoff()
    for name in ("ann", "bob"):
        with use(user=name):
            later.kickoff()
    assert [secret("ann") in each for each in member.llm.prompts] == [True, first is None]


def test_a_crew_with_a_manager_serves_users_in_turn():
    model = llm()
    one = crew(
        TEMPLATE, member=agent(llm=model), memory=True, process=Process.hierarchical, manager_llm=model
    )
    for name in NAMES:
        with use(user=name):
            one.kickoff({"fact": secret(name)})
    assert_apart(model.prompts)


def test_an_agents_conversation_is_one_users():
    member = agent(conversational=True)
    with use(user="ann"):
        assert member.as_flow() is member.as_flow()
    with use(user="bob"), pytest.raises(WarmError, match="another user's conversation"):
        member.handle_turn("Hello.")


class Notes(BaseModel):
    fact: str = ""
    heard: list[str] = []


@pytest.mark.parametrize("kind", [dict, Notes])
def test_a_flows_state_does_not_reach_the_next_user(kind):
    class Listening(Flow[kind]):
        @start()
        def listen(self):
            state = dict(self.state)
            state["heard"].append(state["fact"])
            return state["heard"]

    one = Listening(tracing=False)
    (one.state if kind is dict else vars(one.state)).update(heard=[], lock=threading.Lock())
    one.kickoff({"fact": FACT})
    with use(user="ann"):
        one.kickoff({"fact": "a"})
        anns, anns_id = one.kickoff({"fact": "b"}), one.flow_id
    with use(user="bob"):
        (one.state if kind is dict else vars(one.state)).update(fact="c")
        assert (one.kickoff(), anns) == ([FACT, "c"], [FACT, "a", "b"])
        assert one.flow_id != anns_id
    assert one.kickoff() == [FACT, FACT]


def test_a_flows_conversation_is_one_users():
    with use(user="ann"):
        (flow := agent(conversational=True).as_flow()).handle_turn(secret("ann"))
    with use(user="bob"), pytest.raises(WarmError, match="another user's conversation"):
        flow.handle_turn("Hello.")


@pytest.mark.parametrize("how", ["kickoff", "akickoff", "time limit"])
def test_a_task_that_outlives_its_failed_run_ends_before_the_next_user_begins(how, monkeypatch):
    began, released = threading.Event(), threading.Event()

    class Slow(type(llm())):
        async def acall(self, messages, *args, **kwargs):
            return await asyncio.to_thread(self.call, messages)

    def answer(prompt):
        if secret("ann") not in prompt:
            return "Final Answer: Done."
        if "Fail" in prompt:
            began.wait(30)
            raise ValueError("The model is away.")
        began.set()
        released.wait(30)
        return f"Final Answer: {secret('ann')}"

    limit = {"max_execution_time": 1} if how == "time limit" else {}
    model = Slow(model="scripted", replies={"You are": answer})
    members = [agent(llm=model, max_retry_limit=0, **limit) for _ in range(2)]
    tasks = [
        task(f"{verb} {{fact}}", agent=member, async_execution=True)
        for verb, member in zip(["Fail", "Keep"], members, strict=True)
    ]
    tasks = [task("Keep {fact}", agent=members[1])] if limit else tasks
    one = Crew(agents=members, tasks=[*tasks, task("Sum up", agent=members[0], context=tasks)], tracing=False)

    async def serve(name):
        async with use(user=name):
            await (one.akickoff if how == "akickoff" else one.kickoff_async)({"fact": secret(name)})

    async def main():
        with pytest.raises((ValueError, TimeoutError)):
            await serve("ann")
        monkeypatch.setattr(turns, "_MAX_WAIT_SECONDS", 0.01)
        with pytest.raises(WarmError, match="at work for another user"):
            await serve("bob")
        monkeypatch.setattr(turns, "_MAX_WAIT_SECONDS", 30)
        released.set()
        await serve("bob")

    try:
        asyncio.run(main())
    finally:
        released.set()
    assert secret("ann") not in model.prompts[-1]


@pytest.mark.parametrize("how", ["kickoff_async", "akickoff_for_each"])
def test_users_wait_for_an_async_run_without_a_thread_or_an_error(how, monkeypatch):
    class NeedsAThread(type(llm())):
        async def acall(self, messages, *args, **kwargs):
            return await asyncio.to_thread(self.call, messages)

    async def serve(name, method):
        async with use(user=name):
            inputs = {"fact": secret(name)}
            await getattr(one, method)([inputs] if "each" in method else inputs)

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        await asyncio.gather(*map(serve, NAMES, ["akickoff", how, how]))

    monkeypatch.setattr(turns, "_MAX_WAIT_SECONDS", 30)
    one = crew(TEMPLATE, member=agent(llm=(model := NeedsAThread(model="scripted"))), memory=True)
    asyncio.run(main())
    assert_apart(model.prompts)


def test_a_cancelled_run_keeps_its_turn_while_its_thread_works(monkeypatch):
    began, released = threading.Event(), threading.Event()
    model = llm(**{"You are": lambda _: began.set() or (released.wait(30) and "Final Answer: Done.")})
    one = crew(member=agent(llm=model))

    async def serve(name):
        async with use(user=name):
            await one.kickoff_async()

    async def main():
        anns = asyncio.create_task(serve("ann"))
        await asyncio.to_thread(began.wait, 30)
        anns.cancel()
        monkeypatch.setattr(turns, "_MAX_WAIT_SECONDS", 0.05)
        with pytest.raises(WarmError, match="at work for another user"):
            await serve("bob")
        released.set()

    asyncio.run(main())
    assert not turns._turns


@pytest.mark.filterwarnings("ignore:A function callback")
def test_two_runs_that_would_wait_for_each_other_do_not():
    both_began, has_asked = threading.Barrier(2, timeout=30), threading.local()

    def ask_the_other(inputs):
        if not vars(has_asked):
            has_asked.yes = True
            both_began.wait()
            pair[1 - inputs["n"]].kickoff()
        return inputs

    def serve(n):
        with use(user=NAMES[n]):
            pair[n].kickoff({"n": n})

    pair = [crew(before_kickoff_callbacks=[ask_the_other]) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        errors = [each.exception(30) for each in [pool.submit(serve, n) for n in range(2)]]
    assert [each.code for each in errors if each] == ["busy"]
    assert (turns._turns, turns._waiting) == ({}, {})


@pytest.mark.filterwarnings("ignore:A function callback")
def test_a_second_stream_of_one_crew_says_why_it_cannot_run():
    def read_bobs(_):
        with ThreadPoolExecutor() as pool:
            errors.append(pool.submit(list, bobs).exception(10))

    one, errors = crew(stream=True, after_kickoff_callbacks=[lambda out: read_bobs(out) or out]), []
    with use(user="bob"):
        bobs = one.kickoff()
    with use(user="ann"):
        list(one.kickoff())
    assert [each.code for each in errors] == ["busy"]


def test_replay_is_refused_since_its_outputs_may_be_anyones():
    with use(user="ann"):
        (one := crew()).kickoff()
    with use(user="bob"), pytest.raises(WarmError, match="which user's"):
        one.replay(str(one.tasks[0].id))


def test_a_run_that_would_wait_for_itself_raises():
    def again(_):
        with use(user="bob"):
            one.kickoff()

    one = crew(after_kickoff_callbacks=[again])
    with use(user="ann"), pytest.raises(WarmError, match="at work for another user"):
        one.kickoff()
    assert not turns._turns


def test_a_waiting_run_can_be_cancelled_or_time_out(monkeypatch):
    class Held(Flow):
        @start()
        async def hold(self):
            began.set()
            await released.wait()

    async def serve(name):
        async with use(user=name):
            await one.kickoff_async()

    async def main():
        first = asyncio.create_task(serve("ann"))
        await began.wait()
        cancelled, patient = (asyncio.create_task(serve(name)) for name in ("bob", "eve"))
        await asyncio.sleep(0)
        cancelled.cancel()
        monkeypatch.setattr(turns, "_MAX_WAIT_SECONDS", 0.01)
        with pytest.raises(WarmError, match="at work for another user"):
            await serve("bob")
        released.set()
        await asyncio.gather(first, patient)

    one, began, released = Held(tracing=False), asyncio.Event(), asyncio.Event()
    asyncio.run(main())
    assert not turns._turns


def test_a_checkpoint_has_no_name_and_resumes_only_for_its_user(tenant, tmp_path):
    install(
        replace(tenant, embedder=None, embedder_provider="openai", embedder_model="text-embedding-3-small")
    )
    state = crewai_event_bus.runtime_state
    config = CheckpointConfig(location=str(tmp_path), on_events=["task_completed"])
    with use(user="ann@example.com"):
        crew(QUESTION, LESSON, member=agent(llm=HOSTED_LLM), memory=True, checkpoint=config).kickoff()
        crewai_event_bus.flush()
        Memory().reset()
    path = min(tmp_path.rglob("*.json"), key=lambda each: each.stat().st_mtime_ns)
    assert "ann@example" not in path.read_text()
    for block in (use(user="bob"), use()):
        with block, pytest.raises(WarmError, match="is of a user's run"):
            Crew.from_checkpoint(CheckpointConfig(restore_from=path))
    with use(user="ann@example.com"):
        restored = Crew.from_checkpoint(CheckpointConfig(restore_from=path))
        with use(user="bob"), pytest.raises(WarmError, match="from a user's checkpoint"):
            restored.kickoff()
        restored.kickoff()
        assert [each.content for each in WarmMemoryStorage().list_records()] == [FACT]
    assert stored() == {}
    assert crewai_event_bus.runtime_state is state
