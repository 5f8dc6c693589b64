"""What install() and use() check, and what they leave alone."""

from dataclasses import replace

import pytest
from crewai import Knowledge, Memory

import offline
from crews import FACT, FILED, POLICY, Learning, agent, chunks, crew, documents, llm, memories, sources
from warm_crewai import WarmError, WarmKnowledgeStorage, WarmMemoryStorage, install, use

pytestmark = pytest.mark.usefixtures("contained")


def enter(config):
    with use(config):
        pass


both_ways = pytest.mark.parametrize("check", [install, enter])


@both_ways
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"api_key": "wrong"}, "401.*use the key that is now in the tenant's Secret"),
        ({"tenant_id": "another"}, "403.*take the key and the tenant id from the same Secret"),
        ({"ca_cert": None}, "take the url and ca_cert from the tenant's Secret"),
        ({"input_dim": 3}, "input_dim is 3, but the server has 2; .+"),
    ],
)
def test_a_failed_check_names_the_remedy(server_2d, check, change, message):
    with pytest.raises(WarmError, match=message):
        check(replace(server_2d.with_own_key(), **change))


@both_ways
def test_a_server_that_is_too_old_is_refused_with_the_remedy(server_2d, proxy, check):
    proxy.watch((200, {}, b'{"input_dim": 2, "max_top_k": 100}'))
    with pytest.raises(WarmError, match=r"older than this package; set the CrewMemory's spec\.image"):
        check(proxy.before(server_2d.new_tenant()))


@both_ways
def test_a_server_that_is_unavailable_is_named(start_server, check):
    server = start_server(2)
    server.kill()
    with pytest.raises(WarmError, match=f"cannot reach warm-server at {server.config.url}.*check the url"):
        check(replace(server.config, retry_for=0.1))


@both_ways
def test_a_changed_mask_key_is_refused_at_once(tenant, check):
    with use(replace(tenant, zero_trust_key="first")):
        Memory(llm=llm()).remember(FACT, **FILED)
    with pytest.raises(WarmError, match="restore that key"):
        check(tenant)


def test_code_that_carries_on_after_a_failed_use_does_not_get_the_local_disk(server_2d):
    with pytest.raises(WarmError):
        enter(replace(server_2d.config, api_key="wrong"))
    with pytest.raises(WarmError, match="there is no tenant here"):
        Memory()


def test_install_with_no_secret_says_how_to_give_one():
    with pytest.raises(WarmError, match="WARM_URL is not set; mount the tenant's Secret"):
        install()


def test_a_second_install_moves_only_what_is_built_after_it(server, tenant):
    install(tenant)
    early = crew(memory=True)
    install(second := replace(tenant, tenant_id=server.new_tenant().tenant_id))
    crew(knowledge_sources=sources())
    early.kickoff()
    assert (memories(tenant), chunks(tenant)) == ([FACT], [])
    assert (memories(second), chunks(second)) == ([], [POLICY])


@pytest.mark.parametrize("owner", ["crew", "agent"])
def test_knowledge_that_cannot_be_saved_raises_before_any_work(server, tenant, owner):
    install(server.with_own_key(tenant, ["read"]))
    member = agent(knowledge_sources=sources() if owner == "agent" else None)
    with pytest.raises(WarmError, match="403"):
        crew(member=member, knowledge_sources=sources() if owner == "crew" else None).kickoff()
    assert member.llm.prompts == []


def test_what_uses_no_storage_needs_no_embedder(server_2d, openai):
    install(server_2d.new_tenant())
    assert crew().kickoff().raw == "Done."
    assert isinstance(Learning(tracing=False).memory._storage, WarmMemoryStorage)
    assert openai.embedded == []


def test_a_memory_that_names_a_path_keeps_it_and_its_own_dimension(server_2d, tmp_path):
    install(config := server_2d.new_tenant())
    memory = Memory(storage=str(tmp_path), embedder=offline.WordEmbedder(), llm=llm())
    crew(memory=memory).copy().kickoff()
    assert [record.content for record in memory.list_records()] == [FACT]
    assert memory.storage == str(tmp_path)
    assert documents(config) == []


def test_storages_that_the_user_built_keep_their_tenant_and_dimension(server_2d, tenant):
    install(installed := server_2d.new_tenant())
    memory = Memory(storage=WarmMemoryStorage(tenant), embedder=tenant.embedder, llm=llm())
    knowledge = Knowledge(collection_name="handbook", sources=sources(), storage=WarmKnowledgeStorage(tenant))
    knowledge.add_sources()
    team = crew(memory=memory, knowledge=knowledge).copy()
    team.kickoff()
    assert POLICY in team.agents[0].llm.task_prompts[0]
    assert (memories(tenant), chunks(tenant), documents(installed)) == ([FACT], [POLICY], [])
