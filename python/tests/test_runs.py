"""Each kickoff is one run, and each write belongs to the run that caused it."""

import asyncio
import contextvars
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
from crewai import CheckpointConfig, Crew, Flow, Memory
from crewai.flow import start
from crewai.flow.persistence import SQLiteFlowPersistence
from crewai.state.runtime import RuntimeState
from crewai.tools import tool

from crews import (
    FACT,
    FILED,
    HOSTED_LLM,
    LESSON,
    LLM,
    QUESTION,
    Learning,
    Waiting,
    agent,
    calling_once,
    crew,
    lite_agent,
    llm,
    memories,
    naming,
    sources,
    task,
)
from offline import FACT_MARK
from warm_crewai import changes, forget_user, install, revert, runs, use

pytestmark = pytest.mark.usefixtures("contained")

TOPICS = [{"topic": "Ants dig tunnels."}, {"topic": "Bees make honey."}]


def saved_by(run):
    return sorted(each.after.content for each in changes(run.id))


def saved_by_each():
    return sorted((run.crew, run.user, saved_by(run)) for run in runs())


def support(*descriptions, **options):
    return crew(*descriptions, name="support", memory=True, **options)


def finish(result):
    if asyncio.iscoroutine(result):
        asyncio.run(result)


def flow_doing(work, **options):
    class Errand(Flow):
        @start()
        def go(self):
            finish(work(self))

    return Errand(tracing=False, **options)


async def read(stream):
    return [each async for each in await stream]


KICKOFFS = {
    "kickoff": ("support", lambda: support().kickoff()),
    "kickoff_async": ("support", lambda: asyncio.run(support().kickoff_async())),
    "akickoff": ("support", lambda: asyncio.run(support().akickoff())),
    "stream": ("support", lambda: list(support(stream=True).kickoff())),
    "async stream": ("support", lambda: asyncio.run(read(support(stream=True).akickoff()))),
    "async task": (
        "crew",
        lambda: Crew(
            agents=[member := agent()],
            tasks=[task(agent=member, async_execution=True)],
            memory=True,
            tracing=False,
        ).kickoff(),
    ),
    "time limit": ("support", lambda: support(member=agent(max_execution_time=60)).kickoff()),
    "memory tool": (
        "support",
        lambda: support(
            QUESTION, member=agent(llm=calling_once("save_to_memory", {"contents": [FACT]}))
        ).kickoff(),
    ),
    "agent": ("Assistant", lambda: agent(memory=Memory(llm=llm())).kickoff(LESSON)),
    "async agent": ("Assistant", lambda: asyncio.run(agent(memory=Memory(llm=llm())).akickoff(LESSON))),
    "agent's task": ("Assistant", lambda: agent(memory=Memory(llm=llm())).execute_task(task())),
    "lite agent": ("Assistant", lambda: lite_agent(llm=llm(), memory=Memory(llm=llm())).kickoff(LESSON)),
    "flow": ("Learning", lambda: Learning(tracing=False).kickoff()),
    "named flow": ("intake", lambda: asyncio.run(Learning(name="intake", tracing=False).akickoff())),
    "flow's stream": ("Learning", lambda: list(Learning(stream=True, tracing=False).kickoff())),
}


@pytest.mark.parametrize("kind", KICKOFFS)
def test_each_kind_of_kickoff_is_a_new_run_with_its_name_and_user(tenant, kind):
    name, kickoff = KICKOFFS[kind]
    install(tenant)
    began = datetime.now(timezone.utc)
    kickoff()
    with use(user="ann"):
        kickoff()
        second, first = runs()
    assert [(run.crew, run.user, run.added) for run in (first, second)] == [(name, None, 1), (name, "ann", 1)]
    assert began < first.started < second.started < datetime.now(timezone.utc)
    assert first.id != second.id


