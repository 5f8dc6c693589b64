"""`warm-crewai import-lancedb`, on stores that CrewAI itself wrote."""

import os
import pty
import signal
import subprocess
import sys
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import lancedb
import pytest
from crewai import Agent, Crew, Memory, Task
from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.memory.types import MemoryRecord

import offline
from warm_crewai import WarmError, WarmMemoryStorage, install
from warm_crewai._cli.main import main

MANY = 450  # more than two batches


def record(record_id, content="text", **fields):
    return MemoryRecord(id=record_id, content=content, **{"embedding": [0.5, -2.0], **fields})


def numbered(count):
    return [record(f"r{i}", f"text {i}", embedding=[1.0, float(i)]) for i in range(count)]


def by_id(records):
    return {each.id: each.model_dump() | {"embedding": each.embedding} for each in records}


def stored(config):
    return by_id(WarmMemoryStorage(config).list_records(limit=10_000))


def summary(imported, present=0, refused=0):
    return f"{imported} imported, {present} already there, {refused} refused\n"


@pytest.fixture
def local(tmp_path):
    return LanceDBStorage(tmp_path / "memory", compact_every=0)


@pytest.fixture
def tenant(server_2d, monkeypatch):
    return bind(server_2d, monkeypatch)


def bind(server, monkeypatch):
    config = server.with_own_key()
    for name, value in server.secret(config).items():
        monkeypatch.setenv(name, value)
    return config


@pytest.fixture
def command(tmp_path, capfd):
    def run(*options, path=tmp_path, status=0):
        capfd.readouterr()
        returned, printed = main(["import-lancedb", str(path), *options]), capfd.readouterr()
        assert returned == status, printed
        return printed

    return run


def test_every_field_arrives(local, tenant, command):
    full = record(
        "it's/an id",
        "Grüße, 世界 🎉\nsecond line",
        scope="/crew/équipe/a b",
        categories=["b", "a"],
        metadata={"n": 2**53 + 1, "x": 0.1, "yes": True, "none": None, "deep": {"list": [1, "é"]}},
        importance=0.123456789,
        created_at=datetime(2021, 2, 3, 4, 5, 6, 789012),
        last_accessed=datetime(2022, 3, 4),
        source="ann",
        private=True,
    )
    noon = datetime(2020, 1, 1, 12, tzinfo=timezone(timedelta(hours=5, minutes=30)))
    plain, zoned = record("plain"), record("zoned", created_at=noon, last_accessed=noon)
    local.save([full, plain, zoned])
    assert command().out == summary(3)
    zoned.created_at = zoned.last_accessed = datetime(2020, 1, 1, 6, 30)
    assert stored(tenant) == by_id([full, plain, zoned])


def test_many_batches_arrive_with_a_progress_bar_and_no_local_change(local, tenant, command, tmp_path):
    def files():
        return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in tmp_path.rglob("*")}

    records = numbered(MANY)
    for start in range(0, MANY, 150):
        local.save(records[start : start + 150])
    local.delete(record_ids=[records.pop(7).id])
    before = files()
    printed = command()
    assert printed.out == summary(MANY - 1)
    assert "100%" in printed.err
    assert f"{MANY - 1}/{MANY - 1}" in printed.err
    assert stored(tenant) == by_id(records)
    assert files() == before


@pytest.mark.parametrize("then", ["", "touch", "compact", "touch compact", "update", "update touch compact"])
def test_the_last_save_of_an_id_wins(local, tenant, command, then):
    local.save([record("a", "first"), record("a", "second"), *numbered(MANY)])
    local.save([record("a", "third")])
    local.save([record("a", "last", embedding=[3.0, 4.0])])
    steps = {
        "update": lambda: local.update(record("a", "updated", embedding=[3.0, 4.0])),
        "touch": lambda: local.touch_records(["a", "r1"]),
        "compact": local.optimize,
    }
    for step in then.split():
        steps[step]()
    assert command().out == summary(MANY + 1)
    kept = stored(tenant)["a"]
    assert (kept["content"], kept["embedding"]) == ("updated" if "update" in then else "last", [3.0, 4.0])


def test_the_last_save_wins_when_compaction_rewrites_only_the_older_rows(local, tenant, command):
    local.save([record("a", "old"), *numbered(3)])
    local.delete(record_ids=["r0", "r1"])
    local.save([record("a", "new")])
    local.optimize()
    assert command().out == summary(2)
    assert stored(tenant)["a"]["content"] == "new"


