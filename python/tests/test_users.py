"""A user's memory is theirs alone. The crew's own is everyone's to read, and no user's to change."""

import hashlib
import json
import pickle
import re
from dataclasses import replace
from datetime import datetime

import pytest
from crewai import Memory
from crewai.memory.types import MemoryRecord
from crewai.tools.memory_tools import RecallMemoryTool

import offline
from crews import FILED, LONG_QUERY, POLICY, QUESTION, chunks, crew, documents, llm, memories, sources, texts
from records import EAST, found, record
from warm_crewai import HashingEmbedder, WarmError, WarmMemoryStorage, install, use
from warm_crewai._cli.main import main
from warm_crewai._storage import models

pytestmark = pytest.mark.usefixtures("contained")

LONG_AGO = datetime(2020, 1, 1)


def digest(name):
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]


def as_user(name):
    return use() if name is None else use(user=name)


def save_for(name, *records):
    with as_user(name):
        WarmMemoryStorage().save(list(records))


def note(word, **fields):
    """A memory with a word in each place that could show it."""
    defaults = {"content": f"Deploys go out with {word}.", "scope": f"/all/{word}", "categories": [word]}
    return MemoryRecord(id=word, last_accessed=LONG_AGO, **defaults | fields)


def fill(config):
    install(config)
    for name, word in (("ann", "apples"), ("bob", "beans"), (None, "corn")):
        save_for(name, note(word))


def words_in(value):
    return {word for word in ("apples", "beans", "corn") if word in repr(value)}


def stamps(config):
    return {
        each["metadata"]["_warm_id"]: each["metadata"]["crew_last_accessed"] for each in documents(config)
    }


def changed(before, after):
    return {key for key in after if after[key] != before[key]}


RECALLS = {
    "shallow": lambda memory: memory.recall(QUESTION, depth="shallow"),
    "deep": lambda memory: memory.recall(QUESTION),
    "long": lambda memory: memory.recall(QUESTION + LONG_QUERY),
    "scope": lambda memory: memory.scope("/all").recall(QUESTION),
    "slice": lambda memory: memory.slice(["/all", "/none"]).recall(QUESTION),
    "tool": lambda memory: RecallMemoryTool(memory=memory).run(queries=[QUESTION]),
}


@pytest.mark.parametrize("ranking", ["hybrid", "crewai"])
@pytest.mark.parametrize("way", RECALLS)
def test_a_recall_finds_and_touches_the_users_and_the_crews_own(tenant, way, ranking):
    fill(replace(tenant, ranking=ranking))
    memory = Memory(llm=llm(), read_only=way == "deep")
    before = stamps(tenant)
    with use(user="ann"):
        assert words_in([RECALLS[way](memory), memory.llm.prompts]) == {"apples", "corn"}
    assert changed(before, stamps(tenant)) == {"apples", "corn"}
    assert words_in(RECALLS[way](memory)) == {"corn"}


@pytest.mark.parametrize(
    ("name", "words"), [("ann", {"apples", "corn"}), ("eve", {"corn"}), (None, {"corn"})]
)
def test_listings_and_the_llm_show_no_other_user(tenant, name, words):
    fill(tenant)
    memory, storage = Memory(llm=llm()), WarmMemoryStorage()
    with as_user(name):
        shown = [memory.list_records(), memory.list_scopes("/all"), memory.list_categories(), memory.tree()]
        shown += [memory.info("/all"), [storage.get_record(each) for each in ("apples", "beans", "corn")]]
        assert storage.count() == len(words)
        memory.remember("Lunch is at noon.")
    assert list(map(words_in, [*shown, memory.llm.prompts])) == [words] * 7


@pytest.mark.both_stores
def test_the_server_selects_the_user_before_it_ranks(server_2d):
    install(server_2d.new_tenant())
    save_for("ann", record("far", 3.0))
    save_for("bob", *(record(f"near{n}") for n in range(150)))
    with use(user="ann"):
        assert found(WarmMemoryStorage(), limit=1) == ["far"]


ERASURES = {
    "reset": lambda memory: memory.reset(),
    "forget": lambda memory: memory.forget(),
    "ids": lambda memory: memory.forget(record_ids=["apples", "beans", "corn"]),
    "crew": lambda memory: crew(memory=memory).reset_memories("memory"),
}