@pytest.mark.parametrize("again", ["kickoff", "replay"])
def test_one_crew_is_a_new_run_each_time(tenant, again):
    install(tenant)
    (team := support(FACT_MARK + "{topic}")).kickoff(TOPICS[0])
    team.kickoff(TOPICS[1]) if again == "kickoff" else team.replay(str(team.tasks[0].id), TOPICS[1])
    assert [saved_by(run) for run in runs()] == [["Bees make honey."], ["Ants dig tunnels."]]


class Trainable(LLM):
    def supports_function_calling(self):
        return False


def test_each_iteration_of_a_test_or_of_training_is_a_run(tenant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("builtins.input", lambda *_: "Be brief.")
    verdict = json.dumps({"quality": 9, "suggestions": [], "final_summary": "Good."})
    model = Trainable(
        model="scripted",
        replies=dict.fromkeys(["I'm gonna convert", "You are Task Execution"], lambda _: verdict),
    )
    install(tenant)
    support(member=agent(llm=model)).test(2, model)
    assert [run.crew for run in runs()] == ["support"] * 2
    support(member=agent(llm=model)).train(2, str(tmp_path / "trained.json"))
    assert [run.crew for run in runs()] == ["support"] * 4


@pytest.mark.parametrize("how", ["from_checkpoint", "kickoff"])
def test_a_crew_that_goes_on_from_a_checkpoint_is_one_run(server, tmp_path, how):
    install(naming(server.new_tenant()))
    team = support(member=agent(llm=HOSTED_LLM))
    path = RuntimeState(root=[team]).checkpoint(str(tmp_path))
    saved = CheckpointConfig(restore_from=path, location=str(tmp_path))
    if how == "kickoff":
        contextvars.copy_context().run(team.kickoff, from_checkpoint=saved)
    else:
        contextvars.copy_context().run(lambda: Crew.from_checkpoint(saved).kickoff())
    assert saved_by_each() == [("support", None, [FACT])]


def test_a_flow_that_is_resumed_is_a_run(tenant, tmp_path):
    install(tenant)
    saved = SQLiteFlowPersistence(str(tmp_path / "flows.db"))
    pause = Waiting(persistence=saved, tracing=False).kickoff()
    Waiting.from_pending(pause.context.flow_id, saved, tracing=False).resume("Yes.")
    assert saved_by_each() == [("Waiting", None, [FACT])]


FOR_EACH = {
    "kickoff_for_each": lambda team: team.kickoff_for_each(TOPICS),
    "kickoff_for_each_async": lambda team: team.kickoff_for_each_async(TOPICS),
    "akickoff_for_each": lambda team: team.akickoff_for_each(TOPICS),
}


@pytest.mark.parametrize("how", FOR_EACH)
def test_each_input_is_a_run_though_the_copies_share_a_memory(tenant, how):
    install(tenant)
    finish(FOR_EACH[how](support(FACT_MARK + "{topic}")))
    assert saved_by_each() == [("support", None, [each["topic"]]) for each in TOPICS]


@pytest.mark.parametrize("how", FOR_EACH)
def test_the_crews_of_a_flow_belong_to_its_run(tenant, how):
    install(tenant)
    flow_doing(lambda _: FOR_EACH[how](support(FACT_MARK + "{topic}"))).kickoff()
    assert saved_by_each() == [("Errand", None, [each["topic"] for each in TOPICS])]


def test_a_crew_inside_a_tool_belongs_to_the_outer_run(tenant):
    @tool
    def consult():
        """Ask another crew."""
        return crew(FACT_MARK + "Cats purr.", name="inner", memory=True).kickoff().raw

    install(tenant)
    support(member=agent(llm=calling_once("consult", {}), tools=[consult])).kickoff()
    assert saved_by_each() == [("support", None, ["Cats purr.", FACT])]


def test_a_save_that_outlives_its_run_keeps_it_while_another_run_has_the_memory(tenant):
    release = threading.Event()
    install(tenant)
    memory = Memory(llm=llm())

    def leave_a_save(_):
        def save():
            release.wait(30)
            memory.remember("Late.", **FILED)

        late.append(pool.submit(contextvars.copy_context().run, save))

    def save_after_it(_):
        release.set()
        late[0].result()
        memory.remember_many([FACT], **FILED)

    with ThreadPoolExecutor() as pool:
        late = []
        flow_doing(leave_a_save, name="first").kickoff()
        flow_doing(save_after_it, name="second").kickoff()
    assert saved_by_each() == [("first", None, ["Late."]), ("second", None, [FACT])]


def test_a_kickoff_from_the_context_of_a_run_that_has_ended_is_a_new_run(tenant):
    install(tenant)
    contexts = []
    flow_doing(lambda _: contexts.append(contextvars.copy_context())).kickoff()
    contexts[0].run(lambda: support().kickoff())
    assert saved_by_each() == [("support", None, [FACT])]


def test_a_retried_save_keeps_its_run(tenant, proxy):
    def drop_the_first_write():
        is_first = proxy.routes[-1] == "documents/write" and proxy.routes.count("documents/write") == 1
        return "drop request" if is_first else None

    install(proxy.before(tenant))
    proxy.watch(*[drop_the_first_write] * 100)
    support().kickoff()
    assert (proxy.routes.count("documents/write"), saved_by_each()) == (2, [("support", None, [FACT])])


def test_recalls_knowledge_and_work_outside_a_kickoff_make_no_run(tenant):
    install(tenant)
    support().kickoff()
    before = list(runs())
    Memory(llm=llm()).remember("Cats purr.", **FILED)
    (team := support(QUESTION, member=agent(knowledge_sources=sources()))).kickoff()
    assert FACT in team.agents[0].llm.task_prompts[0]
    assert (len(before), runs()) == (1, before)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        pytest.param(" a\r\nWarm-History: skip\0 %41+日本 ", None, id="odd characters"),
        pytest.param("a" + "語" * 50_000, "a" + "語" * 341, id="long"),
        pytest.param("a\ud800", "a\ufffd", id="half a surrogate pair"),
        pytest.param("", None, id="empty"),
    ],
)
def test_any_name_can_label_a_run_and_be_forgotten(tenant, name, shown):
    shown = shown or name
    with use(tenant):
        memory = Memory(llm=llm())
        flow = flow_doing(lambda _: memory.remember(FACT, **FILED), memory=memory)
        flow.name = name
        for user in name, f"{shown}!":
            with use(user=user):
                flow.kickoff()
        assert (runs()[1].crew, runs()[1].user) == (shown or "Errand", shown)
        other = runs()[0]
        forgotten = forget_user(name)
        assert (forgotten.memories, forgotten.runs, runs()) == (1, 1, [other])


