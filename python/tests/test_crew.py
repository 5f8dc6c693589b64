import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from crewai import Agent, Crew, Flow, Memory, Task

import offline
from warm_crewai import WarmError, WarmMemoryStorage, install

FACT = "Deploys go out on Friday."


def learning_crew(**options):
    agent = Agent(
        role="Assistant", goal="Learn", backstory="None.", llm=offline.ScriptedLLM(model="scripted")
    )
    task = Task(description=offline.FACT_MARK + FACT, expected_output="One sentence.", agent=agent)
    return Crew(agents=[agent], tasks=[task], memory=True, tracing=False, **options)


def contents(config):
    return [record.content for record in WarmMemoryStorage(config).list_records()]


def test_a_new_process_recalls_what_a_crew_learned_before_the_server_was_killed(server, tmp_path):
    def run_example(config, task, home):
        home.mkdir()
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "WARM_URL": config.url,
            "WARM_API_KEY": config.api_key,
            "WARM_TENANT_ID": config.tenant_id,
            "WARM_CA_CERT": config.ca_cert,
        }
        command = [sys.executable, Path(offline.__file__).with_name("crew.py"), task]
        return subprocess.check_output(command, env=environment, cwd=home, text=True)

    tenant = server.new_tenant()
    run_example(tenant, offline.FACT_MARK + FACT, tmp_path / "first")
    server.kill()
    server.start()
    assert FACT in run_example(tenant, "When do deploys go out?", tmp_path / "second")
    assert FACT not in run_example(server.new_tenant(), "When do deploys go out?", tmp_path / "third")
    assert not list(tmp_path.rglob("*.lance"))


def test_memory_works_with_an_explicit_storage(server):
    storage = WarmMemoryStorage(server.new_tenant())
    memory = Memory(
        storage=storage, embedder=offline.WordEmbedder(), llm=offline.ScriptedLLM(model="scripted")
    )
    saved = memory.remember(FACT)
    memory.remember("Lunch is at noon.", scope="/office", categories=["food"], importance=0.1)
    memory.update(saved.id, importance=1.0)
    for depth in ("shallow", "deep"):
        best = memory.recall("When do deploys go out?", depth=depth)[0].record
        assert (best.id, best.importance) == (saved.id, 1.0)
    assert memory.info().child_scopes == ["/facts", "/office"]
    assert memory.forget(scope="/office") == 1
    assert contents(storage.config) == [FACT]


def test_a_crew_with_no_embedder_takes_the_one_in_the_secret(server, embedding_requests):
    config = replace(server.new_tenant(), embedder_provider="openai", embedder_model="text-embedding-3-small")
    install(config)
    learning_crew().kickoff()
    assert contents(config) == [FACT]
    assert {(r["model"], r["dimensions"]) for r in embedding_requests} == {("text-embedding-3-small", 384)}


def test_crewais_default_embedder_fits_a_server_of_3072(start_server, embedding_requests):
    config = start_server(3072).new_tenant()
    install(config)
    learning_crew().kickoff()
    assert contents(config) == [FACT]
    assert {request["model"] for request in embedding_requests} == {"text-embedding-3-large"}


@pytest.mark.parametrize(("options", "given"), [({}, 3072), ({"embedder": offline.EMBEDDER}, 384)])
def test_an_embedder_that_does_not_fit_raises_before_any_work(plane, options, given):
    install(plane.new_tenant())
    with pytest.raises(WarmError, match=f"gives {given} dimensions, but the server takes 2"):
        learning_crew(**options)


def test_a_subclass_defined_before_install_is_checked_too(plane):
    class Custom(Memory):
        pass

    install(plane.new_tenant())
    with pytest.raises(WarmError, match="gives 384 dimensions"):
        Custom(embedder=offline.WordEmbedder())


def test_a_copy_of_an_agent_keeps_the_tenant_and_the_embedder(server, embedding_requests):
    config = replace(server.new_tenant(), embedder_provider="openai", embedder_model="text-embedding-3-small")
    install(config)
    agent = Agent(role="A", goal="B", backstory="C", memory=True, llm=offline.ScriptedLLM(model="scripted"))
    memory = agent.copy().memory
    memory.remember(FACT, scope="/", categories=[], importance=1)
    assert contents(config) == [FACT]
    assert {request["model"] for request in embedding_requests} == {"text-embedding-3-small"}


def test_install_spares_flows_with_no_embedder_and_stores_chosen_by_path(plane, tmp_path):
    class Plain(Flow):
        pass

    install(plane.new_tenant())
    assert isinstance(Plain(tracing=False).memory._storage, WarmMemoryStorage)
    assert not isinstance(Memory(storage=str(tmp_path))._storage, WarmMemoryStorage)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"api_key": "wrong"}, "401"), ({"input_dim": 3}, "input_dim is 3, but the server has 2")],
)
def test_install_checks_the_server_at_once(plane, change, cause):
    with pytest.raises(WarmError, match=cause):
        install(replace(plane.config, **change))


def test_install_names_a_server_that_is_away(start_server):
    server = start_server(2)
    server.kill()
    with pytest.raises(WarmError, match=f"cannot reach warm-server at {server.config.url}"):
        install(server.config)
