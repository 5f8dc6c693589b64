"""Hybrid recall: what it asks of the server and the LLM, and in which order it answers."""

import asyncio
import json
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest
from crewai import Memory
from crewai.events.event_bus import crewai_event_bus
from crewai.events.types import memory_events
from crewai.hooks.dispatch import HookAborted
from crewai.memory.types import MemoryRecord
from crewai.tools.memory_tools import RecallMemoryTool

from crews import FACT, FILED, LONG_QUERY, QUESTION, analysing, llm, texts
from faulty_proxy import without_capability
from records import logged
from warm_crewai import WarmError, WarmMemoryStorage, install
from warm_crewai._errors import raising_reported_errors

pytestmark = pytest.mark.usefixtures("contained")

LUNCH, CATS = "Lunch is at noon.", "Cats purr."
NOW = datetime.now(timezone.utc).replace(tzinfo=None)


def aged(text, days=0, **fields):
    return MemoryRecord(content=text, created_at=NOW - timedelta(days), **fields)


@pytest.fixture
def build(tenant, proxy):
    """Builds a Memory that is past its first checks, so that a recall makes only its own requests."""

    def build(records, config=None, kind=Memory, **options):
        install(replace(proxy.before(tenant), **config or {}))
        WarmMemoryStorage().save(records)
        memory = kind(**{"llm": llm()} | options)
        memory.recall("")
        proxy.watch()
        return memory

    return build


@pytest.fixture
def events():
    """Gives the query events so far, in the order in which they were emitted."""
    seen = []

    def note(_, event):
        seen.append(event)

    def so_far():
        crewai_event_bus.flush()
        return sorted((each for each in seen if each.query), key=lambda each: each.emission_sequence)

    kinds = [getattr(memory_events, f"MemoryQuery{each}Event") for each in ("Started", "Completed", "Failed")]
    for kind in kinds:
        crewai_event_bus.on(kind)(note)
    yield so_far
    for kind in kinds:
        crewai_event_bus.off(kind, note)


def asked(proxy):
    return [json.loads(each.body) for each in proxy.requests if each.route == "recall"]


SHELVES = [aged(f"Shelf {n} holds item{n}.", n, scope=f"/shop/{n}") for n in range(30)]
WAYS = {
    "deep": lambda memory, query: texts(memory.recall(query))[0],
    "shallow": lambda memory, query: texts(memory.recall(query, depth="shallow"))[0],
    "async": lambda memory, query: texts(asyncio.run(memory.arecall(query)))[0],
    "scope": lambda memory, query: texts(memory.scope("/shop").recall(query))[0],
    "slice": lambda memory, query: texts(memory.slice(["/shop/1", "/shop/27", "/none"]).recall(query))[0],
    "tool": lambda memory, query: RecallMemoryTool(memory=memory).run(queries=[query]).splitlines()[1],
}


@pytest.mark.parametrize("way", WAYS)
def test_a_short_recall_is_one_search_and_one_touch_with_no_llm(build, proxy, way):
    memory = build(SHELVES)
    assert WAYS[way](memory, "Where is item27?").endswith("Shelf 27 holds item27.")
    assert (proxy.routes, memory.llm.prompts) == (["recall", "documents/touch"], [])


def test_a_read_only_memory_touches_what_it_recalls_so_that_it_does_not_expire(build, proxy):
    assert texts(build([aged(FACT)], read_only=True).recall(QUESTION)) == [FACT]
    assert proxy.routes == ["recall", "documents/touch"]


def test_a_slice_ranks_its_scopes_together_and_no_others(build):
    memory = build([aged(FACT, 9, scope="/a"), aged(LUNCH, scope="/b"), aged(QUESTION, scope="/c")])
    assert texts(memory.slice(["/b", "/a"]).recall(QUESTION)) == [FACT, LUNCH]
    assert texts(memory.slice(["/b", "/"]).recall(QUESTION, limit=1)) == [QUESTION]
    assert memory.slice([]).recall(QUESTION) == []


@pytest.mark.parametrize(("ranking", "first"), [("hybrid", FACT), ("crewai", LUNCH)])
def test_relevance_outweighs_age_unless_the_ranking_is_crewais(build, proxy, ranking, first):
    memory = build([aged(FACT, 300), aged(LUNCH)], {"ranking": ranking})
    assert texts(memory.recall(QUESTION))[0] == first
    assert ("recall" in proxy.routes) == (ranking == "hybrid")


def test_among_equal_matches_the_newer_and_then_the_more_important_wins(build):
    given = {"old": (90, 0.5), "old and important": (90, 0.9), "new": (1, 0.5)}
    memory = build([aged(FACT, days, id=name, importance=level) for name, (days, level) in given.items()])
    assert [match.record.id for match in memory.recall(QUESTION)] == ["new", "old and important", "old"]


