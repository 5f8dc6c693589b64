"""What a crew notices of replicas on PostgreSQL, and of a restore: nothing."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import offline
from crews import FACT, LESSON, QUESTION, crew, memories
from databases import running_database
from mcp_clients import PROJECT, REPEAT, only, rows, stored
from records import found, logged, record
from warm_crewai import WarmError, WarmMemoryStorage, install


@pytest.fixture(scope="module")
def database():
    with running_database() as database:
        yield database


@pytest.fixture
def replicas(start_server, database):
    """Two on one schema."""
    schema = database.new_schema()
    servers = [start_server(2, *schema) for _ in range(2)]
    yield servers
    for server in servers:
        server.kill()


def on(server, config):
    """The same tenant, by way of this server."""
    return replace(server.config, tenant_id=config.tenant_id)


@pytest.mark.parametrize(
    "delete",
    [WarmMemoryStorage.delete, lambda storage: asyncio.run(storage.adelete())],
    ids=["sync", "async"],
)
def test_a_write_whose_reply_is_lost_before_the_database_crashes_takes_effect_once(
    replicas, database, proxy, caplog, delete
):
    config = replicas[0].new_tenant()
    storage, other = WarmMemoryStorage(proxy.before(config)), WarmMemoryStorage(on(replicas[1], config))
    storage.save([record("a"), record("b")])

    def crash():
        other.save([record("later")])
        database.crash()

    proxy.watch("drop reply", crash, None, database.start)
    assert delete(storage) == 2
    assert proxy.statuses[:3] == [200, 503, 503]
    assert len(set(proxy.sent("Idempotency-Key"))) == 1
    assert (found(storage), found(other), logged(caplog)) == (["later"], ["later"], [])


def test_a_database_that_stays_unavailable_is_named(replicas, database):
    storage = WarmMemoryStorage(replace(replicas[0].new_tenant(), retry_for=0))
    storage.save([record("a")])
    database.crash()
    try:
        with pytest.raises(WarmError, match="database") as raised:
            found(storage)
    finally:
        database.start()
    assert (raised.value.status, raised.value.code) == (503, "database_unavailable")


@pytest.mark.parametrize("is_async", [False, True])
def test_saves_go_on_while_the_replica_behind_their_address_is_replaced(
    start_server, database, caplog, is_async
):
    server = start_server(2, *database.new_schema(), "--shutdown-delay-seconds=1")
    storage, replaced = WarmMemoryStorage(server.new_tenant()), threading.Event()
    storage.save([record("first")])

    async def keep_saving(name):
        saved = 0
        while not (saved and replaced.is_set()):
            records = [record(f"{name}{saved}")]
            await storage.asave(records) if is_async else storage.save(records)
            saved += 1
        return saved

    with ThreadPoolExecutor() as threads:
        savers = [threads.submit(asyncio.run, keep_saving(name)) for name in "abc"]
        try:
            server.process.terminate()
            assert server.process.wait() == 0
            server.kill()
            server.start()
        finally:
            replaced.set()
    assert storage.count() == 1 + sum(saver.result() for saver in savers)
    assert logged(caplog) == []
    server.kill()


def test_a_crew_recalls_on_one_replica_what_it_learned_on_another(start_server, database, contained):
    schema = database.new_schema()
    first, second = (start_server(offline.DIMENSION, *schema) for _ in range(2))
    config = first.new_tenant()
    one, other = (replace(on(each, config), embedder=offline.WordEmbedder()) for each in [first, second])
    assert memories(other) == []
    install(one)
    crew(LESSON, memory=True).kickoff()
    first.kill()
    install(other)
    (team := crew(QUESTION, memory=True)).kickoff()
    assert FACT in team.agents[0].llm.task_prompts[0]
    second.kill()


def test_notes_moved_to_postgres_keep_their_numbers_and_later_ones_work_in_every_tool(
    connect, server_2d, owner, replicas
):
    old = connect(server_2d, owner).save("Before the move.")
    target = replicas[0].with_own_key(on(replicas[0], owner))
    replicas[1].request(
        "POST", "import", owner.tenant_id, content=server_2d.request("GET", "export", owner.tenant_id).content
    )

    notes = connect(replicas[0], target)
    new = notes.save("After it.")
    assert 10**12 <= new < 2**53
    assert stored(target) == {old: "Before the move.", new: "After it."}
    assert notes.ok("save_memory", text="Before the move.", project=PROJECT).endswith(REPEAT)
    assert notes.ok("get_observations", ids=[old]) == only(old, "Before the move.")
    assert notes.search("after") == [new]
    for written in [new, float(new), str(new), f"#{new}"]:
        assert notes.ok("get_observations", ids=[written]) == only(new, "After it.")
        assert rows(notes.ok("timeline", anchor=written)) == [old, new]