def test_a_record_without_a_vector_is_stored_and_kept_out_of_search(local, tenant, command):
    records = [record("with"), record("without", embedding=None)]
    local.save(records)
    command()
    assert stored(tenant) == by_id(records)
    assert [hit.id for hit, _ in WarmMemoryStorage(tenant).search([1.0, 0.0])] == ["with"]


def test_a_store_with_no_vectors_fits_any_server(local, tenant, command):
    local.save(records := [record("a", embedding=None)])  # CrewAI pads it to 3,072 zeros
    assert command().out == summary(1)
    assert stored(tenant) == by_id(records)


def test_an_empty_store_imports_nothing(tenant, command, tmp_path):
    LanceDBStorage(tmp_path, vector_dim=5)
    assert command().out == summary(0)


def test_a_repeat_adds_what_is_missing_and_keeps_the_servers_edits(local, tenant, command):
    local.save(records := numbered(3))
    command()
    remote = WarmMemoryStorage(tenant)
    remote.update(edited := record("r0", "edited", embedding=[9.0, 9.0], private=True))
    remote.save([own := record("own")])
    assert command().out == summary(0, present=3)
    remote.delete(record_ids=["r1"])
    local.save([later := record("later")])
    assert command().out == summary(2, present=2)
    assert stored(tenant) == by_id([edited, *records[1:], own, later])


def test_an_interrupted_run_is_finished_by_the_next(local, server_2d, tenant, command, tmp_path):
    local.save(records := numbered(2000))
    server_2d.set_quota(tenant, requests_per_second=1)  # so that the bar can be watched
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [Path(sys.executable).with_name("warm-crewai"), "import-lancedb", tmp_path],
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100", "TTY_INTERACTIVE": "1"},
        # A shell that runs the tests in the background would have them ignore it.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        shown = b""

        def watch_for(text):
            nonlocal shown
            while text not in shown:
                more = os.read(screen, 4096)
                assert more, shown
                shown += more

        watch_for(b"00/2000")  # a batch has arrived
        process.send_signal(signal.SIGINT)
        watch_for(b"interrupted; run it again")
    os.close(screen)
    assert process.returncode == 130
    assert b"Traceback" not in shown

    server_2d.set_quota(tenant)
    arrived = len(stored(tenant))
    assert 200 <= arrived < 2000
    assert command().out == summary(2000 - arrived, present=arrived)
    assert stored(tenant) == by_id(records)


def test_a_quota_stops_the_run_until_it_is_raised(local, server_2d, tenant, command):
    local.save(records := numbered(MANY))
    server_2d.set_quota(tenant, records=250)
    assert "have the tenant's quota raised" in command(status=1).err
    arrived = len(stored(tenant))
    assert 0 < arrived <= 250
    server_2d.set_quota(tenant)
    assert command().out == summary(MANY - arrived, present=arrived)
    assert stored(tenant) == by_id(records)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"content": "x" * 1_100_000}, "text"),
        ({"metadata": {"notes": "x" * 70_000}}, "metadata"),
        ({"metadata": {"score": float("nan")}}, "JSON"),
    ],
)
def test_a_refused_record_is_named_and_the_rest_arrive(local, tenant, command, fields, cause):
    good = numbered(20)
    local.save([*good[:5], record("bad", **fields), *good[5:]])
    printed = command(status=1)
    assert printed.out == summary(20, refused=1)
    assert cause in printed.err.partition("warm-crewai: record 'bad': ")[2]
    assert stored(tenant) == by_id(good)


@pytest.mark.parametrize(
    "damage",
    [{"metadata_str": "{"}, {"metadata_str": "[1]"}, {"categories_str": "7"}, {"created_at": "never"}],
)
def test_a_damaged_row_is_named_and_the_rest_arrive(local, tenant, command, tmp_path, damage):
    local.save([good := record("good"), record("bad")])
    lancedb.connect(tmp_path / "memory").open_table("memories").update("id = 'bad'", damage)
    assert "record 'bad': the row is damaged" in command(status=1).err
    assert stored(tenant) == by_id([good])


@pytest.mark.parametrize("files", ["data/*", "_versions/*"])
@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda p: p.write_bytes(b""), lambda p: p.write_bytes(p.read_bytes()[:-40])]
)
def test_a_damaged_store_is_named(local, tenant, command, tmp_path, files, damage):
    local.save(numbered(3))
    table = tmp_path / "memory/memories.lance"
    for path in list(table.glob(files)):
        damage(path)
    assert f"warm-crewai: cannot read {table}: " in command(status=1).err
    assert stored(tenant) == {}