MIXED = [aged(FACT, 300, importance=0.1), aged(LUNCH, importance=0.1), aged(CATS, 200, importance=1)]


def weighing(semantic, recency, importance):
    return {"semantic_weight": semantic, "recency_weight": recency, "importance_weight": importance}


@pytest.mark.parametrize(
    ("weights", "first"),
    [
        ((0.5, 0.3, 0.2), FACT),
        ((1, 0, 0), FACT),
        ((0, 0, 0), FACT),
        ((0.1, 0.8, 0.1), LUNCH),
        ((0, 1, 0), LUNCH),
        ((0.1, 0.1, 0.8), CATS),
        ((0, 0.1, 0.9), CATS),
    ],
)
def test_the_memorys_weights_steer(build, weights, first):
    (match,) = build(MIXED, **weighing(*weights)).recall(QUESTION, limit=1)
    assert match.record.content == first
    assert 0 <= match.score <= 1


def test_crewais_default_weights_are_the_servers(build, proxy, server, tenant):
    scores = [match.score for match in build(MIXED).recall(QUESTION)]
    (request,) = asked(proxy)
    request |= {name: {"key": request[name]["key"]} for name in ("time", "number")}
    hits = server.post("recall", request, tenant.tenant_id)["hits"]
    assert [hit["score"] for hit in hits] == pytest.approx(scores, abs=1e-5)


@pytest.mark.parametrize(("half_life", "first"), [(1, FACT), (100, LUNCH)])
def test_the_half_life_says_what_is_recent(build, half_life, first):
    records = [aged(FACT, 1000), aged(LUNCH, 20)]
    memory = build(records, recency_half_life_days=half_life, **weighing(0.1, 0.9, 0))
    assert texts(memory.recall(QUESTION))[0] == first


@pytest.mark.parametrize(
    ("weights", "of_lunch", "of_cats"),
    [((0.5, 0.3, 0.2), {"recency"}, {"importance"}), ((1, 0, 0), set(), set())],
)
def test_a_match_names_only_what_raised_it(build, weights, of_lunch, of_cats):
    matches = build(MIXED, **weighing(*weights)).recall(QUESTION)
    reasons = {match.record.content: set(match.match_reasons) - {"context"} for match in matches}
    assert reasons == {FACT: {"semantic", "keywords"}, LUNCH: of_lunch, CATS: of_cats}


def test_each_of_100_users_recalls_their_own_private_memory(build):
    users = [f"user-{n}" for n in range(100)]
    memory = build([aged(f"My seat is {n}.", source=user, private=True) for n, user in enumerate(users)])
    recalled = [texts(memory.recall("Which is my seat?", limit=5, source=user)) for user in users]
    assert recalled == [[f"My seat is {n}."] for n in range(100)]


@pytest.mark.parametrize("ranking", ["hybrid", "crewai"])
def test_a_private_memory_with_no_source_is_nobodys(build, ranking):
    records = [aged(FACT, private=True), aged(CATS, private=True, source="ann"), aged(LUNCH, source="bo")]
    memory = build(records, {"ranking": ranking})
    for source in None, "", "bo":
        assert texts(memory.recall(QUESTION, source=source)) == [LUNCH]
    assert sorted(texts(memory.recall(QUESTION, source="ann"))) == [CATS, LUNCH]
    assert sorted(texts(memory.recall(QUESTION, include_private=True))) == [CATS, FACT, LUNCH]


def test_a_long_recall_makes_one_request_for_each_of_three_sub_queries_and_shows_the_best_of_each(
    build, proxy
):
    model = analysing(recall_queries=["shelf holds", " ", "lunch", "lunch", "cats", "deploys"])
    memory = build([*SHELVES, aged(LUNCH, 50), aged(CATS, 60), aged(FACT, 70)], llm=model)
    matches = memory.recall(LONG_QUERY, limit=3)
    assert [text[:5] for text in texts(matches)] == ["Shelf", "Lunch", "Cats "]
    assert matches == sorted(matches, key=lambda match: -match.score)
    assert [each["query"] for each in asked(proxy)] == ["shelf holds", "lunch", "cats"]
    assert (proxy.routes[3:], len(model.prompts)) == (["documents/touch"], 1)


def test_a_long_shallow_recall_asks_no_llm(build):
    memory = build([aged(FACT)])
    assert (texts(memory.recall(LONG_QUERY, depth="shallow")), memory.llm.prompts) == ([FACT], [])


