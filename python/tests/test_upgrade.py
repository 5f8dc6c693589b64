"""What release 0.2.0 saved is found by the crew that saved it.

That release wrote the fixture. `support` had refunds.md at 90 days and then at 14, and an agent with
knowledge. Another crew, whose name has no ASCII letter, had a salary. Each learned one fact.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from crewai import Memory
from crewai.knowledge.source.text_file_knowledge_source import TextFileKnowledgeSource

from crews import FACT, POLICY, QUESTION, agent, chunks, crew, documents, llm, memories, sources
from warm_crewai import HashingEmbedder, WarmError, WarmMemoryStorage, install

pytestmark = pytest.mark.usefixtures("contained")

SAVED = json.loads((Path(__file__).parent / "testdata/saved-by-0.2.0.json").read_text())
OLD, NEW = "Refunds are given within 90 days.", "Refunds are given within 14 days."
SALARY, PAYROLL = "The salary of a clerk is 50000.", "Payroll runs on the first."


class Model:
    def __init__(self, shift=0, bigrams=True):
        self.shift, self.bigrams, self.texts = shift, bigrams, []

    def __call__(self, texts):
        self.texts += texts
        return list(np.roll(HashingEmbedder(32, self.bigrams)(texts), self.shift, axis=1))


@pytest.fixture(scope="module")
def small(start_server):
    return start_server(32)


@pytest.fixture
def config(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "knowledge").mkdir()
    (tmp_path / "knowledge/refunds.md").write_text(NEW)
    config = replace(small.new_tenant(), embedder=Model())
    small.post("documents/batch", SAVED, config.tenant_id)
    return config


def support():
    refunds = TextFileKnowledgeSource(file_paths=["refunds.md"], metadata={"team": "ops"})
    member = agent(knowledge_sources=sources())
    return crew(QUESTION, name="support", memory=True, member=member, knowledge_sources=[refunds])


@pytest.mark.parametrize("scopes", [("read", "write"), ("read",)])
def test_a_crew_finds_its_memory_and_its_present_knowledge_and_embeds_no_chunk_again(small, config, scopes):
    install(small.with_own_key(config, scopes))
    (team := support()).kickoff()
    (prompt,) = team.agents[0].llm.task_prompts
    assert [each for each in (FACT, POLICY, NEW, OLD, SALARY, PAYROLL) if each in prompt] == [
        FACT,
        POLICY,
        NEW,
    ]
    assert {NEW, POLICY} & set(config.embedder.texts) == set()
    (hit,) = team.knowledge.storage.search([NEW], metadata_filter={"team": "ops"})
    assert (hit["content"], len(documents(config))) == (NEW, len(SAVED))


def test_a_crew_whose_name_crewai_drops_finds_its_memory(config):
    install(config)
    (team := crew("When does payroll run?", name="人事", memory=True)).kickoff()
    assert PAYROLL in team.agents[0].llm.task_prompts[0]


def test_a_reset_takes_every_version_of_the_crews_sources_and_nothing_else(config):
    install(config)
    (team := support()).kickoff()
    team.reset_memories("all")
    assert (memories(config), chunks(config)) == ([PAYROLL], [SALARY])


@pytest.mark.parametrize("other", [Model(shift=1), Model(bigrams=False)], ids=["unrelated", "related"])
def test_another_model_is_refused_before_any_work_though_the_records_have_no_mark(config, other):
    install(replace(config, embedder=other))
    team = crew(name="support", memory=True)
    with pytest.raises(WarmError, match="another embedder made the vectors of 1 of the memories"):
        team.kickoff()
    assert (team.agents[0].llm.prompts, memories(config)) == ([], [FACT, PAYROLL])


def test_another_model_is_refused_on_a_storage_that_the_user_built(config):
    with pytest.raises(WarmError, match="another embedder"):
        Memory(storage=WarmMemoryStorage(config), embedder=Model(shift=1), llm=llm()).recall(QUESTION)


def test_the_records_are_sampled_once_for_many_crews(config):
    install(config)
    for _ in range(3):
        crew(QUESTION, name="support", memory=True).kickoff()
    assert config.embedder.texts.count(FACT) == 1
