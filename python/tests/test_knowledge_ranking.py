"""Words and vectors order the results of a knowledge query. The cosine alone gives their scores."""

from dataclasses import replace

import pytest
from crewai import Knowledge

from crews import sources
from faulty_proxy import without_capability
from records import logged
from warm_crewai import WarmError, WarmKnowledgeStorage
from warm_crewai._storage import source_set

pytestmark = pytest.mark.usefixtures("contained")

QUERY = "What is E5021?"
NEAREST, EXACT, FAR = "Errors are logged.", "E5021 means a full disk.", "E5021 is also a train."
# The vector of any other text, such as the query, is [1, 0].
VECTORS = {NEAREST: [24, 7], EXACT: [12, 5], FAR: [0, 1]}
SCORES = {NEAREST: 49 / 50, EXACT: 25 / 26, FAR: 1 / 2}


def embed(texts):
    return [VECTORS.get(text, [1, 0]) for text in texts]


@pytest.fixture
def config(server_2d, proxy):
    return replace(proxy.before(server_2d.new_tenant()), embedder=embed)


def knowledge_of(config, has_sources=True):
    given = [source for text in VECTORS for source in sources(text, metadata={"name": text, "team": "ops"})]
    storage = WarmKnowledgeStorage(config)
    (knowledge := Knowledge(collection_name="errors", sources=given, storage=storage)).add_sources()
    return knowledge if has_sources else Knowledge(collection_name="errors", sources=[], storage=storage)


def contents(results):
    assert [each["score"] for each in results] == pytest.approx([SCORES[each["content"]] for each in results])
    return [each["content"] for each in results]


@pytest.mark.parametrize("has_sources", [True, False])
@pytest.mark.parametrize(("ranking", "order"), [("hybrid", [EXACT, NEAREST]), ("crewai", [NEAREST, EXACT])])
def test_words_change_the_order_but_no_score(config, proxy, has_sources, ranking, order):
    knowledge = knowledge_of(replace(config, ranking=ranking), has_sources)
    assert contents(knowledge.query([QUERY])) == order
    searches = [route for route in proxy.routes if route in ("recall", "query")]
    assert searches == ["recall" if ranking == "hybrid" else "query"]


@pytest.mark.parametrize(
    ("limit", "threshold", "expected"),
    [(1, 0.97, {NEAREST}), (5, 0.5, set(VECTORS)), (5, -3, set(VECTORS)), (5, 2, set()), (0, 0, set())],
)
def test_the_threshold_is_of_the_cosine_and_applies_before_the_limit(config, limit, threshold, expected):
    assert set(contents(knowledge_of(config).query([QUERY], limit, threshold))) == expected


def test_past_max_fetch_the_nearest_follow_within_the_threshold(config):
    assert contents(knowledge_of(replace(config, max_fetch=1)).query([QUERY])) == [EXACT, NEAREST]


def test_chunks_that_need_several_filters_are_ranked_together(config, proxy, monkeypatch):
    monkeypatch.setattr(source_set, "_IDS_IN_ONE_FILTER", 2)
    results = knowledge_of(config).storage.search([QUERY], metadata_filter={"team": "ops"})
    assert (contents(results), proxy.routes.count("recall")) == ([EXACT, NEAREST], 3)


def test_a_new_mask_raises_though_no_chunk_reaches_the_threshold(config):
    (ours := WarmKnowledgeStorage(config)).save([FAR])
    assert ours.search([QUERY], score_threshold=1) == []
    WarmKnowledgeStorage(config).reset()
    WarmKnowledgeStorage(replace(config, zero_trust_key="pass")).save([EXACT])
    with pytest.raises(WarmError, match="zero_trust_key is not the one"):
        ours.search([QUERY], score_threshold=1)


def test_a_server_without_the_route_ranks_by_vector_with_one_warning(server_2d, config, proxy, caplog):
    proxy.watch(without_capability(server_2d, config, "recall"))
    knowledge = knowledge_of(config)
    assert [contents(knowledge.query([QUERY])) for _ in range(2)] == [[NEAREST, EXACT]] * 2
    levels = [level for level, message in logged(caplog) if "too old" in message]
    assert (levels, "recall" in proxy.routes) == (["WARNING"], False)


def test_an_old_replica_ranks_by_vector(config, proxy):
    knowledge = knowledge_of(config)
    proxy.faults = iter(lambda: 404 if proxy.routes[-1] == "recall" else None, "never")
    assert (contents(knowledge.query([QUERY])), 404 in proxy.statuses) == ([NEAREST, EXACT], True)