def test_a_long_query_is_searched_for_itself_if_the_llm_fails(build):
    memory = build([aged(FACT, 9), aged(LUNCH)], llm=llm(**{"You analyze a query": lambda _: "no JSON"}))
    assert texts(memory.recall(LONG_QUERY + QUESTION, limit=1)) == [FACT]


def test_an_identifier_that_the_llm_drops_is_still_searched_for(build, proxy):
    tickets = [aged(f"Ticket TCK-{40400 + n} was about a refund.", n) for n in range(30)]
    memory = build([*tickets, aged(LUNCH, 40)], llm=analysing(recall_queries=["refund ticket", "lunch v2.4"]))
    matches = memory.recall(f"{LONG_QUERY} Answer TCK-40417 in 2000 words, as of V2.4.", limit=3)
    assert {LUNCH, "Ticket TCK-40417 was about a refund."} <= set(texts(matches))
    assert [each["query"] for each in asked(proxy)] == ["refund ticket", "lunch v2.4", "tck-40417"]


def test_a_signature_does_not_take_the_place_of_the_answer(build):
    others = [aged(f"ann@shop.example asked about v2.5.0, part {n}.", n) for n in range(3)]
    memory = build([*others, aged(FACT, 40)], llm=analysing(recall_queries=[QUESTION]))
    assert FACT in texts(memory.recall(f"{LONG_QUERY} ann@shop.example v2.5.0", limit=2))


def test_one_category_must_be_in_a_list(build):
    with pytest.raises(WarmError, match=r"must be a list, such as \['facts'\]"):
        build([aged(FACT, 1)]).recall(QUESTION, categories="facts")


@pytest.mark.parametrize(
    ("time_filter", "expected"),
    [
        ("2026-03-01", "before noon"),
        ("2026-03-01T12:00:00", "at noon"),
        ("2026-03-01T12:00:00Z", "at noon"),
        ("2026-03-01T14:00:00+02:00", "at noon"),
        ("last week", FACT),
        ("0001-01-01T00:00:00+05:00", FACT),
    ],
)
def test_the_llms_time_cut_off_applies_before_ranking(build, time_filter, expected):
    noon = datetime(2026, 3, 1, 12)
    records = [MemoryRecord(content=FACT, created_at=noon - timedelta(9)) for _ in range(30)]
    records.append(MemoryRecord(content="before noon", created_at=noon - timedelta(hours=1)))
    records.append(MemoryRecord(content="at noon", created_at=noon))
    model = analysing(recall_queries=[f"{FACT} before"], time_filter=time_filter)
    assert texts(build(records, llm=model).recall(LONG_QUERY, limit=1)) == [expected]


def test_crewais_events_tell_of_a_recall_and_of_a_failed_one(build, proxy, events):
    memory = build([aged(FACT)], {"retry_for": 0})
    matches = memory.recall(QUESTION, limit=3)
    proxy.watch(500)
    with pytest.raises(WarmError, match="500") as raised:
        memory.recall(QUESTION, limit=3)
    _, completed, _, failed = seen = events()
    assert [each.type.rpartition("_")[2] for each in seen] == ["started", "completed", "started", "failed"]
    assert {(each.query, each.limit, each.source_type) for each in seen} == {(QUESTION, 3, "unified_memory")}
    assert (completed.results, failed.error) == (matches, str(raised.value))


def test_a_hook_can_abort_the_llms_analysis(build, proxy):
    def abort(_):
        raise HookAborted("not now")

    with pytest.raises(HookAborted):
        build([aged(FACT)], llm=llm(**{"You analyze a query": abort})).recall(LONG_QUERY)
    assert proxy.routes == []


@pytest.mark.parametrize("ranking", ["hybrid", "crewai"])
def test_a_failed_touch_is_not_retried_and_fails_no_recall(build, proxy, caplog, ranking):
    memory = build([aged(FACT)], {"ranking": ranking})
    caplog.clear()  # install() warns of any storage that earlier tests have left
    for status in (429, 500, 503, 507):
        for each in (memory, memory.slice(["/"])):
            proxy.watch(None, status)
            with raising_reported_errors():
                assert (texts(each.recall(QUESTION, depth="shallow")), proxy.statuses) == (
                    [FACT],
                    [200, status],
                )
    assert logged(caplog) == []


def test_a_slice_waits_for_pending_saves(build):
    memory = build([])
    memory.remember_many([FACT], **FILED)
    assert texts(memory.slice(["/", "/other"]).recall(QUESTION)) == [FACT]


@pytest.mark.parametrize(("query", "limit"), [("", 5), (" \n" * 200, 5), (QUESTION, 0), (LONG_QUERY, -1)])
def test_a_blank_query_or_no_room_asks_nothing(build, proxy, query, limit):
    memory = build([aged(FACT)])
    assert (memory.recall(query, limit=limit), proxy.routes, memory.llm.prompts) == ([], [], [])


