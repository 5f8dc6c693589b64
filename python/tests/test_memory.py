"""CrewAI's Memory on a WarmMemoryStorage."""

from dataclasses import replace
from datetime import datetime

import pytest
from crewai import Memory
from crewai.memory.storage.backend import StorageBackend
from crewai.memory.types import MemoryRecord

from crews import FACT, FILED, LONG_QUERY, QUESTION, analysing, llm, memories, texts
from warm_crewai import MemoryNotSaved, WarmMemoryStorage

pytestmark = pytest.mark.usefixtures("contained")

LUNCH = "Lunch is at noon."


def memory_of(config, model=None, **options):
    return Memory(storage=WarmMemoryStorage(config), embedder=config.embedder, llm=model or llm(), **options)


@pytest.fixture(params=["hybrid", "crewai"])
def ranked(request, tenant):
    return replace(tenant, ranking=request.param)


@pytest.fixture
def memory(tenant):
    memory = memory_of(tenant)
    memory.remember(FACT)
    memory.remember(
        LUNCH, scope="/office/kitchen", categories=["food"], importance=0.1, metadata={"floor": 2}
    )
    return memory


def test_remember_stores_what_it_returns_with_the_llms_analysis(tenant):
    memory = memory_of(tenant)
    assert isinstance(memory.storage, StorageBackend)
    saved = memory.remember(FACT, metadata={"by": "ops"}, source="alice")
    assert (saved.scope, saved.categories, saved.importance) == ("/facts", ["fact"], 0.8)
    assert [record.model_dump() for record in memory.list_records()] == [saved.model_dump()]


def test_remember_many_is_seen_by_the_next_recall(ranked):
    memory = memory_of(ranked)
    memory.remember_many([LUNCH, FACT])
    assert texts(memory.recall(QUESTION)) == [FACT, LUNCH]


def test_a_text_that_is_too_long_does_not_take_its_batch_with_it(tenant, caplog):
    memory = memory_of(tenant)
    memory.remember_many([FACT, "x" * 1_100_000, LUNCH], **FILED)
    with pytest.raises(MemoryNotSaved) as raised:
        memory.drain_writes()
    assert [len(each.content) for each in raised.value.records] == [1_100_000]
    assert memories(tenant) == [FACT, LUNCH]
    assert [each.levelname for each in caplog.records if each.name == "warm_crewai"] == ["ERROR"]


@pytest.mark.parametrize("depth", ["shallow", "deep"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [FACT, LUNCH]),
        ({"limit": 1}, [FACT]),
        ({"scope": "/office"}, [LUNCH]),
        ({"categories": ["food"]}, [LUNCH]),
    ],
)
def test_recall_ranks_and_filters(memory, ranked, depth, options, expected):
    assert texts(memory_of(ranked).recall(QUESTION, depth=depth, **options)) == expected


@pytest.mark.parametrize(("ranking", "expected"), [("hybrid", [LUNCH, FACT]), ("crewai", [LUNCH])])
def test_deep_recall_searches_for_what_the_llm_proposes_and_only_crewais_where(
    memory, tenant, ranking, expected
):
    model = analysing(suggested_scopes=["/office"], recall_queries=["lunch"])
    assert texts(memory_of(replace(tenant, ranking=ranking), model).recall(LONG_QUERY)) == expected


def test_a_chat_recalls_nothing_of_another_even_when_the_llm_proposes_the_root(ranked):
    model = analysing(suggested_scopes=["/"], recall_queries=["secret"])
    ours, theirs = (memory_of(replace(ranked, collection=name), model) for name in ("thread-a", "thread-ab"))
    ours.remember("Our secret is blue.", **FILED)
    theirs.remember("Their secret is red.", **FILED)
    assert texts(ours.recall(LONG_QUERY)) == ["Our secret is blue."]
    assert any(prompt.startswith("You analyze a query") for prompt in model.prompts)


def test_a_private_memory_is_recalled_only_for_its_source(tenant):
    memory = memory_of(tenant)
    memory.remember(FACT, source="alice", private=True)
    assert [texts(memory.recall(QUESTION, source=who)) for who in ("alice", "bob", None)] == [[FACT], [], []]


@pytest.mark.parametrize("depth", ["shallow", "deep"])
def test_recall_sets_last_accessed_of_its_results_and_nothing_else(ranked, depth):
    memory, then = memory_of(ranked), datetime(2020, 1, 1)
    saved = [MemoryRecord(content=text, created_at=then, last_accessed=then) for text in (FACT, LUNCH)]
    memory.storage.save(saved)
    memory.recall(QUESTION, limit=1, depth=depth)
    recalled, other = (memory.storage.get_record(record.id) for record in saved)
    assert recalled.last_accessed > then
    assert recalled.model_dump() | {"last_accessed": then} == saved[0].model_dump()
    assert other.model_dump() == saved[1].model_dump()


def test_recall_works_with_a_read_only_key(memory, server, ranked):
    assert texts(memory_of(server.with_own_key(ranked, ["read"])).recall(QUESTION)) == [FACT, LUNCH]


def test_an_update_keeps_the_vector_until_the_content_changes(memory):
    (saved,) = memory.list_records("/facts")
    memory.update(saved.id, scope="/ops", importance=1.0)
    (moved,) = memory.list_records("/ops")
    assert moved == saved.model_copy(
        update={"scope": "/ops", "importance": 1.0, "last_accessed": moved.last_accessed}
    )
    memory.update(saved.id, content="Cats purr.")
    (changed,) = memory.list_records("/ops")
    assert changed.embedding == pytest.approx(memory.embedder(["Cats purr."])[0])
    with pytest.raises(ValueError, match="not found"):
        memory.update("unknown", importance=1.0)


@pytest.mark.parametrize(
    ("selection", "left"),
    [
        ({"scope": "/office"}, [FACT]),
        ({"scope": "/off"}, [FACT, LUNCH]),
        ({"categories": ["fact"]}, [LUNCH]),
        ({"metadata_filter": {"floor": 2}}, [FACT]),
        ({"scope": "/office", "older_than": datetime(2020, 1, 1)}, [FACT, LUNCH]),
        ({"record_ids": []}, [FACT, LUNCH]),
        ({}, []),
    ],
)
def test_forget_removes_what_is_selected_and_counts_it(memory, tenant, selection, left):
    assert memory.forget(**selection) == 2 - len(left)
    assert memories(tenant) == left


def test_info_tree_and_listings_describe_the_store(memory):
    lunch, fact = memory.list_records()
    assert (lunch.content, fact.content) == (LUNCH, FACT)
    assert memory.list_records(limit=1, offset=1) == [fact]
    assert memory.info().model_dump() == {
        "path": "/",
        "record_count": 2,
        "categories": ["fact", "food"],
        "oldest_record": fact.created_at,
        "newest_record": lunch.created_at,
        "child_scopes": ["/facts", "/office"],
    }
    assert memory.list_categories() == {"fact": 1, "food": 1}
    assert memory.tree().splitlines() == [
        "/ (2 records)",
        "  /facts (1 records)",
        "  /office (1 records)",
        "    /office/kitchen (1 records)",
    ]


def test_a_closed_memory_still_saves(memory, tenant):
    memory.close()
    memory.remember("Cats purr.")
    assert memories(tenant) == ["Cats purr.", FACT, LUNCH]
