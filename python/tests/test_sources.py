"""A crew or an agent sees the present text of its own sources, and nothing else of the collection."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest
from crewai import Knowledge
from crewai.knowledge.source.string_knowledge_source import StringKnowledgeSource
from crewai.knowledge.source.text_file_knowledge_source import TextFileKnowledgeSource

from crews import POLICY, agent, chunks, crew, documents, found, sources
from warm_crewai import HashingEmbedder, WarmError, WarmKnowledgeStorage, install

pytestmark = pytest.mark.usefixtures("contained")

SALARY = "Refunds are given within the salary of 90000."
ASK = "Refunds are given within how many days?"


def refunds(days):
    return f"Refunds are given within {days} days."


@pytest.fixture
def embedded(tenant):
    """Installs the tenant, and lists the texts that are embedded."""
    texts = []
    install(replace(tenant, embedder=lambda batch: texts.extend(batch) or HashingEmbedder()(batch)))
    return texts


@pytest.fixture
def file(tmp_path):
    def write(text, name="refunds.md", **options):
        (tmp_path / name).write_text(text)
        return [TextFileKnowledgeSource(file_paths=[tmp_path / name], **options)]

    return write


@pytest.fixture(params=["file", "string"])
def source(request, file):
    return file if request.param == "file" else lambda text, name=None: sources(text)


@pytest.fixture(params=["crew", "agent"])
def team(request, embedded):
    def build(given, name="support"):
        of_crew, of_agent = (given, None) if request.param == "crew" else (None, given)
        return crew(ASK, name=name, member=agent(knowledge_sources=of_agent), knowledge_sources=of_crew)

    return build


def shown(team, *texts):
    team.kickoff()
    return [each for each in texts if each in team.agents[0].llm.task_prompts[-1]]


@pytest.mark.parametrize("names", [("hr", "support"), (None, None)])
def test_a_crew_sees_and_resets_only_its_own_sources(tenant, team, source, names):
    hr, support = team(source(SALARY, "salaries.md"), names[0]), team(source(refunds(90)), names[1])
    assert [shown(each, SALARY, refunds(90)) for each in (hr, support)] == [[SALARY], [refunds(90)]]
    support.reset_memories("knowledge")
    assert chunks(tenant) == [SALARY]


@pytest.mark.parametrize("kind", ["knowledge", "all"])
def test_a_crew_that_has_not_run_resets_what_an_earlier_one_saved(tenant, team, source, kind):
    team(source(refunds(90))).kickoff()
    team(source(refunds(90))).reset_memories(kind)
    assert chunks(tenant) == []


def test_a_chunk_that_two_crews_have_stays_until_both_reset(tenant, team, source):
    teams = [team(source(refunds(90)), name) for name in ("hr", "support")]
    for each in teams:
        each.kickoff()
    left = [each.reset_memories("knowledge") or chunks(tenant) for each in teams]
    assert left == [[refunds(90)], []]


def test_knowledge_with_no_sources_sees_the_collection_without_outdated_text(embedded, file):
    for name, given in (
        ("hr", sources(SALARY)),
        ("support", file(refunds(90))),
        ("support", file(refunds(14))),
    ):
        crew(name=name, knowledge_sources=given)
    assert found(Knowledge(collection_name="crew", sources=[]).storage) == [refunds(14), SALARY]


def test_knowledge_objects_that_share_a_storage_each_see_their_own(tenant):
    storage = WarmKnowledgeStorage(tenant)
    texts = [refunds(days) for days in range(5)]
    built = [Knowledge(collection_name="handbook", sources=sources(text), storage=storage) for text in texts]
    for each in built:
        each.add_sources()
    assert [found(each.storage) for each in built] == [[text] for text in texts]
    built[0].reset()
    assert found(storage) == texts[1:]


def test_two_versions_of_a_crew_each_see_their_own_text_and_embed_it_once(team, source, embedded):
    old, new = team(source(refunds(90))), team(source(refunds(14)))
    for each, days in [(old, 90), (new, 14)] * 2:
        assert shown(each, refunds(90), refunds(14)) == [refunds(days)]
    assert (embedded.count(refunds(90)), embedded.count(refunds(14))) == (1, 1)


def test_old_versions_do_not_pile_up_and_one_that_still_runs_gets_its_text_back(tenant, team, source):
    (first := team(source(refunds(0)))).kickoff()
    for days in range(1, 6):
        team(source(refunds(days))).kickoff()
    assert chunks(tenant) == [refunds(4), refunds(5)]
    assert found((first.knowledge or first.agents[0].knowledge).storage) == [refunds(0)]


def test_many_versions_at_once_each_see_their_own(embedded):
    def serve(days):
        return shown(
            crew(ASK, name="support", knowledge_sources=sources(refunds(days))), *map(refunds, range(8))
        )

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(serve, [*range(8)] * 2)) == [[refunds(days)] for days in range(8)] * 2


def test_a_source_object_that_is_used_again_shows_its_present_text(team, file):
    in_file, (in_memory,) = file(refunds(90)), sources("Refunds are given with a receipt.")
    team([*in_file, in_memory]).kickoff()
    file(refunds(7))
    in_memory.content = "Refunds are given with nothing."
    texts = refunds(90), refunds(7), "with a receipt", "with nothing"
    assert shown(team([*in_file, in_memory]), *texts) == [refunds(7), "with nothing"]


def test_an_emptied_file_shows_nothing(embedded, file):
    crew(knowledge_sources=file(refunds(90)))
    assert found(crew(knowledge_sources=file("")).knowledge.storage) == []
    assert found(Knowledge(collection_name="crew", sources=[]).storage) == []


def test_a_source_that_its_crew_has_not_had_for_a_week_is_deleted(server, tenant, embedded, file):
    crew(name="hr", knowledge_sources=sources(SALARY))
    crew(name="support", knowledge_sources=file(refunds(90), "old.md"))
    for each in documents(tenant):
        (used,) = (key for key in each["metadata"] if key.startswith("warm_used_"))
        server.post(
            "documents/patch", {"document_ids": [each["id"]], "set": {used: "2020-01-01"}}, tenant.tenant_id
        )
    crew(name="support", knowledge_sources=file(refunds(14), "new.md"))
    assert chunks(tenant) == [refunds(14), SALARY]


def test_a_crews_sync_leaves_the_chunks_of_another(tenant, embedded):
    crew(name="hr", knowledge_sources=sources(SALARY))
    storage = crew(name="support", knowledge_sources=sources(refunds(90))).knowledge.storage
    assert storage.sync(sources(refunds(14)), drop_others=True) == 1
    assert (found(storage), chunks(tenant)) == ([refunds(14)], [refunds(14), SALARY])


def test_text_saved_beside_a_crews_sources_is_found_by_that_crew_alone(embedded):
    crew(name="hr", knowledge_sources=sources()).knowledge.storage.save([SALARY])
    again = [crew(name=name, knowledge_sources=sources()).knowledge.storage for name in ("hr", "support")]
    assert list(map(found, again)) == [[POLICY, SALARY], [POLICY]]


def test_hundreds_of_sources_are_searched_as_one(tenant):
    given = [sources(refunds(days), metadata={"name": str(days)})[0] for days in range(1100)]
    knowledge = Knowledge(collection_name="handbook", sources=given, storage=WarmKnowledgeStorage(tenant))
    knowledge.add_sources()
    assert knowledge.query([refunds(1099)], results_limit=1)[0]["content"] == refunds(1099)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_sources_metadata_is_stored_and_filtered_on(tenant, is_async):
    ops = {"team": "ops", "since": date(2030, 1, 1), "from": Path("a")}
    given = sources(refunds(1), metadata=ops) + sources(refunds(2), metadata={"team": "web"})
    knowledge = Knowledge(collection_name="handbook", sources=given, storage=WarmKnowledgeStorage(tenant))
    asyncio.run(knowledge.aadd_sources()) if is_async else knowledge.add_sources()
    for storage in knowledge.storage, WarmKnowledgeStorage(tenant):
        (hit,) = storage.search([ASK], metadata_filter={"team": "ops"})
        assert (hit["content"], hit["metadata"]) == (
            refunds(1),
            {"team": "ops", "since": "2030-01-01", "from": "a"},
        )
        assert storage.search([ASK], metadata_filter={"team": "hr"}) == []


def test_metadata_follows_an_edit_and_is_not_shown_to_another_crew(embedded, file):
    def metadata(storage):
        return [hit["metadata"] for hit in storage.search([POLICY])]

    for given in {"team": "ops", "draft": True}, {"team": "web"}:
        ours = crew(name="support", knowledge_sources=file(POLICY, metadata=given)).knowledge.storage
    assert metadata(Knowledge(collection_name="crew", sources=[]).storage) == [{"team": "web"}]
    theirs = crew(name="hr", knowledge_sources=sources(metadata={"team": "hr"})).knowledge.storage
    assert (metadata(ours), metadata(theirs), embedded.count(POLICY) - 3) == (
        [{"team": "web"}],
        [{"team": "hr"}],
        1,
    )


def test_save_with_takes_metadata_for_all_or_for_each(tenant):
    storage = WarmKnowledgeStorage(tenant)
    storage.save_with([refunds(1), refunds(2)], [{"team": "ops"}, {"team": "web"}])
    asyncio.run(storage.asave_with([refunds(3)], {"team": "ops"}))
    hits = storage.search([ASK], metadata_filter={"team": "ops"})
    assert sorted(hit["content"] for hit in hits) == [refunds(1), refunds(3)]
    with pytest.raises(WarmError, match="a list with a dict for each document"):
        storage.save_with([refunds(4), refunds(5)], [{}])


class Paged(StringKnowledgeSource):
    def add(self):
        for page, text in enumerate(self.content.split("|")):
            self.storage.save_with([text], {"page": page})


def test_a_users_own_source_may_save_with_metadata(embedded):
    storage = crew(knowledge_sources=[Paged(content=f"{SALARY}|{POLICY}")]).knowledge.storage
    assert [hit["content"] for hit in storage.search([POLICY], metadata_filter={"page": 1})] == [POLICY]


@pytest.mark.parametrize("holder", ["copy", "Knowledge", "lone agent"])
def test_a_source_object_is_read_again_by_whatever_is_built_with_it(embedded, file, holder):
    def present():
        if holder == "Knowledge":
            return found(Knowledge(collection_name="handbook", sources=given).storage)
        member = agent(knowledge_sources=given)
        member = crew(member=member).copy().agents[0] if holder == "copy" else member
        member.set_knowledge()
        return found(member.knowledge.storage)

    given = file(refunds(90))
    assert present() == [refunds(90)]
    file(refunds(7))
    assert present() == [refunds(7)]


def test_a_sync_or_a_reset_of_the_passed_storage_reaches_its_knowledge(tenant, file):
    storage = WarmKnowledgeStorage(tenant)
    knowledge = Knowledge(collection_name="handbook", sources=file(refunds(90)), storage=storage)
    knowledge.add_sources()
    storage.sync([*file(refunds(14)), *sources()])
    assert (found(knowledge.storage), chunks(tenant)) == ([refunds(14)], [POLICY, refunds(14)])
    storage.reset()
    assert (found(knowledge.storage), chunks(tenant)) == ([], [])


def test_an_agent_whose_sources_are_taken_away_keeps_nothing_of_them(embedded):
    member = agent(knowledge_sources=sources(SALARY))
    assert shown(crew(ASK, name="hr", member=member), SALARY) == [SALARY]
    member.knowledge_sources = []
    assert shown(crew(ASK, name="support", member=member), SALARY) == []


def test_text_saved_by_a_crew_with_no_name_goes_with_its_sources(embedded):
    crew(knowledge_sources=sources()).knowledge.storage.save([SALARY])
    same, other = (
        crew(member=agent(role="New"), knowledge_sources=sources()),
        crew(knowledge_sources=sources(ASK)),
    )
    assert (found(same.knowledge.storage), found(other.knowledge.storage)) == ([POLICY, SALARY], [ASK])


def test_saved_text_is_embedded_again_with_the_sources(tenant, embedded):
    crew(name="hr", knowledge_sources=sources()).knowledge.storage.save([SALARY])
    install(replace(tenant, embedder=lambda texts: [-each for each in tenant.embedder(texts)]))
    assert found(crew(name="hr", knowledge_sources=sources()).knowledge.storage) == [POLICY, SALARY]


def test_crews_of_ever_new_names_do_not_fill_a_chunks_metadata(tenant, embedded):
    sizes = []
    for number in range(40):
        crew(name=f"ticket {number}", knowledge_sources=sources())
        sizes += [len(each["metadata"]) for each in documents(tenant)]
    assert (len(sizes), sizes[-1]) == (40, sizes[-5])


def test_a_sync_does_not_give_one_knowledges_text_to_another(tenant):
    storage = WarmKnowledgeStorage(tenant)
    hr, support = (Knowledge("handbook", sources(text), storage=storage) for text in (SALARY, POLICY))
    for each in hr, support:
        each.add_sources()
    hr.sources[0].content = ASK
    storage.sync(hr.sources)
    assert (found(hr.storage), found(support.storage)) == ([ASK], [POLICY])


def test_a_reset_takes_the_previous_version_too(tenant, team, source):
    for days in 90, 14:
        (last := team(source(refunds(days)))).kickoff()
    last.reset_memories("knowledge")
    assert chunks(tenant) == []