@pytest.mark.parametrize(
    "query", [f"{QUESTION}x{'語' * 30_000}", "?!", "the"], ids=["long", "no word", "common"]
)
def test_any_text_is_a_query(build, proxy, query):
    assert texts(build([aged(FACT)]).recall(query, depth="shallow")) == [FACT]
    assert proxy.statuses == [200, 200]


@pytest.mark.parametrize(
    ("config", "faults", "top_ks"),
    [({"max_fetch": 4}, [], [4]), ({}, [413], [20, 10]), ({}, [413] * 5, [20, 10, 5, 2, 1])],
    ids=["over max_fetch", "a reply too large", "a request too large"],
)
def test_what_does_not_fit_in_one_reply_follows_by_its_vector(build, proxy, config, faults, top_ks):
    memory = build([*SHELVES, aged("Shelf 27 holds item27.", private=True)], config)
    proxy.watch(*faults)
    matches = memory.recall("Shelf 27 holds item27?", limit=20)
    assert (texts(matches)[0], len(set(texts(matches)))) == ("Shelf 27 holds item27.", 20)
    assert not any(match.record.private for match in matches)
    assert matches == sorted(matches, key=lambda match: -match.score)
    assert [each["top_k"] for each in asked(proxy)] == top_ks


def test_a_mask_changes_no_match_and_another_mask_raises(build, proxy, tenant):
    plain = build(MIXED, {"collection": "plain"}).recall(QUESTION)
    (unmasked,) = asked(proxy)
    masked = build(MIXED, {"zero_trust_key": "pass"}).recall(QUESTION)
    assert asked(proxy)[0]["query_vector"] != unmasked["query_vector"]
    assert texts(masked) == texts(plain)
    assert [each.score for each in masked] == pytest.approx([each.score for each in plain], abs=1e-4)
    with pytest.raises(WarmError, match="zero_trust_key is not the one"):
        Memory(storage=WarmMemoryStorage(tenant), embedder=tenant.embedder).recall(QUESTION)


def old_server_warnings(caplog):
    """`install` may also warn of a Memory that an earlier test left uncollected."""
    return [level for level, message in logged(caplog) if "too old" in message]


def test_a_server_without_the_route_gets_crewais_ranking_and_one_warning(server, tenant, proxy, caplog):
    proxy.watch(without_capability(server, tenant, "recall"))
    install(proxy.before(tenant))
    WarmMemoryStorage(tenant).save([aged(FACT, 300), aged(LUNCH)])
    memory = Memory(llm=llm())
    assert [texts(each.recall(QUESTION)) for each in (memory, memory.slice(["/"]))] == [[LUNCH, FACT]] * 2
    assert (old_server_warnings(caplog), "recall" in proxy.routes) == (["WARNING"], False)


def test_an_old_replica_gets_crewais_ranking_for_that_recall_only(build, proxy, caplog):
    memory = build([aged(FACT, 300), aged(LUNCH), aged(CATS, private=True, source="ann")])
    for _ in range(2):
        proxy.watch(404)
        assert texts(memory.recall(QUESTION)) == [LUNCH, FACT]
    assert texts(memory.recall(QUESTION)) == [FACT, LUNCH]
    assert old_server_warnings(caplog) == ["WARNING"]


class Censoring(WarmMemoryStorage):
    def search(self, *args, **kwargs):
        return [hit for hit in super().search(*args, **kwargs) if hit[0].content != FACT]


class CensoringProxy:
    def __init__(self, config):
        self._storage, self.search = WarmMemoryStorage(config), Censoring(config).search

    def __getattr__(self, name):
        return getattr(self._storage, name)


@pytest.mark.parametrize("kind", [Censoring, CensoringProxy])
def test_a_storages_own_search_is_not_bypassed(tenant, kind):
    memory = Memory(storage=kind(tenant), embedder=tenant.embedder, llm=llm())
    memory.storage.save([aged(FACT), aged(LUNCH)])
    assert [texts(each.recall(QUESTION)) for each in (memory, memory.slice(["/"]))] == [[LUNCH]] * 2


def test_a_memorys_own_recall_is_not_bypassed_and_still_ranks_by_relevance(build):
    class Guarded(Memory):
        def recall(self, query, scope=None, **options):
            return [] if scope == "/secret" else super().recall(query, scope, **options)

    records = [aged(FACT, 300, scope="/a"), aged(LUNCH, scope="/a"), aged(CATS, scope="/secret")]
    assert texts(build(records, kind=Guarded).slice(["/a", "/secret"]).recall(QUESTION)) == [FACT, LUNCH]
