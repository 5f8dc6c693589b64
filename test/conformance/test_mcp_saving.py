"""What a client written for Claude-Mem expects of a handoff, and when two saves are one."""

import hashlib
import json
import os
import re
import uuid

import pytest

from mcp_clients import NO_NOTES, PROJECT, REPEAT, TOOLS, api, note_id, only, rows, stored

pytestmark = pytest.mark.both_stores

NOTE = "Déploiement prêt.\n\nNext: review the 日本語 page."
TITLE = "CrewAI handoff"
FORWARDED = [
    *["CLAUDE_MEM_DATA_DIR", "CLAUDE_MEM_WORKER_HOST", "CLAUDE_MEM_WORKER_PORT", "CLAUDE_MEM_MODES_DIR"],
    *["CLAUDE_CONFIG_DIR", "XDG_CONFIG_HOME", "PATH", "LANG", "LC_ALL", "SystemRoot", "WINDIR", "TMPDIR"],
    "DO_NOT_TRACK",
]


def handoff(project=PROJECT):
    """The arguments with which Claude-Mem's example saves. Each run has a new flow id."""
    identity = json.dumps(["crewai", project, "run-1", NOTE], separators=(",", ":"), ensure_ascii=False)
    metadata = {
        "integration": "crewai",
        "platformSource": "crewai",
        "runId": "run-1",
        "crewaiFlowId": str(uuid.uuid4()),
        "sourceFingerprint": hashlib.sha256(identity.encode()).hexdigest(),
    }
    return {"text": NOTE, "title": TITLE, "project": project, "metadata": metadata}


def scope(project=PROJECT):
    return {"project": project, "projects": json.dumps([project])}


def index(session, project=PROJECT):
    return session.ok("search", query="", type="observations", limit=20, **scope(project))


def already(number):
    return f"Memory already saved as #{number}. Project: {PROJECT}."


@pytest.mark.parametrize("project", ["crewai-demo", "café, 東京"])
def test_the_four_calls_of_claude_mems_example(clients, transport, server_2d, owner, tmp_path, project):
    (data := tmp_path / "claude-mem").mkdir()
    env = {name: os.environ[name] for name in FORWARDED if name in os.environ} | {
        "CLAUDE_MEM_DATA_DIR": str(data),
        "CLAUDE_MEM_RUNTIME": "worker",
        "CLAUDE_MEM_WORKER_AUTOSTART": "false",
    }
    limits = dict.fromkeys(["connect_timeout", "execution_timeout", "discovery_timeout"], 10)
    session = clients.open(clients.transport(transport, server_2d, owner, env), **limits)
    assert session.tools == TOOLS
    other = session.save("Not ours.", "another", title="Another project's title")

    saved = session.ok("save_memory", **handoff(project))
    number = note_id(saved)
    listed = index(session, project)
    around = session.ok("timeline", anchor=number, depth_before=1, depth_after=1, **scope(project))
    details = session.ok("get_observations", ids=[number], **scope(project))

    assert saved == f"Saved memory #{number}: {TITLE}. Project: {project}."
    assert f"| #{number} |" in listed
    assert rows(listed) == rows(around) == [number]
    assert "Another" not in listed + around
    assert re.search(rf"^#{number}\s+\u2014", details, re.MULTILINE)
    assert details == only(number, NOTE, TITLE, project)
    assert session.ok("get_observations", ids=[other], **scope(project)) == NO_NOTES
    assert list(data.iterdir()) == []


def test_twenty_saves_at_once_get_one_id_which_outlasts_a_restart_and_newer_notes(connect, own_server):
    session = connect(own_server, owner := own_server.with_own_key())
    drafts = [handoff() for _ in range(20)]
    replies = session.save_together(drafts)
    [number] = stored(owner)
    new = (f"Saved memory #{number}: {TITLE}. Project: {PROJECT}.", False)
    assert sorted(replies) == [(already(number), False)] * 19 + [new]

    own_server.kill()
    own_server.start()
    assert session.ok("save_memory", **handoff()) == already(number)
    newer = [session.save(f"Newer {i}") for i in range(25)]
    assert session.ok("save_memory", **handoff()) == already(number)
    assert list(stored(owner)) == [number, *newer]
    assert api(owner, f"notes/{number}")["metadata"] == drafts[replies.index(new)]["metadata"]


