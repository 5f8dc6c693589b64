import asyncio
import copy
import math
import time
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest
import trustme
from crewai.memory.storage.backend import EmbeddingDimensionMismatchError, StorageBackend
from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.memory.types import MemoryRecord, ScopeInfo

from warm_crewai import WarmError, WarmMemoryStorage
from warm_crewai._layout import to_document

NOON = datetime(2030, 1, 1, 12)
EAST = [1.0, 0.0]


def record(record_id, angle=0.0, **fields):
    defaults = {"content": record_id, "embedding": [math.cos(angle), math.sin(angle)], "created_at": NOON}
    return MemoryRecord(id=record_id, **(defaults | fields))


def found(storage, **filters):
    return [match.id for match, _ in storage.search(EAST, **filters)]


def test_every_field_round_trips(storage):
    saved = record(
        "a/../b c#?",
        content=" 記憶\n",
        scope="/it's/100%_",
        categories=["b", "a"],
        metadata={"a.b": [1, 1.0, {"deep": None}], "$x": 2**70},
        importance=0.9,
        source="user",
        private=True,
        embedding=[0.5, -3.0],
        created_at=datetime(2030, 1, 1, 12, 0, 0, 5, timezone(timedelta(hours=5, minutes=30))),
    )
    storage.save([saved])
    assert isinstance(storage, StorageBackend)
    expected = saved.model_copy(update={"created_at": datetime(2030, 1, 1, 6, 30, 0, 5)})
    assert vars(storage.get_record(saved.id)) == vars(expected)
    assert storage.get_record("absent") is None


def test_layout_has_warms_keys():
    metadata = to_document(record("a", scope="ops//deploy/", categories=["runbook"])).metadata
    assert [key for key, value in metadata.items() if value is True] == [
        "crew_s_d390fbffe5051eb07133",
        "crew_s_d2878dd5d9a425128cde",
        "crew_c_c096de94ef8b87e0746f",
    ]


def test_scores_equal_those_of_crewais_default_store(storage, tmp_path):
    records = [record(str(i), angle=i / 3) for i in range(10)]
    lance = LanceDBStorage(path=tmp_path, vector_dim=2)
    lance.save(records)
    storage.save(records)
    theirs = lance.search(EAST, min_score=0.3)
    assert 1 < len(theirs) < len(records)
    ours = [(match.id, score) for match, score in storage.search(EAST, min_score=0.3)]
    assert ours == [(match.id, pytest.approx(score, abs=1e-5)) for match, score in theirs]


def test_filters_apply_before_ranking(storage):
    storage.save([record(f"near{i}", scope="/opsx", metadata={"n": [1]}) for i in range(150)])
    storage.save([record("far", 3, scope="/ops/deploy", categories=["a", "b"], metadata={"n": 1})])
    assert found(storage, scope_prefix="/ops") == ["far"]
    assert found(storage, categories=["b", "z"]) == ["far"]
    assert found(storage, metadata_filter={"n": 1.0, "absent": None}) == ["far"]
    assert found(storage, scope_prefix="/opsx", categories=["a"]) == []


def test_nothing_is_cut_at_a_page_or_at_max_fetch(storage):
    ids = [str(i) for i in range(1200)]
    storage.save(
        [
            record(str(i), i / 400, scope=f"/s/{i % 2}", categories=["c"], created_at=NOON + timedelta(i))
            for i in range(1200)
        ]
    )
    assert found(storage, limit=250) == ids[:250]
    assert [r.content for r in storage.list_records(limit=3, offset=1)] == ["1198", "1197", "1196"]
    assert (storage.count(), storage.count("/s/1")) == (1200, 600)
    assert (storage.list_scopes(), storage.list_categories()) == (["/s"], {"c": 1200})
    assert storage.get_scope_info("s") == ScopeInfo(
        path="/s",
        record_count=1200,
        categories=["c"],
        oldest_record=NOON,
        newest_record=NOON + timedelta(1199),
        child_scopes=["/s/0", "/s/1"],
    )
    assert storage.delete(record_ids=ids[1:]) == 1199


