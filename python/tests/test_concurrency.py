"""One storage in event loops, threads and forks, and what becomes of its connections."""

import asyncio
import gc
import multiprocessing
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest

from records import EAST, NOON, found, logged, record
from warm_crewai import WarmError, WarmMemoryStorage


def cycle(storage, name):
    """A reply that went to the wrong caller would name another's record."""
    storage.save([record(name, scope=name)])
    assert found(storage, scope_prefix=name) == [name]
    assert storage.delete(name) == 1


async def acycle(storage, name):
    await storage.asave([record(name, scope=name)])
    assert [hit.id for hit, _ in await storage.asearch(EAST, name)] == [name]
    assert await storage.adelete(name) == 1


def cycle_in_a_new_loop(storage, name):
    asyncio.run(acycle(storage, name))


@pytest.mark.parametrize("fault", [None, 503])
@pytest.mark.parametrize(
    "call", [lambda s: s.asave([record("a")]), lambda s: s.asearch(EAST), lambda s: s.adelete()]
)
def test_the_loop_runs_on_while_a_call_waits_and_keeps_its_own_threads(
    proxied, proxy, monkeypatch, call, fault
):
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("blocked the loop"))
    loop_ran, waits = threading.Event(), []

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(unusable := ThreadPoolExecutor())
        unusable.submit = lambda *_: pytest.fail("used a thread of the loop")

        def hold():
            loop.call_soon_threadsafe(loop_ran.set)
            waits.append(loop_ran.wait(10))

        proxy.watch(*filter(None, [fault]), hold)
        await call(proxied)

    asyncio.run(main())
    assert waits == [True]


def test_a_blocking_embedder_runs_off_the_loop(server_2d):
    threads = []
    config = replace(
        server_2d.new_tenant(), embedder=lambda _: threads.append(threading.current_thread()) or [EAST]
    )
    asyncio.run(WarmMemoryStorage(config).asave([record("a", embedding=None)]))
    assert found(WarmMemoryStorage(config)) == ["a"]
    assert threading.current_thread() not in threads


def test_async_calls_take_every_filter(storage):
    fields = {"scope": "/a", "categories": ["c"], "metadata": {"k": 1}}
    misses = {"scope": "/b", "categories": [], "metadata": {}, "embedding": [0.0, 1.0]}
    records = [record(name, **fields | {name: value}) for name, value in misses.items()]
    records += [record("match", **fields), record("new", 0.1, created_at=NOON + timedelta(1), **fields)]

    async def main():
        await storage.asave(records)
        for limit, expected in [(1, ["match"]), (9, ["match", "new"])]:
            hits = await storage.asearch(EAST, "/a", ["c"], {"k": 1}, limit, 0.5)
            assert [hit.id for hit, _ in hits] == expected
        ids = [each.id for each in records if each.id != "embedding"]
        assert await storage.adelete("/a", ["c"], ids, NOON + timedelta(1), {"k": 1}) == 1

    asyncio.run(main())
    assert storage.get_record("match") is None


def test_an_async_failure_is_raised_and_logged_once(server_2d, caplog):
    with pytest.raises(WarmError, match="certificate verify failed") as raised:
        asyncio.run(WarmMemoryStorage(replace(server_2d.config, ca_cert=None)).asearch(EAST))
    assert logged(caplog) == [("ERROR", str(raised.value))]


def test_a_cancelled_call_leaves_the_storage_usable(proxied, proxy):
    cancelled = threading.Event()

    async def main():
        loop, task = asyncio.get_running_loop(), asyncio.create_task(proxied.asearch(EAST))
        proxy.watch(lambda: loop.call_soon_threadsafe(task.cancel) and cancelled.wait(10) and "drop request")
        with pytest.raises(asyncio.CancelledError):
            await task
        cancelled.set()
        await acycle(proxied, "a")

    asyncio.run(main())


def test_many_tasks_share_a_storage(storage):
    async def main():
        await asyncio.gather(*(acycle(storage, str(i)) for i in range(40)))

    asyncio.run(main())


@pytest.mark.parametrize("threads", [1, 8])
@pytest.mark.parametrize("work", [cycle, cycle_in_a_new_loop])
def test_threads_and_successive_loops_share_a_storage_even_as_it_is_closed(storage, work, threads):
    def job(i):
        work(storage, str(i))
        if i % 5 == 0:
            storage.close()

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(job, range(24)))


@pytest.mark.parametrize("over_tls", [False, True])
def test_a_forked_child_leaves_its_parents_connection_alone(proxied, proxy, server_2d, over_tls):
    config = replace(proxied.config, url=server_2d.config.url) if over_tls else proxied.config
    # With no retries, a reply that the other process took is an error.
    storage = WarmMemoryStorage(replace(config, retry_for=0))

    def work(name):
        for i in range(10):
            cycle(storage, f"{name}{i}")

    def child():
        work("child")
        cycle_in_a_new_loop(storage, "async")
        storage.save([record("of the child")])
        storage.close()
        gc.collect(0)

    cycle(storage, "before")
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    work("parent")
    process.join(30)
    assert (process.exitcode, found(storage)) == (0, ["of the child"])
    if not over_tls:
        ports = [request.client_port for request in proxy.requests]
        assert (ports[0], len(set(ports))) == (ports[-1], 2)


def test_storages_share_a_connection_but_not_a_key(proxy, server_2d):
    a, b = (WarmMemoryStorage(proxy.before(server_2d.with_own_key())) for _ in range(2))
    a.save([record("a")])
    assert (found(a), found(b)) == (["a"], [])
    assert len({request.client_port for request in proxy.requests}) == 1


def test_close_lets_go_of_the_connection_and_the_next_call_makes_another(proxied, proxy):
    for _ in range(2):
        cycle(proxied, "a")
        proxied.close()
        proxied.close()
        assert proxy.loses_all_connections()


async def close_inside_the_loop(storage):
    await acycle(storage, "a")
    storage.close()


def fail(storage):
    with pytest.raises(WarmError):
        storage.save([record("a", content="x" * 1_100_000)])


@pytest.mark.parametrize(
    "work",
    [
        lambda storage: cycle(storage, "a"),
        lambda storage: [cycle_in_a_new_loop(storage, name) for name in "ab"],
        lambda storage: asyncio.run(close_inside_the_loop(storage)),
        fail,
    ],
)
def test_a_dropped_storage_leaks_no_socket(proxy, server_2d, caplog, work):
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        work(WarmMemoryStorage(proxy.before(server_2d.new_tenant())))
        complaints = [each.getMessage() for each in caplog.records if each.name == "asyncio"]
        # A log record holds its error, whose traceback holds the storage.
        for each in caplog.records:
            each.args = None
        gc.collect()
    assert [str(each.message) for each in caught if each.category is ResourceWarning] + complaints == []
    assert proxy.loses_all_connections()