def test_a_repeat_after_25_newer_notes_keeps_its_id_its_place_and_its_provenance(notes, owner):
    number = notes.save(**(first := handoff()))
    before = api(owner, f"notes/{number}")
    newer = [notes.save(f"Newer {i}") for i in range(25)]
    repeat = handoff() | {"text": "Reworded.", "title": "Renamed"}
    repeat["metadata"]["runId"] = "run-2"

    assert notes.ok("save_memory", **repeat) == already(number)
    assert rows(index(notes)) == newer[::-1][:20]
    assert f"| #{number} |" not in index(notes)
    assert notes.ok("get_observations", ids=[number], **scope()) == only(number, NOTE, TITLE)
    assert api(owner, f"notes/{number}") == before == first | {"id": number, "saved_at": before["saved_at"]}


def test_a_fingerprint_holds_only_within_its_project_and_platform(notes, owner):
    def save(project, platform, fingerprint="f"):
        return notes.save(
            "Same.", project, metadata={"platformSource": platform, "sourceFingerprint": fingerprint}
        )

    first = save("a", "crewai")
    others = [save("b", "crewai"), save("A", "crewai"), save("a", "codex"), save("a", "crewai", "g")]
    assert save("a", " CrewAI ") == first
    assert list(stored(owner)) == [first, *others]
    assert notes.search(platformSource="codex") == [others[2]]


def test_with_no_fingerprint_project_title_and_text_make_a_repeat(notes, owner):
    first = notes.save("Text", title="Title")
    others = [notes.save("Other", title="Title"), notes.save("Text", title="Other")]
    others += [notes.save("Text", "other", title="Title")]
    repeat = notes.ok("save_memory", text=" Text\n", title="Title ", project=PROJECT)
    assert repeat == f"Saved memory #{first}: Title. Project: {PROJECT}.{REPEAT}"
    assert list(stored(owner)) == [first, *others]


def test_the_title_defaults_to_the_first_60_characters(notes):
    for text, title in [("é" * 60, "é" * 60), ("é" * 61, "é" * 60 + "...")]:
        saved = notes.ok("save_memory", text=text, project=PROJECT)
        assert saved == f"Saved memory #{note_id(saved)}: {title}. Project: {PROJECT}."


def test_blank_text_or_project_is_refused_but_an_empty_query_is_not(notes, owner):
    for name in ["text", "project"]:
        for blank in [None, "", " ", "\t\n", "\u00a0\u200b"]:
            draft = {"text": "Text", "project": PROJECT, name: blank}
            assert notes.error("save_memory", **draft) == f"{name} is required, and must not be blank"
    assert stored(owner) == {}
    assert index(notes) == 'No results found matching ""'


def test_a_save_beyond_a_limit_is_refused_whole(notes, owner):
    for wrong, cause in [
        ({"text": "x" * 65537}, "text has 65537 bytes; the limit is 65536"),
        ({"metadata": "crewai"}, "metadata must be an object"),
        ({"tags": "x"}, 'unknown argument "tags"; there are only text, title, project and metadata'),
    ]:
        assert notes.error("save_memory", **{"text": "Text", "project": PROJECT} | wrong) == cause
    assert stored(owner) == {}


def test_a_full_quota_rejects_a_new_note_and_still_confirms_an_old_one(notes, server_2d, owner):
    server_2d.set_quota(owner, records=1)
    number = notes.save(**handoff())
    cause = notes.error("save_memory", text="One too many.", project=PROJECT)
    assert cause == "quota exceeded: the tenant would hold 2 records; its limit is 1"
    assert notes.ok("save_memory", **handoff()) == already(number)
    assert stored(owner) == {number: NOTE}


def test_a_read_only_key_is_not_offered_save_memory_and_cannot_call_it(notes, connect, server_2d, owner):
    number = notes.save("Kept.")
    reader = connect(server_2d, server_2d.with_own_key(owner, scopes=["read"]))
    assert reader.tools == ["get_observations", "search", "timeline"]
    assert reader.error("save_memory", text="Refused.", project=PROJECT) == "this key lacks the write scope"
    assert reader.ok("get_observations", ids=[number]) == only(number, "Kept.")
    assert stored(owner) == {number: "Kept."}
