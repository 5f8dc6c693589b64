"""Every vector is its own text's, by the one model of its scope, and an embedder is called as it expects."""

import sys
import types
from dataclasses import replace

import numpy as np
import pytest
from crewai import Memory
from crewai.memory.types import MemoryRecord
from crewai.rag.embeddings.providers.openrouter.openrouter_provider import OpenRouterProvider

from crews import (
    FACT,
    FILED,
    POLICY,
    QUESTION,
    SECRETS_MODEL,
    agent,
    chunks,
    crew,
    documents,
    found,
    llm,
    memories,
    naming,
    sources,
)
from warm_crewai import HashingEmbedder, WarmError, WarmKnowledgeStorage, WarmMemoryStorage, install

pytestmark = pytest.mark.usefixtures("contained")

MODEL = HashingEmbedder()
OTHER = "Cats purr."


def another_model(texts):
    return list(np.roll(MODEL(texts), 1, axis=1))


def unreachable(texts):
    raise ConnectionError("the model is away")


@pytest.mark.parametrize(
    "work",
    [
        pytest.param(lambda model: crew(member=agent(llm=model), memory=True).kickoff(), id="crew"),
        pytest.param(lambda model: agent(llm=model, memory=True).kickoff(QUESTION), id="agent"),
        pytest.param(lambda model: Memory(llm=model).recall(QUESTION), id="recall"),
        pytest.param(lambda model: Memory(llm=model).remember(OTHER), id="remember"),
        pytest.param(lambda model: Memory(llm=model).remember_many([OTHER]), id="remember_many"),
        pytest.param(lambda _: (m := Memory()).update(m.list_records()[0].id, content=OTHER), id="update"),
        pytest.param(lambda _: WarmMemoryStorage().save([MemoryRecord(content=OTHER)]), id="save"),
    ],
)
def test_another_model_of_the_same_dimension_raises_before_any_work(tenant, work):
    install(tenant)
    crew(member=agent(memory=True)).kickoff()
    crew(memory=True).kickoff()
    install(replace(tenant, embedder=another_model))
    with pytest.raises(WarmError, match=r"another embedder made the vectors.*reembed"):
        work(model := llm())
    assert (model.prompts, memories(tenant)) == ([], [FACT, FACT])


@pytest.mark.parametrize("remedy", ["reset", "reembed"])
def test_a_crew_can_change_its_model(tenant, remedy):
    install(tenant)
    crew(memory=True).kickoff()
    install(replace(tenant, embedder=another_model))
    team = crew(QUESTION, memory=True)
    if remedy == "reset":
        team.reset_memories("memory")
    else:
        assert WarmMemoryStorage().reembed("/crew/crew") == 1
    team.kickoff()
    assert (FACT in team.agents[0].llm.task_prompts[0]) == (remedy == "reembed")


def test_reembed_takes_the_model_that_the_secret_names(server, tenant, openai):
    install(replace(tenant, embedder=another_model))
    crew(memory=True).kickoff()
    install(naming(replace(tenant, embedder=None)))
    assert (WarmMemoryStorage().reembed(), openai.models_of(FACT)) == (1, [SECRETS_MODEL])
    assert Memory(llm=llm()).recall(QUESTION)[0].record.content == FACT


def test_crews_with_roots_of_their_own_may_have_models_of_their_own(tenant):
    for name, model in ("a", MODEL), ("b", another_model):
        install(replace(tenant, embedder=model))
        crew(name=name, memory=True).kickoff()
    assert memories(tenant) == [FACT, FACT]


def test_a_hosted_models_noise_is_no_other_model_and_adds_no_marks(tenant):
    dice = np.random.default_rng(1)
    install(
        replace(tenant, embedder=lambda texts: list(MODEL(texts) + dice.normal(0, 0.001, (len(texts), 384))))
    )
    for text in FACT, OTHER, POLICY:
        Memory(llm=llm()).remember(text, **FILED)
    assert len({each["metadata"]["warm_embedder"] for each in documents(tenant)}) == 1


FINDS = {
    "search": lambda storage: storage.search(MODEL([FACT])[0])[0][0],
    "get_record": lambda storage: storage.get_record("a"),
    "list_records": lambda storage: storage.list_records()[0],
}


@pytest.mark.parametrize(
    ("find", "write"),
    [*((find, "update") for find in FINDS), ("get_record", "save"), ("list_records", "save")],
)
def test_new_text_gets_a_new_vector_or_raises(tenant, find, write):
    def change(storage):
        record = FINDS[find](storage)
        record.content = OTHER
        storage.update(record) if write == "update" else storage.save([record])

    (storage := WarmMemoryStorage(tenant)).save([MemoryRecord(id="a", content=FACT)])
    with pytest.raises(WarmError, match="needs a new vector"):
        change(WarmMemoryStorage(replace(tenant, embedder=None)))
    assert memories(tenant) == [FACT]
    change(storage)
    assert storage.get_record("a").embedding == pytest.approx(MODEL([OTHER])[0])


def test_a_record_whose_text_is_blanked_is_no_longer_found_by_the_old(tenant):
    install(tenant)
    memory = Memory(llm=llm())
    memory.update(memory.remember(FACT, **FILED).id, content="")
    assert memory.recall(QUESTION) == []


class Asymmetric:
    def __init__(self):
        self.documents, self.queries = [], []

    def __call__(self, input):
        self.documents += input
        return MODEL(input)

    def embed_query(self, input):
        self.queries += input
        return MODEL(input)


class LangChains(Asymmetric):
    def embed_query(self, text):
        return super().embed_query([text])[0]


