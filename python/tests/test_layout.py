"""Records are laid out as WARM's CrewAI adapter and release 0.1.0 lay them out."""

from dataclasses import replace
from datetime import datetime

import pytest

from records import EAST, found, record
from warm_crewai import WarmMemoryStorage

RECORD = record(
    "a",
    content="Deploys are on Friday.",
    scope="/ops/deploy",
    categories=["runbook"],
    metadata={"team": "ops", "dates": ["Friday"]},
    importance=0.75,
    created_at=datetime(2030, 1, 1, 6, 30),
    last_accessed=datetime(2030, 1, 2, 0, 0, 0, 5),
    embedding=[0.5, -3.0],
)
METADATA = {
    "crew_scope": "/ops/deploy",
    "crew_s_d390fbffe5051eb07133": True,
    "crew_s_d2878dd5d9a425128cde": True,
    "crew_categories": ["runbook"],
    "crew_c_c096de94ef8b87e0746f": True,
    "crew_importance": 0.75,
    "crew_created_at": "2030-01-01T06:30:00",
    "crew_last_accessed": "2030-01-02T00:00:00.000005",
    "crew_source": "",
    "crew_private": False,
    "crew_m_team": "ops",
    "crew_m_dates": ["Friday"],
    "_warm_id": "a",
}


@pytest.fixture(params=[None, "crew"])
def storage(request, server_2d):
    return WarmMemoryStorage(replace(server_2d.new_tenant(), collection=request.param))


def document(storage, vector=RECORD.embedding, **changes):
    """A change to None leaves the key out."""
    collection = storage.config.collection
    metadata = METADATA | {"_warm_collection": collection or ""} | changes
    return {
        "id": f"{collection}/{metadata['_warm_id']}" if collection else metadata["_warm_id"],
        "text": RECORD.content,
        "metadata": {key: value for key, value in metadata.items() if value is not None},
        "vector": vector,
    }


def test_a_saved_record_has_warms_layout(storage, server_2d):
    storage.save([RECORD.model_copy(update={"scope": "ops//deploy/"})])
    reply = server_2d.post("documents/list", {"include": ["text", "vector"]}, storage.config.tenant_id)
    assert reply["documents"] == [document(storage)]


@pytest.mark.parametrize(
    ("changes", "fields"),
    [
        pytest.param({}, {}, id="both"),
        pytest.param(
            {"crew_source": "user", "crew_private": True}, {"source": "user", "private": True}, id="private"
        ),
        pytest.param({"crew_created_at": "2030-01-01T12:00:00+05:30"}, {}, id="WARM keeps a zone"),
        pytest.param({"crew_importance": None}, {"importance": 0.5}, id="WARM allows no importance"),
        pytest.param({"crew_importance": 7}, {"importance": 7}, id="Memory.update allows any importance"),
        pytest.param(
            {"crew_no_vector": True, "vector": [0.0, 0.0]}, {"embedding": None}, id="0.1.0, no vector"
        ),
    ],
)
def test_a_record_of_warm_or_of_release_0_1_0_is_ours(storage, server_2d, changes, fields):
    server_2d.post("documents/batch", [document(storage, **changes)], storage.config.tenant_id)
    expected = RECORD.model_copy(update=fields)
    assert vars(storage.get_record("a")) == vars(expected)
    hits = found(storage, scope_prefix="/ops", categories=["runbook"], metadata_filter={"dates": ["Friday"]})
    assert hits == (["a"] if expected.embedding else [])
    assert storage.get_scope_info("/ops/deploy").newest_record == RECORD.created_at
    storage.update(expected.model_copy(update={"content": "new"}))
    assert [vars(each) for each in storage.list_records()] == [vars(expected) | {"content": "new"}]


def test_warms_times_with_a_zone_are_ordered_as_instants(storage, server_2d):
    times = {
        "early": "2030-01-01T12:00:00+05:30",
        "middle": "2030-01-01T07:00:00",
        "late": "2030-01-01T01:00:00-08:00",
    }
    documents = [document(storage, _warm_id=name, crew_created_at=time) for name, time in times.items()]
    server_2d.post("documents/batch", documents, storage.config.tenant_id)
    assert [each.id for each in storage.list_records()] == ["late", "middle", "early"]
    assert storage.delete(older_than=datetime(2030, 1, 1, 7)) == 1
    assert storage.get_record("early") is None


def test_documents_that_are_not_memories_are_neither_seen_nor_deleted(storage, server_2d):
    chunk = {"_warm_id": "chunk", "_warm_collection": storage.config.collection or ""}
    documents = [
        {"id": str(i), "text": "t", "vector": EAST, "metadata": each} for i, each in enumerate([{}, chunk])
    ]
    server_2d.post("documents/batch", documents, storage.config.tenant_id)
    assert (found(storage), storage.list_records(), storage.count(), storage.delete()) == ([], [], 0, 0)
