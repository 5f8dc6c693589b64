"""An acknowledged note is stored, and a retry never duplicates, whatever the network, server or disk does."""

import asyncio
import re
import sys
import threading

import pytest
from crewai.mcp import MCPClient
from crewai.mcp.exceptions import MCPConnectionError

from mcp_clients import PROJECT, REPEAT, TOOLS, note_id, only, stored

DRAFT = {"text": "Text", "project": PROJECT}
SAVED = "Saved memory #{}: Text. Project: website."


class Stall:
    """A fault that holds a request until it is let go."""

    def __init__(self):
        self.arrived, self.let_go = threading.Event(), threading.Event()

    def __call__(self):
        self.arrived.set()
        self.let_go.wait(60)


@pytest.fixture
def stall():
    stall = Stall()
    yield stall
    stall.let_go.set()


@pytest.mark.parametrize(
    ("metadata", "repeat"),
    [({"sourceFingerprint": "f"}, "Memory already saved as #{}. Project: website."), (None, SAVED + REPEAT)],
    ids=["fingerprint", "none"],
)
def test_a_save_resent_after_its_reply_was_lost_is_one_note(
    clients, transport, connect, server_2d, owner, proxy, metadata, repeat
):
    config, draft = proxy.before(owner), DRAFT | {"metadata": metadata}

    async def save():
        async with MCPClient(clients.transport(transport, server_2d, config), max_retries=1) as client:
            await client.list_tools()
            proxy.watch("drop reply")
            return await client.call_tool_result("save_memory", draft)

    if transport == "stdio":
        advice = "the note may have been saved, and saving it again is safe"
        assert asyncio.run(save()) == (f"no reply from warm-server at {config.url}: EOF; {advice}", True)
    else:
        # Which of the two depends on CrewAI's version.
        with pytest.raises(
            (RuntimeError, ConnectionError), match="Server disconnected without sending a response"
        ):
            asyncio.run(save())
    [number] = stored(owner)

    assert connect(server_2d, config).ok("save_memory", **draft) == repeat.format(number)
    assert stored(owner) == {number: "Text"}


def test_crewais_own_retry_overtakes_a_slow_save_and_both_are_one_note(
    connect, server_2d, owner, proxy, stall
):
    session = connect(server_2d, proxy.before(owner), max_retries=3, execution_timeout=1)
    proxy.watch(stall)
    number = session.save(**DRAFT)
    session.close()
    stall.let_go.set()
    assert proxy.loses_all_connections()
    assert proxy.statuses[:2] == [200, 200]
    assert stored(owner) == {number: "Text"}


def test_a_slow_save_is_sent_once_and_holds_up_no_other_call(connect, server_2d, owner, proxy, stall):
    session = connect(server_2d, proxy.before(owner))
    proxy.watch(stall)
    saving = session.begin("save_memory", **DRAFT)
    assert stall.arrived.wait(60)
    assert session.search() == []
    assert not saving.done()
    stall.let_go.set()
    reply = saving.result()
    [number] = stored(owner)
    assert reply == (SAVED.format(number), False)
    assert proxy.routes == ["/mcp", "/mcp"]


def test_a_save_that_outlasts_the_clients_patience_is_sent_once(connect, server_2d, owner, proxy, stall):
    session = connect(server_2d, proxy.before(owner), execution_timeout=1)
    proxy.watch(stall)
    with pytest.raises(ConnectionError, match=r"^Operation timed out after 1 seconds$"):
        session.save(**DRAFT)
    assert stall.arrived.wait(60)
    session.close()
    stall.let_go.set()
    assert proxy.loses_all_connections()
    assert proxy.routes == ["/mcp"]
    assert list(stored(owner).values()) == ["Text"]


def test_every_acknowledged_note_outlasts_a_kill(connect, own_server):
    owner = own_server.with_own_key()
    session, acknowledged = connect(own_server, owner), {}
    for size in [1, 10, 1, 10]:
        texts = [f"n{len(acknowledged) + i}" for i in range(size)]
        replies = session.save_together({"text": text} for text in texts)
        own_server.kill()
        own_server.start()
        acknowledged |= {note_id(reply): text for (reply, _), text in zip(replies, texts, strict=True)}
        assert stored(owner) == acknowledged
    assert len(acknowledged) == 22
    for number, text in acknowledged.items():
        assert session.search(text) == [number]
        assert session.ok("get_observations", ids=[number]) == only(number, text)
    files = sorted(path.name for path in own_server.directory.iterdir())
    assert files == ["keys.json", "my notes", "tls.pem"]


def restart_with_file_size_limit(server, limit):
    """Until the next restart, the kernel fails every write beyond this size of a file.

    A launcher sets the limit, since only Linux can change that of a running process.
    """
    launcher = (
        "import os, resource, sys\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))\n"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = server.command
    server.kill()
    server.command = [sys.executable, "-c", launcher, *command]
    server.start()
    server.command = command


def test_on_a_failing_disk_only_the_stored_notes_are_acknowledged(connect, own_server):
    # The notes need four times as much.
    restart_with_file_size_limit(own_server, 400_000)
    session = connect(own_server, owner := own_server.with_own_key())
    first = session.save("Before the fault.")
    texts = [f"n{i} {'x' * 50_000}" for i in range(32)]
    replies = [session.call("save_memory", text=text, project=PROJECT) for text in texts[:16]]
    replies += session.save_together({"text": text} for text in texts[16:])
    outcomes = list(zip(replies, texts, strict=True))
    acknowledged = {note_id(reply.content): text for reply, text in outcomes if not reply.is_error}
    causes = {re.sub(r"request [\w-]+", "request ID", reply.content) for reply in replies if reply.is_error}

    assert causes == {"internal error; the server's log has the cause under this request ID (request ID)"}
    assert texts[0] in acknowledged.values()
    assert stored(owner) == {first: "Before the fault."} | acknowledged
    own_server.kill()
    own_server.start()
    assert stored(owner) == {first: "Before the fault."} | acknowledged
    for number, text in acknowledged.items():
        assert session.ok("get_observations", ids=[number]) == only(number, text, text[:60] + "...")
    again = {session.save(text): text for text in texts}
    assert acknowledged.items() < again.items()
    assert stored(owner) == {first: "Before the fault."} | again


@pytest.mark.parametrize("transport", ["stdio"])
def test_the_relay_starts_without_the_server_and_works_once_it_is_back(connect, own_server):
    owner = own_server.with_own_key()
    own_server.kill()
    session = connect(own_server, owner)
    cause = f"cannot reach warm-server at {owner.url}: connect: connection refused"
    assert session.tools == TOOLS
    assert session.error("save_memory", **DRAFT) == cause

    own_server.start()
    assert stored(owner) == {}
    number = session.save(**DRAFT)
    own_server.kill()
    assert session.error("get_observations", ids=[number]) == cause
    own_server.start()
    assert session.ok("get_observations", ids=[number]) == only(number, "Text")


@pytest.mark.parametrize("transport", ["http"])
def test_over_http_a_stopped_server_fails_the_connection(connect, own_server):
    owner = own_server.with_own_key()
    own_server.kill()
    with pytest.raises(MCPConnectionError, match=r"^Failed to connect to MCP server"):
        connect(own_server, owner)
    own_server.start()
    assert connect(own_server, owner).search() == []
