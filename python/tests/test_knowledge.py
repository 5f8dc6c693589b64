"""WarmKnowledgeStorage under CrewAI's Knowledge: what it finds, and what it embeds."""

import asyncio
import copy
import hashlib
import pickle
from dataclasses import replace

import numpy as np
import pytest
from crewai import Knowledge, Memory
from crewai.memory.storage.backend import EmbeddingDimensionMismatchError

from crews import (
    FACT,
    FILED,
    POLICY,
    QUESTION,
    agent,
    chunks,
    crew,
    documents,
    found,
    in_new_process,
    llm,
    memories,
    naming,
    sources,
)
from warm_crewai import HashingEmbedder, WarmError, WarmKnowledgeStorage, WarmMemoryStorage, install, use

pytestmark = pytest.mark.usefixtures("contained")

OTHER = "Cats purr."


class Counting:
    """Every instance has one name. A `shift` makes it another model, and `noise` a hosted one."""

    def __init__(self, shift=0, noise=0.0):
        self.shift, self.noise, self.texts = shift, noise, []
        self.random = np.random.default_rng(1)

    def __call__(self, texts):
        self.texts += texts
        vectors = np.roll(HashingEmbedder()(texts), self.shift, axis=1)
        return list(vectors + self.random.normal(0, self.noise, vectors.shape))


@pytest.fixture
def config(server):
    return server.new_tenant()


def embedding_with(embedder, config):
    return WarmKnowledgeStorage(config=replace(config, embedder=embedder))


@pytest.mark.parametrize("is_async", [False, True])
def test_knowledge_is_added_queried_and_reset(config, is_async):
    storage = WarmKnowledgeStorage(config=config)
    knowledge = Knowledge(collection_name="handbook", sources=sources() + sources(OTHER), storage=storage)

    def call(name, *args):
        return (
            asyncio.run(getattr(knowledge, f"a{name}")(*args))
            if is_async
            else getattr(knowledge, name)(*args)
        )

    call("add_sources")
    assert chunks(config) == [OTHER, POLICY]
    assert [each["content"] for each in call("query", ["deploys", "go out"])] == [POLICY]
    call("reset")
    assert call("query", [POLICY]) == []


@pytest.mark.parametrize(
    ("options", "scores"),
    [
        ({}, [1, 0.8]),
        ({"score_threshold": 0}, [1, 0.8, 0.5, 0]),
        ({"score_threshold": 0.5}, [1, 0.8, 0.5]),
        ({"score_threshold": 0, "limit": 1}, [1]),
    ],
)
def test_a_score_is_half_of_one_plus_the_cosine(server_2d, options, scores):
    vectors = {"same": [2, 0], "near": [3, 4], "across": [0, 1], "opposite": [-1, 0]}
    storage = embedding_with(
        lambda texts: [vectors.get(text, [1, 0]) for text in texts], server_2d.new_tenant()
    )
    storage.save(list(vectors))
    results = storage.search(["query"], **options)
    assert [each["content"] for each in results] == list(vectors)[: len(scores)]
    assert [each["score"] for each in results] == pytest.approx(scores, abs=1e-6)


def test_by_default_it_hashes_in_warms_layout_and_leaves_the_config_unchanged(server, config):
    before = dict(vars(config))
    storage = WarmKnowledgeStorage(config=config)
    storage.save([POLICY, POLICY, " \n"])
    assert storage.config is config
    assert vars(config) == before
    (stored,) = server.post("documents/list", {"include": ["text", "vector"]}, config.tenant_id)["documents"]
    expected = as_warm_writes(POLICY, HashingEmbedder())
    assert (stored["id"], stored["text"]) == (expected["id"], POLICY)
    assert stored["metadata"].items() >= expected["metadata"].items()
    assert stored["vector"] == pytest.approx(expected["vector"])
    (result,) = storage.search([POLICY])
    assert result == {
        "id": expected["metadata"]["_warm_id"],
        "content": POLICY,
        "metadata": {},
        "score": pytest.approx(1),
    }


