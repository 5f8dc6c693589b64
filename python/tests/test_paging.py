"""Nothing is cut short, and no call makes more requests than it needs."""

from dataclasses import replace
from datetime import timedelta

import pytest
from crewai.memory.types import ScopeInfo

from faulty_proxy import without_capability
from records import NOON, found, record
from warm_crewai import WarmMemoryStorage

IDS = [f"{i:04}" for i in range(2100)]
SUMMARY = ScopeInfo(
    path="/s",
    record_count=2100,
    categories=IDS,
    oldest_record=NOON - timedelta(2099),
    newest_record=NOON,
    child_scopes=[f"/s/{each}" for each in IDS],
)


@pytest.fixture(scope="module")
def full_tenant(server_2d):
    """Each record has its own scope and category. They rank in id order, in runs of 70 that tie."""
    config = server_2d.new_tenant()
    fields = [
        {
            "scope": f"/s/{each}",
            "categories": [each],
            "metadata": {"odd": i % 2},
            "created_at": NOON - timedelta(i),
        }
        for i, each in enumerate(IDS)
    ]
    WarmMemoryStorage(config).save([record(IDS[i], i // 70 / 10, **each) for i, each in enumerate(fields)])
    return config


@pytest.fixture(scope="module")
def cramped(start_server):
    """Takes about 2 MiB of records in one request or reply."""
    return start_server(2, f"--memory-limit-bytes={48 << 20}")


def listed(storage, **page):
    return [each.id for each in storage.list_records(**page)]


@pytest.mark.parametrize(
    ("call", "expected", "requests"),
    [
        (lambda s: s.count("/s"), 2100, 1),
        (lambda s: s.list_scopes("/s"), SUMMARY.child_scopes, 1),
        (lambda s: s.list_categories(), dict.fromkeys(IDS, 1), 1),
        (lambda s: s.get_scope_info("/s"), SUMMARY, 1),
        (lambda s: s.get_record("2099").content, "2099", 1),
        (lambda s: listed(s, limit=3, offset=2000), IDS[2000:2003], 1),
        (lambda s: listed(s, limit=1000), IDS[:1000], 1),
        (lambda s: listed(s, limit=10**6, offset=50), IDS[50:], 3),
        (
            lambda s: found(s, scope_prefix="s", categories=IDS[-4:], metadata_filter={"odd": True}),
            IDS[-3::2],
            1,
        ),
        (lambda s: found(s, limit=100), IDS[:100], 1),
        (lambda s: found(s, limit=250), IDS[:250], 3),
        (lambda s: found(s, limit=10**6, metadata_filter={"odd": 0}), IDS[::2], 11),
        (lambda s: found(s, limit=10**6, min_score=0.98), IDS[:140], 2),
        (lambda s: s.delete("/s", older_than=NOON, metadata_filter={"odd": 2}), 0, 1),
    ],
)
def test_a_call_is_exact_in_one_request_or_one_a_page(full_tenant, proxy, call, expected, requests):
    storage = WarmMemoryStorage(proxy.before(full_tenant))
    assert call(storage) == expected
    assert len([route for route in proxy.routes if route != "info"]) == requests
    assert proxy.routes.count("info") <= 1


@pytest.mark.parametrize(("max_fetch", "requests"), [(7, 22), (5000, 2)])
def test_a_page_is_within_both_the_clients_and_the_servers_limit(full_tenant, proxy, max_fetch, requests):
    storage = WarmMemoryStorage(replace(proxy.before(full_tenant), max_fetch=max_fetch, overfetch=50))
    assert found(storage, limit=150) == IDS[:150]
    assert proxy.routes == ["info"] + ["query"] * requests


def test_a_save_is_one_request_for_each_thousand_records(proxied, proxy):
    proxied.save([record(each) for each in IDS[:1000]])
    proxied.save([record(each) for each in IDS[1000:]])
    assert proxy.routes == ["documents/write"] * 3
    assert proxied.delete(record_ids=IDS) == 2100


def test_listings_are_exact_past_the_50000_records_at_which_crewais_default_store_stops(storage):
    one = record("", scope="/s", categories=["c"])
    storage.save([one.model_copy(update={"id": str(i)}) for i in range(50_000)])
    storage.save([record("last", scope="/s/last", categories=["c"], created_at=NOON + timedelta(1))])
    assert (storage.count("/s"), storage.list_categories()) == (50_001, {"c": 50_001})
    assert (storage.list_scopes("/s"), listed(storage, limit=1)) == (["/s/last"], ["last"])
    assert storage.delete(categories=["c"]) == 50_001


def test_a_save_larger_than_one_body_is_split(storage):
    storage.save([record(each, content="x" * 65536) for each in IDS[:520]])
    assert storage.count() == 520


@pytest.mark.parametrize("flag", ["--max-batch=7", "--max-body-bytes=8192"])
def test_a_save_is_split_to_fit_the_servers_flags(start_server, flag):
    storage = WarmMemoryStorage(start_server(2, flag).new_tenant())
    storage.save([record(each) for each in IDS[:60]])
    storage.touch_records(IDS[:60])
    assert listed(storage) == IDS[:60]


@pytest.fixture
def bulky(cramped, proxy):
    storage = WarmMemoryStorage(proxy.before(cramped.new_tenant()))
    storage.save([record(each, content=each * 16384) for each in IDS[:100]])
    return storage


def test_a_server_with_little_memory_takes_and_returns_everything(bulky, proxy):
    assert 413 in proxy.statuses
    expected = [each * 16384 for each in IDS[:100]]
    for read in [lambda: bulky.list_records(), lambda: [hit for hit, _ in bulky.search([1, 0], limit=100)]]:
        proxy.watch()
        assert [each.content for each in read()] == expected
        assert len(proxy.requests) > 1


def test_a_server_with_little_memory_touches_every_record(bulky):
    bulky.touch_records(IDS[:100])
    assert NOON not in {each.last_accessed for each in bulky.list_records()}


def test_listing_a_scope_does_not_fetch_the_scopes_below_its_children(full_tenant, proxy):
    storage = WarmMemoryStorage(proxy.before(full_tenant))
    assert storage.list_scopes("/") == ["/s"]
    reply = proxy.upstream.post(
        "/api/v1/documents/aggregate",
        headers=dict(proxy.requests[-1].headers),
        content=proxy.requests[-1].body,
    )
    assert (reply.status_code, len(reply.content) < 100) == (200, True)


@pytest.mark.parametrize("answering", ["new", "old", "old replica"])
def test_old_and_new_servers_give_the_same_children(server_2d, proxy, answering):
    config = server_2d.new_tenant()
    scopes = ["/a", "/a-b/c", "/ab", "a//b/", "/a/b/c", "/a/b-c", "/a/記/x", "/é", "/", "/gone/x"]
    WarmMemoryStorage(config).save([record(str(i), scope=scope) for i, scope in enumerate(scopes)])
    WarmMemoryStorage(replace(config, collection="other")).save([record("other", scope="/a/other")])
    WarmMemoryStorage(config).reset("/gone")
    unknown_field = 400, {}, b'{"error": {"code": "invalid_json", "message": "unknown field"}}'
    faults = {
        "new": [],
        "old": [without_capability(server_2d, config, "children")],
        "old replica": [None, *[unknown_field, None] * 3],
    }
    proxy.watch(*faults[answering])
    storage = WarmMemoryStorage(proxy.before(config))
    assert storage.list_scopes("/") == ["/a", "/a-b", "/ab", "/é"]
    assert storage.get_scope_info("a//").child_scopes == ["/a/b", "/a/b-c", "/a/記"]
    assert storage.list_scopes("/ab") == []
    assert (b'"children"' in proxy.requests[-1].body) == (answering == "new")