def test_a_batch_larger_than_one_request_is_saved(storage):
    storage.save([record(str(i), content="x" * 65536) for i in range(520)])
    assert storage.count() == 520


@pytest.mark.parametrize(
    ("conditions", "deleted"),
    [
        ({"scope_prefix": "/a", "older_than": NOON.replace(tzinfo=timezone.utc)}, {"old"}),
        ({"scope_prefix": "/a"}, {"old", "new"}),
        ({"record_ids": ["root", "new"], "categories": ["c"]}, {"root"}),
        ({"metadata_filter": {"k": "v"}}, {"new"}),
        ({"record_ids": ["", "made\nup"]}, set()),
        ({"record_ids": []}, set()),
        ({"categories": []}, set()),
    ],
)
def test_delete_needs_every_condition(storage, conditions, deleted):
    old = {"created_at": NOON - timedelta(1), "categories": ["c"]}
    records = [record("old", scope="/a", **old), record("root", **old), record("sibling", scope="/ab", **old)]
    records.append(record("new", scope="/a", metadata={"k": "v"}))
    storage.save(records)
    assert storage.delete(**conditions) == len(deleted)
    assert set(found(storage)) == {r.id for r in records} - deleted


def test_reset_spares_other_collections_and_tenants(storage, plane):
    others = [
        WarmMemoryStorage(replace(storage.config, collection="c")),
        WarmMemoryStorage(plane.new_tenant()),
    ]
    for each in [storage, *others]:
        each.save([record("a")])
    storage.reset()
    assert [found(each) for each in [storage, *others]] == [[], ["a"], ["a"]]


def test_update_keeps_the_vector_and_the_privacy(storage):
    storage.save([record("a", source="user", private=True)])
    storage.update(MemoryRecord(id="a", content="merged"))
    updated = storage.get_record("a")
    assert (updated.content, updated.embedding, updated.source, updated.private) == (
        "merged",
        EAST,
        "user",
        True,
    )


def test_a_record_with_no_embedding_is_kept_out_of_search(storage):
    storage.save([record("blank", embedding=None)])
    assert (storage.get_record("blank").embedding, found(storage)) == (None, [])


def test_a_wrong_dimension_names_both_and_saves_nothing(storage, caplog):
    with pytest.raises(
        EmbeddingDimensionMismatchError, match="gives 3 dimensions, but the server takes 2"
    ) as raised:
        storage.save([record("good"), record("bad", embedding=[1.0, 2.0, 3.0])])
    assert isinstance(raised.value, WarmError)
    assert str(raised.value) in caplog.text
    assert storage.count() == 0


def test_copies_closed_storages_and_async_calls_reach_the_same_tenant(storage):
    asyncio.run(storage.asave([record("a"), record("b")]))
    assert asyncio.run(copy.deepcopy(storage).adelete(record_ids=["a"])) == 1
    storage.close()
    assert [match.id for match, _ in asyncio.run(storage.asearch(EAST))] == ["b"]


def test_a_save_waits_out_a_restart(start_server, monkeypatch):
    server = start_server(2)
    storage = WarmMemoryStorage(server.new_tenant())
    storage.save([record("before")])
    server.kill()
    with monkeypatch.context() as patch:
        # The server comes back during the client's first pause.
        patch.setattr(time, "sleep", lambda _: server.start())
        storage.save([record("during")])
    assert found(storage) == ["before", "during"]


def test_what_cannot_succeed_is_logged_and_not_retried(plane, monkeypatch, caplog):
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("retried"))
    stranger = trustme.CA().cert_pem.bytes().decode()
    for change, cause in [
        ({"api_key": "wrong"}, "401"),
        ({"ca_cert": stranger}, "certificate verify failed"),
    ]:
        with pytest.raises(WarmError, match=cause):
            WarmMemoryStorage(replace(plane.config, **change)).count()
        assert cause in caplog.text