def as_warm_writes(text, embedder, **metadata):
    chunk_id = hashlib.sha256(text.encode()).hexdigest()[:32]
    metadata |= {"_warm_id": chunk_id, "_warm_collection": "knowledge"}
    vector = [float(each) for each in embedder([text])[0]]
    return {"id": f"knowledge/{chunk_id}", "text": text, "vector": vector, "metadata": metadata}


def test_chunks_that_warm_wrote_are_found_filtered_and_saved_again_with_their_metadata(server, config):
    for text, team in (POLICY, "ops"), (FACT, "web"):
        server.post("documents", as_warm_writes(text, HashingEmbedder(), k_team=team), config.tenant_id)
    storage = WarmKnowledgeStorage(config)
    for _ in range(2):
        assert found(storage) == [FACT, POLICY]
        (result,) = storage.search([QUESTION], metadata_filter={"team": "ops"})
        assert (result["content"], result["metadata"]) == (POLICY, {"team": "ops"})
        storage.save([POLICY])


def test_chunks_that_warm_wrote_with_another_embedder_are_left_out(server, config):
    server.post("documents", as_warm_writes(FACT, Counting(shift=1)), config.tenant_id)
    storage = WarmKnowledgeStorage(config)
    storage.save([POLICY])
    assert found(storage) == [POLICY]


@pytest.mark.parametrize(
    ("then", "times"),
    [({}, 0), ({"noise": 0.001}, 0), ({"shift": 1}, 1)],
    ids=["the same model", "a noisy one", "another under the same name"],
)
def test_a_chunk_is_embedded_again_only_if_the_embedder_changes(config, then, times):
    first, second = Counting(), Counting(**then)
    for embedder in first, first, second, second:
        embedding_with(embedder, config).save([POLICY, POLICY])
    assert (first.texts.count(POLICY), second.texts.count(POLICY)) == (1, times)
    assert chunks(config) == [POLICY]
    assert embedding_with(second, config).search([POLICY])[0]["score"] == pytest.approx(1, abs=1e-3)


def test_chunks_of_different_embedders_are_never_ranked_together(config, caplog):
    old, new = embedding_with(Counting(), config), embedding_with(Counting(shift=1), config)
    old.save([POLICY, OTHER])
    assert found(new) == []
    new.save([POLICY, FACT])
    assert (found(old), found(new)) == ([OTHER], [FACT, POLICY])
    assert "1 chunks of another embedder are left out" in caplog.text


def test_fifty_chunks_are_embedded_once_in_three_kickoffs_and_a_new_process(server, openai, tmp_path):
    texts = [f"Rule {number:02}. " for number in range(50)]
    options = {"text": "".join(texts), "chunk_size": len(texts[0]), "chunk_overlap": 0}
    install(config := naming(server.new_tenant()))
    team = crew(QUESTION, member=agent(knowledge_sources=sources(**options)))
    for _ in range(3):
        team.kickoff()
    script = f"""
import warm_crewai
from crews import agent, crew, sources
warm_crewai.install()
member = agent(knowledge_sources=sources(**{options!r}))
crew("What is rule 07?", member=member).kickoff()
result = "Rule 07." in member.llm.task_prompts[0]
"""
    assert in_new_process(script, server.secret(config), tmp_path / "home") == "True"
    assert chunks(config) == texts
    assert sorted(text for _, text in openai.embedded if text in texts) == texts


def test_more_than_a_thousand_chunks_are_saved_once_searched_and_synced(config):
    texts = [f"Rule {number:04}. " for number in range(2100)]
    storage = embedding_with(embedder := Counting(), config)
    (source,) = sources("".join(texts), chunk_size=len(texts[0]), chunk_overlap=0, metadata={"name": "rules"})
    storage.save(texts)
    assert storage.sync([source]) == 0
    assert [text for text in embedder.texts if text.startswith("Rule")] == texts
    assert found(storage) == texts
    source.content = "".join(texts[:50])
    storage.sync([source, *sources(texts[0])])
    assert chunks(config) == texts[:50]


