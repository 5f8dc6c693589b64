"""sync() drops the chunks that their source no longer has."""

import asyncio
from dataclasses import replace

import pytest
from crewai import Knowledge
from crewai.knowledge.source.csv_knowledge_source import CSVKnowledgeSource
from crewai.knowledge.source.json_knowledge_source import JSONKnowledgeSource
from crewai.knowledge.source.text_file_knowledge_source import TextFileKnowledgeSource

from crews import agent, chunks, crew, found, sources
from warm_crewai import WarmError, WarmKnowledgeStorage, install

pytestmark = pytest.mark.usefixtures("contained")

OLD, NEW, OTHER = "owner is team-a", "owner is team-b", "Cats purr."


@pytest.fixture
def knowledge(tenant):
    return WarmKnowledgeStorage(tenant)


@pytest.fixture
def files(tmp_path):
    def write(kind=TextFileKnowledgeSource, **texts):
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
        return kind(file_paths=[tmp_path / name for name in texts])

    return write


def named(name, text):
    return sources(text, metadata={"name": name})[0]


def add(storage, *given):
    Knowledge(collection_name="handbook", sources=list(given), storage=storage).add_sources()


@pytest.mark.parametrize("kind", ["file", "named", "unnamed"])
@pytest.mark.parametrize("is_async", [False, True])
def test_only_the_new_fact_is_found_and_other_sources_stay(knowledge, files, kind, is_async):
    make = {
        "file": lambda text: files(owners=text),
        "named": lambda text: named("owners", text),
        "unnamed": lambda text: sources(text)[0],
    }[kind]
    given = [make(OLD), files(pets=OTHER), named("bees", "Bees hum.")]
    if is_async:
        asyncio.run(Knowledge(collection_name="handbook", sources=given, storage=knowledge).aadd_sources())
    else:
        add(knowledge, *given)
    for dropped in 1, 0:
        edited = [make(NEW)]
        assert (asyncio.run(knowledge.async_sync(edited)) if is_async else knowledge.sync(edited)) == dropped
        assert found(knowledge) == ["Bees hum.", OTHER, NEW]


@pytest.mark.parametrize(
    ("kind", "form"),
    [(TextFileKnowledgeSource, "{}"), (CSVKnowledgeSource, "{}"), (JSONKnowledgeSource, '"{}"')],
)
def test_a_source_reads_its_file_again(knowledge, files, kind, form):
    add(knowledge, source := files(kind, owners=form.format(OLD)))
    files(kind, owners=form.format(NEW))
    assert knowledge.sync([source]) == 1
    (text,) = found(knowledge)
    assert NEW in text


def test_a_source_whose_list_of_files_changes_is_still_the_same_source(knowledge, files):
    add(knowledge, files(a="Ants dig.", b="Bees hum."), files(c=OTHER))
    assert knowledge.sync([files(b="Bees hum.", d="Dogs bark.")]) == 1
    assert found(knowledge) == ["Bees hum.", OTHER, "Dogs bark."]
    assert knowledge.sync([files(d="Dogs bark.")]) == 1
    assert found(knowledge) == [OTHER, "Dogs bark."]


def test_sources_that_share_a_file_count_as_one_unless_they_are_named(knowledge, files):
    first, second = files(a="Ants dig.", common=OTHER), files(b="Bees hum.", common=OTHER)
    add(knowledge, first, second)
    assert knowledge.sync([first, second]) == 0
    assert knowledge.sync([first]) == 1
    second.metadata["name"] = "second"
    add(knowledge, second)
    assert knowledge.sync([first]) == 0
    assert found(knowledge) == ["Ants dig.", "Bees hum.", OTHER]


def test_a_shared_chunk_stays_until_no_source_has_it(knowledge):
    add(knowledge, named("a", OLD), named("b", OLD))
    assert knowledge.sync([named("a", NEW)]) == 0
    assert found(knowledge) == [OLD, NEW]
    assert knowledge.sync([named("b", "")]) == 1
    assert found(knowledge) == [NEW]


def test_a_chunk_that_moves_between_sources_stays(knowledge):
    add(knowledge, named("a", OLD), named("b", OTHER))
    assert knowledge.sync([named("a", OTHER), named("b", OLD)]) == 0
    assert found(knowledge) == [OTHER, OLD]


def test_unnamed_sources_count_as_one(knowledge):
    add(knowledge, *sources(OLD), *sources(OTHER))
    assert knowledge.sync(sources(NEW) + sources(OTHER)) == 1
    assert knowledge.sync(sources(NEW)) == 1
    assert found(knowledge) == [NEW]


def test_other_sources_go_only_when_that_is_asked_for(knowledge, tenant):
    add(knowledge, named("a", OLD), named("b", OTHER))
    WarmKnowledgeStorage(tenant, collection_name="apart").save(["Bees hum."])
    assert knowledge.sync([]) == 0
    assert knowledge.sync([named("a", OLD)], drop_others=True) == 1
    assert chunks(tenant) == ["Bees hum.", OLD]


def test_stale_chunks_of_an_earlier_embedder_go_too(knowledge, tenant):
    add(knowledge, named("a", OLD))
    changed = replace(tenant, embedder=lambda texts: [-vector for vector in tenant.embedder(texts)])
    assert WarmKnowledgeStorage(changed).sync([named("a", NEW)]) == 1
    assert chunks(tenant) == [NEW]


def test_a_sync_that_cannot_read_a_file_drops_nothing(knowledge, files, tmp_path):
    add(knowledge, source := files(owners=OLD))
    (tmp_path / "owners").unlink()
    with pytest.raises(FileNotFoundError):
        knowledge.sync([source])
    assert found(knowledge) == [OLD]


def test_a_sync_that_cannot_save_drops_nothing(knowledge, server, tenant):
    add(knowledge, named("a", OLD))
    server.set_quota(tenant, bytes=2500)
    with pytest.raises(WarmError, match="quota"):
        knowledge.sync([named("a", "long " * 700)])
    assert found(knowledge) == [OLD]


def test_sync_says_that_it_takes_sources(knowledge):
    with pytest.raises(WarmError, match="sync takes knowledge sources, not str"):
        knowledge.sync([OLD])


@pytest.mark.parametrize("owner", ["crew", "agent"])
@pytest.mark.parametrize("kind", ["file", "string"])
def test_stale_chunks_do_not_come_back_at_the_next_kickoff(tenant, files, owner, kind):
    install(tenant)
    source = files(owners=OLD) if kind == "file" else sources(OLD)[0]
    member = agent(knowledge_sources=[source] if owner == "agent" else None)
    team = crew(
        "Who is the owner? The owner is",
        member=member,
        knowledge_sources=[source] if owner == "crew" else None,
    )
    team.kickoff()
    if kind == "file":
        files(owners=NEW)
    else:
        source.content = NEW
    holder = team if owner == "crew" else member
    assert holder.knowledge.storage.sync(holder.knowledge_sources) == 1
    team.kickoff()
    team.kickoff_for_each([{}])
    assert chunks(tenant) == [NEW]
    assert [(OLD in each, NEW in each) for each in member.llm.task_prompts[1:]] == [(False, True)] * 2


def test_a_file_is_one_source_however_its_path_is_written(knowledge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "knowledge" / "owner.txt"
    path.parent.mkdir()
    path.write_text(OLD)
    add(knowledge, TextFileKnowledgeSource(file_paths=["owner.txt"]))
    path.write_text(NEW)
    assert knowledge.sync([TextFileKnowledgeSource(file_paths=[path])]) == 1
    assert found(knowledge) == [NEW]