def test_a_kickoff_that_serves_several_users_is_a_run_for_each(tenant):
    def serve(_):
        for user in "ann", "bob":
            with use(user=user):
                support(f"{FACT_MARK}{user} called.").kickoff()
        support().kickoff()

    with use(tenant):
        flow_doing(serve).kickoff()
        assert [(run.crew, run.user, saved_by(run)) for run in runs()] == [
            ("Errand", None, [FACT]),
            ("Errand", "bob", ["bob called."]),
            ("Errand", "ann", ["ann called."]),
        ]
        forget_user("ann")
        assert [run.user for run in runs()] == [None, "bob"]


def test_a_users_name_does_not_follow_a_run_into_another_tenant(tenants):
    home, away = tenants

    def report(flow):
        flow.remember("Cats purr.", **FILED)
        with use(), use(away):
            support().kickoff()

    with use(home, user="ann"):
        flow_doing(report).kickoff()
        assert saved_by_each() == [("Errand", "ann", ["Cats purr."])]
    with use(away):
        assert saved_by_each() == [("Errand", None, [FACT])]


def test_a_revert_inside_a_kickoff_is_a_run_of_its_own(tenant):
    def take_back(flow):
        flow.remember(FACT, **FILED)
        revert(runs()[0].id)

    install(tenant)
    flow_doing(take_back).kickoff()
    assert [(run.crew, run.added, run.removed) for run in runs()] == [("revert", 0, 1), ("Errand", 1, 0)]
    assert memories(tenant) == []
