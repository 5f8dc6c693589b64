"""Which connections are kept, what happens when one has gone stale, and how few requests a call makes."""

import asyncio
import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from crewai.memory.unified_memory import Memory

import offline
from records import EAST, found, logged, record
from warm_crewai import WarmMemoryStorage
from warm_crewai._client.connections import MAX_IDLE_CONNECTIONS


async def search(storage):
    return storage.search(EAST)


async def asearch(storage):
    return await storage.asearch(EAST)


def ports(proxy):
    return {request.client_port for request in proxy.requests}


@pytest.fixture
def no_pause(monkeypatch):
    monkeypatch.setattr("warm_crewai._client.transport.pause", lambda _: pytest.fail("paused"))


@pytest.mark.parametrize("call", [search, asearch])
def test_a_connection_is_kept_until_it_has_been_idle_too_long(proxy, server_2d, monkeypatch, call):
    monkeypatch.setattr("warm_crewai._client.connections.MAX_IDLE_SECONDS", 1)
    storage = WarmMemoryStorage(proxy.before(server_2d.new_tenant()))
    for seconds in 0, 0, 2.1:
        time.sleep(seconds)
        asyncio.run(call(storage))
    *before, last = (request.client_port for request in proxy.requests)
    assert (len(set(before)), last in before) == (1, False)


@pytest.mark.parametrize("call", [search, asearch])
def test_a_connection_that_drops_as_it_is_used_is_replaced_at_once(proxied, proxy, no_pause, caplog, call):
    async def main():
        storage = WarmMemoryStorage(replace(proxied.config, retry_for=0))
        await call(storage)
        proxy.watch("drop request")
        await call(storage)

    asyncio.run(main())
    assert (proxy.routes, len(ports(proxy)), logged(caplog)) == (["query"] * 2, 2, [])


def test_a_restart_between_calls_costs_no_pause_however_many_connections_were_kept(start_server, no_pause):
    server = start_server(2)
    storage = WarmMemoryStorage(server.new_tenant())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: storage.save([record(str(i))]), range(32)))
    server.kill()
    server.start()
    while True:  # it listens before it is ready
        try:
            server.post("documents/count", {}, storage.config.tenant_id)
            break
        except AssertionError:
            time.sleep(0.01)
    storage.save([record(f"large {i}", content="x" * 60000) for i in range(100)])
    assert storage.count() == 132


def test_threads_keep_their_connections_up_to_a_limit(proxied, proxy):
    threads = MAX_IDLE_CONNECTIONS + 5
    together = threading.Barrier(threads, timeout=30)

    def hold():
        together.wait()

    proxy.watch(*[hold] * (2 * threads))
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(2):
            list(pool.map(lambda _: found(proxied), range(threads)))
    assert threads < len(ports(proxy)) <= threads + 5


def test_a_connection_that_the_server_ends_is_not_used_again(proxied, proxy, no_pause):
    proxy.watch((200, {"Connection": "close"}, b'{"matches": []}'))
    for _ in range(2):
        assert found(proxied) == []
        # The one resend without a pause must not have been spent on the ended connection.
        proxy.watch("drop request")


def test_a_proxys_farewell_on_an_idle_connection_is_not_taken_for_the_reply(proxied, proxy, no_pause):
    assert found(proxied) == []
    proxy.watch((408, {"Connection": "close"}, b""))
    assert found(proxied) == []
    assert len(ports(proxy)) == 2


@pytest.mark.parametrize(("limit", "is_exact"), [(100, False), (101, True)])
def test_only_a_search_that_needs_pages_is_exact(proxied, proxy, limit, is_exact):
    proxied.search(EAST, limit=limit)
    assert [b'"index":"exact"' in request.body for request in proxy.requests] == [is_exact]


def test_a_reply_in_chunks_is_read_whole(storage):
    storage.save([record(str(i), content="x" * 60000) for i in range(3)])
    assert [len(hit.content) for hit, _ in storage.search(EAST)] == [60000] * 3


def test_a_path_in_the_url_is_kept(proxy, server_2d):
    config = proxy.before(server_2d.new_tenant())
    proxy.watch((200, {}, b'{"count": 7}'))
    assert WarmMemoryStorage(replace(config, url=f"{config.url}/my warm/")).count() == 7
    assert proxy.routes == ["/my%20warm/api/v1/documents/aggregate"]
    assert proxy.sent("Host") == [config.url.removeprefix("http://")]


@pytest.mark.parametrize("variable", ["http_proxy", "all_proxy"])
@pytest.mark.parametrize(("no_proxy", "is_proxied"), [("", True), (".svc", True), (".svc,127.0.0.1", False)])
def test_the_proxy_variables_choose_the_way(proxy, server_2d, monkeypatch, variable, no_proxy, is_proxied):
    config = proxy.before(server_2d.new_tenant())
    monkeypatch.setenv(variable, config.url)
    monkeypatch.setenv("no_proxy", no_proxy)
    proxy.watch((200, {}, b'{"count": 7}'))
    assert WarmMemoryStorage(config).count() == 7
    # A proxy is asked for the whole URL.
    assert proxy.routes == [f"{config.url}/api/v1/" * is_proxied + "documents/aggregate"]


def test_http_clients_debugging_does_not_print_the_key(storage, monkeypatch, capsys):
    monkeypatch.setattr(http.client.HTTPConnection, "debuglevel", 1)
    storage.count()
    assert storage.config.api_key not in capsys.readouterr().out


def test_remember_and_recall_make_two_requests_each_on_one_connection(server, proxy, contained):
    storage = WarmMemoryStorage(proxy.before(server.new_tenant()))
    memory = Memory(storage=storage, embedder=offline.WordEmbedder())
    known = {"scope": "/a", "categories": ["c"], "importance": 0.5}
    for text in ["Deploys go out on Friday.", "Lunch is at noon."]:
        memory.remember(text, **known)
    proxy.watch()
    memory.remember("The office has three floors.", **known)
    assert memory.recall("When is lunch?", depth="shallow")
    assert proxy.routes == ["query", "documents/write", "recall", "documents/touch"]
    assert len(ports(proxy)) == 1


def test_a_server_that_is_short_of_connections_loses_no_save(start_server):
    """It refuses some of these requests, and closes kept connections to make room."""
    server = start_server(2, "--max-connections=4")
    storage = WarmMemoryStorage(server.new_tenant())
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda i: storage.save([record(str(i))]), range(32)))
    assert storage.count() == 32
