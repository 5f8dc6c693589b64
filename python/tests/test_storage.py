"""What the memory storage keeps, and gives back."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from crewai import Memory
from crewai.memory.storage.backend import EmbeddingDimensionMismatchError, StorageBackend
from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.memory.types import MemoryRecord, ScopeInfo

from offline import ScriptedLLM
from records import EAST, NOON, found, logged, record
from warm_crewai import WarmError, WarmMemoryStorage
from warm_crewai._storage.layout import Owner

pytestmark = pytest.mark.both_stores

INDIA = timezone(timedelta(hours=5, minutes=30))
NORTH = [0.0, 1.0]


def test_it_is_a_storage_backend(storage):
    assert isinstance(storage, StorageBackend)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"content": " 記憶 🧠\x00\r\n", "scope": "/it's/100%_/ \n", "categories": ["b", "", "a", "b"]},
        {
            "metadata": {
                "a.b": [1, 1.0, True, {"deep": None}],
                "$x": 2**70,
                "": -0.0,
                "none": None,
                "e": 1e300,
            }
        },
        {"metadata": {"_warm_id": "other", "crew_scope": "/other", "crew_m_x": 1, "warm_mask": "m"}},
        {"importance": 0.0, "source": "user", "private": True, "embedding": [0.5, -3.0]},
        {"importance": 1.0, "embedding": [0.0, 0.0]},
        {"created_at": datetime.min, "last_accessed": datetime.max},
        {"created_at": NOON.replace(microsecond=1), "content": "", "embedding": None},
    ],
)
def test_every_field_round_trips(storage, fields):
    saved = record("a", **fields)
    storage.save([saved])
    for read in [storage.get_record("a"), *storage.list_records(saved.scope)]:
        assert vars(read) == vars(saved)
        # To Python, 1 is equal to 1.0 and True.
        assert repr(sorted(read.metadata.items())) == repr(sorted(saved.metadata.items()))
    hits = [vars(hit) for hit, _ in storage.search(EAST)]
    assert hits == ([vars(saved) | {"embedding": None}] if saved.embedding else [])
    assert storage.get_scope_info("/").oldest_record == saved.created_at


@pytest.mark.parametrize("collection", [None, "c"])
def test_any_string_is_an_id(server_2d, collection):
    storage = WarmMemoryStorage(replace(server_2d.new_tenant(), collection=collection))
    ids = [
        "",
        " ",
        "a/../b c#?",
        "it's",
        "hms:a",
        "a\nb",
        "\x00",
        "\x7f",
        "\x85",
        "\u2028",
        "2030-01-01",
        "1",
    ]
    ids += ["x" * 254, "x" * 256, "x" * 257, "é" * 129, "x" * 5000, "x" * 5000 + "y"]
    storage.save([record(each, content="old") for each in ids])
    assert sorted(found(storage, limit=100)) == sorted(ids)
    for each in ids:
        storage.update(record(each, content="new"))
        storage.touch_records([each])
        read = storage.get_record(each)
        assert (read.id, read.content) == (each, "new")
        assert read.last_accessed != NOON
        assert storage.delete(record_ids=[each]) == 1
    assert storage.count() == 0


def test_the_last_save_of_an_id_wins(storage):
    storage.save([record("a", scope="/old", categories=["old"], metadata={"old": 1})])
    storage.save([record("a", content="second"), last := record("a", content="third")])
    assert [vars(each) for each in storage.list_records()] == [vars(last)]
    assert (storage.count("/old"), storage.list_categories()) == (0, {})


def test_an_empty_store_answers_everything(storage):
    storage.save([])
    storage.touch_records([])
    assert storage.get_record("a") is None
    assert (found(storage), storage.list_records(), storage.list_scopes()) == ([], [], [])
    assert (storage.count(), storage.delete(), storage.list_categories()) == (0, 0, {})
    assert storage.get_scope_info("/a") == ScopeInfo(path="/a")


def test_one_client_finds_at_once_what_another_saves(storage):
    other = WarmMemoryStorage(storage.config)
    for i in range(100):
        storage.save([saved := record(str(i), i / 20)])
        assert other.search(saved.embedding, limit=1)[0][0].id == saved.id


def test_tenants_stay_isolated(server_2d):
    a, b = (WarmMemoryStorage(server_2d.with_own_key()) for _ in range(2))
    a.save([record("same", content="of a")])
    b.save([record("same", content="of b")])
    assert [hit.content for hit, _ in a.search(EAST, "/")] == ["of a"]
    a.reset()
    assert (a.count(), b.get_record("same").content) == (0, "of b")
    with pytest.raises(WarmError, match="from the same Secret") as raised:
        found(WarmMemoryStorage(replace(a.config, tenant_id=b.config.tenant_id)))
    assert (raised.value.status, raised.value.code) == (403, "tenant_forbidden")


def test_collections_of_a_tenant_do_not_touch_each_other(storage):
    ours, *others = (
        WarmMemoryStorage(replace(storage.config, collection=name)) for name in ["a", "ab", None]
    )
    for each in [ours, *others]:
        each.save([record("x")])
    ours.update(record("x", content="changed"))
    ours.touch_records(["x"])
    assert (found(ours), ours.count(), ours.delete()) == (["x"], 1, 1)
    assert [[vars(each) for each in other.list_records()] for other in others] == [[vars(record("x"))]] * 2


def test_pages_list_each_record_once_and_newest_first(storage):
    storage.save([record(str(i), created_at=NOON + timedelta(milliseconds=500 * i)) for i in range(1, 501)])
    pages = [storage.list_records(limit=50, offset=offset) for offset in range(0, 550, 50)]
    assert [each.id for page in pages for each in page] == [str(i) for i in range(500, 0, -1)]


def test_a_time_with_a_zone_comes_back_as_naive_utc(storage):
    aware = datetime(2020, 1, 1, 12, tzinfo=INDIA)
    storage.save([record("a", created_at=aware, last_accessed=aware)])
    read = storage.get_record("a")
    assert read.created_at == read.last_accessed == datetime(2020, 1, 1, 6, 30)
    memory = Memory(
        storage=storage, llm=ScriptedLLM(model="scripted"), embedder=lambda texts: [EAST for _ in texts]
    )
    assert [match.record.id for match in memory.recall("a", depth="shallow")] == ["a"]
    assert storage.delete(older_than=aware) == 0
    assert storage.delete(older_than=aware + timedelta(microseconds=1)) == 1


def test_a_wrong_dimension_names_both_and_loses_nothing(start_server, caplog):
    storage = WarmMemoryStorage(start_server(1536).new_tenant())
    wide, narrow = [1.0] * 1536, [1.0] * 768
    storage.save([kept := record("kept", embedding=wide)])
    for call in [
        lambda: storage.save([record("good", embedding=wide), record("kept", embedding=narrow)]),
        lambda: storage.update(record("kept", embedding=narrow)),
        lambda: storage.search(narrow),
    ]:
        caplog.clear()
        with pytest.raises(EmbeddingDimensionMismatchError, match=r"768 dimensions.*takes 1536") as raised:
            call()
        assert isinstance(raised.value, WarmError)
        assert (raised.value.stored_dim, raised.value.new_dim) == (1536, 768)
        assert logged(caplog) == [("ERROR", str(raised.value))]
    assert [vars(each) for each in storage.list_records()] == [vars(kept)]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"embedding": [float("nan"), 0.0]}, "NaN"),
        ({"metadata": {"at": NOON}}, "JSON"),
        ({"metadata": {"n": float("inf")}}, "JSON"),
        ({"metadata": {"k": "x" * 65537}}, "metadata"),
        ({"content": "x" * (2**20 + 1)}, "text"),
        ({"id": "\ud83d"}, "surrogate"),
    ],
)
def test_a_bad_record_stops_its_whole_save(storage, caplog, fields, cause):
    with pytest.raises(WarmError, match=cause) as raised:
        storage.save([record("good"), record("bad").model_copy(update=fields)])
    assert logged(caplog) == [("ERROR", str(raised.value))]
    assert storage.count() == 0


def test_order_and_scores_are_those_of_crewais_default_store(server, tmp_path):
    # With this seed no two cosines are within 1e-5, so rounding cannot change the order.
    random = np.random.default_rng(4)
    # Shared directions spread the cosines from near -1 to near 1.
    vectors = random.normal(size=(310, 3)) @ random.normal(size=(3, 384)) + random.normal(size=(310, 384)) / 2
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).tolist()
    records = [record(str(i), embedding=vector, scope=f"/{i % 3}") for i, vector in enumerate(vectors[10:])]
    lance, storage = LanceDBStorage(path=tmp_path, vector_dim=384), WarmMemoryStorage(server.new_tenant())
    lance.save(records)
    storage.save(records)
    for query in [*vectors[:10], records[0].embedding]:
        for terms in [
            {},
            {"limit": 300},
            {"scope_prefix": "/1", "limit": 40},
            {"min_score": 0.5, "limit": 300},
        ]:
            theirs = [(hit.id, pytest.approx(score, abs=1e-4)) for hit, score in lance.search(query, **terms)]
            assert theirs
            assert [(hit.id, score) for hit, score in storage.search(query, **terms)] == theirs


@pytest.mark.parametrize(
    ("scale", "scores"),
    [("crewai", [1, 0.962, 0.833, 0.5, 0.333, 0.2]), ("warm", [1, 0.833, 0.691, 0.5, 0.414, 0.333])],
)
def test_scores_are_on_the_chosen_scale_and_min_score_is_inclusive(server_2d, scale, scores):
    storage = WarmMemoryStorage(replace(server_2d.new_tenant(), score=scale))
    storage.save([record(str(cosine), np.arccos(cosine)) for cosine in [1, 0.98, 0.9, 0.5, 0, -1]])
    hits = storage.search([7.0, 0.0])
    assert [score for _, score in hits] == pytest.approx(scores, abs=1e-3)
    assert found(storage, min_score=hits[2][1]) == ["1", "0.98", "0.9"]


def test_update_replaces_every_field_that_it_is_given(storage):
    storage.save([record("a", scope="/old", categories=["old"], metadata={"old": 1}, source="old")])
    storage.update(
        new := record("a", content="new", embedding=NORTH, importance=0.0, source="new", private=True)
    )
    assert vars(storage.get_record("a")) == vars(new)
    assert (storage.count(), storage.count("/old")) == (1, 0)


def test_update_keeps_the_vector_the_source_and_the_privacy(storage):
    storage.save([saved := record("a", source="user", private=True)])
    storage.update(MemoryRecord(id="a", content="a", importance=1, created_at=NOON, last_accessed=NOON))
    assert vars(storage.get_record("a")) == vars(saved) | {"importance": 1}


def test_update_of_an_unknown_id_warns_and_adds_nothing(storage, caplog):
    storage.update(record("absent"))
    assert storage.count() == 0
    assert logged(caplog) == [("WARNING", "there is no record 'absent' to update")]


def test_update_does_not_bring_back_a_record_deleted_meanwhile(proxied, proxy, server_2d, caplog):
    other = WarmMemoryStorage(replace(proxied.config, url=server_2d.config.url))
    other.save([record("a")])
    proxy.watch(None, other.reset)
    proxied.update(record("a", content="new"))
    assert proxy.routes == ["documents/list", "documents/write", "documents/list"]
    assert other.count() == 0
    assert [level for level, _ in logged(caplog)] == ["WARNING"]


def test_touch_records_sets_last_accessed_and_nothing_else(storage):
    records = [record(f"{i:03}", metadata={"k": 1}, private=True) for i in range(120)]
    storage.save(records)
    before = datetime.now(timezone.utc).replace(tzinfo=None)
    storage.touch_records([each.id for each in records[1:]] + ["001", "absent"])
    after = datetime.now(timezone.utc).replace(tzinfo=None)
    read = storage.list_records()
    assert [before <= each.last_accessed <= after for each in read] == [False] + [True] * 119
    assert [vars(each) | {"last_accessed": NOON} for each in read] == [vars(each) for each in records]


def test_touch_records_leaves_the_records_that_it_may_not_see(storage):
    ours, theirs = (storage.owned_by(Owner.named(name)) for name in ["ours", "theirs"])
    ours.save([record("a")])
    theirs.save([record("b")])
    ours.touch_records(["a", "b"])
    assert [storage.get_record(each).last_accessed == NOON for each in "ab"] == [False, True]


def test_touch_records_does_nothing_with_a_read_only_key(storage, server_2d, caplog):
    storage.save([record("a")])
    reader = WarmMemoryStorage(server_2d.with_own_key(storage.config, ["read"]))
    reader.touch_records(["a"])
    assert (reader.get_record("a").last_accessed, logged(caplog)) == (NOON, [])


def test_a_record_with_no_vector_stays_out_of_search_until_it_gets_one(storage):
    storage.save([record("a", embedding=None), record("b", embedding=[])])
    storage.update(record("a", content="still none", embedding=None))
    assert (storage.count(), storage.get_record("a").embedding, found(storage)) == (2, None, [])
    storage.update(record("a"))
    assert found(storage) == ["a"]


def test_the_configs_embedder_fills_in_only_missing_vectors(server_2d):
    calls = []
    config = replace(
        server_2d.new_tenant(), embedder=lambda texts: calls.append(texts) or [NORTH] * len(texts)
    )
    storage = WarmMemoryStorage(config)
    records = [record("blank", content=" \n", embedding=None), record("none", embedding=None), record("own")]
    storage.save(records)
    storage.update(record("own", embedding=None))
    assert [each.embedding for each in storage.list_records()] == [None, NORTH, EAST]
    _probe, *embedded = calls
    assert (embedded, found(storage)) == ([["none"]], ["own", "none"])
    assert [each.embedding for each in records] == [None, None, EAST]


@pytest.mark.parametrize(
    ("embedder", "cause"),
    [
        (lambda texts: [float(text) for text in texts], "the embedder failed with ValueError"),
        (lambda texts: [], "0 vectors for 1 texts"),
        (lambda texts: [[1.0] * 3], "3 dimensions"),
        (lambda texts: [1.0], "flat list of numbers"),
        (lambda texts: [{"embedding": EAST}], "list of numbers"),
        (lambda texts: texts, "list of numbers"),
    ],
)
def test_a_failing_embedder_stops_the_save_without_quoting_the_text(server_2d, caplog, embedder, cause):
    storage = WarmMemoryStorage(replace(server_2d.new_tenant(), embedder=embedder))
    with pytest.raises(WarmError, match=cause) as raised:
        storage.save([record("good"), record("a", content="confidential", embedding=None)])
    assert logged(caplog) == [("ERROR", str(raised.value))]
    assert "confidential" not in caplog.text
    assert storage.count() == 0