class Annotated(Asymmetric):
    def embed_query(self, query: list[str]):
        return super().embed_query(query)


@pytest.mark.parametrize("kind", [Asymmetric, LangChains, Annotated])
def test_embed_query_embeds_the_queries_and_nothing_else(tenant, kind):
    install(replace(tenant, embedder=(embedder := kind())))
    memory, knowledge = Memory(llm=llm()), WarmKnowledgeStorage()
    memory.remember(FACT, **FILED)
    knowledge.save([POLICY])
    assert [memory.recall(QUESTION, depth=depth)[0].record.content for depth in ("deep", "shallow")] == [
        FACT
    ] * 2
    assert found(knowledge) == [POLICY]
    assert (embedder.queries, QUESTION in embedder.documents) == ([QUESTION] * 3, False)


def test_the_size_is_passed_on_to_openrouter(server, openai, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "unused")
    monkeypatch.setenv("OPENROUTER_API_BASE", openai.url)
    assert OpenRouterProvider().api_base == openai.url  # or the crew would call the real one
    named = {"embedder_provider": "openrouter", "embedder_model": "text-embedding-3-large"}
    install(config := replace(server.new_tenant(), **named))
    crew(memory=True).kickoff()
    assert memories(config) == [FACT]


@pytest.mark.parametrize("own_size", [1024, 384], ids=["larger", "one that refuses the setting"])
def test_the_size_is_passed_on_to_voyage_if_its_model_takes_it(server, monkeypatch, own_size):
    class Client:
        def __init__(self, **_):
            pass

        def embed(self, texts, output_dimension, **_):
            if output_dimension and own_size == 384:
                raise ValueError("this model has one size")
            return types.SimpleNamespace(embeddings=HashingEmbedder(output_dimension or own_size)(texts))

    monkeypatch.setitem(sys.modules, "voyageai", types.SimpleNamespace(Client=Client))
    monkeypatch.setenv("VOYAGEAI_API_KEY", "unused")
    install(config := replace(server.new_tenant(), embedder_provider="voyageai", embedder_model="voyage"))
    crew(memory=True, knowledge_sources=sources()).kickoff()
    assert (memories(config), chunks(config)) == ([FACT], [POLICY])


def test_vertex_is_given_the_size(server, monkeypatch):
    given = []
    monkeypatch.setattr(
        "warm_crewai._storage.embedder.build_embedder", lambda spec: given.append(spec) or MODEL
    )
    install(
        replace(server.new_tenant(), embedder_provider="google-vertex", embedder_model="gemini-embedding-001")
    )
    Memory(llm=llm()).recall(QUESTION)
    assert given[0]["config"] == {"model_name": "gemini-embedding-001", "output_dimensionality": 384}


@pytest.mark.parametrize(
    "reset",
    [
        pytest.param(lambda: crew(memory=True, knowledge_sources=sources()).reset_memories("all"), id="crew"),
        pytest.param(
            lambda: (Memory().reset(), WarmKnowledgeStorage(collection_name="crew").reset()), id="storages"
        ),
    ],
)
def test_a_reset_needs_no_embedder(tenant, reset):
    install(tenant)
    crew(memory=True, knowledge_sources=sources()).kickoff()
    install(replace(tenant, embedder=unreachable))
    reset()
    assert documents(tenant) == []


@pytest.mark.parametrize("most", [10, 1])
def test_an_embedder_that_takes_few_texts_a_call_gets_them_all(tenant, most):
    refusals = []

    def limited(texts):
        if len(texts) > most:
            refusals.append(len(texts))
            raise ValueError(f"batch size is invalid, it should not be larger than {most}")
        return MODEL(texts)

    install(replace(tenant, embedder=limited))
    texts = [f"Rule {number:03}. " for number in range(300)]
    crew(knowledge_sources=sources("".join(texts), chunk_size=len(texts[0]), chunk_overlap=0))
    assert (chunks(tenant), len(refusals) <= 6) == (texts, True)
    (memory := Memory(llm=llm())).remember_many(texts[:12], **FILED)
    memory.drain_writes()
    assert memories(tenant) == texts[:12]


SECRET_TEXT = "Zoë Okafor's card is 4111 1111 1111 1111.\nher diagnosis is not yet public"


@pytest.mark.parametrize(
    "quote",
    [
        SECRET_TEXT,
        repr([SECRET_TEXT]),
        ascii(SECRET_TEXT),
        f"{SECRET_TEXT[:30]}...",
        "near 'Okafor' and '4111'",
        "Incorrect API key provided: sk-abc***xyz",
        "https://user:hunter22@models.invalid/v1?key=hunter22",
        "the key opensesame is revoked",
    ],
)
def test_an_embedders_failure_gives_its_reason_and_source_without_the_text_or_a_key(
    tenant, caplog, monkeypatch, quote
):
    def refusing(texts):
        if SECRET_TEXT in texts:
            raise ValueError(f"Error code: 400 - the input is too long: {quote}")
        return MODEL(texts)

    monkeypatch.setenv("MODEL_API_KEY", "opensesame")
    install(replace(tenant, embedder=refusing))
    team = crew(knowledge_sources=sources(SECRET_TEXT, metadata={"name": "patients"}))
    with pytest.raises(
        WarmError, match=r"source 'patients'.*ValueError: Error code: 400 - the input is too"
    ) as raised:
        team.kickoff()
    shown = f"{raised.value} {raised.value.__cause__} {raised.value.__context__} {caplog.text}"
    words = "Zo", "Okafor", "4111 ", "diagnosis", "sk-abc", "hunter22", "opensesame"
    assert [word for word in words if word in shown] == []
