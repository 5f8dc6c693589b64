"""Which records the memory storage selects, checked against plain Python."""

import math
from collections import Counter
from datetime import timedelta, timezone
from random import Random

import pytest
from crewai.memory.types import ScopeInfo

from records import EAST, NOON, found, logged, record
from warm_crewai import WarmError

SCOPES = [
    "/",
    "",
    "/a",
    "a/",
    "/a/b",
    "//a//b/c",
    "/ab",
    "/a-b",
    "/a.b",
    "/a_",
    "/a%",
    "/A",
    "/it's/é",
    "/a/..",
]
CATEGORIES = ["x", "X", "y", "", "1", "a,b", "2030-01-01", "2030-01-01T00:00:00", "$in"]
KEYS = ["k", "a.b", "$or", ""]
VALUES = [None, True, False, 0, -0.0, 1, 1.0, 1.5, 2**53 + 1, float(2**53), 10**22, 1e22, 10**23, 1e23]
VALUES += ["", "1", "x", "X", "null", "2030-01-01", "2030-01-01T00:00:00", "é", "e\u0301"]
VALUES += [[], [1], [1.0], [True], [[1]], [1, 2], [2, 1], ["x"], [None], {}, {"$gt": 0}, {"a": None}]
VALUES += [{"a": 1, "b": [0]}, {"b": [False], "a": 1.0}, {"a": 1}, {"1": 1}]
# JSON would make each of these into one of the values, which Python holds to be different.
LOOKALIKES = [(), (1,), [(1,)], {"a": 1, "b": (0,)}, {1: 1}]
ZONES = [timezone.utc, timezone(timedelta(hours=5, minutes=30)), timezone(timedelta(hours=-8))]


def parts(scope):
    return [part for part in (scope or "").split("/") if part]


def utc(moment):
    return moment.astimezone(timezone.utc).replace(tzinfo=None) if moment.tzinfo else moment


def select(
    records, scope_prefix=None, categories=None, record_ids=None, older_than=None, metadata_filter=None
):
    return [
        each
        for each in records
        if parts(each.scope)[: len(parts(scope_prefix))] == parts(scope_prefix)
        and (categories is None or set(categories) & set(each.categories))
        and (record_ids is None or each.id in record_ids)
        and (older_than is None or utc(each.created_at) < utc(older_than))
        and all(each.metadata.get(key) == value for key, value in (metadata_filter or {}).items())
    ]


def some_moment(random):
    moment = NOON + timedelta(hours=random.randrange(8), microseconds=random.choice([0, 0, 1, 500000]))
    zone = random.choice([None, *ZONES])
    return moment.replace(tzinfo=timezone.utc).astimezone(zone) if zone else moment


def some_records(random):
    return [
        record(
            f"{i:03}",
            random.randrange(60) / 20,
            scope=random.choice(SCOPES),
            categories=random.sample(CATEGORIES, random.randrange(4)),
            metadata={key: random.choice(VALUES) for key in random.sample(KEYS, random.randrange(5))},
            created_at=some_moment(random),
            **({"embedding": None} if random.random() < 0.05 else {}),
        )
        for i in range(300)
    ]


def some_filters(random, records, *names):
    metadata = random.choice(records).metadata
    keys = random.sample(KEYS, random.randrange(3))
    filters = {
        "scope_prefix": random.choice(SCOPES),
        "categories": random.sample(CATEGORIES, random.randrange(6)),
        "record_ids": [each.id for each in random.choices(records, k=random.choice([0, 5, 200]))],
        "older_than": some_moment(random),
        "metadata_filter": {key: metadata.get(key) for key in keys},
    }
    return {name: filters[name] for name in names or filters if random.random() < 0.6}


@pytest.mark.parametrize("seed", [1, 2])
def test_search_agrees_with_python(storage, seed):
    random = Random(seed)
    storage.save(records := some_records(random))
    ranked = sorted((each for each in records if each.embedding), key=lambda each: -each.embedding[0])
    for _ in range(100):
        filters = some_filters(random, records, "scope_prefix", "categories", "metadata_filter")
        limit, least = random.choice([0, 1, 10, 150]), random.choice([0.0, 0.0, 0.4])
        matching = select(ranked, **filters | {"categories": filters.get("categories") or None})
        scored = [(each.id, 1 / (3 - 2 * each.embedding[0])) for each in matching]
        expected = [(each, pytest.approx(score, abs=1e-5)) for each, score in scored if score >= least]
        hits = storage.search(EAST, **filters, limit=limit, min_score=least)
        assert [(hit.id, score) for hit, score in hits] == expected[:limit], filters


