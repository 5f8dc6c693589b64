"""The package agrees with the fixtures that the Go tests of internal/crewlayout read too."""

import json
from datetime import datetime, timezone
from pathlib import Path

import pytest
from crewai.memory.types import MemoryRecord

from warm_crewai._client.origin import user_digest
from warm_crewai._storage import chunks, layout
from warm_crewai._storage.documents import COLLECTION, ID, USER_COLLECTION, encoded, received, wire_id
from warm_crewai._storage.filters import all_of, has
from warm_crewai._storage.vectors import codec_for

FIXTURES = Path(__file__).parents[2] / "internal" / "crewlayout" / "testdata"


def each_case(fixture, where=lambda case: True):
    cases = list(filter(where, json.loads((FIXTURES / f"{fixture}.json").read_text(encoding="utf-8"))))
    assert cases
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.get("name"))


def parse_time(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def memory_fields(case):
    """The fixture's record, which is in Go's JSON, as the fields of a MemoryRecord."""
    record = case["record"]
    return {
        "id": case["document"]["metadata"][ID],
        "content": record["text"],
        "scope": record["scope"],
        "categories": record["categories"],
        "metadata": record["metadata"],
        "importance": record["importance"],
        "created_at": parse_time(record["createdAt"]).astimezone(timezone.utc).replace(tzinfo=None),
        "last_accessed": parse_time(record["lastAccessed"]).astimezone(timezone.utc).replace(tzinfo=None),
        "source": record.get("source"),
        "private": record.get("private", False),
    }


@each_case("records", where=lambda case: case["record"]["kind"] == "memory")
def test_a_memory_is_read_as_go_reads_it(case):
    assert vars(layout.to_record(received(case["document"]))) == memory_fields(case) | {"embedding": None}


@each_case("records", where=lambda case: case.get("written_by_python"))
def test_a_memory_is_written_as_go_expects(case):
    document = layout.to_document(MemoryRecord(**memory_fields(case), embedding=[1.0, 0.0]))
    collection, user = case["record"].get("collection", ""), case["record"].get("userDigest")
    sent = json.loads(encoded(document, collection, codec_for(2, None), user))
    del sent["vector"]
    assert sent == case["document"]


@each_case("records", where=lambda case: case["record"]["kind"] == "knowledge")
def test_knowledge_has_the_metadata_that_go_shows(case):
    assert received(case["document"]).under(chunks.USER_PREFIX) == case["record"]["metadata"]


@each_case("scopes")
def test_a_scope_has_its_marker_and_the_path_that_go_computes(case):
    assert layout.segments(case["given"]) == case["segments"]
    assert layout.path(case["segments"]) == case["path"]
    assert layout.selecting(case["given"]) == ({case["marker"]: True} if "marker" in case else {})


@each_case("within")
def test_a_scope_selects_the_memories_that_go_selects(case):
    def is_selected(path):
        document = layout.to_document(MemoryRecord(content="a", scope=path, embedding=[1.0, 0.0]))
        return layout.selecting(case["scope"]).items() <= document.metadata.items()

    assert list(filter(is_selected, case["inside"] + case["outside"])) == case["inside"]


@each_case("children")
def test_a_scope_has_the_children_that_go_lists(case):
    assert layout.children(case["parent"], case["scopes"]) == case["children"]


@each_case("ids")
def test_a_record_gets_an_id_that_the_engine_accepts(case):
    assert wire_id(case["collection"], case["record_id"]) == case["document_id"]


@each_case("users")
def test_a_user_has_the_digest_that_go_selects_and_an_id_that_the_engine_accepts(case):
    assert user_digest(case["user"]) == case["digest"]
    assert wire_id(case["collection"], case["record_id"], case["digest"]) == case["document_id"]


@each_case("filters")
def test_a_filter_is_the_one_that_go_sends(case):
    older_than = parse_time(case["older_than"]) if "older_than" in case else None
    selected = layout.selecting(None, case.get("categories"), older_than=older_than)
    assert selected == case["filter"]


@each_case("kinds")
def test_a_kind_is_selected_as_go_selects_it(case):
    # The package always names one collection, where Go asks for any.
    keys = [COLLECTION, USER_COLLECTION]
    in_a_collection = {"$or": [has(key) for key in keys]}
    filters = {
        "memory": all_of(in_a_collection, layout.MEMORIES),
        "knowledge": all_of(in_a_collection, layout.NOT_MEMORIES),
        "document": all_of(*(has(key, False) for key in keys)),
    }
    assert filters[case["kind"]] == case["filter"]
