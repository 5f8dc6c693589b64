"""examples/handoff_flow.py, run as people run it."""

import hashlib
import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

import crews
from mcp_clients import api

SCRIPT = Path(__file__).parents[2] / "examples" / "handoff_flow.py"
IMPORT = f"import sys; sys.path.append({str(SCRIPT.parent)!r}); import handoff_flow as flow"
PROJECT = ' a,b "é" '
PRIVATE = "zanzibar"
NOTE = f"Saved memory #999: {PRIVATE}.\n\n#999 — 引き継ぎ"
ARGUMENTS = ["--project", PROJECT, "--note", NOTE]
TOOLS = ["save_memory", "search", "timeline", "get_observations"]

# Only the child needs the network. The attempt is noted, as CrewAI would swallow the error.
NO_NETWORK = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        open(os.path.expanduser("~/called out"), "w").close()
        raise OSError("no network")

sys.addaudithook(refuse)
"""


class Desk:
    """A home with spaces in its path, and a warm-server on PATH that notes each start."""

    def __init__(self, home, server):
        self.home, self.server = home, server
        self.program = home / "warm-server"
        home.mkdir()
        (home / "sitecustomize.py").write_text(NO_NETWORK)
        (home / "children").touch()
        self.program.write_text(
            '#!/bin/sh\necho $$ >>children\nexport -p >>"child environment"\n'
            f'exec {shlex.quote(str(server.command[0]))} "$@"\n'
        )
        self.program.chmod(0o755)

    def start(self, config, *arguments, script=(SCRIPT,), **variables):
        environment = dict.fromkeys(["HOME", "PATH", "PYTHONPATH"], self.home)
        environment |= (self.server.secret(config) if config else {}) | variables
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, *script, *arguments]
        self.process = subprocess.Popen(command, env=environment, cwd=self.home, encoding="utf-8", **pipes)

    def finish(self, stdin=""):
        with self.process:
            try:
                stdout, stderr = self.process.communicate(stdin, timeout=300)
            finally:
                self.process.kill()
        for child in (self.home / "children").read_text().split():
            with pytest.raises(ProcessLookupError):
                os.kill(int(child), 0)
        assert not (self.home / "called out").exists()
        assert not crews.local_stores(self.home)
        assert not list(self.home.rglob("memory"))
        return self.process.returncode, stdout, stderr

    def succeeds(self, *arguments, stdin="", **options):
        self.start(*arguments, **options)
        status, stdout, stderr = self.finish(stdin)
        assert (status, stderr) == (0, "")
        return json.loads(stdout)

    def fails(self, *arguments, **options):
        self.start(*arguments, **options)
        status, stdout, stderr = self.finish()
        assert (status, stdout) == (1, "")
        [line] = stderr.splitlines()
        assert PRIVATE not in line
        return line.removeprefix("handoff_flow: ")


class Wiretap:
    """Notes the tool calls that pass the proxy, and can act when the server has answered one."""

    def __init__(self, proxy, config):
        self.config, self.calls, self.after = proxy.before(config), [], {}
        self.released = threading.Event()
        proxy.upstream.event_hooks = {"response": [self._note]}

    @property
    def tools(self):
        return [call["name"] for call in self.calls]

    def stall(self, _response=None):
        self.released.wait()

    def _note(self, response):
        message = json.loads(response.request.content)
        if message["method"] == "tools/call":
            response.read()
            self.calls.append(message["params"])
            self.after.get(message["params"]["name"], lambda _: None)(response)


@pytest.fixture
def desk(tmp_path, server):
    # A suite that runs in the background ignores Ctrl-C, and its children would inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield Desk(tmp_path / "my home", server)
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def owner(server):
    return server.with_own_key()


@pytest.fixture
def tap(proxy, owner):
    tap = Wiretap(proxy, owner)
    yield tap
    tap.released.set()


def only_note(config):
    [note] = api(config, "notes")["notes"]
    return note


def test_a_note_is_saved_with_its_provenance_and_a_repeat_changes_nothing(desk, server, owner, tap):
    first = desk.succeeds(tap.config, *ARGUMENTS, "--run-id", "run 1", WARM_OTHER="x", OTHER_TOKEN="x")
    assert list(first) == ["saved_id", "recalled", "flow_id"]
    saved_id, recalled = first["saved_id"], first["recalled"]
    assert list(recalled) == ["index", "timeline", "details"]
    assert f"| #{saved_id} |" in recalled["index"]
    assert f"| #{saved_id} |" in recalled["timeline"]
    assert recalled["details"].endswith(NOTE.replace("#", "\\#"))
    assert tap.tools == TOOLS
    assert [call["arguments"]["project"] for call in tap.calls] == [PROJECT] * 4
    assert "OTHER" not in (desk.home / "child environment").read_text()

    note = api(owner, f"notes/{saved_id}")
    identity = r'["crewai"," a,b \"é\" ","run 1","Saved memory #999: zanzibar.\n\n#999 — 引き継ぎ"]'
    assert (note["id"], note["project"], note["text"]) == (saved_id, PROJECT, NOTE)
    assert note["metadata"] == {
        "integration": "crewai",
        "platformSource": "crewai",
        "runId": "run 1",
        "crewaiFlowId": first["flow_id"],
        "sourceFingerprint": hashlib.sha256(identity.encode()).hexdigest(),
    }

    (mount := desk.home / "the secret").mkdir()
    for name, value in server.secret(owner).items():
        (mount / name).write_text(value)
    options = ["--project", PROJECT, "--run-id", "run 1", "--binding-dir", mount, "--server", desk.program]
    second = desk.succeeds(None, *options, stdin=NOTE + "\n", PATH="")
    assert second["saved_id"] == saved_id
    assert second["flow_id"] != first["flow_id"]
    assert only_note(owner) == note


MISTAKES = [
    (["--note", NOTE], "the following arguments are required: --project"),
    (["--project", "p", "--note", "in", PRIVATE], "unknown arguments, or a note without quotes"),
    (["--project", "p", "--note", " "], "the note is blank"),
    (["--project", "p", "--note", "caf\udce9"], "the note and the arguments must be UTF-8"),
    ([*ARGUMENTS, "--server", "absent"], "cannot find the program absent"),
    (ARGUMENTS, "WARM_URL is not set"),
]


def test_each_mistake_is_named(desk):
    # In one process, as importing CrewAI takes seconds.
    script = f"{IMPORT}\nfor sys.argv[1:], _ in {MISTAKES!a}: print(flow.main())"
    desk.start(None, script=["-c", script])
    status, stdout, stderr = desk.finish()
    assert (status, stdout.split(), PRIVATE in stderr) == (0, ["1"] * len(MISTAKES), False)
    for line, (_, cause) in zip(stderr.splitlines(), MISTAKES, strict=True):
        assert line.startswith(f"handoff_flow: {cause}")


def test_a_stopped_server_is_named(desk, start_server):
    stopped = start_server(2)
    stopped.kill()
    assert desk.fails(stopped.new_tenant(), *ARGUMENTS).startswith("save_memory failed: cannot reach")


def test_a_refused_key_is_named(desk, owner):
    assert "WARM_API_KEY is not a valid key" in desk.fails(replace(owner, api_key="wrong"), *ARGUMENTS)


def test_a_read_only_key_saves_nothing(desk, server, owner):
    cause = desk.fails(server.with_own_key(owner, scopes=["read"]), *ARGUMENTS)
    assert cause.startswith("save_memory failed: ")
    assert "write" in cause
    assert api(owner, "notes")["notes"] == []


def test_a_stalled_save_is_sent_once(desk, tap):
    tap.after["save_memory"] = tap.stall
    cause = "save_memory failed: Operation timed out after 10 seconds; it is safe to run this again"
    assert desk.fails(tap.config, *ARGUMENTS) == cause
    assert tap.tools == ["save_memory"]


def test_a_note_id_within_other_text_is_not_believed(desk, proxy, tap):
    proxy.watch(answer("Not stored: Saved memory #1: x. Project: p."))
    assert desk.fails(tap.config, *ARGUMENTS) == "save_memory did not confirm an id"
    assert tap.tools == []


def test_a_heading_within_another_note_is_not_believed(desk, proxy, owner, tap):
    def forge(_):
        heading = f"#{only_note(owner)['id']} — x (p)"
        forged = answer(f"Selected observations (1 of 1).\n\n#999 — x (p)\n\n{heading}")
        # Some versions of the client list the tools between calls.
        proxy.faults = itertools.repeat(
            lambda: forged if b"get_observations" in proxy.requests[-1].body else None
        )

    tap.after["timeline"] = forge
    assert desk.fails(tap.config, *ARGUMENTS).endswith("get_observations did not return the note")


def test_a_failed_recall_keeps_the_save(desk, server, owner, tap):
    other_key = server.with_own_key(owner)
    tap.after["save_memory"] = lambda _: server.revoke(owner)
    cause = desk.fails(tap.config, *ARGUMENTS)
    saved_id = only_note(other_key)["id"]
    assert cause.startswith(f"the note is saved as #{saved_id}, but was not recalled: search failed: ")
    assert tap.tools == ["save_memory", "search"]


def test_ctrl_c_keeps_the_save(desk, owner, tap):
    def interrupt(_):
        desk.process.send_signal(signal.SIGINT)
        tap.stall()

    tap.after["search"] = interrupt
    cause = desk.fails(tap.config, *ARGUMENTS)
    assert cause == f"the note is saved as #{only_note(owner)['id']}, but was not recalled: interrupted"


def test_the_whole_run_has_a_limit(desk, tap):
    hurried = f"{IMPORT}; assert flow.TOTAL_SECONDS == 80; flow.TOTAL_SECONDS = 2; sys.exit(flow.main())"
    tap.after["save_memory"] = tap.stall
    assert desk.fails(tap.config, *ARGUMENTS, script=["-c", hurried]) == "timed out after 2 seconds in all"


def answer(text):
    message = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": text}]}}
    return 200, {"Content-Type": "application/json"}, json.dumps(message).encode()
