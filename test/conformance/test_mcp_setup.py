"""The ways to hand the server to a client, and to an agent."""

import asyncio
import json
import re
import sys
from collections.abc import Iterator
from typing import Any

import pytest
from crewai.mcp import MCPServerConfig, MCPServerHTTP, MCPServerStdio
from crewai.mcp.exceptions import MCPAuthenticationError

import crews
from mcp_clients import PROJECT, Session, api, only, relay, rows, stored

# A tool's result in a prompt, up to the advice that CrewAI puts after it.
OBSERVATION = re.compile(r"\}\nObservation: (.*?)\n+(?:Analyze the tool result|You ONLY have)", re.DOTALL)
BAD_KEY = (
    "warm-server refused the call: "
    "WARM_API_KEY is not a valid key; use the one that is now in the tenant's Secret"
)


@pytest.mark.parametrize("way", ["variables", "--binding-dir", "WARM_BINDING_DIR"])
def test_the_relay_finds_the_secret(clients, server_2d, owner, way):
    mount, other = str(clients.mount(server_2d.secret(owner))), server_2d.with_own_key()
    transport = {
        "variables": relay(server_2d, env=server_2d.secret(owner)),
        "--binding-dir": relay(server_2d, way, mount, env=server_2d.secret(other)),
        "WARM_BINDING_DIR": relay(server_2d, env=server_2d.secret(other) | {way: mount}),
    }[way]
    number = clients.open(transport).save("Text")
    assert (stored(owner), stored(other)) == ({number: "Text"}, {})


def test_the_relay_picks_up_a_key_that_is_replaced_in_the_mount(clients, server_2d, owner):
    mount = clients.mount(server_2d.secret(owner))
    session = clients.open(relay(server_2d, "--binding-dir", str(mount)))
    before = session.save("Before")
    renewed = server_2d.with_own_key(owner)
    server_2d.revoke(owner)
    assert session.error("save_memory", text="Between", project=PROJECT) == BAD_KEY
    (mount / "WARM_API_KEY").write_text(renewed.api_key)
    after = session.save("After")
    assert stored(renewed) == {before: "Before", after: "After"}


@pytest.mark.parametrize("transport", ["http"])
def test_over_http_a_revoked_key_fails_the_connection(connect, server_2d, owner):
    server_2d.revoke(owner)
    with pytest.raises(MCPAuthenticationError):
        connect(server_2d, owner)


async def wait_in_this_task(awaitable, timeout):
    """Like asyncio.wait_for from Python 3.12 on, it starts no task of its own."""
    return await awaitable


@pytest.fixture
def mcp_server(clients, transport, server_2d, owner, monkeypatch):
    if transport == "stdio":
        # By its bare name, since CrewAI builds the tools' names from the command.
        mount = clients.mount(server_2d.secret(owner))
        env = {"PATH": str(server_2d.command[0].parent), "WARM_BINDING_DIR": str(mount)}
        return MCPServerStdio(command="warm-server", args=["mcp"], env=env)
    if sys.version_info < (3, 12):
        # There CrewAI opens a connection in one task and closes it in another, and so fails an
        # agent's every call to any HTTP server, with "no running event loop".
        monkeypatch.setattr(asyncio, "wait_for", wait_in_this_task)
    return MCPServerHTTP(**clients.http(owner))


def run_agent(server: MCPServerConfig, steps: Iterator[tuple[str, dict[str, Any]]], seen: list[str]) -> str:
    """Has an agent make each call, keeps the replies in `seen`, and returns the crew's output."""

    def answer(prompt: str) -> str:
        seen[:] = OBSERVATION.findall(prompt)
        tool, arguments = next(steps, (None, None))
        if tool is None:
            return f"Final Answer: {seen[-1]}"
        [name] = set(re.findall(rf"Tool Name: (\w+_{tool})\n", prompt))
        return f"Thought: Next.\nAction: {name}\nAction Input: {json.dumps(arguments)}"

    agent = crews.agent(llm=crews.llm(**{"": answer}), mcps=[server])
    return str(crews.crew("Hand over, then check.", member=agent).kickoff().raw)


@pytest.mark.usefixtures("contained")
def test_an_agent_saves_a_note_finds_it_and_reads_it(mcp_server, owner):
    provenance = {"platformSource": "crewai", "runId": "run-1"}
    draft = {"text": crews.FACT, "title": "Deploys", "project": PROJECT, "metadata": provenance}
    seen: list[str] = []

    def script():
        """Each step knows only what the prompts have told it."""
        yield "save_memory", draft
        yield "search", {"query": "friday", "project": PROJECT}
        yield "timeline", {"anchor": rows(seen[1])[0], "project": PROJECT}
        yield "get_observations", {"ids": rows(seen[2]), "projects": [PROJECT]}

    output = run_agent(mcp_server, script(), seen)

    [note] = api(owner, "notes")["notes"]
    number = note["id"]
    assert note == draft | {"id": number, "saved_at": note["saved_at"]}
    assert seen[0] == f"Saved memory #{number}: Deploys. Project: {PROJECT}."
    assert rows(seen[1]) == rows(seen[2]) == [number]
    assert output == seen[3] == only(number, crews.FACT, "Deploys")


@pytest.mark.usefixtures("contained")
def test_an_agents_other_spellings_reach_the_server(mcp_server: MCPServerConfig, notes: Session) -> None:
    """CrewAI drops any argument that the tool's schema does not declare."""
    ours = notes.save("Ours", metadata={"platformSource": "crewai"})
    notes.save("Theirs")
    steps: list[tuple[str, dict[str, Any]]] = [
        ("search", {"query": "*", "date_from": "2999-01-01"}),
        ("search", {"query": "*", "filePath": "main.go"}),
        ("search", {"query": "*", "platform_source": "crewai"}),
        ("timeline", {"query": "*", "platform_source": "crewai"}),
    ]
    seen: list[str] = []
    run_agent(mcp_server, iter(steps), seen)
    assert [reply.splitlines()[0] for reply in seen[:2]] == ['No results found matching "*"'] * 2
    assert [rows(reply) for reply in seen[2:]] == [[ours], [ours]]


@pytest.mark.usefixtures("contained")
def test_a_model_that_must_fill_in_every_argument_may_leave_them_empty(
    mcp_server: MCPServerConfig, notes: Session
) -> None:
    """With native tool calls CrewAI marks every argument as required, and passes them to the tool's `run`."""
    number = notes.save("Text")
    [search] = [tool for tool in crews.agent().get_mcp_tools([mcp_server]) if tool.name.endswith("_search")]
    nulls = dict.fromkeys(search.args_schema.model_fields)
    blanks = {name: "" for name in nulls if name not in ["limit", "offset", "project", "projects"]}
    assert rows(search.run(**nulls)) == rows(search.run(**nulls | blanks)) == [number]
