"""How a new memory is merged with old ones. Here every text has one vector, so every save is a merge."""

import json
import os
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from crewai import Memory
from crewai.memory.types import MemoryRecord

from crews import FILED, llm, memories
from warm_crewai import MemoryNotSaved, WarmError, WarmMemoryStorage, install, uninstall

pytestmark = pytest.mark.usefixtures("contained")


def record(text, vector=(1, 0), **fields):
    return MemoryRecord(id=text, content=text, embedding=list(vector), **fields)


def memory_of(storage, plan, *records, embedder=lambda texts: [[1.0, 0.0] for _ in texts]):
    """`plan` is given the ids that the LLM is shown, which are also their texts."""
    storage.save(list(records))
    model = llm(**{"You are comparing": lambda prompt: json.dumps(plan(re.findall(r"- id=(\S+)", prompt)))})
    return Memory(storage=storage, embedder=embedder, llm=model)


def planned(delete=(), update=None, insert=False):
    actions = [{"action": "delete", "record_id": each} for each in delete]
    for each, text in (update or {}).items():
        actions.append({"action": "update", "record_id": each, "new_content": text})
    return {"actions": actions, "insert_new": insert}


def replace_all(shown):
    return planned(delete=shown, insert=True)


def merge_all(shown):
    return planned(delete=shown[1:], update={shown[0]: "+".join([*shown, "new"])})


def audiences(storage):
    return {each.content: (each.private, each.source) for each in storage.list_records()}


def test_a_merge_deletes_updates_and_saves(storage):
    plan = planned(delete=["a", "made-up"], update={"b": "b2"}, insert=True)
    saved = memory_of(storage, lambda _: plan, record("a"), record("b"), record("c")).remember("new", **FILED)
    assert {each.id: each.content for each in storage.list_records()} == {
        "b": "b2",
        "c": "c",
        saved.id: "new",
    }


def test_a_merge_that_would_pass_the_record_quota_changes_nothing(server_2d, storage):
    vectors = {"x": [1.0, 0.3], "y": [1.0, -0.3]}
    memory = memory_of(
        storage, replace_all, record("old"), embedder=lambda texts: [vectors[t] for t in texts]
    )
    server_2d.set_quota(storage.config, records=1)
    memory.remember_many(["x", "y"], **FILED)
    with pytest.raises(MemoryNotSaved, match=r"2 memories were not saved.*quota"):
        memory.drain_writes()
    assert memories(storage.config) == ["old"]
    assert memory.forget(record_ids=["old"]) == 1


@pytest.mark.parametrize(
    "plan",
    [
        pytest.param(planned(delete=["a"], insert=True), id="delete and save"),
        pytest.param(planned(delete=["a"], update={"b": "long " * 1000}), id="delete and update"),
        pytest.param(planned(update={"b": "c"}, insert=True), id="update and save"),
    ],
)
def test_a_merge_that_would_pass_the_byte_quota_changes_nothing(server_2d, storage, plan):
    memory = memory_of(storage, lambda _: plan, record("a"), record("b"))
    server_2d.set_quota(storage.config, bytes=2000)
    with pytest.raises(WarmError, match="quota") as refusal:
        memory.remember("long " * 1000, **FILED)
    assert refusal.value.code == "quota_exceeded"
    assert memories(storage.config) == ["a", "b"]
    assert memory.forget(record_ids=["a"]) == 1


@pytest.mark.parametrize("quota", [{"records": 2}, {"records": 1}, {"bytes": 600}], ids=str)
def test_a_merge_at_a_full_quota_succeeds_if_its_net_change_fits(server_2d, storage, quota):
    memory = memory_of(storage, replace_all, record("a" * 150), record("b" * 150))
    server_2d.set_quota(storage.config, **quota)
    with pytest.raises(WarmError, match="quota"):
        storage.save([record("new")])
    memory.remember("new", **FILED)
    assert memories(storage.config) == ["new"]


@pytest.mark.privileged
def test_a_merge_on_a_full_disk_changes_nothing(start_server):
    server = start_server(2)
    server.kill()
    mount = 'mount -t tmpfs -o size=24m tmpfs warm-data && exec "$@"'
    namespaces = ["--mount"] if os.getuid() == 0 else ["--mount", "--map-root-user"]
    server.command = ["unshare", *namespaces, "sh", "-c", mount, "sh", *server.command]
    server.start()
    storage = WarmMemoryStorage(server.new_tenant())
    memory = memory_of(storage, replace_all, record("a"), record("b"))
    # The mount is seen only through the server's process. This leaves less than its reserve of 8 MiB.
    filler = Path(f"/proc/{server.process.pid}/cwd/warm-data/filler")
    filler.write_bytes(bytes(18 << 20))
    with pytest.raises(WarmError) as refusal:
        memory.remember("new", **FILED)
    assert (refusal.value.status, refusal.value.code) == (507, "disk_full")
    assert memories(storage.config) == ["a", "b"]
    assert memory.forget(record_ids=["a"]) == 1
    filler.unlink()
    memory.remember("new", **FILED)
    assert memories(storage.config) == ["new"]


@pytest.mark.parametrize("origin", ["built", "unpickled"])
def test_a_process_that_never_called_install_merges_in_one_write_too(server_2d, storage, monkeypatch, origin):
    pickled = pickle.dumps(storage)
    for name, value in server_2d.secret(storage.config).items():
        monkeypatch.setenv(name, value)
    uninstall()
    first = WarmMemoryStorage() if origin == "built" else pickle.loads(pickled)
    memory = memory_of(first, replace_all, record("old"))
    server_2d.set_quota(storage.config, bytes=2000)
    with pytest.raises(WarmError, match="quota"):
        memory.remember("long " * 1000, **FILED)
    assert memories(storage.config) == ["old"]