@pytest.mark.parametrize(("name", "left"), [("ann", {"beans", "corn"}), (None, {"apples", "beans"})])
@pytest.mark.parametrize("way", ERASURES)
def test_an_erasure_reaches_only_its_own(tenant, way, name, left):
    fill(tenant)
    with as_user(name):
        ERASURES[way](Memory(llm=llm()))
    assert words_in(memories(tenant)) == left


def test_a_user_updates_their_own_and_is_refused_the_crews(tenant):
    fill(tenant)
    memory, before = Memory(llm=llm()), stamps(tenant)
    with use(user="ann"):
        memory.update("apples", "Pears.")
        with pytest.raises(WarmError, match="is the crew's own"):
            memory.update("corn", "Rice.")
        with pytest.raises(ValueError, match="not found"):
            memory.update("beans", "Peas.")
    assert memories(tenant) == [note("beans").content, note("corn").content, "Pears."]
    assert changed(before, stamps(tenant)) == {"apples"}


@pytest.mark.parametrize("write", ["save", "update"])
def test_writing_an_old_record_is_a_use_though_it_reads_back_as_given(tenant, write):
    fill(tenant)
    storage, before = WarmMemoryStorage(), stamps(tenant)
    old = storage.get_record("corn")
    storage.save([old]) if write == "save" else storage.update(old)
    assert stamps(tenant)["corn"] > before["corn"] > "2021"
    assert storage.get_record("corn").last_accessed == LONG_AGO
    storage.touch_records(["corn"])
    assert storage.get_record("corn").last_accessed.isoformat() == stamps(tenant)["corn"]


def test_remembering_what_is_already_stored_is_a_use(tenant):
    fill(tenant)
    before = stamps(tenant)
    model = llm(**{"You are comparing": lambda _: json.dumps({"actions": [], "insert_new": False})})
    with use(user="ann"):
        Memory(llm=model).remember(note("apples").content, **FILED)
    assert changed(before, stamps(tenant)) == {"apples"}


@pytest.mark.parametrize("collection", [None, "c" * 150])
@pytest.mark.parametrize("record_id", ["a", "x" * 240, "new\nline"])
def test_one_id_is_a_record_for_each_user(server_2d, record_id, collection):
    install(config := replace(server_2d.new_tenant(), collection=collection))
    for name in (None, "ann", "bob"):
        save_for(name, record(record_id, content=str(name)))
    anns = next(each for each in documents(config) if each["text"] == "ann")
    save_for(None, record(anns["id"], content="lookalike"))
    for name in (None, "ann", "bob"):
        with as_user(name):
            assert WarmMemoryStorage().get_record(record_id).content == str(name)
    marks = {
        key: anns["metadata"].get(key) for key in ("warm_user", "warm_user_collection", "_warm_collection")
    }
    assert list(marks.values()) == [digest("ann"), collection or "", None]


def test_consolidation_merges_only_the_users_own_and_keeps_history(server_2d, proxy):
    install(proxy.before(config := server_2d.new_tenant()))
    for name, word in (("ann", "apples"), ("bob", "beans"), (None, "corn")):
        save_for(name, record(word, last_accessed=LONG_AGO))
    actions = [
        {"action": "update", "record_id": each, "new_content": "merged"} for each in ("apples", "corn")
    ]
    actions += [{"action": "delete", "record_id": "beans"}]
    model = llm(**{"You are comparing": lambda _: json.dumps({"actions": actions, "insert_new": False})})
    memory = Memory(llm=model, embedder=lambda some: [EAST for _ in some])
    with use(user="ann"):
        memory.remember("new", **FILED)
        assert memories(config) == ["beans", "corn", "merged"]
        memory.update("apples", importance=1)
        memory.forget()
    assert re.findall(r"- id=(\S+)", "".join(model.prompts)) == ["apples"]
    writes = [each.headers["Warm-History"] for each in proxy.requests if each.headers["Idempotency-Key"]]
    assert writes == [None, None, None, "keep", None, None]


