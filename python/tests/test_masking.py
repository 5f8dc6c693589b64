"""A masked collection gives the same answers with its key, and an error with any other."""

from dataclasses import replace

import pytest

from records import logged, record
from warm_crewai import HashingEmbedder, WarmError, WarmMemoryStorage

# WARM's own test vector, for the key "pass".
PLAIN = [1, 2, 3, 4, 5, 6, 7, 8]
MASKED = [2, -7, 8, 5, -4, 6, 3, 1]

CALLS = {
    "search": lambda storage: storage.search(PLAIN),
    "search for close hits": lambda storage: storage.search(PLAIN, min_score=0.99),
    "get": lambda storage: storage.get_record("a"),
    "list": lambda storage: storage.list_records(),
    "save": lambda storage: storage.save([record("b", embedding=PLAIN)]),
    "update": lambda storage: storage.update(record("a", embedding=PLAIN)),
}


@pytest.fixture(scope="module")
def eight(start_server):
    return start_server(8)


@pytest.fixture
def tenant(eight):
    return eight.new_tenant()


@pytest.fixture
def masked(tenant):
    return lambda key, **more: WarmMemoryStorage(replace(tenant, zero_trust_key=key, **more))


def test_the_server_holds_warms_masked_vector_and_the_client_sees_the_plain_one(eight, tenant, masked):
    masked("pass").save([record("a", embedding=PLAIN)])
    (stored,) = eight.post("documents/list", {"include": ["vector"]}, tenant.tenant_id)["documents"]
    assert stored["vector"] == MASKED
    assert vars(masked("pass").get_record("a")) == vars(record("a", embedding=PLAIN))


def test_masking_changes_no_result(masked):
    embedder = HashingEmbedder(8)
    records = [record(str(i), embedding=[1] * i + [-i] * (8 - i)) for i in range(1, 8)]
    records += [record("embedded", embedding=None), record("blank", content="", embedding=None)]
    results = []
    for storage in [masked("pass", embedder=embedder), masked(None, embedder=embedder, collection="plain")]:
        storage.save(records)
        storage.update(record("1", content="new", embedding=None))
        hits = [(hit.id, round(score, 5)) for hit, score in storage.search(PLAIN)]
        results.append((hits, [vars(each) for each in storage.list_records()]))
    assert len(results[0][0]) == 8
    assert results[0] == results[1]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("old", "new"), [("pass", "another"), (None, "pass"), ("pass", None)])
def test_a_changed_added_or_removed_key_raises(masked, caplog, old, new, call):
    masked(old).save([record("a", embedding=PLAIN)])
    with pytest.raises(WarmError, match="zero_trust_key is not the one") as raised:
        CALLS[call](masked(new))
    assert logged(caplog) == [("ERROR", str(raised.value))]
    assert [(each.id, each.embedding) for each in masked(old).list_records()] == [("a", PLAIN)]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("key", ["another", None])
def test_another_key_raises_even_if_its_storage_began_on_an_empty_collection(masked, key, call):
    early = masked(key)
    assert early.search(PLAIN) == []
    masked("pass").save([record("a", embedding=PLAIN)])
    with pytest.raises(WarmError, match="zero_trust_key is not the one"):
        CALLS[call](early)


def test_a_storage_that_reset_its_collection_notices_a_new_key(masked):
    CALLS["save"](old := masked("pass"))
    old.reset()
    CALLS["save"](masked("another"))
    with pytest.raises(WarmError, match="zero_trust_key is not the one"):
        CALLS["save"](old)


def test_another_key_can_count_and_delete_and_then_start_afresh(masked):
    masked("pass").save([record("a", embedding=PLAIN)])
    storage = masked("another")
    with pytest.raises(WarmError):
        storage.search(PLAIN)
    assert (storage.count(), storage.delete()) == (1, 1)
    storage.save([record("b", embedding=PLAIN)])
    assert storage.get_record("b").embedding == PLAIN


def test_the_key_is_changed_by_saving_to_a_new_collection(masked):
    masked("pass").save([record("a", embedding=PLAIN)])
    new = masked("another", collection="new")
    new.save(masked("pass").list_records())
    assert [(hit.id, score) for hit, score in new.search(PLAIN)] == [("a", pytest.approx(1))]


def plain_embedder(texts):
    return [PLAIN for _ in texts]


@pytest.fixture
def masked_by_warm(eight, tenant, masked):
    masked("pass").save([record("a", embedding=PLAIN)])
    eight.post("documents/patch", {"all": True, "unset": ["warm_mask"]}, tenant.tenant_id)


@pytest.mark.usefixtures("masked_by_warm")
def test_the_embedder_proves_the_key_of_records_that_warm_masked(masked):
    masked("pass", embedder=plain_embedder).save([record("b", embedding=PLAIN)])
    storage = masked("pass", embedder=plain_embedder)
    assert [(hit.id, score) for hit, score in storage.search(PLAIN)] == [
        (each, pytest.approx(1)) for each in "ab"
    ]
    assert storage.get_record("a").embedding == PLAIN


@pytest.mark.usefixtures("masked_by_warm")
@pytest.mark.parametrize("call", ["search", "get", "save"])
@pytest.mark.parametrize(("key", "embedder"), [("pass", None), ("another", plain_embedder)])
def test_records_that_warm_masked_raise_until_the_key_is_proved(masked, key, embedder, call):
    with pytest.raises(WarmError, match=r"set config\.embedder"):
        CALLS[call](masked(key, embedder=embedder))