def test_another_dimension_is_refused_with_a_remedy_that_fits_an_import(local, tenant, command, tmp_path):
    local.save([record("a", embedding=[1.0, 2.0, 3.0])])
    error = command(status=1).err
    assert "3 dimensions" in error
    assert "takes 2" in error
    assert "Crew(embedder" not in error  # no embedder has a part in this
    assert stored(tenant) == {}


@pytest.mark.parametrize("name", ["absent", "empty", "file"])
def test_a_wrong_path_is_named_and_not_created(tenant, command, tmp_path, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    assert f"{tmp_path / name} holds no memories.lance" in command(path=tmp_path / name, status=1).err
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["empty", "file"]


def test_another_programs_table_is_refused(tenant, command, tmp_path):
    lancedb.connect(tmp_path).create_table("memories", [{"id": "a", "vector": [1.0, 2.0]}])
    assert "is not CrewAI's memory" in command(status=1).err


def test_a_missing_secret_is_named(local, command):
    local.save(numbered(1))
    assert "WARM_URL is not set" in command(status=1).err


@pytest.mark.parametrize("name", ["my crew", "équipe 記憶", "100% a%20b #1", "what?"])
def test_any_folder_name_and_way_to_give_it(local, tenant, command, tmp_path, monkeypatch, name):
    local.save(records := numbered(1))
    (folder := tmp_path / name).mkdir()
    (tmp_path / "memory").rename(folder / "memory")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert command(path=folder).out == summary(1)
    for path in (".", "memory/", "memory/memories.lance", f"../{name}", f"~/{name}"):
        assert command(path=path).out == summary(0, present=1)
    assert stored(tenant) == by_id(records)
    assert list(tmp_path.iterdir()) == [folder]


def test_a_collection_is_imported_apart(local, tenant, command):
    local.save(records := numbered(2))
    assert command("--collection", "sales").out == summary(2)
    assert stored(replace(tenant, collection="sales")) == by_id(records)
    assert stored(tenant) == {}
    assert command().out == summary(2)
    assert "collection must not" in command("--collection", "a/b", status=1).err


def test_masked_vectors_need_their_key(server, command, local, monkeypatch):
    tenant, vector = bind(server, monkeypatch), [float(i) for i in range(offline.DIMENSION)]
    local.save(records := [record("a", embedding=vector)])
    monkeypatch.setenv("WARM_ZERO_TRUST_KEY", "the first key")
    command()
    assert stored(replace(tenant, zero_trust_key="the first key")) == by_id(records)
    (raw,) = server.post("documents/list", {"include": ["vector"]}, tenant.tenant_id)["documents"]
    assert raw["vector"] != vector
    assert sorted(map(abs, raw["vector"])) == vector
    with pytest.raises(WarmError, match="zero_trust_key"):
        stored(tenant)

    local.save([record("b", embedding=vector)])
    monkeypatch.setenv("WARM_ZERO_TRUST_KEY", "another key")
    assert "zero_trust_key is not the one" in command(status=1).err
    assert WarmMemoryStorage(tenant).count() == 1


def test_a_crew_recalls_what_it_learned_locally(server, command, tmp_path, monkeypatch):
    def prompt_of(description):
        llm = offline.ScriptedLLM(model="scripted")
        agent = Agent(role="Assistant", goal="Learn", backstory="None.", llm=llm)
        task = Task(description=description, expected_output="One sentence.", agent=agent)
        Crew(agents=[agent], tasks=[task], memory=True, embedder=offline.EMBEDDER, tracing=False).kickoff()
        return llm.task_prompts[0]

    fact, question = "Deploys go out on Friday.", "When do deploys go out?"
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path))
    prompt_of(offline.FACT_MARK + fact)
    memory = Memory(embedder=offline.WordEmbedder(), llm=offline.ScriptedLLM(model="scripted"))
    lunch = memory.remember("Lunch is at noon.", source="ann", private=True)
    memory.update(lunch.id, content="Lunch is at one.", importance=7)  # which CrewAI does not check
    learned = memory.list_records("/crew")

    tenant = bind(server, monkeypatch)
    install()
    assert fact not in prompt_of(question)
    assert command().out == summary(2)
    arrived = stored(tenant)
    kept = arrived.pop(lunch.id)
    assert (kept["content"], kept["importance"], kept["private"]) == ("Lunch is at one.", 7, True)
    assert arrived == by_id(learned)
    assert fact in prompt_of(question)