def test_knowledge_is_shared_embedded_once_and_in_no_run(tenant, proxy):
    embedded = []
    embed = lambda some: embedded.extend(some) or HashingEmbedder(offline.DIMENSION)(some)  # noqa: E731
    install(proxy.before(replace(tenant, embedder=embed)))
    for name in ("ann", "bob"):
        with use(user=name):
            (built := crew(QUESTION, knowledge_sources=sources())).kickoff()
        assert POLICY in "".join(built.agents[0].llm.prompts)
    assert (chunks(tenant), embedded.count(POLICY)) == ([POLICY], 1)
    writes = [each.headers for each in proxy.requests if each.headers["Idempotency-Key"]]
    assert {(each["Warm-History"], each["Warm-Run"], each["Warm-Run-User"]) for each in writes} == {
        ("skip", None, None)
    }


def test_any_string_is_a_name_of_its_own(server_2d):
    install(server_2d.new_tenant())
    names = [
        "",
        " ",
        "ann",
        "Ann",
        "\0",
        "\ud800",
        "\ud801",
        "\ufffd",
        "\u00e9",
        "e\u0301",
        "x" * 1_000_000,
        '"}/',
    ]
    for n, name in enumerate(names):
        save_for(name, record("same", content=str(n)))
    for n, name in enumerate(names):
        with use(user=name):
            assert [each.content for each in WarmMemoryStorage().list_records()] == [str(n)]
    assert WarmMemoryStorage().count() == 0


@pytest.mark.parametrize("name", [None, 17, b"ann"])
def test_what_is_not_a_string_is_no_name(tenant, name):
    for config in ([], [tenant]):
        with pytest.raises(WarmError, match="user must be a string"):
            use(*config, user=name)


def test_a_name_is_in_no_document_repr_pickle_or_log(tenant, caplog):
    caplog.set_level("DEBUG", "warm_crewai")
    block = use(tenant, user="ann@example.com")
    with block:
        (built := crew(memory=True)).kickoff()
        state = [vars(block), built, built._memory.__pydantic_private__, vars(built._memory.storage)]
        state.append(pickle.dumps(WarmMemoryStorage(replace(tenant, embedder=None))))
    assert "ann@example" not in repr([state, documents(tenant), caplog.text])


def test_entering_a_users_block_makes_no_request(tenant, proxy):
    install(proxy.before(tenant))
    proxy.watch()
    with use(user="ann"), use(), use(user="bob"):
        assert proxy.routes == []


def test_the_checks_that_are_remembered_for_users_are_bounded(tenant, monkeypatch):
    monkeypatch.setattr(models, "_MAX_REMEMBERED", 3)
    fill(tenant)
    memory = Memory(llm=llm())
    for n in range(8):
        with use(user=str(n)):
            assert texts(memory.recall(QUESTION)) == [note("corn").content]
            assert len(memory._storage.models._checked) <= 3


def reversed_embedder(some):
    return [each[::-1] for each in HashingEmbedder(offline.DIMENSION)(some)]


def test_reembed_covers_one_user_in_their_block_and_everyone_outside(tenant):
    fill(tenant)
    before, storage = stamps(tenant), WarmMemoryStorage(replace(tenant, embedder=reversed_embedder))
    memory = Memory(llm=llm(), embedder=reversed_embedder)
    with use(user="ann"):
        assert storage.reembed() == 1
        with pytest.raises(WarmError, match="vectors of 1 of the memories"):
            memory.recall(QUESTION)
    assert (storage.reembed(), stamps(tenant)) == (3, before)
    with use(user="bob"):
        assert words_in(memory.recall(QUESTION)) == {"beans", "corn"}


def test_check_covers_users_memories(server, monkeypatch, capsys):
    config = server.with_own_key()
    with use(replace(config, embedder=reversed_embedder), user="ann"):
        WarmMemoryStorage().save([note("apples")])
    named = {"WARM_EMBEDDER_PROVIDER": "openai", "WARM_EMBEDDER_MODEL": "text-embedding-3-small"}
    for name, value in (server.secret(config) | named).items():
        monkeypatch.setenv(name, value)
    assert main(["check"]) == 1
    assert "another embedder made the vectors of 1 " in capsys.readouterr().out