PUBLIC, ALICES, BOBS = (False, None), (True, "alice"), (True, "bob")


@pytest.mark.parametrize(
    ("nearest", "new", "expected"),
    [
        ("public", ALICES, {"public": PUBLIC, "alices+new": ALICES, "bobs": BOBS}),
        ("bobs", ALICES, {"public": PUBLIC, "alices+new": ALICES, "bobs": BOBS}),
        ("public", (True, "eve"), {"public": PUBLIC, "alices": ALICES, "bobs": BOBS, "new": (True, "eve")}),
        ("public", PUBLIC, {"public+new": PUBLIC, "alices": ALICES, "bobs": BOBS}),
        ("alices", (False, "alice"), {"public": PUBLIC, "alices+new": ALICES, "bobs": BOBS}),
    ],
)
def test_a_merge_keeps_private_text_private_though_the_llm_joins_all_it_sees(storage, nearest, new, expected):
    records = [
        record(text, (1, 0 if text == nearest else 0.1), private=private, source=source)
        for text, (private, source) in {"public": PUBLIC, "alices": ALICES, "bobs": BOBS}.items()
    ]
    memory_of(storage, merge_all, *records).remember("new", private=new[0], source=new[1], **FILED)
    assert audiences(storage) == expected


@pytest.mark.parametrize("plan", [merge_all, replace_all])
def test_a_public_memory_is_not_lost_to_the_private_record_of_another_source(storage, plan):
    memory = memory_of(storage, plan, record("alices", private=True, source="alice"))
    assert memory.remember("new", source="bob", **FILED).content == "new"
    assert audiences(storage) == {"alices": ALICES, "new": (False, "bob")}


def test_a_merge_into_a_record_that_was_deleted_meanwhile_is_planned_again(storage):
    def plan(shown):
        WarmMemoryStorage(storage.config).delete(record_ids=["a"])
        return merge_all(shown)

    memory_of(storage, plan, record("a"), record("b", (1, 0.1))).remember("new", **FILED)
    assert memories(storage.config) == ["b+new"]


def test_a_merge_whose_records_keep_vanishing_is_saved_unmerged(storage):
    def plan(shown):
        storage.delete(record_ids=shown[:1])
        return merge_all(shown)

    memory_of(storage, plan, *map(record, "abcd")).remember("new", **FILED)
    assert memories(storage.config) == ["d", "new"]


@pytest.mark.parametrize("action", ["update", "delete"])
def test_crews_that_merge_into_one_record_at_once_lose_nothing(storage, action):
    names, together = list("wxyz"), threading.Barrier(4, timeout=30)
    storage.save([record("old")])

    def remember(name):
        def compare(prompt):
            if len(model.prompts) == 1:
                together.wait()
            shown, content = re.search(r"- id=(\S+).*?content: (\S+)", prompt, re.DOTALL).groups()
            if action == "delete" and name == "w":
                return json.dumps(planned(delete=[shown] if content == "old" else [], insert=True))
            return json.dumps(planned(update={shown: f"{content}+{name}"}))

        model = llm(**{"You are comparing": compare})
        memory = Memory(storage=WarmMemoryStorage(storage.config), embedder=lambda _: [[1.0, 0.0]], llm=model)
        memory.remember(name, **FILED)

    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(remember, names))
    assert sorted(set("+".join(memories(storage.config)).split("+")) - {"old"}) == names


def test_a_refused_record_holds_back_the_deletes_but_not_the_rest_of_a_merge(storage, caplog):
    vectors = {"near": [1.0, 0.0], "far": [0.0, 1.0]}
    memory = memory_of(
        storage,
        lambda _: planned(delete=["b"], update={"a": "merged"}),
        record("a"),
        record("b"),
        embedder=lambda texts: [vectors.get(text, [-1.0, 0.0]) for text in texts],
    )
    memory.remember_many(["near", "x" * 1_100_000, "far"], **FILED)
    with pytest.raises(MemoryNotSaved, match="1 memory was not saved"):
        memory.drain_writes()
    assert memories(storage.config) == ["b", "far", "merged"]
    assert "1100000 bytes" in caplog.text


def test_storage_calls_from_inside_the_llm_pass_as_they_are(storage):
    seen = []

    def plan(shown):
        storage.save([record("note", (0, 1), private=True, source="bob")])
        storage.update(MemoryRecord(id="note", content="edited", embedding=[0, 1]))
        seen.append([each.content for each, _ in storage.search([1, 0])])
        seen.append(storage.delete(record_ids=["note", "unknown"]))
        seen.append(storage.count())
        return merge_all(shown)

    memory_of(storage, plan, record("old")).remember("new", **FILED)
    assert seen == [["old", "edited"], 1, 1]
    assert memories(storage.config) == ["old+new"]


def test_another_storage_merges_as_it_always_did(server_2d, tmp_path):
    install(server_2d.new_tenant())
    local = Memory(storage=str(tmp_path))._storage
    memory_of(local, merge_all, record("a"), record("b", (1, 0.1))).remember("new", **FILED)
    assert [each.content for each in local.list_records()] == ["a+b+new"]