@pytest.mark.parametrize("seed", [1, 2])
def test_delete_agrees_with_python(storage, seed):
    random = Random(seed)
    storage.save(records := some_records(random))
    for _ in range(50):
        filters = some_filters(random, records)
        selected = select(records, **filters)
        assert storage.delete(**filters) == len(selected), filters
        # Had any other record gone, putting these back would leave the total short.
        storage.save(selected)
        assert storage.count() == len(records), filters


@pytest.mark.parametrize("scope", [*SCOPES, "/it's", "/absent"])
def test_listings_and_reset_agree_with_python(storage, scope):
    storage.save(records := some_records(Random(1)))
    inside = sorted(select(records, scope), key=lambda each: utc(each.created_at), reverse=True)
    depth = len(parts(scope))
    below = [parts(each.scope)[: depth + 1] for each in inside if len(parts(each.scope)) > depth]
    children = sorted({"/" + "/".join(each) for each in below})
    categories = Counter(category for each in inside for category in each.categories)
    assert storage.count(scope) == len(inside)
    assert storage.list_scopes(scope) == children
    assert storage.list_categories(scope) == categories
    for limit, offset in [(500, 0), (7, 3), (0, 0), (5, 500)]:
        listed = storage.list_records(scope, limit, offset)
        assert [each.id for each in listed] == [each.id for each in inside[offset : offset + limit]]
    assert storage.get_scope_info(scope) == ScopeInfo(
        path="/" + "/".join(parts(scope)),
        record_count=len(inside),
        categories=sorted(categories),
        oldest_record=utc(inside[-1].created_at) if inside else None,
        newest_record=utc(inside[0].created_at) if inside else None,
        child_scopes=children,
    )
    storage.reset(scope)
    left = {each.id for each in storage.list_records(limit=500)}
    assert left == {each.id for each in records} - {each.id for each in inside}


def test_metadata_is_compared_as_python_compares_it(storage):
    records = [record(f"{i:02}", metadata={"k": value}) for i, value in enumerate(VALUES)] + [
        record("missing")
    ]
    storage.save(records)
    for value in VALUES + LOOKALIKES:
        expected = [each.id for each in records if each.metadata.get("k") == value]
        assert found(storage, metadata_filter={"k": value}) == expected, value


@pytest.mark.parametrize("value", [NOON, {1}, math.nan])
def test_a_filter_that_is_not_json_is_a_logged_error(storage, caplog, value):
    storage.save([record("a")])
    for call in [storage.delete, lambda **filters: found(storage, **filters)]:
        caplog.clear()
        with pytest.raises(WarmError, match="JSON") as raised:
            call(metadata_filter={"k": value})
        assert logged(caplog) == [("ERROR", str(raised.value))]
    assert storage.count() == 1


def test_filters_apply_before_ranking(storage):
    storage.save([record(f"near{i}", scope="/opsx", metadata={"n": [1]}) for i in range(150)])
    storage.save([record("far", 3, scope="/ops/deploy", categories=["a", "b"], metadata={"n": 1})])
    assert found(storage, limit=1, scope_prefix="/ops") == ["far"]
    assert found(storage, limit=1, categories=["b", "z"]) == ["far"]
    assert found(storage, limit=1, metadata_filter={"n": 1.0, "absent": None}) == ["far"]


def test_a_filter_may_list_thousands_of_ids_and_categories(storage):
    names = [f"{i:04}" for i in range(2500)]
    storage.save([record(name, categories=[name]) for name in names[::100]])
    assert found(storage, categories=names[1:], limit=50) == names[100::100]
    assert storage.delete(categories=names[1:], record_ids=names[:2400] * 2) == 23
    assert found(storage) == ["0000", "2400"]


@pytest.mark.parametrize(
    ("conditions", "deleted"),
    [
        ({"scope_prefix": "/a", "older_than": NOON - timedelta(1)}, {"old"}),
        ({"scope_prefix": "/a"}, {"old", "new"}),
        ({"record_ids": ["root"], "categories": ["c"]}, {"root"}),
        ({"record_ids": ["root", "new"], "scope_prefix": "/a"}, {"new"}),
        ({"record_ids": ["old", "new"], "older_than": NOON}, {"old"}),
        ({"record_ids": ["", "made\nup", "x' OR '1'='1"]}, set()),
        ({"record_ids": []}, set()),
        ({"categories": []}, set()),
    ],
)
def test_delete_needs_every_condition(storage, conditions, deleted):
    old = {"created_at": NOON - timedelta(2), "categories": ["c"]}
    records = [record("old", scope="/a", **old), record("root", **old), record("sibling", scope="/ab", **old)]
    storage.save([*records, record("new", scope="/a")])
    assert storage.delete(**conditions) == len(deleted)
    assert set(found(storage)) == {"old", "new", "root", "sibling"} - deleted