def test_a_failed_embedder_wastes_no_stored_work_and_does_not_quote_the_text(config, caplog):
    texts, counting = [f"Rule {number:03}." for number in range(300)], Counting()

    def failing(batch):
        if texts[-1] in batch:
            raise ValueError(f"cannot embed {texts[-1]}")
        return HashingEmbedder()(batch)

    with pytest.raises(WarmError, match="the embedder failed with ValueError"):
        embedding_with(failing, config).save(texts)
    assert texts[-1] not in caplog.text
    stored = chunks(config)
    embedding_with(counting, config).save(texts)
    assert stored
    assert stored + [text for text in counting.texts if text in texts] == texts


def test_an_embedder_of_another_dimension_raises_crewais_error_and_loses_nothing(config):
    WarmKnowledgeStorage(config).save([POLICY])
    with pytest.raises(
        EmbeddingDimensionMismatchError, match="gives 768 dimensions, but the server takes 384"
    ):
        embedding_with(HashingEmbedder(768), config).save([POLICY])
    assert found(WarmKnowledgeStorage(config)) == [POLICY]


@pytest.mark.parametrize("collection", [None, "shared"])
def test_memory_and_knowledge_with_one_config_never_see_or_reset_each_other(tenant, collection):
    config = replace(tenant, collection=collection)
    knowledge = WarmKnowledgeStorage(config)
    memory = Memory(storage=WarmMemoryStorage(config), embedder=config.embedder, llm=llm())
    knowledge.save([POLICY])
    memory.remember(FACT, **FILED)
    assert found(knowledge) == [POLICY]
    assert [match.record.content for match in memory.recall(QUESTION)] == [FACT]
    memory.reset_all()
    assert (memories(config), chunks(config)) == ([], [POLICY])
    memory.remember(FACT, **FILED)
    assert knowledge.sync([], drop_others=True) == 1
    knowledge.reset()
    assert (memories(config), chunks(config)) == ([FACT], [])


def test_collections_of_any_name_stay_apart(config):
    names = [None, "crew", "研究者", "調査員", "a/b", "r" * 300 + "1", "r" * 300 + "2"]
    storages = [WarmKnowledgeStorage(config, collection_name=name) for name in names]
    for number, storage in enumerate(storages):
        storage.save([POLICY, f"Rule {number}."])
    storages[0].reset()
    assert [found(each) for each in storages] == [[], *([POLICY, f"Rule {n}."] for n in range(1, len(names)))]


def test_masking_hides_vectors_keeps_scores_and_refuses_another_key(server, config):
    plain, masked = (
        WarmKnowledgeStorage(server.new_tenant()),
        WarmKnowledgeStorage(replace(config, zero_trust_key="a")),
    )
    for storage in plain, masked:
        storage.save([POLICY])
    assert masked.search([QUESTION])[0]["score"] == pytest.approx(plain.search([QUESTION])[0]["score"])
    (stored,) = server.post("documents/list", {"include": ["vector"]}, config.tenant_id)["documents"]
    assert stored["vector"] != pytest.approx(HashingEmbedder()([POLICY])[0])
    for key in None, "b":
        storage = WarmKnowledgeStorage(replace(config, zero_trust_key=key))
        for call in storage.search, storage.save:
            with pytest.raises(WarmError, match="zero_trust_key"):
                call([POLICY])
    assert len(documents(config)) == 1


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda storage: storage.model_copy(deep=True)]
)
def test_a_copy_keeps_its_tenant_collection_and_embedder(server, config, duplicate):
    storage = WarmKnowledgeStorage(config, collection_name="handbook", embedder=Counting(shift=1))
    storage.save([POLICY])
    with use(other := server.new_tenant()):
        duplicate(storage).save([FACT])
    assert (found(storage), documents(other)) == ([FACT, POLICY], [])


def test_a_pickle_or_dump_holds_no_key_and_works_only_where_its_tenant_is_served(server):
    config = replace(server.with_own_key(), zero_trust_key="open sesame")
    storage = WarmKnowledgeStorage(config, collection_name="handbook")
    storage.save([POLICY])
    pickled = pickle.dumps(storage)
    for form in str(pickled), repr(storage), storage.model_dump_json():
        assert config.api_key not in form
        assert config.zero_trust_key not in form
    with use(server.new_tenant()), pytest.raises(WarmError, match="a pickle holds no api_key"):
        found(pickle.loads(pickled))
    with use(config):
        assert found(pickle.loads(pickled)) == [POLICY]
