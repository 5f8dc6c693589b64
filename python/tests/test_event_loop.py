"""Other tasks run while a crew waits for the server, and one outage is waited for once."""

import asyncio
import itertools
import signal
import threading
import time
from dataclasses import replace

import pytest
from crewai import Memory

from crews import FACT, FILED, LESSON, POLICY, QUESTION, agent, crew, in_new_process, llm, memories, sources
from warm_crewai import MemoryNotSaved, WarmError, WarmMemoryStorage, install, use

pytestmark = pytest.mark.usefixtures("contained")


def whole_crew():
    member = agent(knowledge_sources=sources("Cats purr."))
    return crew(LESSON, QUESTION, member=member, memory=True, knowledge_sources=sources())


async def in_a_block(config):
    async with use(config):
        team = whole_crew()
        await team.akickoff()
    assert [each in team.agents[0].llm.task_prompts[1] for each in (FACT, POLICY)] == [True, True]


async def by_hand(_):
    memory = Memory(llm=llm())
    await memory.aremember(FACT, **FILED)
    await memory.aremember_many(["Cats purr."], **FILED)
    assert len(await memory.arecall(QUESTION)) == 2


@pytest.mark.parametrize(
    "work",
    [
        in_a_block,
        by_hand,
        pytest.param(lambda _: whole_crew().akickoff_for_each([{}, {}]), id="akickoff_for_each"),
        pytest.param(lambda _: agent(memory=True, knowledge_sources=sources()).akickoff(LESSON), id="agent"),
        pytest.param(lambda _: agent(memory=True).kickoff(LESSON), id="Agent.kickoff on a loop"),
    ],
)
def test_the_loop_runs_while_any_request_is_under_way(tenant, proxy, work):
    install(config := proxy.before(tenant))
    stalls = []

    async def main():
        loop = asyncio.get_running_loop()

        def hold():
            loop.call_soon_threadsafe((ran := threading.Event()).set)
            if not stalls and not ran.wait(10):
                stalls.append(proxy.routes[-1])

        proxy.watch()
        proxy.faults = itertools.repeat(hold)
        await work(config)

    asyncio.run(main())
    assert (stalls, "documents/write" in proxy.routes) == ([], True)


def test_a_run_that_is_waiting_for_the_server_can_be_cancelled(tenant, proxy):
    install(proxy.before(tenant))
    released = threading.Event()

    async def main():
        loop, running = asyncio.get_running_loop(), asyncio.create_task(crew(memory=True).akickoff())

        def hold():
            if proxy.routes[-1] == "recall":
                loop.call_soon_threadsafe(running.cancel)
                released.wait(30)

        proxy.faults = itertools.repeat(hold)
        await asyncio.wait([running])
        released.set()
        proxy.watch()
        assert running.cancelled()
        await crew(memory=True).akickoff()

    asyncio.run(main())
    assert memories(tenant) == [FACT]


@pytest.fixture
def pauses(monkeypatch):
    """Notes the package's pauses, in any thread, and moves its clock by them."""
    pauses = []

    class Clock:
        monotonic = staticmethod(lambda: time.monotonic() + sum(pauses))
        sleep = staticmethod(pauses.append)

    for module in "transport", "outages", "steps":
        monkeypatch.setattr(f"warm_crewai._client.{module}.time", Clock)
    return pauses


@pytest.mark.parametrize("fault", ["drop request", 503])
def test_a_run_waits_once_for_one_outage(tenant, proxy, pauses, fault):
    def fail_from_now(_):
        proxy.faults = itertools.repeat(fault)
        return "Final Answer: Done."

    install(proxy.before(tenant))
    member = agent(llm=llm(**{"You are Assistant": fail_from_now}))
    with pytest.raises(MemoryNotSaved, match=r"cannot reach|503"):
        crew(*[LESSON] * 3, member=member, memory=True, knowledge_sources=sources()).kickoff()
    assert 30 < sum(pauses) <= 60


def test_the_next_outage_is_waited_for_again(tenant, proxy, pauses):
    storage = WarmMemoryStorage(replace(proxy.before(tenant), retry_for=10))
    proxy.faults = itertools.repeat("drop request")
    with pytest.raises(WarmError):
        storage.count()
    # First a server that is starting, and then one that is away again.
    for _ in range(2):
        proxy.watch(503, 503, 503)
        assert storage.count() == 0


def test_a_callback_may_hold_a_lock_while_it_uses_memory(server, tmp_path):
    """In a process of its own, since a fault here hangs the loop."""
    script = """
import asyncio, faulthandler, threading, crewai, crews, warm_crewai
faulthandler.dump_traceback_later(60, exit=True)
warm_crewai.install()
lock, memory = threading.Lock(), crewai.Memory(llm=crews.llm())

def note(output):
    with lock:
        memory.remember(crews.FACT, **crews.FILED)
        memory.recall(crews.QUESTION)

async def main():
    return await asyncio.gather(*(crews.crew(memory=True, task_callback=note).akickoff() for _ in range(4)))

result = len(asyncio.run(main()))
"""
    assert in_new_process(script, server.secret(server.new_tenant()), tmp_path / "home") == "4"


@pytest.fixture
def interrupt():
    """Returns a function that makes the main thread raise, as Ctrl-C or a timeout by signal does."""
    raising = []

    def handle(*_):
        raise raising.pop()

    before = signal.signal(signal.SIGUSR1, handle)
    yield (
        lambda error: (
            raising.append(error) or signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        )
    )
    signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_a_signal_ends_a_request_that_waits(proxied, proxy, interrupt, error):
    ended = threading.Event()
    proxy.watch(lambda: interrupt(error) or (ended.wait(30) and None))
    with pytest.raises(error):
        proxied.count()
    ended.set()
    assert (len(proxy.requests), proxied.count()) == (1, 0)


def test_ctrl_c_does_not_wait_out_an_outage(tenant, proxy, interrupt):
    def fail_from_now(_):
        faults = [503, 503, lambda: interrupt(KeyboardInterrupt) or 503]
        proxy.watch()
        proxy.faults = itertools.chain(faults, itertools.repeat(503))
        return "Final Answer: Done."

    install(proxy.before(tenant))
    with pytest.raises(KeyboardInterrupt):
        crew(member=agent(llm=llm(**{"You are Assistant": fail_from_now})), memory=True).kickoff()
    assert len(proxy.requests) < 15  # a minute's retries are over 40
